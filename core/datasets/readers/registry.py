"""The readers, one for each way in which images and labels lie on a disk.

A reader is a function from a `FileTree` to an `ImageListing`. It returns None if the files aren't in its
format, and raises InputError if they are but can't be used. To add one, write it in a file of its own and
list it in `READERS`.
"""

from collections.abc import Callable

from fsl_tui.core.datasets.items import ImageListing, Layout
from fsl_tui.core.datasets.readers.cifar import read_cifar
from fsl_tui.core.datasets.readers.folders import read_folders
from fsl_tui.core.datasets.readers.label_tables.precedence import weigh_against_tables
from fsl_tui.core.datasets.readers.label_tables.reader import read_tables
from fsl_tui.core.datasets.readers.names import read_glyphs, read_names, read_teachable
from fsl_tui.core.datasets.readers.npz import read_npz
from fsl_tui.core.datasets.readers.pages import read_pages
from fsl_tui.core.datasets.readers.tree import FileTree
from fsl_tui.core.datasets.readers.unlabelled import read_unlabelled
from fsl_tui.core.errors import InputError

Reader = Callable[[FileTree], ImageListing | None]

# Each reader with the --layout that asks for it. Without that option, the first that fits is taken.
READERS: tuple[tuple[Layout, Reader], ...] = (
    (Layout.ARRAYS, read_npz),
    (Layout.ARRAYS, read_cifar),
    (Layout.PAGES, read_pages),
    (Layout.NAMES, read_names),
    (Layout.NAMES, read_glyphs),
    (Layout.NAMES, read_teachable),
    (Layout.FOLDERS, read_folders),
    (Layout.CSV, read_tables),
    (Layout.UNLABELLED, read_unlabelled),
)

_NEEDS = {
    Layout.ARRAYS: "the path of an .npz file",
    Layout.PAGES: "a .txt, .json or PAGE XML file of boxes for each page",
    Layout.NAMES: "a --label-pattern",
    Layout.FOLDERS: "a folder of images for each class",
}


def read(tree: FileTree) -> ImageListing:
    """Read the files in the layout that the user chose, or else in the first that fits."""
    listing = read_as(tree, tree.layout)
    if listing is None:
        assert tree.layout  # the last reader takes any images
        raise InputError(f"--layout {tree.layout} needs {_NEEDS[tree.layout]}.")
    if tree.layout is None and listing.layout in (Layout.NAMES, Layout.FOLDERS):
        return weigh_against_tables(listing, tree)
    return listing


def read_as(tree: FileTree, layout: Layout | None) -> ImageListing | None:
    """Return what the first reader of this layout finds. With None, every reader is tried."""
    listings = (reader(tree) for its_layout, reader in READERS if layout in (None, its_layout))
    return next(filter(None, listings), None)
