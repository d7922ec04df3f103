"""Look for the versions of one image in a stored dataset."""

import hashlib
import json
from collections.abc import Callable, Sequence

import numpy as np

from fsl_tui.core.datasets.dataset import NO_LABEL, DatasetInfo, ImageSet, Versions
from fsl_tui.core.datasets.versions import THUMBNAIL, find_versions, listed_sets, thumbnail
from fsl_tui.core.images.pixels import from_array
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE


def searched(
    data: ImageSet, names: Sequence[str] = (), progress: Callable[[int], None] = lambda done: None
) -> DatasetInfo:
    """Return the dataset's description with its versions. Images without a label are in no test episode."""
    labelled = np.flatnonzero(data.labels != NO_LABEL)
    side = min(max(data.info.image_size, DEFAULT_IMAGE_SIZE), THUMBNAIL)
    thumbnails = np.empty((len(labelled), side, side), np.uint8)
    for row, number in enumerate(labelled):
        thumbnails[row] = thumbnail(from_array(data.images[number]), side)
    labels, names = data.labels[labelled], names and [names[number] for number in labelled.tolist()]
    firsts = find_versions(thumbnails, labels, names, progress=progress)
    sets = tuple(tuple(labelled[members].tolist()) for members in listed_sets(firsts))
    versions = Versions(
        sets=sets,
        digest=hashlib.sha256(json.dumps(sets).encode()).hexdigest()[:32],
        class_sizes=tuple(
            np.bincount(labels[np.unique(firsts)], minlength=len(data.info.class_names)).tolist()
        ),
    )
    return data.info.model_copy(update={"versions": versions})
