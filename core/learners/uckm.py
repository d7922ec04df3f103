"""UCKM's pseudo-classes (section 3.4.1): clusters of a source's training images.

It clusters the first 50 principal components of the pixels, or with `--cluster-features dino` of DINOv2's
features. Each of up to 25 rounds of k-means assigns the N images exactly, at the least cost that gives every
cluster the k + q images of an episode's class. The default K is min(1,000, N / 2(k + q)), and is recorded. A
K that N images can't fill is infeasible, and the limit is 5,000.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from fsl_tui.core.datasets.dataset import NO_LABEL, ImageSet
from fsl_tui.core.datasets.splits import training_images
from fsl_tui.core.devices import Compute, DeviceImages
from fsl_tui.core.feedback import Monitor
from fsl_tui.core.networks.features import dino_features
from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.choices import ClusterFeatures
from fsl_tui.core.specs.jobs import ClusterSpec

Points = NDArray[np.float64]  # (points, dimensions)

_MOST_FITTED = 10_000  # images that the principal components are fitted on
_IMAGES_PER_BLOCK = 2048
_POINTS_PER_BLOCK = 4096


def cluster_labels(
    data: ImageSet, spec: ClusterSpec, compute: Compute, monitor: Monitor
) -> NDArray[np.int32]:
    """Return the cluster of each image on the training side, and NO_LABEL for the other images."""
    numbers = training_images(data, spec.seed, spec.held_out or (), spec.unlabelled)
    if spec.features is ClusterFeatures.DINO:
        features = dino_features(data.images, numbers, compute)
        points = _principal_components(features, np.arange(len(numbers)), spec.dimensions)
    else:
        size = min(data.info.image_size, DEFAULT_IMAGE_SIZE)
        pixels = DeviceImages.load(data, size, torch.device("cpu")).pixels.numpy()
        points = _principal_components(pixels, numbers, spec.dimensions)
    stream = Stream.named("clusters", spec.seed)
    assigned = constrained_kmeans(points, spec.clusters, spec.min_size, spec.rounds, stream, monitor)
    sizes = np.bincount(assigned)
    monitor.log(f"{len(numbers)} images in {len(sizes)} clusters of {sizes.min()} to {sizes.max()}")
    labels = np.full(len(data.labels), NO_LABEL, dtype=np.int32)
    labels[numbers] = assigned
    return labels


def _principal_components(values: NDArray[np.generic], numbers: Indices, dimensions: int) -> Points:
    """Project `values[numbers]` onto their leading principal components."""
    from sklearn.decomposition import PCA  # importing it takes a second

    def rows(part: Indices) -> NDArray[np.float32]:
        return values[part].reshape(len(part), -1).astype(np.float32)

    # Images lie in the order of their hashes, so the first are a random sample.
    sample = rows(numbers[:_MOST_FITTED])
    pca = PCA(min(dimensions, *sample.shape), copy=False, svd_solver="randomized", random_state=0).fit(sample)
    blocks = np.array_split(numbers, len(numbers) // _IMAGES_PER_BLOCK + 1)
    return np.concatenate([pca.transform(rows(block)) for block in blocks]).astype(np.float64)


def constrained_kmeans(
    points: Points, clusters: int, min_size: int, rounds: int, stream: Stream, monitor: Monitor
) -> Indices:
    """Return each point's cluster, by k-means with a minimum size (Bradley, Bennett and Demiriz 2000).

    It stops after `rounds` assignments, or once no point moves. scikit-learn's k-means has no minimum size.
    scipy's linear_sum_assignment could enforce one, but needs a table of points by points: 7 GB for 30,000.
    """
    # Random points, not k-means++: that favours outliers, whose clusters would have to be filled by force.
    centres = points[np.argsort(stream.bits([0], (len(points),))[0])[:clusters]]
    labels = assign(points, centres, min_size)
    for done in range(1, rounds):
        monitor.advance(done, rounds)
        centres = np.zeros_like(centres)
        np.add.at(centres, labels, points)
        centres /= np.bincount(labels)[:, None]
        before, labels = labels, assign(points, centres, min_size)
        if (before == labels).all():
            break
    return labels


def assign(points: Points, centres: Points, min_size: int) -> Indices:
    """Return the exact assignment of least squared distance that gives every centre `min_size` points.

    This is a minimum-cost flow, solved by successive shortest paths between clusters. Every point starts
    at its nearest centre. Then a short cluster takes a point from a second, which takes one from a third,
    and so on to a cluster that has one to spare, along the cheapest such chain.
    """
    if len(centres) * min_size > len(points):
        raise ValueError(f"{len(points)} points can't fill {len(centres)} clusters of {min_size}")
    flow = _Flow(points, centres)
    for short in np.flatnonzero(flow.sizes < min_size):
        while flow.sizes[short] < min_size:
            flow.grow(int(short), min_size)
    return flow.labels


class _Flow:
    """An assignment of points to centres, in which one cluster at a time can grow at the least cost.

    Each point is always at the centre for which its distance, less that centre's `_subsidy`, is least.
    """

    def __init__(self, points: Points, centres: Points) -> None:
        self._points, self._centres = points, centres
        self._lengths = (centres**2).sum(1)
        blocks = np.array_split(np.arange(len(points)), len(points) // _POINTS_PER_BLOCK + 1)
        self.labels: Indices = np.concatenate([self._distances(block).argmin(1) for block in blocks])
        self.sizes = np.bincount(self.labels, minlength=len(centres))
        self._subsidy = np.zeros(len(centres))
        # [taker, giver]: the least that moving a point between the two adds, and which point that is.
        self._extra = np.full((len(centres), len(centres)), np.inf)
        self._mover = np.zeros(self._extra.shape, dtype=np.int64)
        for cluster in range(len(centres)):
            self._price(cluster)

    def grow(self, short: int, min_size: int) -> None:
        """Add one point to the cluster `short`, along the cheapest chain of moves.

        It is Dijkstra's search. The subsidies keep the cost of every step from being negative.
        """
        reach, taker_of = np.full(len(self.sizes), np.inf), np.zeros(len(self.sizes), dtype=np.int64)
        settled: dict[int, float] = {}
        toll = self._subsidy.copy()  # infinite for a settled cluster, which is never reached again
        cluster, cost = short, 0.0
        while self.sizes[cluster] <= min_size:
            settled[cluster] = cost
            reach[cluster] = toll[cluster] = np.inf
            onward = self._extra[cluster] + toll + (cost - self._subsidy[cluster])
            taker_of[onward < reach] = cluster
            np.minimum(reach, onward, out=reach)
            cluster = int(reach.argmin())
            cost = reach[cluster]
        self._subsidy[list(settled)] += cost - np.array(list(settled.values()))

        self.sizes[cluster] -= 1
        self.sizes[short] += 1
        chain = [cluster]
        while cluster != short:
            taker = int(taker_of[cluster])
            self.labels[self._mover[taker, cluster]] = cluster = taker
            chain.append(taker)
        for changed in chain:
            self._price(changed)

    def _distances(self, numbers: Indices) -> Points:
        """Return squared distances to the centres, less the point's squared length, which is constant."""
        return np.asarray(self._lengths - 2 * self._points[numbers] @ self._centres.T)

    def _price(self, giver: int) -> None:
        """Update the cheapest move from this cluster to each other one."""
        members = np.flatnonzero(self.labels == giver)
        if len(members):
            distances = self._distances(members)
            extra = distances - distances[:, giver, None]
            self._extra[:, giver], self._mover[:, giver] = extra.min(0), members[extra.argmin(0)]
