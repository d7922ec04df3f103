"""A folder that `predict --sort-into` has filled holds guesses, and isn't read with the data around it.

Give it as the path, or name it with `--include`, to use it. Its hidden file `.fsl-tui-sorted` then tells
which images were left as guessed, which you corrected, and which you added. That also holds for class folders
that you copy from it into your own. A folder without that file is recognised by its `_unsure` or
`_unknown`, or because it holds the images around it again in other classes.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fsl_tui.core.datasets.given_splits import part_named
from fsl_tui.core.datasets.items import ImageListing, Item, Layout, LeftOut, Origin, as_text
from fsl_tui.core.datasets.readers.folder_names import words
from fsl_tui.core.datasets.readers.tree import FileTree
from fsl_tui.core.datasets.sort_record import (
    RECORD,
    UNKNOWN,
    UNSURE,
    Placed,
    SortRecord,
    name_hash,
    passed_over,
    read_class_records,
    read_record,
)
from fsl_tui.core.datasets.walk import folder_of, grouped, name_of, spread
from fsl_tui.core.hashing import file_sha256

SORTED = "sorted by predict"
_NAMED_FOR_GUESSES = re.compile("sorted|pred|preds|predict(ed|ions?)?|guess(ed|es)|results?|out|output|auto")
_SAMPLED = 40


def set_sorted_aside(tree: FileTree) -> None:
    """Take out the sorted folders that the user hasn't named, and keep the others' records in the tree."""
    tree.records |= _records_around(tree.root)
    included = (as_text(glob).casefold().replace("\\", "/") for glob in tree.options.include)
    named = {step for glob in included for step in glob.split("/")}
    for folder, record in _sorted_below(tree):
        start = f"{folder}/"
        images = [image for image in tree.images if image.startswith(start)]
        is_everything = tree.is_unpacked and len(images) == len(tree.images)
        if is_everything or name_of(as_text(folder).casefold()) in named:
            tree.records[start] = record
            continue
        if record.shared:
            images = [image for image in images if record.has(tree.root / image)]
        else:
            tree.others = [name for name in tree.others if not name.startswith(start)]
            tree.folders = [name for name in tree.folders if not f"{name}/".startswith(start)]
        if images:
            tree.sorted |= set(images)
            tree.aside |= {image: LeftOut(as_text(image), SORTED) for image in images}
            tree.images = [image for image in tree.images if image not in tree.sorted]
            tree.notes[passed_over(folder, record)] = images


def with_origins(listing: ImageListing, tree: FileTree) -> ImageListing:
    """Mark the labels that come from a sorted folder. A table that only repeats the folders counts too."""
    if not (listing.layout is Layout.FOLDERS or all(map(_lies_in_its_class, listing.items))):
        return listing
    placed: dict[str, Placed] = {}  # also in class folders that were copied out of a sorted folder
    for folder in tree.by_folder():
        placed |= read_class_records(tree.root / folder)
    if not (placed or tree.records):
        return listing
    origins = _find_origins(listing.items, SortRecord(placed))
    for start, record in sorted(tree.records.items()):
        inside = _find_origins(
            [item for item in listing.items if item.name.startswith(as_text(start))], record
        )
        origins |= {name: origin for name, origin in inside.items() if origin is not Origin.INDEPENDENT}
    return replace(listing, items=[i._replace(origin=origins.get(i.name, i.origin)) for i in listing.items])


def _lies_in_its_class(item: Item) -> bool:
    return item.label in item.name.split("/")[:-1]


def _records_around(root: Path) -> dict[str, SortRecord]:
    """Return the record of the folder itself, or else of the sorted folder that it is a part of."""
    root = root.resolve()
    holder = next((folder for folder in (root, *root.parents) if (folder / RECORD).is_file()), root)
    record = read_record(holder)
    if record and holder != root:
        record = read_record(root) if record.shared else record
    return {"": record} if record else {}


def _sorted_below(tree: FileTree) -> Iterator[tuple[str, SortRecord]]:
    """Yield the sorted folders, the outer first. In a recorded one, a lone _unsure was only moved."""
    for folder in list(tree.folders):
        if record := read_record(tree.root / folder):
            around = (outer for start, outer in tree.records.items() if folder.startswith(start))
            if record.placed or not any(outer.placed and not outer.shared for outer in around):
                yield folder, record
    yield from ((folder, SortRecord(whole=False)) for folder in _sorted_copies(tree))


def _sorted_copies(tree: FileTree) -> Iterator[str]:
    """Yield the folders of classes that have no mark of ours, but hold copies of images from elsewhere."""
    folders, by_name = tree.by_folder(), dict[str, list[str]]()
    inner = grouped(folders, folder_of)
    for folder, classes in inner.items():
        parent, name = folder_of(folder), name_of(folder)
        has_the_name = any(map(_NAMED_FOR_GUESSES.fullmatch, words(name)))
        if not folder or folder in folders or part_named(name) or f"{folder}/" in tree.records:
            continue
        if not (has_the_name or parent in folders or parent in inner):
            continue
        by_name = by_name or grouped(tree.images, name_of)
        images = [image for class_folder in classes for image in folders[class_folder]]
        sample = spread(images, _SAMPLED)
        originals = {image: _find_original(tree, image, by_name, folder) for image in sample}
        places = {image: folder_of(original) for image, original in originals.items() if original}
        if 10 * len(places) < 9 * len(sample):
            continue
        # A backup has every image in its class, and someone who labels by hand copies only some.
        has_other_classes = any(
            folder_of(place) == parent != place and name_of(place) != image.split("/")[-2]
            for image, place in places.items()
        )
        has_them_all = set(places.values()) == {parent} and len(images) >= len(folders[parent])
        if has_the_name or (has_other_classes and len(set(places.values())) > 1) or has_them_all:
            yield folder


def _find_original(tree: FileTree, image: str, by_name: dict[str, list[str]], folder: str) -> str | None:
    name = re.sub(r"~[0-9a-f]{8}(?=\.\w+$)", "", name_of(image))
    for other in by_name.get(name, ()):
        is_elsewhere = not other.startswith(f"{folder}/") and other not in tree.aside
        if is_elsewhere and tree.are_copies([image, other]):
            return other
    return None


def _find_origins(items: Collection[Item], record: SortRecord) -> dict[str, Origin]:
    placed = _find_entries(items, record)
    renamed = _renamed_classes(items, placed)
    origins = {}
    for item in items:
        if (entry := placed.get(item.name)) is None:
            origins[item.name] = item.origin if record.whole else Origin.PREDICTED
        elif entry.folder is None:
            origins[item.name] = Origin.PREDICTED
        elif entry.folder in str(item.label).split("/") or renamed.get(entry.folder) == item.label:
            origins[item.name] = Origin.GUESSED
        else:
            origins[item.name] = Origin.CORRECTED
    return origins


def _find_entries(items: Collection[Item], record: SortRecord) -> dict[str, Placed]:
    """Find each item's line by its content, or by its name if the image has been edited since."""
    placed = {}
    for item in items if record.placed else ():
        with suppress(OSError, KeyError):
            placed[item.name] = record.placed[file_sha256(Path(str(item.content)))]
    seen = set(placed.values())
    missing = [entry for entry in record.placed.values() if entry not in seen]
    edited = {entry.name: entry for entry in missing if entry.folder in (UNSURE, UNKNOWN)}
    edited |= {entry.name: entry for entry in missing if entry.folder not in (UNSURE, UNKNOWN)}
    by_name = {item.name: edited.get(name_hash(item.name)) for item in items if item.name not in placed}
    return placed | {name: entry for name, entry in by_name.items() if entry}


def _renamed_classes(items: Collection[Item], placed: dict[str, Placed]) -> dict[str, str | None]:
    """Map each class folder that is gone to the new one with most of its images."""
    moves = Counter((placed[item.name].folder, item.label) for item in items if item.name in placed)
    ours = {folder for folder, _ in moves if folder}
    gone = ours - {UNSURE, UNKNOWN} - {step for item in items for step in str(item.label).split("/")}
    fewest_first = reversed(moves.most_common())
    went_to = {folder: label for (folder, label), _ in fewest_first if folder and folder in gone}
    return {folder: label for folder, label in went_to.items() if label not in ours}
