"""Ask the user about files that may be masks, renderings or copies of other images.

Where only the pixels or only a name suggest that files aren't examples, reading stops. The message gives the
`--exclude` that leaves them out, and `--keep-all` takes them as examples. It asks about:

- files beside each image, such as `1-d.png`, `1_small.png` or `1_depth.png`, that look like its mask or copy;
- one set several times over, such as `grayscale/cat/` or `augmented/cat/` beside `color/cat/`;
- a folder with the other images' names, that holds maps of class numbers or those images saved anew;
- files that are named as masks or thumbnails of other images, but look like other pictures.

A table of labels settles the question by naming its images. `suggest` and the Classify tab only give a note.
"""

import glob
import math
import os
import re
import shlex
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import permutations

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fsl_tui.core.datasets.given_splits import part_named
from fsl_tui.core.datasets.items import find_scale
from fsl_tui.core.datasets.readers.copies import COPY
from fsl_tui.core.datasets.readers.folder_names import (
    is_altered,
    is_original,
    is_sensed,
    means_everything,
    words,
)
from fsl_tui.core.datasets.readers.options import glob_matcher
from fsl_tui.core.datasets.readers.tree import FileTree
from fsl_tui.core.datasets.walk import folder_of, name_of, spread, stem_of, suffix
from fsl_tui.core.errors import InputError
from fsl_tui.core.images.imagefile import open_image

MASK, THUMBNAIL = "mask of another image", "thumbnail of another image"
RENDERING = "another rendering of an image"
_PLURALS = {MASK: "masks", THUMBNAIL: "thumbnails", RENDERING: "other renderings", COPY: "copies"}
PART_OF_MARK = re.compile("mask|seg|gt|truth|label|anno|trimap|matte|superpixel|overlay|thumb|preview")
# The flatness of a mask, of one whose edges a JPEG has blurred, and of a photo at most. Drawings lie between.
_WHOLLY_FLAT, FLAT, PHOTO = 0.995, 0.9, 0.7
_FEWEST_PAIRS, MOST_GROUPS = 3, 12

Words = tuple[str, ...]
Pairs = list[tuple[str, str]]  # each suspect with the image that it may belong to
Classes = dict[Words, list[str]]  # a folder's images, by the rest of their own folder's path


def find_suspects(tree: FileTree) -> None:
    _companion_files(tree)
    _folders_of_namesakes(tree)
    _parallel_folders(tree)


def ask(tree: FileTree, suspects: Sequence[str], pairs: Pairs, reason: str, set_aside: bool) -> None:
    """Add a question to the tree. `set_aside` is what happens where reading goes on without an answer."""
    if any(f"Files such as {pairs[0][0]} " in question for question in tree.questions):
        return
    question = (
        f"Files such as {pairs[0][0]} may be {_PLURALS[reason]} of files such as {pairs[0][1]}. "
        f"If they are, use {_exclude_option(tree, suspects, pairs)}."
    )
    tree.questions.append(question)
    if set_aside:
        tree.set_aside(suspects, reason)
    else:
        tree.notes[question] = ()


def _exclude_option(tree: FileTree, suspects: Sequence[str], pairs: Pairs) -> str:
    """Return an --exclude that takes all the suspects, none of their partners, and few other images."""
    first = suspects[0]
    ending = os.path.commonprefix([name_of(image)[::-1] for image in suspects])[::-1]  # noqa: RUF071
    patterns = [
        *map(glob.escape, first.split("/")[:-1]),
        f"*{glob.escape(ending)}",
        *(f"*{word}*" for word in words(first)),
        re.sub(r"\d+", "[0-9]*", glob.escape(name_of(first))),
    ]
    fitting = [
        pattern
        for pattern in patterns
        if all(map(glob_matcher(pattern), suspects))
        and not any(glob_matcher(pattern)(partner) for _, partner in pairs)
    ]
    if not fitting:
        return "--exclude with patterns that match them"
    narrowest = min(fitting, key=lambda pattern: sum(map(glob_matcher(pattern), tree.images)))
    return f"--exclude {shlex.quote(narrowest)}"


