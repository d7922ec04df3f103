"""Files that go with an image and are no examples themselves: its mask, thumbnail or altered copy.

A name alone proves little, as `mask` is also a class of faces and `label` one of products.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import permutations

from fsl_tui.core.datasets.readers.folder_words import telling_words, words
from fsl_tui.core.datasets.readers.looks import (
    FLAT,
    PHOTO,
    WHOLLY_FLAT,
    are_alike,
    are_class_numbers,
    are_flat,
    are_grey,
    flatness,
    share_colours,
    spread,
)
from fsl_tui.core.datasets.readers.renderings import ALTERED, MASK, RENDERING, SENSED
from fsl_tui.core.datasets.readers.tree import Tree, folder_of, stem_of
from fsl_tui.core.datasets.walk import suffix

THUMBNAIL = "thumbnail of another image"
_MASK = re.compile(
    "masks?|seg[sm]?|segmentations?|gt|gtfine|truths?|groundtruths?|labels?|labelids|anno|annotations?"
    "|trimaps?|mattes?|superpixels|overlays?"
)
_THUMBNAIL = re.compile("thumbs?|thumbnails?|previews?")
_HINT = re.compile("mask|seg|gt|truth|label|anno|trimap|matte|superpixel|overlay|thumb|preview")
_NEUTRAL = re.compile("image|img|photo|sat|rgb|raw|orig|original|input|ground|binary|class|object")
_ALSO_CLASSES = {("mask",), ("label",), ("matte",), ("thumb",), ("truth",)}
_FLATTER = 0.15  # than the other images, for a folder that is plainly named for masks
_FEWEST, _MOST_ENDINGS, _MOST_ADDED_WORDS, _MOST_OF_A_NUMBER = 3, 10, 4, 5
_NUMBER = re.compile(r"\d+")

Core = tuple[str, ...]  # of a file's name: what an image and its mask have in common


def set_masks_aside(tree: Tree) -> None:
    if any(_HINT.search(image.casefold()) for image in tree.images):
        _named_beside(tree)
        _apart(tree)
    _with_an_ending(tree)
    _with_the_same_number(tree)
    _maps_of_classes(tree)


def _named_beside(tree: Tree) -> None:
    """x_mask.png, mask_x.png or x_mask_1.png, in the folder of x.png or x_image.png."""
    marked = {i: word for i in tree.images if (word := next(filter(_marks, _tokens(stem_of(i))), None))}
    if not marked:
        return
    plain = {(folder_of(image), _cores(image)[0]): image for image in tree.images if image not in marked}
    groups = defaultdict[tuple[str, bool], list[tuple[str, str]]](list)
    for image, word in marked.items():
        keys = ((folder_of(image), core) for core in _cores(image))
        if partner := next((plain[key] for key in keys if key in plain), None):
            groups[word, _reason(words(folder_of(image).rpartition("/")[2])) is not None].append(
                (image, partner)
            )
    for (word, class_of_that_name), pairs in groups.items():
        images = [image for image, _ in pairs]
        flat = flatness(tree, images)
        if class_of_that_name and not flat >= FLAT:
            continue
        if (word,) in _ALSO_CLASSES and _marks(word) == MASK and flat < PHOTO and not are_alike(tree, pairs):
            _note_photos(tree, images[0], MASK)
        else:
            tree.set_aside(images, _marks(word) or MASK)


def _note_photos(tree: Tree, image: str, reason: str) -> None:
    what = "thumbnails" if reason == THUMBNAIL else "masks"
    tree.notes[
        f"Files such as {image} look like photos, so they are examples. If they are {what}, use --exclude."
    ] = ()


def _apart(tree: Tree) -> None:
    """Masks in folders of their own, or whose images lie elsewhere."""
    groups = defaultdict[str, list[str]](list)  # by the marking folder's name, or "" for a marked file
    names = {words(folder.rpartition("/")[2]) for folder in tree.folders} - {()}
    for image in tree.images:
        if (folder := _marking_folder(folder_of(image))) or _reason(_tokens(stem_of(image))) == MASK:
            name = folder.rpartition("/")[2]
            if tuple(word for word in words(name) if not _marks(word)) in names:  # `cat GT` beside `cat`
                name = " ".join(filter(_marks, words(name)))
            groups[name].append(image)
    plainly_marked = {image for name in groups if _is_plain(name) for image in groups[name]}
    for name in sorted(groups, key=lambda name: (not _is_plain(name), -len(groups[name])))[:_MOST_ENDINGS]:
        own = set(images := groups[name])
        if not (others := [i for i in tree.images if i not in own and i not in plainly_marked]):
            continue
        if _are_no_class(tree, name, images, others):
            tree.set_aside(images, _reason(words(name)) or MASK)


def _are_no_class(tree: Tree, name: str, marked: list[str], others: list[str]) -> bool:
    """By their looks beside the other images, or because they are named after these and lie with them."""
    reason = _reason(words(name)) or MASK
    flat = math.nan if reason == THUMBNAIL else flatness(tree, marked)
    if flat >= FLAT and flatness(tree, others) < (flat - _FLATTER if _is_plain(name) else PHOTO):
        return True
    if not (flat >= FLAT or _is_plain(name)):
        return False
    by_core = defaultdict[Core, list[str]](list)
    for image in others:
        by_core[_cores(image)[0]].append(image)
        if reason == THUMBNAIL:
            by_core[_numbered(image)].append(image)
    sample = spread(marked, 50)
    partners = {
        one: own
        for one in sample
        if (own := next(filter(None, map(by_core.get, (*_cores(one), _numbered(one)))), None))
    }
    if 5 * len(partners) < 4 * len(sample):
        return False
    pairs = [(one, max(own, key=partial(_nearness, one))) for one, own in partners.items()]
    if 2 * sum(_is_in_place(one, set(map(folder_of, own))) for one, own in partners.items()) <= len(sample):
        if any(len(own) > 1 for own in partners.values()):
            return False  # every class has a 1.png
        if len({folder_of(partner).rpartition("/")[2] for _, partner in pairs}) == 1:
            return not flat >= FLAT and are_alike(tree, pairs)
    is_mask = flat >= FLAT or (flat >= PHOTO and are_grey(tree, marked))  # its edges may be soft
    if is_mask or are_alike(tree, pairs) or share_colours(tree, pairs):
        return True
    _note_photos(tree, marked[0], reason)
    return False


def _nearness(one: str, other: str) -> tuple[int, bool]:
    shared = set(folder_of(one).split("/")) & set(folder_of(other).split("/"))
    return len(shared), stem_of(other) in stem_of(one)


def _is_in_place(mask: str, partners: set[str]) -> bool:
    """Inside its image's folder, beside a mere `images`, or in a copy of the class folders."""
    marking = _marking_folder(folder_of(mask))
    above, below = folder_of(marking), folder_of(mask)[len(marking) :].rpartition("/")[2]
    while _is_plain(above.rpartition("/")[2]):  # annotations/trimaps
        above = folder_of(above)
    if above in partners or (not _says_nothing(below) and below in {p.rpartition("/")[2] for p in partners}):
        return True
    beside = [
        partner.removeprefix(above)
        for partner in partners
        if f"{partner}/".startswith(f"{above}/" if above else "")
    ]
    return bool(beside) and all(_says_nothing(name) for path in beside for name in path.split("/"))


