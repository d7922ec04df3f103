"""Which labels to take when the user doesn't say: those of tables, of folders or of file names.

A table wins over folder names if it has a heading such as `label`, or if the folders only store images, as
`images_part_1` does. A list of only the images outside the class folders, such as Tiny ImageNet's validation
labels, is merged with the folders. A table that gives one label to all the classes is ignored, and so is a
competition's `sample_submission.csv`.

`--layout` must choose if the table labels under half as many images as the folders do, or if a `train.csv`
disagrees with folders that are named like `0a` or `1004`. It must also choose if a table moves images to
other class folders' classes and isn't named like `labels.csv` or `train.csv`, since it may hold guesses.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

from fsl_tui.core.datasets.given_splits import part_named
from fsl_tui.core.datasets.items import Found, Layout
from fsl_tui.core.datasets.readers.folder_words import are_codes, only_store
from fsl_tui.core.datasets.readers.folders import empty_classes, read_folders, unlabelled_folders
from fsl_tui.core.datasets.readers.label_columns import LabelTable
from fsl_tui.core.datasets.readers.names import likely_pattern, read_glyphs, read_teachable
from fsl_tui.core.datasets.readers.pages import read_pages
from fsl_tui.core.datasets.readers.sheets import DamagedLabels, NoLabelField, NotLabels, UnclearLabels
from fsl_tui.core.datasets.readers.tables import (
    MOST_TEXT_FILES,
    TABLE_SUFFIXES,
    find_tables,
    labelled_images,
    texts_naming,
    worth_saying,
)
from fsl_tui.core.datasets.readers.tree import KEEP_ALL, Tree, stem_of
from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count

_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_SORT_THEM = "Move them into class folders to use them."
_OR_UNLABELLED = "--layout unlabelled takes the images without labels."


def detect(tree: Tree, group_column: str | None) -> Found:
    """The most explicit labels win. A table that fails is an error unless something else gives labels."""
    if pages := read_pages(tree):
        return pages
    other = read_glyphs(tree) or read_teachable(tree) or read_folders(tree)
    classes = {item.label for item in other.items if item.label} if other else set()
    tables, refusals = find_tables(tree, tree.ending_in(*TABLE_SUFFIXES), None, group_column, classes)
    refusals = worth_saying(refusals)
    refusals += [
        DamagedLabels(f"{n} is a workbook. Save it as 'CSV UTF-8'.") for n in tree.ending_in(*_WORKBOOKS)
    ]
    refusals += [
        DamagedLabels(f"{n} is a Parquet file. Save it as 'CSV UTF-8'.") for n in tree.ending_in(".parquet")
    ]
    if other and other.layout is Layout.FOLDERS and only_store(classes):
        if not tables:
            tables = find_tables(tree, texts_naming(tree, tree.images), None, group_column)[0]
        if any(table.plausible for table in tables):
            return noting(labelled_images(tree, tables), refusals)
        if unclear := next((refusal for refusal in refusals if isinstance(refusal, UnclearLabels)), None):
            raise InputError(
                f"{unclear} Or --layout folders takes folders such as {min(classes)} for classes."
            )
        if tree.ending_in(*TABLE_SUFFIXES):
            other.notes.append(
                f"Folders such as {min(classes)} are taken as classes, since no table gives labels."
            )
    if other:
        return _beside(other, tree, tables, refusals, group_column)
    # Spreadsheets save tab-separated tables as .txt.
    if not tables and len(texts := tree.ending_in(".txt")) <= MOST_TEXT_FILES:
        tables = find_tables(tree, texts, None, group_column)[0]
    if tables:
        return noting(labelled_images(tree, tables), refusals)
    if damaged := next((refusal for refusal in refusals if isinstance(refusal, DamagedLabels)), None):
        raise InputError(str(damaged))
    if refused := next((refusal for refusal in refusals if not isinstance(refusal, NoLabelField)), None):
        raise InputError(f"{refused} {_OR_UNLABELLED}")
    return noting(_without_labels(tree, group_column), refusals)


def _beside(
    other: Found, tree: Tree, tables: list[LabelTable], refusals: list[NotLabels], group_column: str | None
) -> Found:
    """Tables beside class folders or labelled names."""
    classes = {item.label for item in other.items if item.label}
    if not all(table.guessed for table in tables):
        by_tables = labelled_images(tree, tables)
        if label := _lone_label(by_tables, other):
            return noting(other, [*refusals, f"{by_tables.description}, which are all {label}."])
        if by_tables.items:
            return noting(_completed(other, by_tables) or _over(by_tables, other, tables), refusals)
    if damaged := next((r for r in refusals if isinstance(r, DamagedLabels) and r.heads_labels), None):
        raise InputError(f"{damaged} Or --layout {other.layout} ignores it.")
    if other.layout is Layout.FOLDERS and are_codes(classes):
        _check_not_storage(other, tree, tables, refusals)
    unused = {table.name: _why_unused(table) for table in tables}
    if other.layout is Layout.FOLDERS and other.left_out:
        texts = texts_naming(tree, [image.name for image in other.left_out])
        unused |= {name: f"{name} names images that are left out. {_SORT_THEM}" for name in texts}
        tables = tables + find_tables(tree, texts, None, group_column, classes)[0]
        # Tiny ImageNet's validation images lie in one folder, with a list of their classes.
        fitting = [t for t in tables if 2 * sum(row.label in classes for row in t.rows) > len(t.rows)]
        if fitting and (both := _completed(other, labelled_images(tree, fitting))):
            other, unused = (
                both,
                {name: why for name, why in unused.items() if name not in {t.name for t in fitting}},
            )
    return noting(other, [*refusals, *unused.values()])


def _why_unused(table: LabelTable) -> str:
    if table.plausible:
        return f"{table.name} has no column headed label or class. --layout csv reads it."
    return (
        f"{table.name} has no column headed label or class, and {table.heading} doesn't seem to hold "
        "classes. If it does, --layout csv reads it."
    )


def _lone_label(tables: Found, other: Found) -> str | None:
    """A label that a table gives to all its images, across the classes, tells none apart."""
    known = {item.name: item.label for item in other.items}
    labels, classes = {item.label for item in tables.items}, {known.get(item.name) for item in tables.items}
    return labels.pop() if len(labels) == 1 and len(classes - {None}) > 1 else None


def _check_not_storage(
    folders: Found, tree: Tree, tables: list[LabelTable], refusals: list[NotLabels]
) -> None:
    """Beside a train.csv that sorts the images otherwise, 0a and 1004 may be shards or patients."""

    def is_for_labels(name: str) -> bool:
        return bool(part_named(stem_of(name)) or re.search("(?i)label|truth", stem_of(name)))

    known = {item.name: item.label for item in folders.items}
    doubts = [str(r) for r in refusals if type(r) is UnclearLabels and is_for_labels(r.file)]
    if likely := [table for table in tables if table.plausible and is_for_labels(table.name)]:
        labels = {item.name: item.label for item in labelled_images(tree, likely).items if item.name in known}
        pairs = {(known[name], label) for name, label in labels.items()}
        if 2 * len(labels) > len(known) and len(pairs) > min(
            len(set(own)) for own in zip(*pairs, strict=True)
        ):
            doubts.append(
                f"{likely[0].name} may hold the labels, under {likely[0].heading}. --layout csv takes those."
            )
    if doubts:
        raise InputError(
            f"{doubts[0]} Or --layout folders takes folders such as {folders.items[0].label} for classes."
        )


def _completed(folders: Found, tables: Found) -> Found | None:
    """Both together, if the tables put into the folders' classes only images that lie outside them."""
    known = {item.name: item.label for item in folders.items}
    classes = set(known.values())
    extra = [item for item in tables.items if item.name not in known]
    shared = [item for item in tables.items if item.name in known]
    agree = all(item.label == known[item.name] for item in shared) and len(shared) < len(known)
    if not agree or 2 * sum(item.label in classes for item in extra) <= len(extra):
        return None
    names = {item.name for item in extra}
    # A part's note would say that images are left out which no longer are.
    parts = {f"The part {folder} " for name in names for folder in name.split("/")[:-1]}
    return replace(
        folders,
        description=f"{folders.description}, and for {count(len(extra), 'more image')} {tables.description}",
        items=folders.items + extra,
        left_out=[left for left in tables.left_out if left.name not in known],
        notes=[note for note in folders.notes if not note.startswith((*parts, "Left out as unlabelled"))],
    )


