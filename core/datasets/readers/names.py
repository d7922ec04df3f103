"""Read labels from file names.

`--label-pattern` is a regular expression with one group, or with a group named `label`. It is tried on the
name without its extension, then with it, then on the whole path. `UNKNOWN` is not a class. The Egyptian
hieroglyphs (`030000_S29.png`) and Teachable Machine's `.tm` projects need no pattern.
"""

import re
from collections import Counter

from fsl_tui.core.datasets.items import NO_CLASS, ImageListing, Layout, LeftOut, as_label, as_text
from fsl_tui.core.datasets.readers.options import PATTERN_EXAMPLE
from fsl_tui.core.datasets.readers.tree import FileTree
from fsl_tui.core.datasets.walk import name_of, stem_of
from fsl_tui.core.errors import InputError

_UNKNOWN = "UNKNOWN"
# Franken and van Gemert's hieroglyphs: a number, then the sign's code in Gardiner's list.
_GLYPH = re.compile(r"^\d{6}_([A-Z][A-Za-z]?\d+\w?|UNKNOWN)$")
# Their archive has each sign several times over: raw, cut out by a program, and in an example split.
_GLYPHS_ONCE = "/manual/preprocessed/"
_TEACHABLE = re.compile(r"^(.+)-!-\d+$")  # the class, and the sample's number
_COMMON_PATTERNS = (r"^(.+?)[ _.-]*\d+$", r"^\d+[ _.-]+(.+)$")


def read_names(tree: FileTree) -> ImageListing | None:
    """Read the labels that --label-pattern finds. Return None without that option."""
    pattern = tree.options.label_pattern
    return None if pattern is None else _label_by_pattern(tree, re.compile(pattern), tree.images)


def _label_by_pattern(tree: FileTree, pattern: re.Pattern[str], images: list[str]) -> ImageListing:
    listing = ImageListing(Layout.NAMES, "labels in the file names", [])
    for image in images:
        label = found_in_name(pattern, image)
        if label and label != _UNKNOWN:
            listing.items.append(tree.item(image, label))
        else:
            why = f"{_UNKNOWN} is no class" if label else "the pattern finds no label in its name"
            listing.left_out.append(LeftOut(as_text(image), NO_CLASS, why))
    if not listing.items:
        raise InputError(
            f"--label-pattern '{pattern.pattern}' finds no label in names such as "
            f"{name_of(images[0])}. {PATTERN_EXAMPLE}"
        )
    return listing


def read_glyphs(tree: FileTree) -> ImageListing | None:
    """Read the Egyptian hieroglyphs. Few names are safe to read unasked: `10_left.png` isn't "left"."""
    images = [image for image in tree.images if _GLYPHS_ONCE in f"/{image.lower()}"] or tree.images
    if not found_in_name(_GLYPH, images[len(images) // 2]):
        return None
    listing = _label_by_pattern(tree, _GLYPH, images)
    beside_label = sum(f"/{item.label}/" in f"/{item.name}" for item in listing.items)
    folders = {item.name.split("/")[-2] for item in listing.items if "/" in item.name}
    if len(folders) > 1 and not beside_label and not all(map(str.isdecimal, folders)):
        return None  # the folders are classes of the user's own
    listing.description += ", as the Egyptian hieroglyphs have them"
    if len(images) < len(tree.images):
        listing.notes.append("Only Manual/Preprocessed is read: the other folders hold the same signs again.")
    return listing


def is_glyph_archive(tree: FileTree) -> bool:
    return any(_GLYPHS_ONCE in f"/{image.lower()}" for image in tree.images) and bool(read_glyphs(tree))


def read_teachable(tree: FileTree) -> ImageListing | None:
    """Read a Teachable Machine project. Unpacking has made a folder of any slash in a class's name."""
    if not all(_TEACHABLE.match(image.rpartition(".")[0]) for image in tree.images):
        return None
    manifests = [name for name in tree.others if name_of(name) == "manifest.json"]
    if len(manifests) == 1:
        top = re.escape(as_text(manifests[0]).removesuffix("manifest.json"))
        labels = [re.sub(f"^{top}", "", as_text(image)).rpartition("-!-")[0] for image in tree.images]
    else:
        labels = [found_in_name(_TEACHABLE, image) for image in tree.images]
    items = [
        tree.item(image, as_label(label) or "?") for image, label in zip(tree.images, labels, strict=True)
    ]
    return ImageListing(Layout.NAMES, "labels in the file names, as Teachable Machine has them", items)


def suggest_pattern(tree: FileTree) -> str | None:
    """Return a pattern that gives every image a label and most labels several images, if one does."""
    if any(stem_of(image).isdecimal() for image in tree.images):
        return None  # it would cut 10 into the label 1 and the number 0
    for pattern in _COMMON_PATTERNS:
        labels = Counter(found_in_name(re.compile(pattern), image) for image in tree.images)
        if "" not in labels and 2 <= len(labels) <= len(tree.images) / 2:
            return pattern
    return None


def found_in_name(pattern: re.Pattern[str], image: str) -> str:
    """Return what the pattern finds in the name without its extension, else with it, else in the path."""
    path = as_text(image)
    name = name_of(path)
    match = pattern.search(name.rpartition(".")[0]) or pattern.search(name) or pattern.search(path)
    return as_label(match["label" if "label" in pattern.groupindex else 1] or "") if match else ""
