"""Images whose labels are in one or several tables: CSV files, or the JSON and XML of labelling tools.

- A CSV file is UTF-8, with commas, semicolons, tabs or bars between the cells. Titles, empty rows, repeated
  headers and a missing header make no difference. A workbook or Parquet file must be saved as CSV first.
- The column of files is the one that names the images. A name may lack its folder or extension, differ in
  letter case, or be a web address, an upload's name or a path from another machine. Outside class folders,
  `7` also finds `00007.png`. A name that fits two files is refused, with its line.
- To use one table of several, give it as the path. It reaches images outside its own folder only with
  `--allow-outside`.
- A `.txt` table is read when nothing else gives labels. It may have a name, a space and a label on each line.
  YOLO's text file for each image isn't read.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import PurePath, PurePosixPath

from fsl_tui.core.datasets import limits
from fsl_tui.core.datasets.given_splits import part_named, with_parts
from fsl_tui.core.datasets.items import NO_CLASS, UNREADABLE, Found, Layout, LeftOut, Origin, as_text
from fsl_tui.core.datasets.label_history import why_outdated
from fsl_tui.core.datasets.readers.documents import DOCUMENT_SUFFIXES, NamesNoImages, document_sheet
from fsl_tui.core.datasets.readers.folder_words import only_store
from fsl_tui.core.datasets.readers.guesses import Guesses, starts_like_ours
from fsl_tui.core.datasets.readers.label_columns import LabelTable, OnlyGroups, Row, label_table, read_sheet
from fsl_tui.core.datasets.readers.looks import spread
from fsl_tui.core.datasets.readers.several import several_labels
from fsl_tui.core.datasets.readers.sheets import (
    AS_CSV,
    LABEL_HEADINGS,
    SEVERAL,
    DamagedLabels,
    NoLabelField,
    NotLabels,
    Sheet,
    UnclearLabels,
    key,
)
from fsl_tui.core.datasets.readers.tree import (
    Tree,
    as_path,
    folder_name,
    folder_of,
    leads_out,
    start_of,
    stem_of,
)
from fsl_tui.core.datasets.walk import suffix
from fsl_tui.core.errors import InputError

CSV_SUFFIXES = (".csv", ".tsv")
TABLE_SUFFIXES = CSV_SUFFIXES + DOCUMENT_SUFFIXES
MOST_TEXT_FILES = 20  # tried as tables; some tools write one beside every image
SEVERAL_LABELS = "more than one label"
_OUR_OWN = (Origin.GUESSED, Origin.PREDICTED)  # a model's classes, each of which is one label
_MAYBE_MISSING = {"NA", "None", "-", "?", "-1"}
_SUBMISSION = re.compile(r"(?i)submission|sample.?(sub|solution|submit)(?![a-z])")
_WHOLE_FLOAT = re.compile(r"(0|-?[1-9]\d*)\.0+")
_MOST_COPIES = 4  # of an image, among which a row may mean any


def find_tables(
    tree: Tree,
    names: list[str],
    label_column: str | None = None,
    group_column: str | None = None,
    classes: Collection[str] = (),
    asked: bool = False,
    named: bool = False,
) -> tuple[list[LabelTable], list[NotLabels]]:
    """Return the tables that give labels, and why each of the others doesn't.

    `asked`: the user wants a table. `named`: they gave this one as the path.
    """
    tables, refusals = [], list[NotLabels]()
    for files, read in _sheets(tree, names):
        name = files[0]
        tree.understood.update(files)
        if _SUBMISSION.search(stem_of(name)) and not (asked and len(names) == 1):
            why = f"{name} seems to hold a competition's dummy answers. Give it as the path to use it."
            refusals.append(NoLabelField(why))
            continue
        if "predict" in name.rpartition("/")[2].lower() and not (only_store(classes) and len(names) == 1):
            refusals.append(
                NotLabels(f"{name} seems to hold a model's answers. Give it as the path to use it.")
            )
            continue
        try:
            tables.append(label_table(tree, read(), label_column, group_column, classes, named))
        except InputError as error:
            if not named and starts_like_ours(start_of(tree.root / name)):  # cut off, say, or of other images
                refusals.append(Guesses(name))
            elif isinstance(error, DamagedLabels):
                refusals.append(_judged(error, tree, name))
            elif isinstance(error, NotLabels):
                error.file = name
                refusals.append(error)
            else:
                raise
            if isinstance(refusals[-1], NamesNoImages) or suffix(name) == ".txt":
                tree.understood.difference_update(files)
    if not all(table.guessed for table in tables):
        labelled = {_name(row.file) for table in tables if not table.guessed for row in table.rows}
        for table in [t for t in tables if t.guessed and any(_name(row.file) in labelled for row in t.rows)]:
            tables.remove(table)
            refusals.append(NotLabels(f"{table.name} has no column headed label or class."))
    return tables, refusals


def worth_saying(refusals: list[NotLabels]) -> list[NotLabels]:
    """Of tables that the user didn't point at."""
    return [refusal for refusal in refusals if not isinstance(refusal, NamesNoImages | OnlyGroups)]


