"""Our recipe, which trains on random views of the support images.

It uses a rate of 1e-3, and a fresh view of each support image in every update. The views are UIAug's, with
crops of 50 to 100% and rotations of ±15°. One image per class is the query and the others are the support.
With one shot, the query is a second view.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from fsl_tui.core.devices import Compute
from fsl_tui.core.learners.augmentation import augment
from fsl_tui.core.learners.batches import Batch, places_in_batch
from fsl_tui.core.randomness import Stream
from fsl_tui.core.specs.jobs import Adaptation


def augmented(
    spec: Adaptation, supports: Tensor, streams: Sequence[Stream], updates: range, compute: Compute
) -> Iterator[Batch]:
    """Yield fresh views of the support images for each update. No view is both support and query."""
    assert spec.views
    _, way, shot = supports.shape[:3]
    per_class = max(shot, 2)
    queries = min(spec.queries, per_class - 1)
    images = supports.expand(-1, -1, per_class, -1, -1, -1).flatten(0, 2).to(compute.dtype)
    orders = [stream.distinct(updates, (way, per_class), below=per_class) for stream in streams]
    # The remaining views fill all the shots, some twice, because Relation sums over the shots.
    columns = [*range(queries), *(queries + np.arange(shot) % (per_class - queries))]
    episodes = compute.indices(places_in_batch(orders, per_class)[..., columns])
    for update, places in zip(updates, episodes, strict=True):
        views = augment(images, spec.views, *(stream.child("views", update) for stream in streams))
        yield Batch(views, places[..., queries:], places[..., :queries])