def _companion_files(tree: FileTree) -> None:
    """Find files that each go with an image in their folder. A clear name sets them aside unasked."""
    for find_groups in (_groups_by_ending, _groups_by_number):
        groups, is_ending = find_groups(tree.images), find_groups is _groups_by_ending
        for key in sorted(groups, key=lambda key: (-len(groups[key]), key))[:MOST_GROUPS]:
            partner_of = dict(pair for pair in groups[key] if tree.aside.keys().isdisjoint(pair))
            if len(partner_of) < _FEWEST_PAIRS:
                continue
            images, pairs, name = list(partner_of), list(partner_of.items()), " ".join(key)
            is_named = PART_OF_MARK.search(name)
            # cat_1 and dog_1 have only a number in common, so their pixels must differ more.
            least, most = (FLAT, FLAT) if is_named or is_ending else (_WHOLLY_FLAT, PHOTO)
            if flatness(tree, images) >= least and flatness(tree, list(partner_of.values())) < most:
                if is_named:
                    tree.set_aside(images, MASK)
                else:
                    ask(tree, images, pairs, MASK, set_aside=is_ending)
            elif is_ending and is_altered(name):
                tree.set_aside(images, RENDERING)
            elif are_alike(tree, pairs) if is_ending else is_sensed(name):
                ask(tree, images, pairs, RENDERING, set_aside=True)


def _groups_by_ending(images: list[str]) -> dict[Words, Pairs]:
    """Pair x_small.jpg and x.png with x.jpg. Group the pairs by the added words, or by the extension."""
    by_stem = defaultdict[str, list[str]](list)
    for image in images:
        by_stem[image.rpartition(".")[0]].append(image)
    groups = defaultdict[Words, Pairs](list)
    for stem, files in by_stem.items():
        if base := next((start for start in _shortened(stem) if start in by_stem), None):
            if ending := words(stem[len(base) :]):
                groups[ending] += [(file, by_stem[base][0]) for file in files]
        elif len(files) > 1:
            for n, file in enumerate(files):
                groups[(suffix(file),)].append((file, files[n - 1]))
    return groups


def _shortened(stem: str) -> Iterator[str]:
    """Yield a name without its last word, without its last two, and so on up to four."""
    for _ in range(4):
        end = max(map(stem.rfind, "_-. "))
        if end <= stem.rfind("/") + 1:
            return
        yield (stem := stem[:end])


def _groups_by_number(images: list[str]) -> dict[Words, Pairs]:
    """Pair 7_depth.png with 7_rgb.png. Group the pairs by the words that the partner lacks."""
    by_number = defaultdict[tuple[str, Words], list[str]](list)
    for image in images:
        by_number[folder_of(image), numbers_in(image)].append(image)
    groups = defaultdict[Words, Pairs](list)
    for (_, numbers), files in by_number.items():
        for file, partner in permutations(files, 2) if numbers and len(files) <= 5 else ():
            ours, theirs = words(stem_of(file)), words(stem_of(partner))
            is_plain = not any(PART_OF_MARK.search(w) or is_sensed(w) for w in theirs if w not in ours)
            if is_plain and (added := tuple(word for word in ours if word not in theirs)):
                groups[added].append((file, partner))
    return groups


def _folders_of_namesakes(tree: FileTree) -> None:
    """Find a folder whose images have the names of others: maps of class numbers, or all/ saved anew."""
    folders = tree.by_folder()
    named = [folder for folder in folders if means_everything(name_of(folder))]
    if not (candidates := list(folders) if 1 < len(folders) <= MOST_GROUPS else spread(named)):
        return
    by_stem = defaultdict[str, list[str]](list)
    for image in tree.images:
        by_stem[stem_of(image)].append(image)
    for folder in candidates:
        pairs = []
        for image in folders[folder]:
            elsewhere = (other for other in by_stem[stem_of(image)] if folder_of(other) != folder)
            if partner := next(elsewhere, None):
                pairs.append((image, partner))
        if len(pairs) < _FEWEST_PAIRS:
            continue
        partners = [partner for _, partner in pairs]
        if _are_class_numbers(tree, folders[folder]) and not _are_class_numbers(tree, partners):
            ask(tree, folders[folder], pairs, MASK, set_aside=True)
        elif folder in named and len(set(map(folder_of, partners))) > 1 and are_alike(tree, pairs):
            ask(tree, folders[folder], pairs, COPY, set_aside=True)


def _parallel_folders(tree: FileTree) -> None:
    """Find one set several times over, as in color/CLASS, grayscale/CLASS and segmented/CLASS."""
    for level in _levels(tree):
        files = {name: [image for images in level[name].values() for image in images] for name in level}
        first = max(level, key=lambda name: (is_original(name), not is_altered(name), len(files[name])))
        for name in level:
            if name == first or not _share_classes(level[name], level[first]):
                continue
            pairs = _pair_by_name(level[name], level[first])
            are_parts = part_named(name) and part_named(first)  # copies among parts are dropped one by one
            if _are_masks(tree, pairs):
                ask(tree, files[name], pairs, MASK, set_aside=True)
            elif _are_masks(tree, swapped := [(partner, image) for image, partner in pairs]):
                ask(tree, files[first], swapped, MASK, set_aside=True)
            elif (is_altered(name) or not are_parts) and are_alike(tree, pairs):
                ask(tree, files[name], pairs, RENDERING, is_original(first) and not is_original(name))
            elif _is_derived(name, first) or (pairs and is_sensed(f"{name} {first}")):
                ask(tree, files[name], pairs or [(files[name][0], files[first][0])], RENDERING, False)


