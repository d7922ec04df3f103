"""Work out how a user's images are laid out, and list them with their labels. Their files are only read.

Hidden files and folders, `__MACOSX` and `Thumbs.db` are ignored, and links are followed. The order in which
the disk lists files has no effect.

The images may come as a zip or tar archive (plain, gzip, bzip2 or xz), or as a folder that holds only
archives. Each archive is unpacked under its own name, so `cat.zip` and `dog.zip` are classes, and `train.zip`
and `test.zip` are parts of a split. Numbered volumes that hold folders, such as `all-001.zip` and
`all-002.zip`, are merged.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from fsl_tui.core.datasets.archives import is_archive, unpack, unpack_together
from fsl_tui.core.datasets.items import NO_EXTENSION, Found, Layout, LeftOut, as_text
from fsl_tui.core.datasets.npz import read_npz
from fsl_tui.core.datasets.readers.choosing import choose_examples
from fsl_tui.core.datasets.readers.cifar import read_cifar
from fsl_tui.core.datasets.readers.csv_sheets import OUT_OF_REACH
from fsl_tui.core.datasets.readers.detection import detect, noting, unlabelled
from fsl_tui.core.datasets.readers.folders import read_folders
from fsl_tui.core.datasets.readers.guesses import noting_guesses, starts_like_ours
from fsl_tui.core.datasets.readers.hints import GROUPS_ARE_LABELS, Hints
from fsl_tui.core.datasets.readers.listing import list_images
from fsl_tui.core.datasets.readers.names import read_glyphs, read_names, read_teachable
from fsl_tui.core.datasets.readers.pages import read_pages
from fsl_tui.core.datasets.readers.sorted_folders import with_origins
from fsl_tui.core.datasets.readers.tables import (
    CSV_SUFFIXES,
    SEVERAL_LABELS,
    TABLE_SUFFIXES,
    find_tables,
    labelled_images,
    worth_saying,
)
from fsl_tui.core.datasets.readers.tree import Tree, start_of
from fsl_tui.core.datasets.readers.unread import CONTAINERS, naming_unread
from fsl_tui.core.datasets.walk import suffix
from fsl_tui.core.errors import InputError, is_out_of_room, require_regular
from fsl_tui.core.images.imagefile import holds_image

__all__ = ["Hints", "list_images", "open_dataset"]

_SIDECARS = (".txt", ".json", ".xml")  # too many to open each in search of an image
_RENAME = "rename it to end in one, such as .jpg"


@contextmanager
def open_dataset(path: Path, hints: Hints | None = None, scratch: Path | None = None) -> Iterator[Found]:
    """`path` is a folder, an archive, an .npz file or a table of labels.

    Archives are unpacked below `scratch` (default: the system's folder for temporary files), so the
    items can be loaded only inside the `with` block.
    """
    hints = hints or Hints()
    if not os.path.isdir(path):  # noqa: PTH112 (False, not an error, for a path that is too long)
        require_regular(path)
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as temporary:
        try:
            found = _read(path, hints, Path(temporary))
        except InputError as error:
            raise InputError(f"Can't read {path}: {error}") from None
        except OSError as error:
            if is_out_of_room(error) or str(error.filename).startswith(temporary):
                raise  # no fault of the input, and the caller explains it
            raise InputError(f"Can't read {error.filename or path}: {error.strerror or error}.") from None
        if hints.wanted is Layout.UNLABELLED and found.layout is not Layout.UNLABELLED:
            items = [item._replace(label=None) for item in found.items]
            found = Found(Layout.UNLABELLED, "images without labels", items)
        yield found


def _read(path: Path, hints: Hints, temporary: Path) -> Found:
    unpacked = temporary / "unpacked"

    def listed(folder: Path) -> Tree:
        return Tree(folder, hints.allow_outside, hints.keep_all, folder == unpacked)

    if path.is_dir():
        tree = listed(path)
        if not tree.images and (archives := list(filter(is_archive, tree.others))):
            unpack_together(path, archives, unpacked)
            tree = listed(unpacked)
    elif not path.is_file():
        raise InputError("there is no such file or folder.")
    elif suffix(path.name) == ".npz":
        return _read_arrays(path, hints, temporary)
    elif suffix(path.name) in (*TABLE_SUFFIXES, ".txt") or (
        not is_archive(path.name) and starts_like_ours(start_of(path))
    ):
        if hints.wanted not in (None, Layout.CSV):
            raise InputError(f"it is a table, so --layout {hints.wanted} doesn't fit. Give the folder.")
        if not (tree := listed(path.parent)).images and not hints.allow_outside:
            raise InputError(f"there is no image in its folder. {OUT_OF_REACH}")
        return _read_tree(tree, hints, path.name)
    elif is_archive(path.name):
        unpack(path, unpacked)
        tree = listed(unpacked)
    else:
        raise InputError("it isn't a folder, a zip or tar archive, an .npz file or a table of labels.")
    if not tree.images:
        if len(packs := tree.ending_in(".npz")) > 1:
            raise InputError(f"it holds several .npz files, such as {packs[0]}. Add one at a time.")
        if packs:
            return _read_arrays(tree.root / packs[0], hints, temporary)
        if cifar := read_cifar(tree):
            return cifar
        if not (
            hints.allow_outside and tree.ending_in(*TABLE_SUFFIXES) and hints.wanted in (None, Layout.CSV)
        ):
            raise InputError(_why_no_images(tree))
    found = _read_tree(tree, hints)
    found.left_out += [LeftOut(as_text(name), NO_EXTENSION, _RENAME) for name in _misnamed_images(tree)]
    packed = [name for name in tree.others if is_archive(name) or suffix(name) == ".npz"]
    return noting(found, [f"{name}, which is read when it is given as the path." for name in packed[:3]])


def _read_tree(tree: Tree, hints: Hints, table: str | None = None) -> Found:
    choose_examples(tree, hints)
    if tree.sorted and not (tree.images or table):
        raise InputError(" ".join(["it has no images but sorted ones.", *tree.notes]))
    if table or hints.wanted is Layout.CSV or not tree.images:
        found = _read_tables(tree, table, hints.label_column, hints.group_column)
    else:
        found = _read_as(hints.wanted, tree, hints) if hints.wanted else detect(tree, hints.group_column)
    if not found.items and (image := next((i for i in found.left_out if i.reason == SEVERAL_LABELS), None)):
        cause = f"no image has just one label: {image.name} has {image.detail}. Give each image one class."
        raise InputError(" ".join([cause, *found.notes]))
    if tree.open_choice and found.layout in (Layout.FOLDERS, Layout.NAMES):
        raise InputError(tree.open_choice)
    if hints.group_column is not None:
        found = _with_groups(found, tree, table, hints.group_column)
    if not table and hints.wanted is not Layout.UNLABELLED:
        found = naming_unread(found, tree, detected=hints.wanted is None)
    found = noting_guesses(with_origins(found, tree))
    used = {item.name for item in found.items} if tree.aside else set()
    aside = [left for left in tree.aside.values() if left.name not in used]
    notes = [
        note for note, images in tree.notes.items() if not images or not used >= set(map(as_text, images))
    ]
    notes += [tree.open_choice] if tree.open_choice and not table else []
    left_out = [*found.left_out, *aside, *tree.excluded.values()]
    return replace(found, left_out=left_out, notes=list(map(as_text, notes)) + found.notes)


def _why_no_images(tree: Tree) -> str:
    if misnamed := next(_misnamed_images(tree), None):
        return f"its images, such as {misnamed}, have no image extension. Give them one, such as .jpg."
    if packed := tree.ending_in(*CONTAINERS):
        return (
            f"there is no image file in the folder, and {suffix(packed[0])} files such as {packed[0]} aren't "
            "read. If they hold the images, save those as PNG or JPEG files, in one folder per class."
        )
    only = f", only files such as {tree.others[0]}" if tree.others else ""
    remedy = f" {OUT_OF_REACH}" if tree.ending_in(*CSV_SUFFIXES) else ""
    return f"there is no PNG, JPEG, TIFF or other image in the folder{only}.{remedy}"


def _misnamed_images(tree: Tree) -> Iterator[str]:
    return (name for name in tree.others if suffix(name) not in _SIDECARS and holds_image(tree.root / name))


def _read_as(layout: Layout, tree: Tree, hints: Hints) -> Found:
    match layout:
        case Layout.FOLDERS:
            found, needs = read_folders(tree, insist=True), "a folder of images for each class"
        case Layout.NAMES:
            found = (
                read_names(tree, hints.pattern)
                if hints.pattern
                else read_glyphs(tree) or read_teachable(tree)
            )
            needs = "a --label-pattern"
        case Layout.PAGES:
            found, needs = (
                read_pages(tree, insist=True),
                "a .txt, .json or PAGE XML file of boxes for each page",
            )
        case Layout.ARRAYS:
            found, needs = None, "the path of an .npz file"
        case _:
            return unlabelled(tree)
    if found is None:
        raise InputError(f"--layout {layout} needs {needs}.")
    return found


def _tables(tree: Tree) -> list[str]:
    has_csv = any(not starts_like_ours(start_of(tree.root / n)) for n in tree.ending_in(*CSV_SUFFIXES))
    return ([] if has_csv else tree.ending_in(".txt")) + tree.ending_in(*TABLE_SUFFIXES)


def _read_tables(
    tree: Tree,
    given: str | None,
    label_column: str | None,
    group_column: str | None,
    as_written: bool = False,
) -> Found:
    names = [given] if given else _tables(tree)
    tables, refusals = find_tables(tree, names, label_column, group_column, asked=True, named=bool(given))
    if not tables:
        raise InputError(
            str((worth_saying(refusals) or refusals)[0]) if refusals else "it holds no CSV file."
        )
    return noting(labelled_images(tree, tables, as_written), worth_saying(refusals))


def _with_groups(found: Found, tree: Tree, table: str | None, column: str) -> Found:
    """A column of groups is read as one of labels is."""
    try:
        groups = {item.name: item.label for item in _read_tables(tree, table, column, None, True).items}
    except InputError as error:
        cause = str(error).replace("--label-column", "--group-column").replace("no labels", "no groups")
        raise InputError(f"--group-column needs a table that names the images. {cause}") from None
    items = [item._replace(group=groups.get(item.name)) for item in found.items]
    if all(item.group == item.label for item in items):
        raise InputError(GROUPS_ARE_LABELS.format(column))
    return replace(found, items=items)


def _read_arrays(path: Path, hints: Hints, temporary: Path) -> Found:
    if hints.wanted not in (None, Layout.ARRAYS, Layout.UNLABELLED):
        raise InputError(f"it holds arrays, so --layout {hints.wanted} doesn't fit.")
    if hints.include or hints.exclude or hints.group_column is not None:
        raise InputError("it holds arrays, which have no names for --include, --exclude or --group-column.")
    return read_npz(path, temporary)
