"""Take out the images that aren't examples, so that every layout is read without them.

These are left out with a note, unless `--keep-all` is given:

- masks: `1_mask.png` beside `1.png`, or the folders `masks/` and `ground_truth/`;
- thumbnails and altered copies: `1_thumb.jpg` or `1_flipped.jpg` beside `1.jpg`;
- the same files again: `cells/cells/cat/` beside `cells/cat/`, or a folder such as `all/`;
- unlabelled images: `unlabelled/`, `unsorted/` or `to_label/`.

The pixels of a few images must bear the name out, so `mask` and `no_mask` stay classes.

Where only the pixels or only a name suggest it, reading stops. That happens if files pair up by name with
other images, and are flat like masks, show the same picture, or have a name such as `depth` or `augmented`.
Examples are `1-d.png` or `1_small.png` beside `1.png`, and `grayscale/cat/` beside `color/cat/`. The message
gives the `--exclude` that leaves them out, and `--keep-all` takes them as examples. A table of labels settles
the question by naming its images. `suggest` and the Classify tab only give a note.
"""

import math
import os
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fsl_tui.core.datasets.given_splits import part_named
from fsl_tui.core.datasets.items import find_scale
from fsl_tui.core.datasets.readers.folder_names import is_storage, means_everything, telling_words, words
from fsl_tui.core.datasets.readers.names import is_glyph_archive
from fsl_tui.core.datasets.readers.tree import COPY, MASK, RENDERING, THUMBNAIL, FileTree, Pairs
from fsl_tui.core.datasets.walk import folder_of, grouped, name_of, spread, stem_of, suffix
from fsl_tui.core.errors import InputError
from fsl_tui.core.hashing import file_sha256
from fsl_tui.core.images.imagefile import open_image

# A mark is a word for a mask or a thumbnail.
_OF_MASKS = re.compile(
    "masks?|seg[sm]?|segmentations?|gt|gtfine|truths?|groundtruths?|labels?|labelids|anno|annotations?"
    "|trimaps?|mattes?|superpixels|overlays?"
)
_OF_THUMBNAILS = re.compile("thumbs?|thumbnails?|previews?")
_PART_OF_MARK = re.compile("mask|seg|gt|truth|label|anno|trimap|matte|superpixel|overlay|thumb|preview")
_TOKEN = re.compile(r"[^\W\d_]+|\d+")
_ALSO_CLASSES = {"mask", "label", "matte", "thumb", "truth"}
_NEUTRAL = re.compile("image|img|photo|sat|rgb|raw|orig|original|input|ground|binary|class|object")
_ORIGINAL = re.compile("colou?r(ed)?|rgb|orig|originals?|raw|full(size|res)?")
_ALTERED = re.compile(
    "gr[ae]yscale|segmented|resized|scaled|cropped|aug|augmented|(pre)?processed|normali[sz]ed|enhanced"
    "|denoised|flip|flipped|mirrored|rot|rotated"
)
_SENSED = re.compile("depth|thermal|infrared|n?ir|edges|heatmaps?")  # these look unlike their originals

# The flatness of a mask, of one whose edges a JPEG has blurred, and of a photo at most. Drawings lie between.
_WHOLLY_FLAT, _FLAT, _PHOTO = 0.995, 0.9, 0.7
_FLATTER = 0.15  # than the other images, for a folder that is plainly named for masks
_FEWEST_PAIRS, _MOST_NAMESAKES, _MOST_GROUPS, _SAMPLED = 3, 5, 12, 20

Words = tuple[str, ...]
Place = frozenset[Words]


def set_non_examples_aside(tree: FileTree) -> None:
    """Set aside what is clearly no example, and add a question to the tree on what may be none."""
    if not tree.images or tree.options.keep_all or is_glyph_archive(tree):
        return
    _repeated_folders(tree)
    _folders_of_everything(tree)
    for name, pairs in _groups_of_files(tree):
        _judge_files(tree, name, [pair for pair in pairs if tree.aside.keys().isdisjoint(pair)])
    groups = _groups_of_folders(tree)
    plainly_marked = {image for name, images in groups if _is_plain_mark(name) for image in images}
    namesakes = _Namesakes(tree.images if groups else [])
    for name, images in groups:
        if images := [image for image in images if image not in tree.aside and image not in tree.suspects]:
            _judge_folders(tree, name, images, namesakes, plainly_marked)


