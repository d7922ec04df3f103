"""A file that may hold labels or a split, and isn't understood, is named in a note.

It is refused if it seems to hold labels, and the images would otherwise have none, or only those of folders
such as `images_part_1`. `--layout` then chooses. MATLAB, Parquet, HDF5 and pickle files aren't opened.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from fsl_tui.core.datasets.items import ImageListing, Layout, as_text
from fsl_tui.core.datasets.readers.folder_names import are_storage
from fsl_tui.core.datasets.readers.label_tables.predictions import starts_like_predictions
from fsl_tui.core.datasets.readers.label_tables.reader import MOST_TEXT_FILES, TABLE_SUFFIXES, first_words
from fsl_tui.core.datasets.readers.label_tables.table import AS_CSV, OnlyGuesses
from fsl_tui.core.datasets.readers.tree import FileTree
from fsl_tui.core.datasets.walk import name_of, stem_of, suffix
from fsl_tui.core.errors import InputError
from fsl_tui.core.text import read_start

CONTAINERS = (
    *(".parquet", ".arrow", ".feather", ".mat", ".h5", ".hdf5", ".pkl", ".pickle", ".npy", ".tfrecord"),
    *(".tfrecords", ".mdb", ".db", ".sqlite", ".xlsx", ".xls", ".ods", ".numbers", ".rds", ".rdata"),
)
_STRUCTURED = (*TABLE_SUFFIXES, ".yaml", ".yml", ".toml")
_TEXTS = (*_STRUCTURED, ".txt", ".lst", ".list", ".tab", ".dat", ".arff", ".cls", "")
_OF_LABELS = re.compile(r"(?i)label|anno|truth|class|categor|target|species|meta|(?<![a-z])(gt|y)(?![a-z])")
_OF_SPLITS = re.compile(
    r"(?i)split|train|test|fold|setid|partition|(?<![a-z])(val|valid\w*|base|novel)(?![a-z])"
)
_FOR_BOTH = re.compile(r"(?i)(?<![a-z])(labels?|anno\w*|splits?|imagesets|filelists?)(?![a-z])")  # folders
_PROSE = re.compile(r"(?i)readme|licen[cs]e|changelog|citation|(check|md5|sha\d*)sums?")
_MOST_NAMED = 6


class _Unread(NamedTuple):
    name: str
    has_labels: bool  # as far as can be told


def note_unread_files(listing: ImageListing, tree: FileTree) -> None:
    """Add notes on the files that no reader has understood, or refuse if the detected layout is in doubt."""
    classes, notes = listing.classes(), listing.notes
    said, unread = " ".join(notes), list[_Unread]()
    kinds = defaultdict[tuple[str, bool], list[str]](list)
    for name in tree.others:
        if name not in tree.understood and not _PROSE.search(name_of(name)):
            kinds[suffix(name), tree.index.has(stem_of(name))].append(name)
    for (ending, is_for_one_image), names in kinds.items():
        if is_for_one_image and len(names) > 1:
            if ending in (*_TEXTS, *CONTAINERS):
                notes.append(
                    f"Not used: {as_text(names[0])} and similar files. If they hold each image's labels, as "
                    f"YOLO's do, they aren't read. {AS_CSV}"
                )
            continue
        for name in sorted(names, key=lambda name: not _is_named_for_labels(name))[: 2 * MOST_TEXT_FILES]:
            if not starts_like_predictions(tree.root / name):
                unread += _judge(tree, name, classes)
            elif as_text(name) not in said:
                notes.append(f"Not used: {OnlyGuesses(as_text(name))}")
    is_doubtful = listing.layout is Layout.UNLABELLED or (
        listing.layout is Layout.FOLDERS and are_storage(classes)
    )
    if (
        not tree.options.wanted
        and is_doubtful
        and (likely := [file.name for file in unread if file.has_labels])
    ):
        instead = f"takes folders such as {min(classes)} for classes" if classes else "does without labels"
        raise InputError(
            f"{likely[0]} seems to hold labels, in a form that isn't read. {AS_CSV} "
            f"Or --layout {listing.layout} {instead}."
        )
    if names := sorted(as_text(file.name) for file in unread if as_text(file.name) not in said):
        more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
        listed = f"{', '.join(names[:_MOST_NAMED])}{more}"
        notes.append(f"Not used: {listed} (labels or a split there aren't read).")


def _is_named_for_labels(name: str) -> bool:
    folder, _, file = name.rpartition("/")
    return bool(_OF_LABELS.search(file) or _OF_SPLITS.search(file) or _FOR_BOTH.search(folder))


def _judge(tree: FileTree, name: str, classes: Collection[str]) -> Iterator[_Unread]:
    """Yield the file if its type, its name or its first words suggest labels or a split."""
    if suffix(name) in CONTAINERS:
        yield _Unread(name, _is_named_for_labels(name))
    elif suffix(name) in _TEXTS:
        words = first_words(tree, name) - {""}
        images = {word for word in words if not word.isdecimal() and tree.index.has(word)}
        if len(images) > 1:
            yield _Unread(name, _says_more(tree, name))
        elif _is_named_for_labels(name) or len(words.intersection(classes)) > 1:
            yield _Unread(name, False)


def _says_more(tree: FileTree, name: str) -> bool:
    """Tell a file with labels from a mere list of images."""
    start = read_start(tree.root / name)
    if suffix(name) in _STRUCTURED:
        return _is_named_for_labels(name) or bool(_OF_LABELS.search(start) or _OF_SPLITS.search(start))
    lines = start.splitlines()
    return 2 * sum(len(line.split()) > 1 and not tree.index.has(line) for line in lines) > len(lines)