def _sheets(tree: Tree, names: list[str]) -> Iterator[tuple[list[str], Callable[[], Sheet]]]:
    """Documents that come one for each image are read together, and only if a sample of them has labels."""
    kinds = defaultdict[tuple[str, str | None], list[str]](list)
    for name in names:
        if suffix(name) in DOCUMENT_SUFFIXES:
            kinds[suffix(name), None if tree.has_image_named(stem_of(name)) else folder_of(name)].append(name)
        else:
            yield [name], partial(read_sheet, tree, name)
    for (_, folder), own in kinds.items():
        if folder is None or len(own) > MOST_TEXT_FILES:
            yield own, partial(_sheet_of_many, tree, own)
        else:
            yield from (([name], partial(read_sheet, tree, name)) for name in own)


def _sheet_of_many(tree: Tree, names: list[str]) -> Sheet:
    sheet = document_sheet(tree, list(sample := spread(names, 10 * MOST_TEXT_FILES)))
    if len(sample) == len(names):
        return sheet
    with suppress(UnclearLabels):
        label_table(tree, sheet, None, named=True)
    return document_sheet(tree, names)


def _name(written: str) -> str:
    name = as_path(written).rpartition("/")[2]
    return stem_of(name) or name


def texts_naming(tree: Tree, images: Collection[str]) -> list[str]:
    """The .txt files, beside or above these images, that name one of them."""
    folders = {image.rpartition("/")[0] for image in images}
    above = {parent for folder in folders for parent in PurePosixPath(folder, "image").parents}
    texts = [name for name in tree.ending_in(".txt") if PurePosixPath(as_text(name)).parent in above]
    if not 0 < len(texts) <= MOST_TEXT_FILES:
        return []
    names = {image.rpartition("/")[2] for image in images}
    return [name for name in texts if not names.isdisjoint(first_words(tree, name))]


def _judged(error: DamagedLabels, tree: Tree, name: str) -> NotLabels:
    """How much an unreadable file matters, by its first words."""
    words = set(first_words(tree, name))
    names_image = any(tree.has_image_named(word) for word in words if not word.isdecimal())
    if suffix(name) in DOCUMENT_SUFFIXES and not (names_image or tree.has_image_named(stem_of(name))):
        return error if "label" in name.lower() else NamesNoImages(str(error))
    error.heads_labels = names_image and any(h.fullmatch(key(w)) for h in LABEL_HEADINGS for w in words)
    return error


def first_words(tree: Tree, name: str) -> list[str]:
    """Return the first words of a file that may not be readable as a table."""
    cells = re.split(r'[\n\t,;|"/\\<>]|: |[\[\]\x27]', start_of(tree.root / name))
    return [word for cell in cells for word in {cell.strip(), *cell.split()}]


def labelled_images(tree: Tree, tables: list[LabelTable], as_written: bool = False) -> Found:
    """Give each image its row's label. A cell such as `a;b` holds several, unless taken `as_written`."""
    headings = ", ".join(dict.fromkeys(table.heading for table in tables))
    kind = "CSV files" if all(table.unit == "line" for table in tables) else "files"
    where = as_text(tables[0].name) if len(tables) == 1 else f"{len(tables)} {kind}"
    found = Found(Layout.CSV, f"labels in {where} (column {headings})", [])
    taken: dict[tuple[str, str], str] = {}  # each image's part. A project may be exported in two formats
    unused: dict[str, LeftOut] = {}
    whole = _whole_numbers({row.label for table in tables for row in table.rows})
    cells = {row.label for table in tables for row in table.rows if row.origin not in _OUR_OWN}
    plain = [cell for cell in cells if cell and SEVERAL not in cell]
    several = {} if as_written or tree.keep_all else several_labels(plain)
    given_by = defaultdict[str, dict[str, str]](dict)  # for each image, the first table to give each label
    for table in tables:
        stem = as_text(PurePosixPath(table.name).stem)
        part = stem if part_named(stem) else _folder_part(table.name)
        for row in table.rows:
            image, label = _image(tree, table, row, part), whole.get(row.label, row.label)
            line = f"{table.unit} {row.line} of {as_text(table.name)}"
            if image is None:
                missing = f"{line} names it, but it isn't in the folder"
                if not tree.allow_outside and leads_out(row.file, table.name):
                    missing += ". --allow-outside reads images elsewhere"
                unused.setdefault(f"\0{row.file}", LeftOut(row.file, UNREADABLE, missing))
            elif image in tree.excluded:
                continue
            elif (image, label) in taken:
                taken[image, label] = taken[image, label] or row.part or part
            elif not row.label:
                unused.setdefault(image, LeftOut(as_text(image), NO_CLASS, f"{line} gives none"))
            elif len(labels := several.get(row.label) or row.label.split(SEVERAL)) > 1:
                unused[image] = LeftOut(as_text(image), SEVERAL_LABELS, " and ".join(labels))
            else:
                taken[image, label] = row.part or part or _folder_part(folder_of(image), label)
                found.items.append(tree.item(image, label)._replace(origin=row.origin))
                if len(tables) > 1:
                    given_by[image][label] = table.name
        limits.check_count(len(found.items))
        if note := why_outdated(tree.root / table.name, {row.file: row.label for row in table.rows}):
            found.notes.append(note)
    _check_agreement(given_by)
    if whole:
        found.notes.append(f"Labels such as {min(whole)} and {whole[min(whole)]} are read as one number.")
    found.notes += [
        f"Not used: the column {table.unread_split} of {as_text(table.name)}. A split is read from a column "
        "split with the values train, val and test."
        for table in tables
        if table.unread_split
    ]
    if several:
        found.notes.append(
            f"Cells such as {min(several)} hold several labels, so their images are left out. "
            "If each is one class, use --keep-all."
        )
    used = {image for image, _ in taken}
    found.left_out += [left for image, left in unused.items() if image not in used]
    unnamed = (image for image in tree.images if image not in used and image not in unused)
    found.left_out += [LeftOut(as_text(image), NO_CLASS, "no row names it") for image in unnamed]
    found.notes += _doubtful({label for _, label in taken})
    of_part = defaultdict[str, set[str]](set)
    for (_, label), part in taken.items():
        of_part[part].add(label)
    return with_parts(found, of_part)


