"""Find the versions of one image: flipped, turned, shifted, zoomed, brightened or compressed again.

Likely pairs within a class are aligned, as small grey thumbnails. Some images are versions of one if their
fine detail differs many times less among them than from the nearest other image. So different parts under a
fixed camera, or neat handwriting, aren't versions, because all their neighbours are as near. Where a quarter
of the images, or half of a class, fall into such sets, the data has been augmented, and a smaller gap is
enough.

Images that make up nearly a whole class have no neighbours to be judged by. They are versions only if they
are four at most, or are flips and turns of a picture that isn't symmetric.

Roboflow's names (`NAME_jpg.rf.HASH.jpg`) join images too. Keras' names (`PREFIX_INDEX_NUMBER.png`) do so if
the pixels mostly agree with them. Images of different classes are never versions, so `b` isn't one of `d`.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ContextDecorator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from threadpoolctl import ThreadpoolController

from fsl_tui.core.datasets import alignment
from fsl_tui.core.datasets.alignment import Floats, PoseIndex, Thumbnails, detailed_share, mismatches
from fsl_tui.core.datasets.dataset import NO_LABEL, DatasetInfo, ImageSet, Versions
from fsl_tui.core.hashing import short_hash
from fsl_tui.core.images.pixels import from_array
from fsl_tui.core.processes import usable_cores
from fsl_tui.core.randomness import Indices
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE

THUMBNAIL = 48
# Poses that are tried for each image: more in a small set, which can afford them.
_FEWEST_TRIES, _MOST_TRIES, _ALL_TRIES = 3, 12, 2000
_LEAST_DISC_SCORE = 0.7  # an image whose best discs correlate less is tried in none
_SURE_MATCH = 0.02  # a pair with a lower mismatch needs no other pose
_MOST_MISMATCH, _UNLIKE = 0.15, 0.25  # of versions at most, and of images that are plainly different
_NOISE = 0.0003  # the mismatch that rounding alone gives
_AUGMENTED_SHARE, _AUGMENTED_SETS, _AUGMENTED_GAP = 0.25, 4, 3
_WHOLE_CLASS, _FEW, _FLIPS_AND_TURNS = 0.8, 4, 8  # a share of a class, and two numbers of images
_MERE_MARK, _LEAST_DETAIL = 0.25, 0.6  # shares of an image that have detail
_MOST_SYMMETRY = 0.85
_MANY, _MOST_OF_OTHERS = 1000, 1000  # images
_ROBOFLOW = re.compile(r"([^/\\]+)\.rf\.[0-9A-Za-z]{16,}\.\w+$")
_KERAS = re.compile(r"([^/\\]*_\d+)_\d{1,7}\.\w+$")
_LEAST_AGREEMENT = 0.6
_CLASSES_AT_ONCE = min(usable_cores(), 4)
_MOST_FOR_A_THREAD = 5000  # images of a class. Ctrl-C has to wait for a thread
# The matrices are tiny. BLAS's own threads gain nothing, and on a busy machine they wait for each other.
_serial_blas: ContextDecorator = ThreadpoolController().wrap(limits=1, user_api="blas")


def thumbnail(image: Image.Image, side: int = THUMBNAIL) -> NDArray[np.uint8]:
    return np.array(image.resize((side, side), Image.Resampling.BILINEAR).convert("L"))


def info_with_versions(
    data: ImageSet, names: Sequence[str] = (), progress: Callable[[int], None] = lambda done: None
) -> DatasetInfo:
    """Return a stored dataset's info with its versions. Images without a label are in no test episode."""
    labelled = np.flatnonzero(data.labels != NO_LABEL)
    side = min(max(data.info.image_size, DEFAULT_IMAGE_SIZE), THUMBNAIL)
    thumbnails = np.empty((len(labelled), side, side), np.uint8)
    for row, number in enumerate(labelled):
        thumbnails[row] = thumbnail(from_array(data.images[number]), side)
    labels, names = data.labels[labelled], names and [names[number] for number in labelled.tolist()]
    firsts = find_versions(thumbnails, labels, names, progress=progress)
    sets = tuple(tuple(labelled[members].tolist()) for members in listed_sets(firsts))
    sizes = np.bincount(labels[np.unique(firsts)], minlength=len(data.info.class_names))
    versions = Versions(sets=sets, digest=short_hash(json.dumps(sets)), class_sizes=tuple(sizes.tolist()))
    return data.info.model_copy(update={"versions": versions})