def _repeated_folders(tree: FileTree) -> None:
    """Find copies in cells/cells/cat of cells/cat, or in cat/cat. Any other image there keeps its class."""
    folders, known = tree.by_folder(), set(tree.images)

    def twins(folder: str, inner: str, outer: str) -> Pairs:
        pairs = ((image, outer + image.removeprefix(inner)) for image in folders[folder])
        return [pair for pair in pairs if pair[1] in known]

    repeats = Counter[tuple[str, str]]()  # how many folders below the first path are below the second too
    for folder in folders:
        prefixes = _prefixes(folder)
        for depth, inner in enumerate(prefixes):
            for outer in prefixes[max(0, depth - 3) : depth]:
                twin = (outer + prefixes[-1].removeprefix(inner)).rstrip("/")
                if twin in folders and name_of(twin) == name_of(folder) and not twin.startswith(inner):
                    sample = spread(twins(folder, inner, outer), 3)
                    if sample and all(map(tree.are_copies, sample)):
                        repeats[inner, outer] += 2 if inner == prefixes[-1] else 1  # cat/cat needs no second
    outer_of = {inner: outer for (inner, outer), n in sorted(repeats.items(), reverse=True) if n > 1}
    copies: dict[str, str] = {}
    for folder in folders if outer_of else ():
        if inner := max(outer_of.keys() & _prefixes(folder), default=""):
            tree.read_as[folder] = (outer_of[inner] + f"{folder}/".removeprefix(inner)).rstrip("/")
            copies.update(filter(tree.are_copies, twins(folder, inner, outer_of[inner])))
    if copies:
        tree.copy_of |= copies
        tree.set_aside(copies, COPY, f"{min(outer_of)} repeats the folders above it")


def _prefixes(folder: str) -> list[str]:
    """Return "", "a/" and "a/b/" for a/b."""
    return ["", *(f"{folder[: step.end()]}/" for step in re.finditer("[^/]+", folder))]


def _folders_of_everything(tree: FileTree) -> None:
    """Find all/ beside the classes. As a class, it would put every image under two labels."""
    if len(folders := tree.by_folder()) < 3:
        return
    named = [folder for folder in folders if means_everything(name_of(folder))]
    large = [folder for folder in folders if 5 * len(folders[folder]) >= 2 * len(tree.images)]
    for folder in dict.fromkeys([*spread(named), *large]):
        others = [image for image in tree.images if name_of(folder_of(image)) != name_of(folder)]
        sample = spread(others, _SAMPLED)
        copied = _find_copies(tree, sample, folders[folder])
        spans_classes = len({name_of(folder_of(image)) for image in copied}) > 1
        if spans_classes and (folder in named or 2 * len(copied) >= len(sample)):
            copies = _find_copies(tree, folders[folder], others)
            tree.copy_of |= copies
            tree.without_class.add(folder)
            tree.set_aside(copies, COPY, f"{folder or 'the top folder'} has the other folders' images again")


def _find_copies(tree: FileTree, files: Sequence[str], among: Sequence[str]) -> dict[str, str]:
    """Map files to their copies `among` the others. Only files whose sizes agree are read."""
    for measure in (os.path.getsize, lambda path: file_sha256(Path(path))):
        ours, theirs = _measure_each(tree, files, measure), _measure_each(tree, among, measure)
        shared = set(ours.values()) & set(theirs.values())
        files = [file for file in ours if ours[file] in shared]
        among = [file for file in theirs if theirs[file] in shared]
    by_digest = {digest: file for file, digest in theirs.items()}
    return {file: by_digest[ours[file]] for file in files}


def _measure_each(
    tree: FileTree, files: Sequence[str], measure: Callable[[str], object]
) -> dict[str, object]:
    measures = {}
    for file in files:
        with suppress(OSError):  # it is named as unreadable later
            measures[file] = measure(f"{tree.root}/{file}")
    return measures


class _Namesakes:
    """Finds the images that have a file's name, the start of that name, or at least its numbers."""

    def __init__(self, images: list[str]) -> None:
        self._cores = {image: _core(stem_of(image)) for image in images}
        self._by_core = grouped(images, self._cores.__getitem__)
        self._by_numbers = grouped(images, self._numbers)

    def of(self, image: str, fits: Callable[[str], bool], most: float = math.inf) -> list[str]:
        """Return the closest namesakes that fit. A name that over `most` images share says nothing."""
        for index, key in ((self._by_core, self._cores[image]), (self._by_numbers, self._numbers(image))):
            for length in range(len(key), 0, -1):
                sharing = index.get(key[:length])
                if not sharing or len(sharing) > most:
                    continue
                if namesakes := [other for other in sharing if other != image and fits(other)]:
                    return namesakes
        return []

    def _numbers(self, image: str) -> Words:
        return tuple(filter(str.isdecimal, self._cores[image]))


