"""One set of pictures several times over, as in color/CLASS, grayscale/CLASS and segmented/CLASS."""

import glob
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator

from fsl_tui.core.datasets.given_splits import part_named
from fsl_tui.core.datasets.readers.folder_words import is_storage, telling_words, words
from fsl_tui.core.datasets.readers.looks import PHOTO, WHOLLY_FLAT, are_alike, flatness, share_colours, spread
from fsl_tui.core.datasets.readers.tree import KEEP_ALL, Tree, stem_of

RENDERING, MASK = "another rendering of an image", "mask of another image"
ALTERED = re.compile(
    "gr[ae]yscale|segmented|resized|scaled|cropped|aug|augmented|(pre)?processed|normali[sz]ed|enhanced"
    "|denoised|flip|flipped|mirrored|rot|rotated"
)
SENSED = re.compile("depth|thermal|infrared|n?ir|edges|heatmaps?")  # renderings that look unlike the rest
_ORIGINAL = re.compile("colou?r(ed)?|rgb|orig|originals?|raw|full(size|res)?|")
_MOST_RENDERINGS, _SAMPLED_FOLDERS = 12, 20

Steps = tuple[str, ...]
Pairs = list[tuple[str, str]]
Rendering = dict[Steps, list[str]]  # its images, by their folder's path without the rendering's name


def set_renderings_aside(tree: Tree) -> None:
    """Only one that is plainly the original is chosen for the user."""
    for level in _levels(tree):
        sizes = {name: sum(map(len, own.values())) for name, own in level.items()}
        first = max(level, key=lambda name: (_is_original(name), not _is_altered(name), sizes[name]))
        others = [name for name in level if name != first and _mirrors(level[name], level[first])]
        pairs = {name: own for name in others if (own := _namesakes(level[name], level[first]))}
        if masks := _of_masks(tree, first, pairs):
            tree.set_aside([image for own in level[masks].values() for image in own], MASK)
            set_renderings_aside(tree)
            return
        paired = [name for name in pairs if _repeats(tree, name, first, pairs[name])]
        # Depth maps beside rgb/ have its names, and augmented copies names of their own.
        like_first = [
            n
            for n in others
            if _is_derived(n, first) or (n in pairs and any(map(SENSED.fullmatch, words(n) + words(first))))
        ]
        if unproven := [name for name in like_first if name not in paired]:
            tree.open_choice = (
                f"The images in {' and '.join(unproven)} may be those of {first} in another form, and would "
                f"count as other classes. If they are, use {_excluding(unproven)}. {KEEP_ALL}"
            )
        if not paired:
            continue
        names = sorted([first, *paired])
        if not all(_is_original(first) and not _is_original(name) for name in paired):
            tree.open_choice = (
                f"{', '.join(names[:-1])} and {names[-1]} seem to hold the same pictures, and those would "
                f"count as different ones. Keep one, as {_excluding(sorted(paired))} does for {first}. "
                f"{KEEP_ALL}"
            )
        else:
            images = [image for name in paired for own in level[name].values() for image in own]
            tree.set_aside(images, RENDERING, f"the pictures of {first} again, in {' and '.join(paired)}")
        return


def _levels(tree: Tree) -> Iterator[dict[str, Rendering]]:
    """Each depth at which there are a few names of folders."""
    paths = {tuple(folder.split("/")): images for folder, images in tree.by_folder().items() if folder}
    for depth in range(max(map(len, paths), default=0)):
        if 2 <= len({path[depth] for path in paths if len(path) > depth}) <= _MOST_RENDERINGS:
            level = defaultdict[str, Rendering](dict)
            for path, images in paths.items():
                if len(path) > depth:
                    level[path[depth]][path[:depth] + path[depth + 1 :]] = images
            yield level


def _mirrors(one: Rendering, other: Rendering) -> bool:
    """They share class folders. Without any, sharp/1.png and blurred/1.png are the classes themselves."""
    shared = one.keys() & other.keys()
    classes = {tuple(name for name in path if not part_named(name)) for path in shared}
    return len(classes) > 1 and 2 * len(shared) > min(len(one), len(other))


def _namesakes(one: Rendering, first: Rendering) -> Pairs:
    """From some of their folders, if most images there have one."""
    pairs, most = [], 0
    for path in spread(sorted(one.keys() & first.keys()), _SAMPLED_FOLDERS):
        for core in (_core, _first_number):
            originals = {core(image): image for image in first[path]}
            if own := [(image, originals[key]) for image in one[path] if (key := core(image)) in originals]:
                break
        pairs += own if core is _core or len(originals) == len(first[path]) else []
        most += min(len(originals if core is _core else first[path]), len(one[path]))
    return pairs if 5 * len(pairs) >= 4 * most else []


def _of_masks(tree: Tree, first: str, pairs: dict[str, Pairs]) -> str | None:
    """The rendering that consists of masks, whatever it is called."""
    for name, own in pairs.items():
        one, other = own[0]
        if _core(one) != _core(other) and stem_of(one).partition("_")[0] != stem_of(other).partition("_")[0]:
            continue  # photo_1 and barcode_1 have only a number in common
        flat, flat_first = (flatness(tree, images) for images in zip(*own, strict=True))
        if flat >= WHOLLY_FLAT and flat_first < PHOTO:
            return name
        if flat_first >= WHOLLY_FLAT and flat < PHOTO:
            return first
    return None


def _repeats(tree: Tree, name: str, first: str, pairs: Pairs) -> bool:
    if part_named(name) and part_named(first) and not _is_altered(name):
        return False  # copies among parts are dropped one by one
    return are_alike(tree, pairs) or (_is_derived(name, first) and share_colours(tree, pairs))


def _is_derived(name: str, first: str) -> bool:
    """By their names. train and test_resized hold different pictures."""
    related = _is_original(first) or _is_altered(first) or set(words(first)) <= set(words(name))
    return _is_altered(name) and related and part_named(name) is part_named(first)


def _core(image: str) -> str:
    """leaf_7 of leaf_7_final_masked."""
    stem = stem_of(image).casefold()
    return re.sub(r"(?<=\d)([ _.-]+[^\W\d_]+)+$", "", stem)


def _first_number(image: str) -> str:
    """21 of 21_manual1. The image's path if it has none, which matches no other."""
    return number[0] if (number := re.search(r"\d+", stem_of(image))) else image


def _is_altered(name: str) -> bool:
    return any(map(ALTERED.fullmatch, words(name)))


def _is_original(name: str) -> bool:
    """`images` is, but `images_224` and `images_448` are only two sizes."""
    telling = "".join(telling_words(name))
    named = telling or (is_storage(name) and not re.search(r"\d", name))
    return bool(named) and _ORIGINAL.fullmatch(telling) is not None


def _excluding(names: list[str]) -> str:
    return " ".join(f"--exclude {shlex.quote(glob.escape(name))}" for name in names)