def _says_nothing(name: str) -> bool:
    """Of what its images show, as `JPEGImages` and `train` don't."""
    return not name or (bool(words(name)) and not telling_words(name))


def _with_an_ending(tree: Tree) -> None:
    """x-d.bmp or x_small.jpg beside x.jpg, and x.png beside it, whatever the ending is."""
    by_stem = defaultdict[str, list[str]](list)
    for image in tree.images:
        by_stem[image.rpartition(".")[0]].append(image)
    groups = defaultdict[tuple[tuple[str, ...], str], list[tuple[str, str]]](list)
    for stem, images in by_stem.items():
        if base := next((start for start in _starts(stem) if start in by_stem), None):
            if ending := words(stem[len(base) :]):
                groups[ending, ""] += [(image, by_stem[base][0]) for image in images]
        elif len(images) > 1:
            for n, image in enumerate(images):
                groups[(), suffix(image)].append((image, images[n - 1]))
    for ending, extension in sorted(groups, key=lambda key: (-len(groups[key]), key))[:_MOST_ENDINGS]:
        pairs = [pair for pair in groups[ending, extension] if not any(i in tree.aside for i in pair)]
        if len(pairs) < _FEWEST:
            continue
        images, partners = map(list, zip(*pairs, strict=True))
        if are_flat(tree, images) and not are_flat(tree, partners):
            tree.set_aside(images, MASK)
        elif any(map(ALTERED.fullmatch, ending)) or are_alike(tree, pairs):
            tree.set_aside(images, RENDERING)