def _whole_numbers(labels: set[str]) -> dict[str, str]:
    """pandas writes 1.0 for 1 once a cell is empty. That matters only where both spellings occur."""
    whole = {label: match[1] for label in labels if (match := _WHOLE_FLOAT.fullmatch(label))}
    return {} if labels.isdisjoint(whole.values()) else whole


def _check_agreement(given_by: dict[str, dict[str, str]]) -> None:
    """Pascal VOC has a list for each class, with 1 or -1 for every image."""
    names = {image: sorted(set(own.values())) for image, own in given_by.items()}
    if names and all(len(own) > 1 for own in names.values()):
        image, (one, other, *_) = min(names.items())
        raise InputError(
            f"its tables disagree on every image, as {one} and {other} do on {image}. "
            f"{AS_CSV} Or leave out all tables but one with --exclude."
        )


def _doubtful(classes: set[str]) -> Iterator[str]:
    """Each may be a class in its own right, so it is kept."""
    for label in sorted(classes & _MAYBE_MISSING):
        yield f"The label {label} is taken as a class. If it means no label, empty those cells."
    spellings = defaultdict[str, list[str]](list)
    for label in sorted(classes):
        spellings[unicodedata.normalize("NFKC", label).casefold().rstrip(".")].append(label)
    if twins := [
        own for word, own in spellings.items() if len(own) > 1 and len(word) > 2
    ]:  # a and A are letters
        yield f"{' and '.join(twins[0])} count as different classes. If they are one, spell them alike."


def _image(tree: Tree, table: LabelTable, row: Row, part: str) -> str | None:
    """Among namesakes, a row means the one in its own part's folder."""
    images = tree.images_named(row.file, table.name, row.label)
    if len(images) > 1 and (kind := part_named(row.part or part)):
        images = [image for image in images if part_named(_folder_part(image)) is kind] or images
    if len(images) > 1:
        images = [image for image in images if image not in tree.excluded] or images[:1]
    if len(images) > 1 and not (len(images) <= _MOST_COPIES and tree.are_copies(images)):
        raise InputError(
            f"{table.unit} {row.line} of {table.name} names {row.file}, which may be {images[0]} or "
            f"{images[1]}. Give the path with its folder and extension, or leave one out with --exclude."
        )
    if not images or _in_another_folder(images[0], row.file, tree):
        return None
    if tree.is_another_file(row.file, table.name, images[0]):
        return None
    original = tree.copy_of.get(images[0], images[0])
    return images[0] if original in tree.aside else original


def _in_another_folder(image: str, written: str, tree: Tree) -> bool:
    """When cats/1.png is gone, its row must not take dogs/1.png."""
    written_folder = folder_name(as_path(written))
    return written_folder in tree.folder_names and written_folder not in as_text(image).casefold().split("/")


def _folder_part(path: str, label: str = "") -> str:
    """The outermost folder on the path that is a part. Those above an image outside the tree are none."""
    folders = (folder for folder in as_text(path).split("/") if folder != label and "." not in folder)
    parts = [] if PurePath(path).is_absolute() else list(filter(part_named, folders))
    return min(parts, key=lambda part: part.casefold() == "base", default="")  # base/test is a test part
