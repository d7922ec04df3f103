"""A folder's files, listed once for all the readers."""

import filecmp
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from urllib.parse import unquote

from fsl_tui.core.datasets import limits
from fsl_tui.core.datasets.items import Box, Item, LeftOut, as_text
from fsl_tui.core.datasets.readers.folder_words import only_store
from fsl_tui.core.datasets.sort_record import SortRecord
from fsl_tui.core.datasets.walk import is_image, suffix, walk_with_folders
from fsl_tui.core.quantities import count
from fsl_tui.core.text import read_start, read_text

KEEP_ALL = "--keep-all reads every file as an example."
# Label Studio's places for uploads and for local files, and what it puts before an upload's name.
_UPLOADS = re.compile(r"^.*?/data/(upload/(\d+/)?|local-files/\?d=)")
_UPLOAD_MARK = re.compile(r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}[-_]|^[0-9a-f]{8}-")
_SAMPLED_CHARACTERS = 2**16
_ENDINGS = (
    ".jpg",
    ".png",
    ".jpeg",
    ".tif",
    ".tiff",
    ".JPG",
    ".JPEG",
)  # tried on a path outside that has none


class Tree:
    """Names are relative to `root`, with slashes. Those of images outside it are absolute."""

    def __init__(
        self, root: Path, allow_outside: bool = False, keep_all: bool = False, unpacked: bool = False
    ) -> None:
        self.unpacked = unpacked  # from an archive, which may wrap the user's folder in another
        self.root, self.allow_outside, self.keep_all = root.absolute(), allow_outside, keep_all
        self.folders: list[str] = []
        names = list(islice(self._files(root), limits.MAX_IMAGES + 1))
        limits.check_count(len(names))
        self.images = [name for name in names if is_image(name)]
        self.others = [name for name in names if not is_image(name)]
        self.excluded: dict[str, LeftOut] = {}  # by the user
        self.aside: dict[str, LeftOut] = {}  # as no examples, unless a table names them
        self.sorted: set[str] = set()  # the images aside that `predict` has sorted
        self.records: dict[str, SortRecord] = {}  # of the sorted folders that are read, by "" or "folder/"
        self.understood: set[str] = set()  # the other files that a reader has used, or explained
        self.copy_of: dict[str, str] = {}
        self.read_as: dict[str, str] = {}  # the folder that another one repeats
        self.without_class: set[str] = set()  # folders
        self.notes: dict[str, Collection[str]] = {}  # each with the images set aside that it speaks of
        self.open_choice: str | None = None  # what the user must settle before the folders can be classes
        self.why_excluded: Callable[[str], str | None] = lambda path: None  # for images outside
        self._by_folder: dict[str, dict[str, list[str]]] = {}

    def _files(self, root: Path) -> Iterator[str]:
        for name in walk_with_folders(root):
            if name.endswith("/"):
                self.folders.append(name[:-1])
            else:
                yield name

    def exclude(self, names: Collection[str], reason: str) -> None:
        self.excluded |= {image: LeftOut(as_text(image), reason) for image in self.images if image in names}
        self.images, self.others, self.folders = (
            [name for name in own if name not in names] for own in (self.images, self.others, self.folders)
        )

    def set_aside(self, images: Collection[str], reason: str, why: str = "") -> None:
        """To be done before any image is looked up by its name."""
        self.aside |= {image: LeftOut(as_text(image), reason) for image in images}
        self.images = [image for image in self.images if image not in self.aside]
        some = f"{count(len(images), 'file')} such as {next(iter(images))}"
        self.notes[f"Not taken as examples: {some} ({why or reason}). {KEEP_ALL}"] = images

    def by_folder(self) -> dict[str, list[str]]:
        folders = defaultdict[str, list[str]](list)
        for image in self.images:
            folders[folder_of(image)].append(image)
        return dict(folders)

    def ending_in(self, *suffixes: str) -> list[str]:
        return [name for name in self.others if suffix(name) in suffixes]

    def item(self, image: str, label: str | None, name: str | None = None, box: Box | None = None) -> Item:
        return Item(as_text(name or image), label, os.path.join(self.root, image), box)  # noqa: PTH118 (speed)

    def text(self, name: str) -> str:
        return read_text(self.root / name, name)

    def images_named(self, written: str, beside: str, label: str = "") -> list[str]:
        """The images that the file `beside` may mean by `written`: one, unless the name is ambiguous.

        People leave out the extension or the folder, change the letter case, and paste paths from
        another machine. So the file's name must match, and the folders choose among its namesakes:
        the one written, or else one named like the `label`.
        """
        path = as_path(written)
        near = posixpath.normpath(posixpath.join(as_text(posixpath.dirname(beside)), path))
        if (exact := self._by_path.get(near)) and ("/" in path or exact not in self.aside):
            return [exact]
        if outside := self._on_disk(written, beside):
            return [outside]
        name = self._spelling(path.rpartition("/")[2])
        namesakes = self._by_name.get(name, [])
        if len(namesakes) < 2:
            return namesakes
        if name not in self._by_folder:  # once a name, as a thousand classes may each have a 1.png
            self._by_folder[name] = _grouped_by_folder(namesakes)
        if likely := folder_name(path) or label.casefold():
            namesakes = self._by_folder[name].get(likely, namesakes)
        closeness = {image: _closeness(as_text(image), path, beside) for image in namesakes}
        best = max(closeness.values())
        return [image for image in namesakes if closeness[image] == best]

    def has_image_named(self, written: str, beside: str = "") -> bool:
        name = self._spelling(as_path(written).rpartition("/")[2])
        return name in self._by_name or self._on_disk(written, beside) is not None

    def lacks_zeros(self, written: str) -> bool:
        return written in self._by_number

    def are_copies(self, images: Sequence[str]) -> bool:
        first, *others = (self.root / image for image in images)
        return all(filecmp.cmp(first, other, shallow=False) for other in others)

    def is_another_file(self, written: str, beside: str, image: str) -> bool:
        """Whether a path leads out of the tree, to a file that its namesake here is no copy of."""
        if not leads_out(written, beside):
            return False
        try:
            path = (self.root / beside).parent / as_path(written)
            ours = self.root / image
            return path.is_file() and not (path.samefile(ours) or filecmp.cmp(path, ours, shallow=False))
        except (OSError, ValueError):
            return False

    def _on_disk(self, written: str, beside: str) -> str | None:
        """Where the user allows it, the image at a path from the table's folder or the current one."""
        if not self.allow_outside or "/" not in (written := written.strip().replace("\\", "/")):
            return None
        for start, ending in product(
            ((self.root / beside).parent, Path()), ("",) if is_image(written) else _ENDINGS
        ):
            path = start / (written + ending)
            if os.path.isfile(path):  # noqa: PTH113 (False, not an error, for a cell that is no path)
                real, root = path.parent.resolve() / path.name, self.root.resolve()
                if not real.is_relative_to(root):
                    if why := self.why_excluded(written + ending):
                        self.excluded[real.as_posix()] = LeftOut(as_text(real.as_posix()), why)
                    return real.as_posix()
                return real.relative_to(root).as_posix()
        return None

    def _spelling(self, name: str) -> str:
        """The key in `_by_name` of a name that a labelling tool or a conversion has changed."""
        if (name := name.casefold()) in self._by_name or not is_image(name):
            return self._by_number.get(name, name) if name.isdecimal() else name
        plain = as_text(unquote(name))
        bare = _UPLOAD_MARK.sub("", plain)
        spellings = [plain, bare, self._by_upload_name.get(bare, bare)]
        if suffix(name) not in self._suffixes:  # the table is older than the images' format
            spellings += [spelling.rpartition(".")[0] for spelling in spellings]
        return next((spelling for spelling in spellings if spelling in self._by_name), name)

    @cached_property
    def folder_names(self) -> set[str]:
        """Of the folders that hold images themselves, in lower case."""
        return {folder_name(name) for name, image in self._by_path.items() if image not in self.sorted} - {""}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Excluded images count, or their rows would go to their namesakes."""
        return _by_name(self.aside) | _by_name([*self.images, *self.excluded])

    @cached_property
    def _by_number(self) -> dict[str, str]:
        """Spreadsheets turn 00007 into 7. Beside class folders, such numbers are rather those of classes."""
        numbers = [name for name in self._by_name if name.isdecimal()]
        if len(set(map(len, numbers))) != 1 or not (
            len(self.folder_names) < 2 or only_store(self.folder_names)
        ):
            return {}
        return {bare: name for name in numbers if (bare := name.lstrip("0") or "0") != name}

    @cached_property
    def _by_upload_name(self) -> dict[str, str]:
        """Web servers store `my cat (1).jpg` as `my_cat_1.jpg`."""
        return {re.sub(r"[^-\w.]", "", name.replace(" ", "_")): name for name in self._by_name}

    @cached_property
    def _by_path(self) -> dict[str, str]:
        return {as_text(image): image for image in (*self.images, *self.aside, *self.excluded)}

    @cached_property
    def _suffixes(self) -> set[str]:
        return set(map(suffix, self._by_path))


def start_of(path: Path) -> str:
    """Return the start of a file in any encoding. Without its NULs, UTF-16 has the same plain words."""
    return read_start(path)


def as_path(written: str) -> str:
    """With slashes, and without what a web address has around it."""
    path = written.strip().replace("\\", "/")
    if "/data/" in path and (upload := _UPLOADS.match(path)):
        path = unquote(path[upload.end() :]).replace("\\", "/")
    return as_text(re.sub("(?i)%2F|%5C", "/", path.partition("?")[0]) if "://" in path else path)


def leads_out(written: str, beside: str) -> bool:
    path = posixpath.normpath(posixpath.join(folder_of(beside), as_path(written)))
    return path.startswith(("/", "../")) or path[1:3] == ":/"


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def stem_of(name: str) -> str:
    return name.rpartition("/")[2].rpartition(".")[0]


def folder_name(image: str) -> str:
    return as_text(image).rpartition("/")[0].rpartition("/")[2].casefold()


def _by_name(images: Collection[str]) -> dict[str, list[str]]:
    index = defaultdict[str, list[str]](list)
    for image in images:
        name = as_text(image).rpartition("/")[2].casefold()
        index[name].append(image)
        index[name.rpartition(".")[0]].append(image)
    return dict(index)


def _grouped_by_folder(images: list[str]) -> dict[str, list[str]]:
    groups = defaultdict[str, list[str]](list)
    for image in images:
        groups[folder_name(image)].append(image)
    return groups


def _closeness(image: str, written: str, beside: str) -> tuple[int, bool, int]:
    """Folders in common with the written path, the same letter case, and nearness to the naming file."""
    folders, written_folders = (path.casefold().split("/")[-2::-1] for path in (image, written))
    same_case = image.rpartition("/")[2].startswith(written.rpartition("/")[2])
    nearness = shared_start(image.split("/"), beside.split("/"))
    return shared_start(folders, written_folders), same_case, nearness


def shared_start(a: Sequence[str], b: Sequence[str]) -> int:
    return next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
