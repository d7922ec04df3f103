"""Take out the images whose names show that they aren't examples, so that every layout is read without them.

These are left out with a note, unless `--keep-all` is given:

- masks: `1_mask.png` beside `1.png`, or the folders `masks/` and `ground_truth/`;
- thumbnails and altered copies: `1_thumb.jpg` or `1_flipped.jpg` beside `1.jpg`;
- the same files again: `cells/cells/cat/` beside `cells/cat/`, or a folder such as `all/`;
- unlabelled images: `unlabelled/`, `unsorted/` or `to_label/`.

The pixels of a few images must bear the name out, so `mask` and `no_mask` stay classes.
"""

import math
import re
from collections import defaultdict
from functools import lru_cache

from fsl_tui.core.datasets.readers.copies import set_copies_aside
from fsl_tui.core.datasets.readers.folder_names import telling_words, words
from fsl_tui.core.datasets.readers.names import is_glyph_archive
from fsl_tui.core.datasets.readers.suspects import (
    FLAT,
    MASK,
    MOST_GROUPS,
    PART_OF_MARK,
    PHOTO,
    THUMBNAIL,
    Pairs,
    Words,
    are_alike,
    ask,
    find_suspects,
    flatness,
    numbers_in,
)
from fsl_tui.core.datasets.readers.tree import FileTree
from fsl_tui.core.datasets.walk import folder_of, name_of, spread, stem_of

# A mark is a word for a mask or a thumbnail.
_MASK = re.compile(
    "masks?|seg[sm]?|segmentations?|gt|gtfine|truths?|groundtruths?|labels?|labelids|anno|annotations?"
    "|trimaps?|mattes?|superpixels|overlays?"
)
_THUMBNAIL = re.compile("thumbs?|thumbnails?|previews?")
_ALSO_CLASSES = {("mask",), ("label",), ("matte",), ("thumb",), ("truth",)}
_NEUTRAL = re.compile("image|img|photo|sat|rgb|raw|orig|original|input|ground|binary|class|object")
_FLATTER = 0.15  # than the other images, for a folder that is plainly named for masks


def set_non_examples_aside(tree: FileTree) -> None:
    """Set aside what is clearly no example, and add a question to the tree on what may be none."""
    if not tree.images or tree.options.keep_all or is_glyph_archive(tree):
        return
    set_copies_aside(tree)
    if any(PART_OF_MARK.search(image.casefold()) for image in tree.images):
        _marked_files(tree)
        _marked_folders(tree)
    find_suspects(tree)


def _marked_files(tree: FileTree) -> None:
    """Find x_mask.png, mask_x.png or x_mask_1.png in the folder of x.png or x_image.png."""
    marks = {image: mark for image in tree.images if (mark := _mark_of_file(image))}
    if not marks:
        return
    unmarked = {(folder_of(image), _cores(image)[0]): image for image in tree.images if image not in marks}
    groups = defaultdict[tuple[str, bool], Pairs](list)
    for image, mark in marks.items():
        folder = folder_of(image)
        if partner := next(filter(None, (unmarked.get((folder, core)) for core in _cores(image))), None):
            groups[mark, bool(_reason_in(name_of(folder)))].append((image, partner))
    for (mark, in_marked_folder), pairs in groups.items():
        images, reason = [image for image, _ in pairs], _reason_of(mark) or MASK
        flat = flatness(tree, images)
        if in_marked_folder and not flat >= FLAT:  # such as mask/mask_1.png, in a class of faces
            continue
        if (mark,) in _ALSO_CLASSES and reason == MASK and flat < PHOTO:
            ask(tree, images, pairs, MASK, set_aside=False)
        else:
            tree.set_aside(images, reason)


def _marked_folders(tree: FileTree) -> None:
    """Find masks and thumbnails in folders of their own, and marked files whose images lie elsewhere."""
    groups = defaultdict[str, list[str]](list)  # by the marked folder's name, or "" for a marked file
    folder_words = {words(name_of(folder)) for folder in tree.folders} - {()}
    for image in tree.images:
        if (name := _marked_name(folder_of(image))) or _reason_of(_mark_of_file(image)) == MASK:
            if tuple(word for word in words(name) if not _reason_of(word)) in folder_words:
                name = " ".join(filter(_reason_of, words(name)))  # `cat GT` beside `cat`
            groups[name].append(image)
    plainly_marked = {image for name in groups if _is_plain_mark(name) for image in groups[name]}
    for name in sorted(groups, key=lambda name: (not _is_plain_mark(name), -len(groups[name])))[:MOST_GROUPS]:
        marked = plainly_marked.union(groups[name])
        if others := [image for image in tree.images if image not in marked]:
            _judge_marked(tree, name, groups[name], others)