@_serial_blas
def find_versions(
    thumbnails: Thumbnails,
    labels: ArrayLike,
    names: Sequence[str] = (),
    groups: Sequence[str | None] = (),
    progress: Callable[[int], None] = lambda done: None,
    settled: int = 0,
) -> Indices:
    """Return for each image the number of its first version, which is its own if it has no other.

    Images of different `groups` are never joined. The first `settled` images are only compared with the rest,
    which saves time.
    """
    labels, count = np.asarray(labels), len(thumbnails)
    other_classes, done = _OtherClasses(thumbnails, labels), 0
    candidates: list[_Cluster] = []
    kept: list[_Cluster] = []
    tries = min(max(_ALL_TRIES // max(count - settled, 1), _FEWEST_TRIES), _MOST_TRIES)

    def search(members: Indices) -> list[_Cluster]:
        asked = np.flatnonzero(members >= settled)
        return list(_clusters_of_class(thumbnails, members, asked, other_classes, tries))

    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    progress(done)
    pool = ThreadPoolExecutor(_CLASSES_AT_ONCE)
    try:
        are_small = all(len(members) <= _MOST_FOR_A_THREAD for members in classes)
        results = pool.map(search, classes) if are_small else map(search, classes)
        for members, clusters in zip(classes, results, strict=True):
            kept += _augmented(clusters, members[members >= settled], 2 * _AUGMENTED_SHARE)
            candidates += clusters
            progress(done := done + len(members))
    finally:
        pool.shutdown(cancel_futures=True)
    kept += _augmented(candidates, np.arange(settled, count), _AUGMENTED_SHARE)
    if kept or any(_is_beyond_chance(cluster, thumbnails) for cluster in candidates):
        kept += [cluster for cluster in candidates if cluster.is_clear]
    sets = _joined(count, (cluster.members for cluster in kept))
    if names:
        sets = _with_names(sets, labels, names)
    return within_groups(sets, groups) if any(groups) else sets


@_serial_blas
def close_pairs(thumbnails: Thumbnails, settled: int, most: float) -> Indices:
    """Return the pairs, each in order, that have a mismatch under `most` and an image that isn't settled."""
    every = np.arange(len(thumbnails))
    pairs, warps, _ = PoseIndex(thumbnails).likeliest(every[settled:], every, _FEWEST_TRIES)
    return np.unique(np.sort(pairs[mismatches(thumbnails, pairs, warps) < most]), axis=0)


def listed_sets(sets: Indices) -> list[list[int]]:
    """Return the images of each set that has several."""
    members: dict[int, list[int]] = {}
    for image, first in enumerate(sets.tolist()):
        members.setdefault(first, []).append(image)
    return [images for images in members.values() if len(images) > 1]


class _Cluster(NamedTuple):
    """Images that are nearer to each other than to the rest."""

    members: tuple[int, ...]
    within: float  # the largest mismatch that it takes to connect them
    beyond: float  # the mismatch with the nearest other image

    @property
    def is_clear(self) -> bool:
        return self.within + _NOISE < self.beyond * (0.05 + 0.1 * self.beyond)

    @property
    def is_likely(self) -> bool:
        return self.is_clear or (self.within + 3 * _NOISE) * _AUGMENTED_GAP < self.beyond


class _OtherClasses:
    """A sample of all classes, to tell a fixed camera, under which other classes look the same too."""

    def __init__(self, thumbnails: Thumbnails, labels: NDArray[np.generic]) -> None:
        self._thumbnails, self._labels = thumbnails, labels
        self._sample = np.arange(0, len(labels), len(labels) // _MOST_OF_OTHERS + 1)
        self._coarse_vectors = _coarse_vectors(thumbnails[self._sample])

    def mismatch(self, images: Indices) -> float:
        """Return the usual mismatch of these images with the nearest of another class, as it lies."""
        others = self._labels[self._sample] != self._labels[images[0]]
        if not others.any():
            return 1.0
        likeness = _coarse_vectors(self._thumbnails[images]) @ self._coarse_vectors.T
        likeness[:, ~others] = -np.inf
        pairs = np.stack([images, self._sample[likeness.argmax(1)]], 1)
        unmoved = np.tile(np.eye(2, 3, dtype=np.float32), (len(pairs), 1, 1))
        return float(np.median(mismatches(self._thumbnails, pairs, unmoved)))


def _coarse_vectors(images: Thumbnails) -> Floats:
    values = alignment.detail(images, 14, 0.6, 2.0).reshape(len(images), 14 * 14)
    return np.asarray(values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-6))


def _augmented(clusters: Sequence[_Cluster], images: Indices, share: float) -> list[_Cluster]:
    """Return the clusters if they hold this share of the images, which is beyond chance, and else none.

    One that is far looser than the usual one wasn't made by the same tool, and has to be clear.
    """
    outermost = {image: cluster for cluster in clusters for image in cluster.members}
    held = [outermost[image] for image in images.tolist() if image in outermost]
    if len(held) < share * len(images) or len({cluster.members[0] for cluster in held}) < _AUGMENTED_SETS:
        return []
    most = _SURE_MATCH + 10 * np.median([cluster.within for cluster in held])
    return [cluster for cluster in clusters if cluster.is_clear or cluster.within < most]


def _is_beyond_chance(cluster: _Cluster, thumbnails: Thumbnails) -> bool:
    """Return whether it alone shows that the data has versions.

    Dots and short strokes match by chance, and so does more in a large dataset.
    """
    doubted = cluster._replace(within=cluster.within * (2 if len(thumbnails) > _MANY else 1))
    if not doubted.is_clear:
        return False
    return cluster.beyond > _UNLIKE or detailed_share(thumbnails[cluster.members[0]]) > _MERE_MARK


def _clusters_of_class(
    thumbnails: Thumbnails, members: Indices, asked: Indices, other_classes: _OtherClasses, tries: int
) -> Iterator[_Cluster]:
    """Yield the clusters that are likely to be versions. One may lie within another."""
    if len(members) < 2 or not len(asked):
        return
    images = thumbnails[members]
    clusters = _isolated_clusters(images, asked, tries)
    for cluster in clusters:
        inside, beyond = np.array(cluster.members), cluster.beyond
        is_whole = len(inside) > _WHOLE_CLASS * len(members)
        sample = inside[:: len(inside) // 8 + 1]
        if is_whole and not _is_one_picture(images[sample], cluster, clusters):
            continue
        if is_whole or len(inside) > _FEW:
            beyond = min(beyond, other_classes.mismatch(members[sample]))
        judged = _Cluster(tuple(members[inside].tolist()), cluster.within, beyond)
        if judged.is_clear if is_whole else judged.is_likely:
            yield judged


def _is_one_picture(images: Thumbnails, cluster: _Cluster, clusters: Sequence[_Cluster]) -> bool:
    """Tell a class that was made from one picture from one whose pictures are all alike by nature."""
    tighter = {other.members[0] for other in clusters if other.within < cluster.within}
    if cluster.within > _SURE_MATCH and len(tighter) >= _AUGMENTED_SETS:
        return False  # a loose union of several, as the versions of similar road signs make
    is_detailed = detailed_share(images[0]) > _LEAST_DETAIL
    if len(cluster.members) <= _FEW and (is_detailed or cluster.within < _NOISE):
        return True
    if np.median([alignment.symmetry(image) for image in images]) > _MOST_SYMMETRY:
        return False  # it matches in any pose
    numbers = np.arange(len(images))
    warps = PoseIndex(images).likeliest(numbers, numbers, 1)[1]
    is_flipped = (np.linalg.det(warps[..., :2]) < 0).any()
    turn = np.degrees(np.abs(np.arctan2(warps[:, 1, 0], warps[:, 0, 0]))).max()
    if is_detailed:
        return bool(is_flipped or turn > 10)
    is_exact = len(cluster.members) <= _FLIPS_AND_TURNS and cluster.within < _SURE_MATCH
    return is_exact and bool(is_flipped or turn > 80)


def _isolated_clusters(images: Thumbnails, asked: Indices, tries: int) -> list[_Cluster]:
    """Align likely pairs, and then each cluster with what lies outside it, until none changes."""
    index, count = PoseIndex(images), len(images)
    pairs, warps, scores = index.likeliest(asked, np.arange(count), tries)
    promising = np.isin(pairs[:, 1], pairs[scores > _LEAST_DISC_SCORE, 1])
    known: dict[tuple[int, int], float] = {}
    _align(images, pairs[promising], warps[promising], known)
    checked: set[tuple[int, ...]] = set()
    while True:
        clusters = [cluster for cluster in _single_linkage(count, known) if cluster.is_likely]
        if not (new := [cluster.members for cluster in clusters if cluster.members not in checked]):
            return clusters
        sets = _joined(count, new)
        # Of nested clusters, the outer is checked now, and the inner in a later round.
        outer = [tuple(members) for members in listed_sets(sets)]
        checked.update(outer)
        asked = np.sort(np.concatenate([members[:: len(members) // 8 + 1] for members in outer]))
        _align(images, *index.likeliest(asked, sets, tries)[:2], known)


def _align(images: Thumbnails, pairs: Indices, warps: Floats, known: dict[tuple[int, int], float]) -> None:
    """Note each pair's lowest mismatch. Its further poses are tried only if the first doesn't match."""
    keys = [(min(pair), max(pair)) for pair in pairs.tolist()]
    is_first = _first_with(keys) == np.arange(len(keys))
    for turn in (is_first, ~is_first):
        which = [n for n in np.flatnonzero(turn).tolist() if known.get(keys[n], 1) > _SURE_MATCH]
        for n, mismatch in zip(which, mismatches(images, pairs[which], warps[which]).tolist(), strict=True):
            known[keys[n]] = min(mismatch, known.get(keys[n], 1))


def _single_linkage(count: int, known: dict[tuple[int, int], float]) -> Iterator[_Cluster]:
    """Join images in the order of their mismatch, and yield each cluster that a gap follows."""
    owner, members, within = list(range(count)), [[n] for n in range(count)], [0.0] * count

    def ended(cluster: int, beyond: float) -> Iterator[_Cluster]:
        if len(members[cluster]) > 1 and within[cluster] < min(_MOST_MISMATCH, beyond / _AUGMENTED_GAP):
            yield _Cluster(tuple(sorted(members[cluster])), within[cluster], beyond)

    for mismatch, (a, b) in sorted((mismatch, pair) for pair, mismatch in known.items()):
        small, large = sorted((owner[a], owner[b]), key=lambda cluster: len(members[cluster]))
        if small != large:
            yield from ended(small, mismatch)
            yield from ended(large, mismatch)
            for image in members[small]:
                owner[image] = large
            members[large] += members[small]
            members[small], within[large] = [], mismatch
    for cluster in range(count):
        yield from ended(cluster, 1.0)


def _joined(count: int, sets: Iterable[Sequence[int]]) -> Indices:
    """Return for each image the first that it is connected with through these sets."""
    first = list(range(count))

    def root(image: int) -> int:
        while first[image] != image:
            first[image] = first[first[image]]
            image = first[image]
        return image

    for members in sets:
        roots = set(map(root, members))
        least = min(roots)
        for other in roots:
            first[other] = least
    return np.array(list(map(root, range(count))), dtype=np.int64)


def _with_names(sets: Indices, labels: NDArray[np.generic], names: Sequence[str]) -> Indices:
    sizes, classes = Counter(labels.tolist()), labels.tolist()

    def families(pattern: re.Pattern[str]) -> list[list[int]]:
        """A name that a whole class shares says nothing."""
        members = defaultdict[tuple[object, str], list[int]](list)
        for number, match in enumerate(map(pattern.search, names)):
            if match:
                members[classes[number], match[1]].append(number)
        return [family for (label, _), family in members.items() if 1 < len(family) < sizes[label]]

    keras = families(_KERAS)
    agreeing = sum(n * (n - 1) for family in keras for n in Counter(sets[family].tolist()).values())
    if agreeing < _LEAST_AGREEMENT * sum(len(family) * (len(family) - 1) for family in keras):
        keras = []
    return _joined(len(sets), [*listed_sets(sets), *families(_ROBOFLOW), *keras])


def within_groups(sets: Indices, groups: Sequence[str | None]) -> Indices:
    """Split the sets by group. An image without one stays with the first of its set that has one."""
    folded = [group.casefold() if group else None for group in groups]
    given = list(zip(sets.tolist(), folded, strict=True))
    usual = {first: group for first, group in reversed(given) if group}
    return _first_with([(first, group or usual.get(first)) for first, group in given])


def _first_with(keys: Iterable[Hashable]) -> Indices:
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(key, number) for number, key in enumerate(keys)], dtype=np.int64)
