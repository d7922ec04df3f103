"""Files that lie in a folder twice: a tree unpacked inside itself, or a folder with all the images."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache

from fsl_tui.core.datasets.readers.folder_words import means_everything
from fsl_tui.core.datasets.readers.looks import are_alike, spread
from fsl_tui.core.datasets.readers.tree import Tree, folder_of, stem_of

COPY = "copy of another image"
_MOST_REPEATED_LEVELS, _SAMPLED = 3, 20


class _Files:
    """Their bytes are read only when their sizes agree."""

    def __init__(self, tree: Tree) -> None:
        self._root = tree.root
        self.size, self.digest = cache(self._size), cache(self._digest)

    def are_same(self, one: str, other: str) -> bool:
        return self.size(one) == self.size(other) and self.digest(one) == self.digest(other)

    def finder(self, images: list[str]) -> Callable[[str], str | None]:
        """A function from a file to its copy among `images`."""
        by_size = defaultdict[int, list[str]](list)
        for image in images:
            by_size[self.size(image)].append(image)
        by_digest = cache(lambda size: {self.digest(image): image for image in by_size[size]})
        return lambda i: by_digest(self.size(i)).get(self.digest(i)) if self.size(i) in by_size else None

    def _size(self, image: str) -> int:
        try:
            return (self._root / image).stat().st_size
        except OSError:
            return -1

    def _digest(self, image: str) -> bytes | str:
        try:
            with (self._root / image).open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        except OSError:
            return image  # like no other file, and named as unreadable later


def set_copies_aside(tree: Tree) -> None:
    files = _Files(tree)
    _repeated_trees(tree, files)
    _repeated_classes(tree, files)
    _folders_of_everything(tree, files)


def _repeated_trees(tree: Tree, files: _Files) -> None:
    """cells/cells/CLASS beside cells/CLASS. An image that only the inner tree has keeps its class."""
    folders = tree.by_folder()
    known = set(tree.images)

    def twins(folder: str, inner: str, outer: str) -> list[tuple[str, str]]:
        pairs = ((image, outer + image.removeprefix(inner)) for image in folders[folder])
        return [pair for pair in pairs if pair[1] in known]

    repeated = Counter[tuple[str, str]]()
    for folder in folders:
        for inner, outer in _shortcuts(folder):
            if (twin := outer + folder.removeprefix(inner)) in folders and not twin.startswith(inner):
                sample = spread(twins(folder, inner, outer), 3)
                repeated[inner, outer] += bool(sample) and all(files.are_same(*pair) for pair in sample)
    trees = {inner: outer for (inner, outer), n in sorted(repeated.items(), reverse=True) if n > 1}
    copies: dict[str, str] = {}
    for folder in folders if trees else ():
        if inner := next((start for start in _starts(folder) if start in trees), ""):
            tree.read_as[folder] = trees[inner] + folder.removeprefix(inner)
            copies |= {a: b for a, b in twins(folder, inner, trees[inner]) if files.are_same(a, b)}
    if copies:
        tree.copy_of |= copies
        tree.set_aside(copies, COPY, f"{min(trees)} repeats the folders above it")


def _repeated_classes(tree: Tree, files: _Files) -> None:
    """cat/cat/1.png beside cat/1.png."""
    known, copies = set(tree.images), dict[str, str]()
    for folder, images in tree.by_folder().items():
        outer, _, name = folder.rpartition("/")
        if name and name == outer.rpartition("/")[2]:
            twins = ((image, outer + image.removeprefix(folder)) for image in images)
            if same := {a: b for a, b in twins if b in known and files.are_same(a, b)}:
                tree.read_as[folder] = outer
                copies |= same
    if copies:
        tree.copy_of |= copies
        tree.set_aside(copies, COPY, "a folder is repeated inside itself")


def _shortcuts(folder: str) -> Iterator[tuple[str, str]]:
    """Each folder above this one, with those just above that. They end in a slash, but for the top."""
    starts = ["", *reversed(list(_starts(folder)))]
    for n, inner in enumerate(starts):
        yield from ((inner, outer) for outer in starts[max(0, n - _MOST_REPEATED_LEVELS) : n])


def _starts(folder: str) -> Iterator[str]:
    while folder := folder_of(folder):
        yield f"{folder}/"


def _folders_of_everything(tree: Tree, files: _Files) -> None:
    """all/ beside the classes. As a class, it would put every image under two labels."""
    folders = tree.by_folder()
    if len(folders) < 3:
        return
    named = [folder for folder in folders if means_everything(folder.rpartition("/")[2])]
    largest = max(folders, key=lambda folder: len(folders[folder]))
    is_large = 5 * len(folders[largest]) >= 2 * len(tree.images)
    for folder in dict.fromkeys([*spread(named), *[largest] * is_large]):
        name = folder.rpartition("/")[2]
        own = folders[folder]
        others = [image for image in tree.images if folder_of(image).rpartition("/")[2] != name]
        finders = [files.finder, _finder_by_name] if folder in named else [files.finder]
        for finder in finders:
            sample, copy_in_own = spread(others, _SAMPLED), finder(own)
            copied = [image for image in sample if copy_in_own(image)]
            several = len({folder_of(image).rpartition("/")[2] for image in copied}) > 1
            if several and (folder in named or 2 * len(copied) >= len(sample)):
                if finder is _finder_by_name and not all(map(_finder_by_name(others), copied)):
                    continue  # every class has a 1.png
                original_of = finder(others)
                copies = {image: original for image in own if (original := original_of(image))}
                if finder is _finder_by_name and not are_alike(tree, list(copies.items())):
                    continue
                tree.copy_of |= copies
                tree.without_class.add(folder)
                tree.set_aside(
                    copies, COPY, f"{folder or 'the top folder'} has the other folders' images again"
                )
                break


def _finder_by_name(images: list[str]) -> Callable[[str], str | None]:
    """For copies that were saved anew. A name that several of `images` have finds none."""
    by_name: dict[str, str | None] = {}
    for image in images:
        name = stem_of(image)
        by_name[name] = None if name in by_name else image
    return lambda image: by_name.get(stem_of(image))
