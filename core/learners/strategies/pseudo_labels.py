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
from fsl_tui.core.device_images import DeviceImages
from fsl_tui.core.devices import Compute
from fsl_tui.core.images.pixels import from_array
from fsl_tui.core.learners.strategies.clustering import Points, constrained_kmeans
from fsl_tui.core.monitor import Monitor
from fsl_tui.core.networks.dinov2 import Dino
from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.choices import ClusterFeatures
from fsl_tui.core.specs.jobs import ClusterSpec

_MOST_FITTED = 10_000  # images that the principal components are fitted on
_IMAGES_PER_BLOCK = 2048


def cluster_labels(
    data: ImageSet, spec: ClusterSpec, compute: Compute, monitor: Monitor
) -> NDArray[np.int32]:
    """A cluster for each image of the training side, and NO_LABEL for the others."""
    numbers = training_images(data, spec.seed, spec.held_out or ())
    if spec.features is ClusterFeatures.DINO:
        pictures = (from_array(data.images[number]) for number in numbers)
        points = _reduced(Dino(compute).embed(pictures), np.arange(len(numbers)), spec.dimensions)
    else:
        size = min(data.info.image_size, DEFAULT_IMAGE_SIZE)
        points = _reduced(
            DeviceImages.load(data, size, torch.device("cpu")).pixels.numpy(), numbers, spec.dimensions
        )
    stream = Stream.named("clusters", spec.seed)
    found = constrained_kmeans(points, spec.clusters, spec.min_size, spec.rounds, stream, monitor)
    sizes = np.bincount(found)
    monitor.log(f"{len(numbers)} images in {len(sizes)} clusters of {sizes.min()} to {sizes.max()}")
    labels = np.full(len(data.labels), NO_LABEL, dtype=np.int32)
    labels[numbers] = found
    return labels


def _reduced(values: NDArray[np.generic], numbers: Indices, dimensions: int) -> Points:
    """The leading principal components of values[numbers]."""
    from sklearn.decomposition import PCA  # a second to import

    def rows(part: Indices) -> NDArray[np.float32]:
        return values[part].reshape(len(part), -1).astype(np.float32)

    # Images lie in the order of their hashes, so the first are a random sample.
    sample = rows(numbers[:_MOST_FITTED])
    pca = PCA(min(dimensions, *sample.shape), copy=False, svd_solver="randomized", random_state=0).fit(sample)
    blocks = np.array_split(numbers, len(numbers) // _IMAGES_PER_BLOCK + 1)
    return np.concatenate([pca.transform(rows(block)) for block in blocks]).astype(np.float64)