def _judge_marked(tree: FileTree, name: str, marked: list[str], others: list[str]) -> None:
    """Decide whether the images under a marked name are a class, or belong to the other images."""
    reason, is_plain = _reason_in(name) or MASK, _is_plain_mark(name)
    flat = math.nan if reason == THUMBNAIL else flatness(tree, marked)
    if flat >= FLAT and flatness(tree, others) < (flat - _FLATTER if is_plain else PHOTO):
        tree.set_aside(marked, reason)
        return
    if not (flat >= FLAT or is_plain) or not (namesakes := _find_namesakes(marked, others, reason)):
        return
    pairs = [(image, _nearest(image, partners)) for image, partners in namesakes.items()]
    if flat >= FLAT:
        belong = all(_place(image) == _place(partner) for image, partner in pairs)
        belong &= not _is_class(namesakes)
    else:
        belong = are_alike(tree, pairs)
    if belong and name == _marked_name(folder_of(marked[0])):  # `face masks` beside `face` may be a class
        tree.set_aside(marked, reason)
    elif belong or not _is_class(namesakes):
        ask(tree, marked, pairs, reason, set_aside=flat >= PHOTO)


def _find_namesakes(marked: list[str], others: list[str], reason: str) -> dict[str, list[str]]:
    """Map a sample of the marked images to the others of their name. Return none unless most have one."""

    def number_keys(image: str) -> list[Words]:
        """Return what the thumbnail t7.png shares with 7.png."""
        return [("#", *numbers)] if reason == THUMBNAIL and (numbers := numbers_in(image)) else []

    by_key = defaultdict[Words, list[str]](list)
    for image in others:
        for key in (_cores(image)[0], *number_keys(image)):
            by_key[key].append(image)
    sample, namesakes = spread(marked, 50), {}
    for image in sample:
        if partners := next(filter(None, map(by_key.get, (*_cores(image), *number_keys(image)))), None):
            namesakes[image] = partners
    return namesakes if 5 * len(namesakes) >= 4 * len(sample) else {}


def _nearest(image: str, partners: list[str]) -> str:
    folders = set(folder_of(image).split("/"))

    def nearness(partner: str) -> tuple[bool, int, bool]:
        shared = folders.intersection(folder_of(partner).split("/"))
        return _place(partner) == _place(image), len(shared), stem_of(partner) in stem_of(image)

    return max(partners, key=nearness)


def _is_class(namesakes: dict[str, list[str]]) -> bool:
    """Tell whether the marked folder lies beside class folders that merely number their files alike."""

    def is_in_other_class(image: str, partner: str) -> bool:
        are_siblings = folder_of(folder_of(image)) == folder_of(folder_of(partner))
        return are_siblings and _place(image) != _place(partner)

    if not all(any(is_in_other_class(image, other) for other in namesakes[image]) for image in namesakes):
        return False
    is_shared = any(len(partners) > 1 for partners in namesakes.values())  # every class has a 1.png
    return is_shared or len({name_of(folder_of(partners[0])) for partners in namesakes.values()}) == 1


def _place(image: str) -> set[Words]:
    """Return what the folders say of an image's class, which is the same for test/cat and masks/cat."""
    names = (_tokens(name) for name in folder_of(image).split("/") if telling_words(name) or not words(name))
    return {tuple(t for t in name if not (_reason_of(t) or _NEUTRAL.fullmatch(t))) for name in names} - {()}


def _cores(image: str) -> tuple[Words, Words]:
    """Return what a file's name may share with its mask's: all but the marks, and all before the first."""
    tokens = [token for token in _tokens(stem_of(image)) if not _NEUTRAL.fullmatch(token)]
    unmarked = tuple(token for token in tokens if not _reason_of(token))
    first_mark = next((n for n, token in enumerate(tokens) if _reason_of(token)), 0)
    return unmarked, tuple(tokens[:first_mark]) or unmarked


def _tokens(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", name.casefold())


def _mark_of_file(image: str) -> str:
    return next(filter(_reason_of, _tokens(stem_of(image))), "")


@lru_cache(maxsize=4096)
def _reason_of(word: str) -> str | None:
    """Return MASK or THUMBNAIL if the word is a mark."""
    return MASK if _MASK.fullmatch(word) else THUMBNAIL if _THUMBNAIL.fullmatch(word) else None


def _reason_in(folder_name: str) -> str | None:
    return next(filter(None, map(_reason_of, words(folder_name))), None)


@lru_cache(maxsize=4096)
def _marked_name(folder: str) -> str:
    """Return the innermost name on the path that has a mark, or an empty string."""
    return next(filter(_reason_in, reversed(folder.split("/"))), "")


def _is_plain_mark(name: str) -> bool:
    """Tell `masks` and `ground_truth` from `mask` and `with_masks`, which may well be classes."""
    telling = [word for word in telling_words(name) if not _NEUTRAL.fullmatch(word)]
    return bool(telling) and all(map(_reason_of, telling)) and words(name) not in _ALSO_CLASSES