def _groups_of_files(tree: FileTree) -> list[tuple[str, Pairs]]:
    """Pair x_small.jpg and x.png with x.jpg in the same folder, and group the pairs by what the name adds."""
    groups = defaultdict[str, Pairs](list)
    for images in tree.by_folder().values():
        namesakes = _Namesakes(images)
        for image in images:
            for partner in namesakes.of(image, partial(_may_belong, image), _MOST_NAMESAKES):
                added = _added_words(image, partner)
                groups[next(filter(_mark_in, added), " ".join(added))].append((image, partner))
    largest = sorted(groups, key=lambda name: (not _mark_in(name), -len(groups[name]), name))
    return [(name, list(dict(groups[name]).items())) for name in largest[:_MOST_GROUPS]]


def _added_words(image: str, partner: str) -> list[str]:
    """Return the words of a file's name that its partner lacks, or else its extension."""
    if stem_of(image) == stem_of(partner):
        return [suffix(image)]
    known = words(stem_of(partner)) + words(name_of(folder_of(image)))  # mask/mask_1.png may show a face
    return [word for word in words(stem_of(image)) if word not in known]


def _may_belong(image: str, partner: str) -> bool:
    """Tell whether the name adds to the partner's. 7_rgb.png doesn't belong to 7_depth.png."""
    theirs = " ".join(_added_words(partner, image))
    return bool(_added_words(image, partner)) and not (_PART_OF_MARK.search(theirs) or _says(theirs, _SENSED))


def _judge_files(tree: FileTree, name: str, pairs: Pairs) -> None:
    """Decide on the files that add `name` to that of an image beside them."""
    mark = _mark_in(name)
    if len(pairs) < (1 if mark else _FEWEST_PAIRS):
        return
    images, partners = zip(*pairs, strict=True)
    core, partners_core = _core(stem_of(images[0])), _core(stem_of(partners[0]))
    is_ending = core[: len(partners_core)] == partners_core
    is_named = _PART_OF_MARK.search(name)
    # cat_1 and dog_1 have only a number in common, so their pixels must differ more.
    least, most = (_FLAT, _FLAT) if is_named or is_ending else (_WHOLLY_FLAT, _PHOTO)
    if mark == MASK and name in _ALSO_CLASSES and _flatness(tree, images) < _PHOTO:
        tree.ask(images, pairs, MASK, set_aside=False)
    elif mark:
        tree.set_aside(images, mark)
    elif _flatness(tree, images) >= least and _flatness(tree, partners) < most:
        if is_named:
            tree.set_aside(images, MASK)
        else:
            tree.ask(images, pairs, MASK, set_aside=is_ending)
    elif is_ending and _says(name, _ALTERED):
        tree.set_aside(images, RENDERING)
    elif _says(name, _SENSED) or (is_ending and _are_alike(tree, pairs)):
        tree.ask(images, pairs, RENDERING, set_aside=True)


def _groups_of_folders(tree: FileTree) -> list[tuple[str, list[str]]]:
    """Group the images by the names of folders that may be no classes, the likeliest first.

    These are the marked names, and those at a depth that has only a few. Files with a mark in their own name,
    whose images must lie elsewhere, are the group "".
    """
    folders, groups = tree.by_folder(), defaultdict[str, list[str]](list)
    steps = {step for folder in folders for step in enumerate(folder.split("/"))}
    names_at = Counter(depth for depth, _ in steps)
    known = {words(name) for _, name in steps} - {()}
    for folder, images in reversed(folders.items()):
        for depth, name in enumerate(folder.split("/")):
            if name and not _mark_in(name) and (names_at[depth] <= _MOST_GROUPS or means_everything(name)):
                is_repeated = name in folder.split("/")[:depth]
                groups[f"{name}/{name}" if is_repeated else name] += images
        if name := next(filter(_mark_in, reversed(folder.split("/"))), ""):
            if tuple(word for word in words(name) if not _mark_in(word)) in known:
                name = " ".join(filter(_mark_in, words(name)))  # `cat GT` beside `cat`
            groups[name] += images
        else:
            groups[""] += filter(_is_named_as_mask, images)

    def rank(name: str) -> tuple[int, ...]:
        signs = (
            _is_plain_mark(name),
            not name or _mark_in(name),
            not _is_original(name),
            _says(name, _ALTERED),
        )
        return *(not sign for sign in signs), len(groups[name])

    names = sorted((name for name in groups if 0 < len(groups[name]) != len(tree.images)), key=rank)
    return [(name, sorted(set(groups[name]))) for name in names[: 4 * _MOST_GROUPS]]


