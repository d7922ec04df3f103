"""Set aside folders that hold the same files again, byte for byte."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from fsl_tui.core.datasets.readers.folder_names import means_everything
from fsl_tui.core.datasets.readers.tree import FileTree
from fsl_tui.core.datasets.walk import folder_of, name_of, spread
from fsl_tui.core.hashing import file_sha256

COPY = "copy of another image"
_MOST_REPEATED_LEVELS, _SAMPLED = 3, 20


def set_copies_aside(tree: FileTree) -> None:
    contents = _Contents(tree.root)
    _repeated_trees(tree, contents)
    _repeated_classes(tree, contents)
    _folders_of_everything(tree, contents)


class _Contents:
    """Compares files. Their bytes are read only when their sizes agree."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.size, self.digest = cache(self._size), cache(self._digest)

    def are_same(self, one: str, other: str) -> bool:
        return self.size(one) == self.size(other) and self.digest(one) == self.digest(other)

    def finder(self, images: list[str]) -> Callable[[str], str | None]:
        """Return a function from a file to its copy among `images`."""
        by_size = defaultdict[int, list[str]](list)
        for image in images:
            by_size[self.size(image)].append(image)
        by_digest = cache(lambda size: {self.digest(image): image for image in by_size[size]})

        def find(file: str) -> str | None:
            size = self.size(file)
            return by_digest(size).get(self.digest(file)) if size in by_size else None

        return find

    def _size(self, image: str) -> int:
        try:
            return (self._root / image).stat().st_size
        except OSError:
            return -1

    def _digest(self, image: str) -> str:
        try:
            return file_sha256(self._root / image)
        except OSError:
            return image  # like no other file, and named as unreadable later


def _repeated_trees(tree: FileTree, contents: _Contents) -> None:
    """Find cells/cells/CLASS beside cells/CLASS. An image that only the inner tree has keeps its class."""
    folders, known = tree.by_folder(), set(tree.images)

    def twins(folder: str, inner: str, outer: str) -> list[tuple[str, str]]:
        pairs = ((image, outer + image.removeprefix(inner)) for image in folders[folder])
        return [pair for pair in pairs if pair[1] in known]

    repeats = Counter[tuple[str, str]]()
    for folder in folders:
        for inner, outer in _nested_prefixes(folder):
            if (twin := outer + folder.removeprefix(inner)) in folders and not twin.startswith(inner):
                sample = spread(twins(folder, inner, outer), 3)
                repeats[inner, outer] += bool(sample) and all(contents.are_same(*pair) for pair in sample)
    outer_of = {inner: outer for (inner, outer), n in sorted(repeats.items(), reverse=True) if n > 1}
    if not outer_of:
        return
    copies: dict[str, str] = {}
    for folder in folders:
        if inner := next((prefix for prefix in _prefixes(folder) if prefix in outer_of), ""):
            tree.read_as[folder] = outer_of[inner] + folder.removeprefix(inner)
            copies.update(pair for pair in twins(folder, inner, outer_of[inner]) if contents.are_same(*pair))
    _set_aside(tree, copies, f"{min(outer_of)} repeats the folders above it")


def _repeated_classes(tree: FileTree, contents: _Contents) -> None:
    """Find cat/cat/1.png beside cat/1.png."""
    known, copies = set(tree.images), dict[str, str]()
    for folder, images in tree.by_folder().items():
        if folder and name_of(folder) == name_of(outer := folder_of(folder)):
            twins = ((image, outer + image.removeprefix(folder)) for image in images)
            if same := dict(pair for pair in twins if pair[1] in known and contents.are_same(*pair)):
                tree.read_as[folder] = outer
                copies |= same
    _set_aside(tree, copies, "a folder is repeated inside itself")


def _folders_of_everything(tree: FileTree, contents: _Contents) -> None:
    """Find all/ beside the classes. As a class, it would put every image under two labels."""
    folders = tree.by_folder()
    if len(folders) < 3:
        return
    named = [folder for folder in folders if means_everything(name_of(folder))]
    largest = max(folders, key=lambda folder: len(folders[folder]))
    is_large = 5 * len(folders[largest]) >= 2 * len(tree.images)
    for folder in dict.fromkeys([*spread(named), *[largest] * is_large]):
        others = [image for image in tree.images if name_of(folder_of(image)) != name_of(folder)]
        sample = spread(others, _SAMPLED)
        copied = list(filter(contents.finder(folders[folder]), sample))
        spans_classes = len({name_of(folder_of(image)) for image in copied}) > 1
        if spans_classes and (folder in named or 2 * len(copied) >= len(sample)):
            original_of = contents.finder(others)
            copies = {image: original for image in folders[folder] if (original := original_of(image))}
            tree.without_class.add(folder)
            _set_aside(tree, copies, f"{folder or 'the top folder'} has the other folders' images again")


def _set_aside(tree: FileTree, copies: dict[str, str], why: str) -> None:
    if copies:
        tree.copy_of |= copies
        tree.set_aside(copies, COPY, why)


def _nested_prefixes(folder: str) -> Iterator[tuple[str, str]]:
    """Yield each folder above this one, paired with each of the few just above that."""
    prefixes = ["", *reversed(list(_prefixes(folder)))]
    for n, inner in enumerate(prefixes):
        yield from ((inner, outer) for outer in prefixes[max(0, n - _MOST_REPEATED_LEVELS) : n])


def _prefixes(folder: str) -> Iterator[str]:
    """Yield the folders above this one, the nearest first, each with a final slash."""
    while folder := folder_of(folder):
        yield f"{folder}/"
