"""Find the image that a table or a box file means, however it spells the name.

People leave out the extension or the folder, change the letter case, and paste paths from another machine.
Labelling tools write web addresses, and rename what is uploaded.
"""

import filecmp
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from fsl_tui.core.datasets.items import LeftOut, as_text
from fsl_tui.core.datasets.readers.folder_names import are_storage
from fsl_tui.core.datasets.walk import folder_of, is_image, name_of, shared_start, suffix

if TYPE_CHECKING:
    from fsl_tui.core.datasets.readers.tree import FileTree

# Label Studio's places for uploads and for local files, and what it puts before an upload's name.
_UPLOADS = re.compile(r"^.*?/data/(upload/(\d+/)?|local-files/\?d=)")
_UPLOAD_MARK = re.compile(r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}[-_]|^[0-9a-f]{8}-")
_ENDINGS = (".jpg", ".png", ".jpeg", ".tif", ".tiff", ".JPG", ".JPEG")  # tried on an outside path without one


class ImageIndex:
    """In every method, `written` is a name as it stands in the file `table`."""

    def __init__(self, tree: "FileTree") -> None:
        self._tree = tree
        self._by_name_and_folder: dict[str, dict[str, list[str]]] = {}

    def find(self, written: str, table: str, label: str = "") -> list[str]:
        """Return the images that the name may mean: one, unless it is ambiguous.

        The file's name must match. Among namesakes, the folder that is written decides, or else a folder
        that is named like the `label`.
        """
        path = as_path(written)
        beside_table = posixpath.normpath(posixpath.join(as_text(posixpath.dirname(table)), path))
        if (exact := self._by_path.get(beside_table)) and ("/" in path or exact not in self._tree.aside):
            return [exact]
        if outside := self._find_on_disk(written, table):
            return [outside]
        name = self._known_spelling(name_of(path))
        namesakes = self._by_name.get(name, [])
        if len(namesakes) < 2:
            return namesakes
        if name not in self._by_name_and_folder:  # once a name, as a thousand classes may each have a 1.png
            self._by_name_and_folder[name] = _group_by_folder(namesakes)
        if folder := _folder_name(path) or label.casefold():
            namesakes = self._by_name_and_folder[name].get(folder, namesakes)
        closeness = {image: _closeness(as_text(image), path, table) for image in namesakes}
        best = max(closeness.values())
        return [image for image in namesakes if closeness[image] == best]

    def has(self, written: str, table: str = "") -> bool:
        """Tell whether some image has this name."""
        name = self._known_spelling(name_of(as_path(written)))
        return name in self._by_name or self._find_on_disk(written, table) is not None

    def lacks_zeros(self, written: str) -> bool:
        """Tell whether the name fits an image only with leading zeros, as 7 fits 00007.png."""
        return written in self._by_number

    def is_mere_namesake(self, image: str, written: str, table: str) -> bool:
        """Tell whether the written path means another file than `image`, although their names match.

        When cats/1.png is gone, its row must not take dogs/1.png. Nor must a path that leads out of the
        tree take an image that is no copy of the file there.
        """
        folder = _folder_name(as_path(written))
        if folder in self._folder_names and folder not in as_text(image).casefold().split("/"):
            return True
        if not leads_outside(written, table):
            return False
        try:
            outside, inside = (self._tree.root / table).parent / as_path(written), self._tree.root / image
            return outside.is_file() and not (
                outside.samefile(inside) or filecmp.cmp(outside, inside, shallow=False)
            )
        except (OSError, ValueError):
            return False

    def _find_on_disk(self, written: str, table: str) -> str | None:
        """Return the image at a path from the table's folder or the current one, with --allow-outside."""
        tree = self._tree
        if not tree.options.allow_outside or "/" not in (written := written.strip().replace("\\", "/")):
            return None
        starts, endings = ((tree.root / table).parent, Path()), ("",) if is_image(written) else _ENDINGS
        for start, ending in product(starts, endings):
            path = start / (written + ending)
            if not os.path.isfile(path):  # noqa: PTH113 (False, not an error, for a cell that is no path)
                continue
            real, root = path.parent.resolve() / path.name, tree.root.resolve()
            if real.is_relative_to(root):
                return real.relative_to(root).as_posix()
            if reason := tree.options.why_excluded(written + ending):
                tree.excluded[real.as_posix()] = LeftOut(as_text(real.as_posix()), reason)
            return real.as_posix()
        return None

    def _known_spelling(self, name: str) -> str:
        """Return the key in `_by_name` for a name that a labelling tool or a conversion has changed."""
        if (name := name.casefold()) in self._by_name or not is_image(name):
            return self._by_number.get(name, name) if name.isdecimal() else name
        plain = as_text(unquote(name))
        bare = _UPLOAD_MARK.sub("", plain)
        spellings = [plain, bare, self._by_upload_name.get(bare, bare)]
        if suffix(name) not in self._suffixes:  # the table is older than the images' format
            spellings += [spelling.rpartition(".")[0] for spelling in spellings]
        return next((spelling for spelling in spellings if spelling in self._by_name), name)

    @cached_property
    def _by_path(self) -> dict[str, str]:
        tree = self._tree
        return {as_text(image): image for image in (*tree.images, *tree.aside, *tree.excluded)}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """The images by their lower-case name. Excluded ones count, or their rows would go to namesakes."""
        return _group_by_name(self._tree.aside) | _group_by_name([*self._tree.images, *self._tree.excluded])

    @cached_property
    def _by_number(self) -> dict[str, str]:
        """The names such as 00007, by the 7 that a spreadsheet makes of them.

        Beside class folders there are none, since such numbers then stand for classes.
        """
        numbers = [name for name in self._by_name if name.isdecimal()]
        if len(set(map(len, numbers))) != 1:
            return {}
        if len(self._folder_names) > 1 and not are_storage(self._folder_names):
            return {}
        return {bare: name for name in numbers if (bare := name.lstrip("0") or "0") != name}

    @cached_property
    def _by_upload_name(self) -> dict[str, str]:
        """The names as web servers store them: `my cat (1).jpg` becomes `my_cat_1.jpg`."""
        return {re.sub(r"[^-\w.]", "", name.replace(" ", "_")): name for name in self._by_name}

    @cached_property
    def _folder_names(self) -> set[str]:
        """The lower-case names of the folders that hold images themselves."""
        paths = (path for path, image in self._by_path.items() if image not in self._tree.sorted)
        return set(map(_folder_name, paths)) - {""}

    @cached_property
    def _suffixes(self) -> set[str]:
        return set(map(suffix, self._by_path))