def _judge_folders(
    tree: FileTree, name: str, images: list[str], namesakes: _Namesakes, plainly_marked: set[str]
) -> None:
    """Decide whether the images under a folder's name are a class, or belong to the other images."""
    mark, is_plain = _mark_in(name) if name else MASK, _is_plain_mark(name)
    others = set(tree.images).difference(images, tree.suspects)
    unmarked = others - plainly_marked  # none beside seg_train, if the rest is in seg_test
    flat = _flatness(tree, images) if mark == MASK else math.nan
    most = flat - _FLATTER if is_plain else _PHOTO
    if flat >= _FLAT and _flatness(tree, sorted(unmarked)) < most:
        tree.set_aside(images, MASK)
        return

    pairs, places = _pair_up(images, unmarked or others, namesakes, is_renumbered=_says(name, _ALTERED))
    if not pairs:
        return
    image, partner = pairs[0]
    is_by_name = _core(stem_of(image))[:1] == _core(stem_of(partner))[:1]  # unlike car_1 and icon_1
    # A class pairs up too if its files are numbered like another's. But it holds no classes, as masks/cat and
    # masks/dog do, and its namesakes lie in one other class, or in all of them at once.
    related = ((a, b) for a, b in pairs if _shared_folders(a, b) or _place(a) == _place(b))
    is_parallel = len({_place(a) & _place(b) for a, b in related}) > 1
    spans_classes = len(set(places.values())) > 1 and all(len(found) == 1 for found in places.values())
    is_no_class = is_parallel or spans_classes or set(places.values()) == {frozenset([_place(image)])}

    if mark and unmarked and (is_plain or flat >= _FLAT) and (is_by_name or mark == THUMBNAIL):
        adds_only_mark = is_no_class and all(_place(image) == _place(partner) for image, partner in pairs)
        belong = adds_only_mark if flat >= _FLAT else _are_alike(tree, pairs)
        if belong and name in ("", *image.split("/")):  # `face masks` beside `face` may be a class
            tree.set_aside(images, mark)
            return
        if belong or is_no_class:
            tree.ask(images, pairs, mark, set_aside=flat >= _PHOTO)
            return
    if is_by_name and _are_masks(tree, pairs, is_parallel):
        tree.ask(images, pairs, MASK, set_aside=True)
    elif is_parallel:
        _judge_rendering(tree, name, images, pairs)
    elif means_everything(name) and len({folder_of(b) for _, b in pairs}) > 1 and _are_alike(tree, pairs):
        tree.ask(images, pairs, RENDERING, set_aside=True)


def _pair_up(
    images: list[str], others: set[str], namesakes: _Namesakes, is_renumbered: bool
) -> tuple[Pairs, dict[str, frozenset[Place]]]:
    """Pair a sample of the images with their nearest namesakes, and give the places of all their namesakes.

    Return nothing unless most have one. Programs that augment may number their files anew: then any will do.
    """
    folders = spread(list(grouped(images, folder_of).values()), _SAMPLED)
    sample = [image for folder in folders for image in spread(folder)]
    anyone = [folder[0] for folder in grouped(sorted(others), folder_of).values()] if is_renumbered else []
    pairs, places = [], {}
    for image in sample:
        if found := namesakes.of(image, others.__contains__) or anyone:
            pairs.append((image, max(found, key=partial(_nearness, image))))
            places[image] = frozenset(map(_place, found))
    return (pairs, places) if 2 * len(pairs) >= len(sample) else ([], {})


def _judge_rendering(tree: FileTree, name: str, images: list[str], pairs: Pairs) -> None:
    """Decide on a folder with the classes of another, as grayscale/CLASS has those of color/CLASS."""
    image, partner = pairs[0]
    rival = " ".join(step for step in partner.split("/")[:-1] if step not in image.split("/"))
    is_related = _is_original(rival) or _says(rival, _ALTERED) or set(words(rival)) <= set(words(name))
    is_altered = _says(name, _ALTERED)
    are_parts = part_named(name) and part_named(rival)  # copies among parts are dropped one by one
    if (is_altered or not are_parts) and _are_alike(tree, pairs):
        tree.ask(images, pairs, RENDERING, set_aside=_is_original(rival) and not _is_original(name))
    elif _says(name, _SENSED) or (is_altered and is_related and part_named(name) is part_named(rival)):
        tree.ask(images, pairs, RENDERING, set_aside=False)


def _shared_folders(image: str, partner: str) -> int:
    return len(set(image.split("/")).intersection(partner.split("/")[:-1]))


def _nearness(image: str, partner: str) -> tuple[bool, int, bool]:
    is_original = any(map(_is_original, partner.split("/")[:-1]))
    return _place(image) == _place(partner), _shared_folders(image, partner), is_original