def _is_named_for_labels(name: str) -> bool:
    stem = stem_of(name).casefold()
    is_for_labels = part_named(stem) or re.search("label|truth|annot|meta|correct", stem)
    return bool(is_for_labels) and not re.search("pred|guess|result|output", stem)


def _over(found: Found, other: Found, tables: list[LabelTable]) -> Found:
    """Tables win over other labels, but one that lacks most images may be a mere list of corrections."""
    known = {item.name: item.label for item in other.items}
    classes = set(known.values())
    if moved := [i for i in found.items if i.label in classes and known.get(i.name, i.label) != i.label]:
        if doubtful := [table.name for table in tables if not _is_named_for_labels(table.name)]:
            raise InputError(
                f"{doubtful[0]} disagrees with the class of {count(len(moved), 'image')}, such as "
                f"{moved[0].name}, and may hold a model's guesses. --layout {other.layout} ignores it, and "
                "--layout csv takes its labels."
            )
        found.notes.append(
            f"The table overrules the class of {count(len(moved), 'image')}, such as {moved[0].name}. "
            f"--layout {other.layout} ignores it."
        )
    if len(found.items) >= len(other.items):
        return found
    choice = (
        f"{found.description} cover {count(len(found.items), 'image')}, "
        f"and --layout {other.layout} labels {len(other.items):,}."
    )
    other_classes = all(item.name in known and item.label not in classes for item in found.items)
    from_dashboard = [table.name for table in tables] == ["labels.csv"] and tables[0].file_heading == "image"
    if 2 * len(found.items) < len(other.items) and not (other_classes or from_dashboard):
        raise InputError(f"the {choice} Choose that or --layout csv.")
    return replace(found, notes=[*found.notes, f"The {choice}"])


def _without_labels(tree: Tree, group_column: str | None) -> Found:
    found = unlabelled(tree)
    if pattern := likely_pattern(tree):
        found.notes.append(f"If the file names hold the labels, --label-pattern '{pattern}' reads them.")
    folders = tree.by_folder()
    if names := set(unlabelled_folders(tree, folders).values()) - {""}:
        found.notes.append(f"The folder {min(names)} isn't read as a class, because of its name. {KEEP_ALL}")
    texts = texts_naming(tree, [item.name for item in found.items])
    if unread := worth_saying(find_tables(tree, texts, None, group_column)[1]):
        return noting(found, unread)
    found.notes += empty_classes(tree, {folder.rpartition("/")[2] for folder in folders})
    return found


def unlabelled(tree: Tree) -> Found:
    return Found(Layout.UNLABELLED, "images without labels", [tree.item(name, None) for name in tree.images])


def noting(found: Found, refusals: Iterable[NotLabels | str]) -> Found:
    return replace(found, notes=found.notes + [f"Not used: {refusal}" for refusal in refusals])