def _with_the_same_number(tree: Tree) -> None:
    """7_binarymask.png or 7_depth.png beside 7_rgb.png."""
    by_number = defaultdict[tuple[str, Core], list[str]](list)
    for image in tree.images:
        by_number[folder_of(image), tuple(_NUMBER.findall(stem_of(image)))].append(image)
    groups = defaultdict[Core, list[tuple[str, str]]](list)  # by the words that the partner lacks
    for (_, number), images in by_number.items():
        for image, partner in permutations(images, 2) if number and len(images) <= _MOST_OF_A_NUMBER else ():
            ours, theirs = words(stem_of(image)), words(stem_of(partner))
            is_plain = not any(_HINT.search(w) or SENSED.fullmatch(w) for w in theirs if w not in ours)
            if is_plain and (own := tuple(word for word in ours if word not in theirs)):
                groups[own].append((image, partner))
    for own in sorted(groups, key=lambda own: (-len(groups[own]), own))[:_MOST_ENDINGS]:
        if (
            len(pairs := {a: b for a, b in groups[own] if a not in tree.aside and b not in tree.aside})
            < _FEWEST
        ):
            continue
        images, partners = list(pairs), list(pairs.values())
        flat, sensed = flatness(tree, images), any(map(SENSED.fullmatch, own))
        if flat >= FLAT and _HINT.search(" ".join(own)) and not are_flat(tree, partners):
            tree.set_aside(images, MASK)
        elif sensed and are_grey(tree, images) and not are_grey(tree, partners):
            tree.set_aside(images, RENDERING)
        elif sensed or (flat >= WHOLLY_FLAT and flatness(tree, partners) < PHOTO):
            tree.notes[
                f"Files such as {images[0]} count as examples. If they are masks or maps of files such as "
                f"{partners[0]}, use --exclude."
            ] = ()


def _maps_of_classes(tree: Tree) -> None:
    """Set aside a folder of any name whose images have others' names, and small class numbers for pixels."""
    folders = tree.by_folder()
    stems = Counter(map(stem_of, tree.images)) if 1 < len(folders) <= _MOST_ENDINGS else Counter()
    for folder, images in folders.items():
        if len(images) >= _FEWEST and all(stems[stem_of(image)] > 1 for image in spread(images, 50)):
            others = [image for image in tree.images if folder_of(image) != folder]
            if others and are_class_numbers(tree, images) and not are_class_numbers(tree, others):
                tree.set_aside(images, MASK)


def _numbered(image: str) -> Core:
    """What t7.png and 7.png have in common. It equals no core."""
    return ("#", *(_NUMBER.findall(stem_of(image)) or [image]))


def _starts(stem: str) -> Iterator[str]:
    """The name without its last word, without its last two, and so on."""
    for _ in range(_MOST_ADDED_WORDS):
        end = max(map(stem.rfind, "_-. "))
        if end <= stem.rfind("/") + 1:
            return
        yield (stem := stem[:end])


def _tokens(stem: str) -> Core:
    return tuple(re.findall(r"[^\W\d_]+|\d+", stem.casefold()))


def _cores(image: str) -> tuple[Core, Core]:
    """Without the marking words, and without all from the first of them on."""
    tokens = [token for token in _tokens(stem_of(image)) if not _NEUTRAL.fullmatch(token)]
    marks = [n for n, token in enumerate(tokens) if _marks(token)]
    whole = tuple(token for n, token in enumerate(tokens) if n not in marks)
    return whole, tuple(tokens[: marks[0]]) if marks and marks[0] else whole


def _reason(tokens: Core) -> str | None:
    return next(filter(None, map(_marks, tokens)), None)


@lru_cache(maxsize=4096)
def _marks(word: str) -> str | None:
    return MASK if _MASK.fullmatch(word) else THUMBNAIL if _THUMBNAIL.fullmatch(word) else None


@lru_cache(maxsize=4096)
def _marking_folder(folder: str) -> str:
    """The path of the innermost folder that is named for masks or thumbnails."""
    while folder and not _reason(words(folder.rpartition("/")[2])):
        folder = folder_of(folder)
    return folder


def _is_plain(name: str) -> bool:
    """`masks` and `ground_truth` are, but `mask` and `with_masks` may well be classes."""
    telling = tuple(word for word in telling_words(name) if not _NEUTRAL.fullmatch(word))
    return bool(telling) and all(map(_marks, telling)) and words(name) not in _ALSO_CLASSES