def as_path(written: str) -> str:
    """Return a written name with slashes, and without what a web address has around it."""
    path = written.strip().replace("\\", "/")
    if "/data/" in path and (upload := _UPLOADS.match(path)):
        path = unquote(path[upload.end() :]).replace("\\", "/")
    return as_text(re.sub("(?i)%2F|%5C", "/", path.partition("?")[0]) if "://" in path else path)


def leads_outside(written: str, table: str) -> bool:
    """Tell whether a path in a table leads out of the tree."""
    path = posixpath.normpath(posixpath.join(folder_of(table), as_path(written)))
    return path.startswith(("/", "../")) or path[1:3] == ":/"


def _folder_name(image: str) -> str:
    return name_of(folder_of(as_text(image))).casefold()


def _group_by_name(images: Iterable[str]) -> dict[str, list[str]]:
    """Group the images by their name, both with and without its extension."""
    groups = defaultdict[str, list[str]](list)
    for image in images:
        name = name_of(as_text(image)).casefold()
        groups[name].append(image)
        groups[name.rpartition(".")[0]].append(image)
    return dict(groups)


def _group_by_folder(images: list[str]) -> dict[str, list[str]]:
    groups = defaultdict[str, list[str]](list)
    for image in images:
        groups[_folder_name(image)].append(image)
    return groups


def _closeness(image: str, written: str, table: str) -> tuple[int, bool, int]:
    """Rank an image by the folders of the written path, then its letter case, then the table's place."""
    folders, written_folders = (path.casefold().split("/")[-2::-1] for path in (image, written))
    same_case = name_of(image).startswith(name_of(written))
    return shared_start(folders, written_folders), same_case, shared_start(image.split("/"), table.split("/"))
