"""Read any images, without labels."""

from fsl_tui.core.datasets.items import ImageListing
from fsl_tui.core.datasets.readers.folders import note_empty_classes, unlabelled_folders
from fsl_tui.core.datasets.readers.names import suggest_pattern
from fsl_tui.core.datasets.readers.tree import KEEP_ALL, FileTree
from fsl_tui.core.datasets.walk import name_of


def read_unlabelled(tree: FileTree) -> ImageListing:
    """List the images. If the user didn't ask for this layout, say where labels might be found."""
    listing = ImageListing.unlabelled([tree.item(image, None) for image in tree.images])
    if tree.layout:
        return listing
    if pattern := suggest_pattern(tree):
        listing.notes.append(f"If the file names hold the labels, --label-pattern '{pattern}' reads them.")
    folders = tree.by_folder()
    if names := set(unlabelled_folders(tree, folders).values()) - {""}:
        listing.notes.append(
            f"The folder {min(names)} isn't read as a class, because of its name. {KEEP_ALL}"
        )
    note_empty_classes(listing, tree, set(map(name_of, folders)))
    return listing
