"""A folder's files, listed once for all the readers, with a record of what was left out and why."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

from fsl_tui.core.datasets import limits
from fsl_tui.core.datasets.items import Box, Item, Layout, LeftOut, as_text
from fsl_tui.core.datasets.readers.image_index import ImageIndex
from fsl_tui.core.datasets.readers.options import EXCLUDED, NOT_INCLUDED, ReadOptions, glob_matcher
from fsl_tui.core.datasets.sort_record import SortRecord
from fsl_tui.core.datasets.walk import folder_of, is_image, suffix, walk_with_folders
from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count
from fsl_tui.core.text import read_text

KEEP_ALL = "--keep-all reads every file as an example."
_PATTERN_HELP = (
    "A pattern is a file's or folder's name, such as '*.png' or 'masks', or a path, such as 'train/cat/*'."
)


class FileTree:
    """The files below `root`, by their relative paths with slashes. Images outside it have absolute paths.

    `scratch` is a folder to unpack into. `table` is the table of labels that the user gave as the path.
    `names` are the only files to list.
    """

    def __init__(
        self,
        root: Path,
        options: ReadOptions | None = None,
        scratch: Path | None = None,
        table: str | None = None,
        names: list[str] | None = None,
    ) -> None:
        self.root, self.options = root.absolute(), options or ReadOptions()
        self.scratch, self.table = scratch, table
        self.folders: list[str] = []
        names = names or list(islice(self._walk(root), limits.MAX_IMAGES + 1))
        limits.check_count(len(names))
        self.images = [name for name in names if is_image(name)]
        self.others = [name for name in names if not is_image(name)]

        # Images that were taken out of `images`.
        self.excluded: dict[str, LeftOut] = {}  # by --include or --exclude
        self.aside: dict[str, LeftOut] = {}  # as no examples, unless a table names them
        self.sorted: set[str] = set()  # those in `aside` that `predict` has sorted
        self.copy_of: dict[str, str] = {}  # those in `aside` that are copies, with their originals

        # What is known of the folders.
        self.records: dict[str, SortRecord] = {}  # of the sorted folders that are read, by "" or "folder/"
        self.read_as: dict[str, str] = {}  # each folder that repeats another, with that other
        self.without_class: set[str] = set()

        # What the user is told.
        self.notes: dict[str, Collection[str]] = {}  # each with the images set aside that it speaks of
        self.questions: list[str] = []  # on files that may or may not be examples
        self.unused: list[InputError | str] = []  # why a file that might hold labels isn't used
        self.understood: set[str] = set()  # the other files that a reader has used or explained

    @property
    def layout(self) -> Layout | None:
        """The layout that must be read, or None to detect it. Without image files, a table names them."""
        return Layout.CSV if self.table or not self.images else self.options.wanted

    @property
    def is_unpacked(self) -> bool:
        """Whether the files come from an archive, which may wrap the user's folder in another."""
        return self.scratch is not None and self.root.is_relative_to(self.scratch.absolute())

    @property
    def question(self) -> str:
        """What the user must decide before the images are stored or given classes. Empty if nothing."""
        return as_text(" ".join([*self.questions, KEEP_ALL])) if self.questions else ""

    @cached_property
    def index(self) -> ImageIndex:
        """The images by the names that tables give them. Set images aside before its first use."""
        return ImageIndex(self)

    def by_folder(self) -> dict[str, list[str]]:
        folders = defaultdict[str, list[str]](list)
        for image in self.images:
            folders[folder_of(image)].append(image)
        return dict(folders)

    def ending_in(self, *suffixes: str) -> list[str]:
        """Return the files with these extensions that aren't images."""
        return [name for name in self.others if suffix(name) in suffixes]

    def item(self, image: str, label: str | None, name: str | None = None, box: Box | None = None) -> Item:
        return Item(as_text(name or image), label, os.path.join(self.root, image), box)  # noqa: PTH118 (speed)

    def text(self, name: str) -> str:
        return read_text(self.root / name, name)

    def are_copies(self, images: Sequence[str]) -> bool:
        first, *others = (self.root / image for image in images)
        return all(filecmp.cmp(first, other, shallow=False) for other in others)

    def set_aside(self, images: Collection[str], reason: str, why: str = "") -> None:
        """Leave images out as no examples, with a note. `why` replaces the `reason` in the note."""
        self.aside |= {image: LeftOut(as_text(image), reason) for image in images}
        self.images = [image for image in self.images if image not in self.aside]
        some = f"{count(len(images), 'file')} such as {next(iter(images))}"
        self.notes[f"Not taken as examples: {some} ({why or reason}). {KEEP_ALL}"] = images

    def apply_patterns(self) -> None:
        """Apply --include to the images, and --exclude to the images and all other files."""
        is_complete = not self.options.allow_outside  # otherwise a pattern may be meant for images outside
        included: set[str] = set()
        for glob in self.options.include:
            if not (matched := self._match(glob, self.images)) and is_complete:
                raise InputError(
                    f"--include '{glob}' matches no image, such as {self.images[0]}. {_PATTERN_HELP}"
                )
            included |= matched
        if self.options.include:
            self._exclude(set(self.images) - included, NOT_INCLUDED)
        for glob in self.options.exclude:
            matched = self._match(glob, [*self.images, *self.excluded, *self.others, *self.folders])
            if not matched and is_complete:
                self.notes[f"--exclude '{glob}' matches nothing. {_PATTERN_HELP}"] = ()
            self._exclude(matched, EXCLUDED)
        if not self.images and is_complete:
            raise InputError("--exclude leaves no image. Give a narrower pattern.")

    def _match(self, glob: str, names: Sequence[str]) -> set[str]:
        """Return the names that match. The pattern may start above the root, as a shell completes it."""
        glob = as_text(glob).replace("\\", "/")
        inside = f"/{glob}".partition(f"/{as_text(self.root.name)}/")[2]
        matched = set(filter(glob_matcher(glob), names))
        return matched or (set(filter(glob_matcher(inside), names)) if inside else set())

    def _exclude(self, names: set[str], reason: str) -> None:
        self.excluded |= {image: LeftOut(as_text(image), reason) for image in self.images if image in names}
        self.images = [name for name in self.images if name not in names]
        self.others = [name for name in self.others if name not in names]
        self.folders = [name for name in self.folders if name not in names]

    def _walk(self, root: Path) -> Iterator[str]:
        for name in walk_with_folders(root):
            if name.endswith("/"):
                self.folders.append(name[:-1])
            else:
                yield name