# What names say


def _core(name: str) -> Words:
    """Return the words and numbers that a name shares with its mask's."""
    return tuple(token for token in _TOKEN.findall(name.casefold()) if token.isdecimal() or _is_own(token))


@lru_cache(maxsize=4096)
def _is_own(word: str) -> bool:
    return not (_mark_in(word) or _NEUTRAL.fullmatch(word))


@lru_cache(maxsize=4096)
def _place(image: str) -> Place:
    """Return what the folders say of an image's class, which is the same for test/cat and masks/cat."""
    names = (name for name in image.split("/")[:-1] if telling_words(name) or not words(name))
    return frozenset(_core(name) for name in names if not part_named(name)) - {()}


def _says(name: str, vocabulary: re.Pattern[str]) -> bool:
    return any(map(vocabulary.fullmatch, words(name)))


@lru_cache(maxsize=4096)
def _mark_in(name: str) -> str | None:
    """Return MASK or THUMBNAIL if a word of the name is a mark."""
    return MASK if _says(name, _OF_MASKS) else THUMBNAIL if _says(name, _OF_THUMBNAILS) else None


def _is_named_as_mask(image: str) -> bool:
    return bool(_PART_OF_MARK.search(image.casefold())) and _mark_in(stem_of(image)) == MASK


def _is_plain_mark(name: str) -> bool:
    """Tell `masks` and `ground_truth` from `mask` and `with_masks`, which may well be classes."""
    telling = [word for word in telling_words(name) if not _NEUTRAL.fullmatch(word)]
    return bool(telling) and all(map(_mark_in, telling)) and " ".join(words(name)) not in _ALSO_CLASSES


@lru_cache(maxsize=4096)
def _is_original(name: str) -> bool:
    """Tell whether a folder is named as the original. `images` is, but `images_224` is only a size."""
    if telling := "".join(telling_words(name)):
        return _ORIGINAL.fullmatch(telling) is not None
    return is_storage(name) and not re.search(r"\d", name)


# A look at the pixels of a few images


def _flatness(tree: FileTree, images: Sequence[str]) -> float:
    """Return the share of a typical image that its eight commonest greys take, or NaN if none can be read."""
    shares = [np.sort(np.bincount(greys))[-8:].sum() / greys.size for greys in _sample_greys(tree, images)]
    return float(statistics.median_low(shares)) if shares else math.nan


def _are_alike(tree: FileTree, pairs: Pairs) -> bool:
    """Tell whether each pair shows one picture. Scans all look alike, so it must beat the other pairings."""
    greys = [[_greys(tree, image, 16, Image.Resampling.BOX) for image in pair] for pair in spread(pairs)]
    usable = [(a, b) for a, b in greys if a is not None and b is not None and a.std() and b.std()]
    if (n := len(usable)) < 2:
        return False
    distances = 1 - np.corrcoef([a for a, _ in usable], [b for _, b in usable])[:n, n:]
    paired, mixed = np.median(distances.diagonal()), np.median(distances[~np.eye(n, dtype=bool)])
    return bool(paired < min(0.1, mixed / 4))


def _are_masks(tree: FileTree, pairs: Pairs, is_parallel: bool) -> bool:
    """Tell whether photos have maps of class numbers, or else wholly flat images in folders like theirs."""
    images, partners = zip(*pairs, strict=True)
    if is_parallel and _flatness(tree, images) >= _WHOLLY_FLAT and _flatness(tree, partners) < _PHOTO:
        return True
    return _are_class_numbers(tree, images) and not _are_class_numbers(tree, partners)


def _are_class_numbers(tree: FileTree, images: Sequence[str]) -> bool:
    """Tell whether the images are areas of small numbers, which look black. A dark photo has noise."""
    sample = [greys for greys in _sample_greys(tree, images) if greys.min() < greys.max()]
    return bool(sample) and all(g.max() < 36 and (g[1:] == g[:-1]).mean() > _PHOTO for g in sample)


def _sample_greys(tree: FileTree, images: Sequence[str]) -> list[NDArray[np.uint8]]:
    sample = (_greys(tree, image, 64, Image.Resampling.NEAREST) for image in spread(images))
    return [greys for greys in sample if greys is not None]


def _greys(tree: FileTree, image: str, side: int, resampling: Image.Resampling) -> NDArray[np.uint8] | None:
    """Return a small copy's grey values. It is scaled by itself, or 10 bits in 16 would be flat black."""
    try:
        picture = open_image(tree.root / image, find_scale([tree.item(image, None)])[0])
    except InputError:
        return None
    return np.asarray(picture.resize((side, side), resampling).convert("L")).ravel()