def _levels(tree: FileTree) -> Iterator[dict[str, Classes]]:
    """Yield the folders at each depth that has only a few names."""
    paths = {tuple(folder.split("/")): images for folder, images in tree.by_folder().items() if folder}
    for depth in range(max(map(len, paths), default=0)):
        level = defaultdict[str, Classes](dict)
        for path, images in paths.items():
            if len(path) > depth and images[0] not in tree.aside:
                level[path[depth]][path[:depth] + path[depth + 1 :]] = images
        if 2 <= len(level) <= MOST_GROUPS:
            yield level


def _share_classes(one: Classes, other: Classes) -> bool:
    """Tell whether two folders have the same class folders. Without any, they are classes themselves."""
    shared = one.keys() & other.keys()
    classes = {tuple(name for name in path if not part_named(name)) for path in shared}
    return len(classes) > 1 and 2 * len(shared) > min(len(one), len(other))


def _pair_by_name(one: Classes, first: Classes) -> Pairs:
    """Pair the images of some class folders by name, or else by number. Return none unless most pair up."""
    pairs, possible = [], 0
    for path in spread(sorted(one.keys() & first.keys()), 20):
        for key in (_name_up_to_number, lambda image: "".join(numbers_in(image)[:1]) or image):
            originals = {key(image): image for image in first[path]}
            if matched := [(image, originals[key(image)]) for image in one[path] if key(image) in originals]:
                break
        is_by_name = key is _name_up_to_number
        pairs += matched if is_by_name or len(originals) == len(first[path]) else []
        possible += min(len(originals if is_by_name else first[path]), len(one[path]))
    return pairs if 5 * len(pairs) >= 4 * possible else []


def _is_derived(name: str, first: str) -> bool:
    """Tell whether a folder is named as an altered form of `first`. test_resized is none of train."""
    is_related = is_original(first) or is_altered(first) or set(words(first)) <= set(words(name))
    return is_altered(name) and is_related and part_named(name) is part_named(first)


def _name_up_to_number(image: str) -> str:
    """Return leaf_7 for leaf_7_final_masked.png."""
    return re.sub(r"(?<=\d)([ _.-]+[^\W\d_]+)+$", "", stem_of(image).casefold())


def numbers_in(image: str) -> Words:
    return tuple(re.findall(r"\d+", stem_of(image)))


# A look at the pixels of a few images


def flatness(tree: FileTree, images: Sequence[str]) -> float:
    """Return the share of a typical image that its eight commonest greys take, or NaN if none can be read."""
    shares = [np.sort(np.bincount(greys))[-8:].sum() / greys.size for greys in _sample_greys(tree, images)]
    return float(statistics.median_low(shares)) if shares else math.nan


def are_alike(tree: FileTree, pairs: Pairs) -> bool:
    """Tell whether each pair shows one picture. Scans all look alike, so it must beat the other pairings."""
    greys = [[_greys(tree, image, 16, Image.Resampling.BOX) for image in pair] for pair in spread(pairs)]
    usable = [(a, b) for a, b in greys if a is not None and b is not None and a.std() and b.std()]
    if (n := len(usable)) < 2:
        return False
    distances = 1 - np.corrcoef([a for a, _ in usable], [b for _, b in usable])[:n, n:]
    paired, mixed = np.median(distances.diagonal()), np.median(distances[~np.eye(n, dtype=bool)])
    return bool(paired < min(0.1, mixed / 4))


def _are_masks(tree: FileTree, pairs: Pairs) -> bool:
    """Tell whether wholly flat images are paired with photos, by more than a number in their names."""
    if not pairs:
        return False
    starts = {stem_of(image).partition("_")[0] for image in pairs[0]}
    if len(starts) > 1 and len(set(map(_name_up_to_number, pairs[0]))) > 1:  # photo_1 and barcode_1
        return False
    images, partners = zip(*pairs, strict=True)
    return flatness(tree, images) >= _WHOLLY_FLAT and flatness(tree, partners) < PHOTO


def _are_class_numbers(tree: FileTree, images: Sequence[str]) -> bool:
    """Tell whether the images are areas of small numbers, which look black. A dark photo has noise."""
    sample = [greys for greys in _sample_greys(tree, images) if greys.min() < greys.max()]
    return bool(sample) and all(g.max() < 36 and (g[1:] == g[:-1]).mean() > PHOTO for g in sample)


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
