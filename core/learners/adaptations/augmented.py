"""Our recipe, which trains on random views of the support images.

It uses a rate of 1e-3, and a fresh view of each support image in every update. The views are UIAug's, with
crops of 50 to 100% and rotations of ±15°. One image per class is the query and the others are the support.
With one shot, the query is a second view.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from fsl_tui.core.devices import Compute
from fsl_tui.core.engine.training import Batch
from fsl_tui.core.learners.adaptations.episodic import EpisodicRecipe, among_all
from fsl_tui.core.learners.augmentation import augment
from fsl_tui.core.randomness import Stream


class Augmented(EpisodicRecipe):
    def batches(
        self, supports: Tensor, streams: Sequence[Stream], updates: range, compute: Compute
    ) -> Iterator[Batch]:
        """A fresh view of each support image, with no image among both the support and the queries.

        With one shot that can't be, and the query is a second view of the same image.
        """
        assert self.spec.views
        _, way, shot = supports.shape[:3]
        seen = max(shot, 2)
        queries = min(self.spec.queries, seen - 1)
        images = supports.expand(-1, -1, seen, -1, -1, -1).flatten(0, 2).to(compute.dtype)
        shuffled = among_all([stream.distinct(updates, (way, seen), below=seen) for stream in streams], seen)
        # The images that are left fill all the shots, some twice, because Relation sums over them.
        places = shuffled[..., [*range(queries), *(queries + np.arange(shot) % (seen - queries))]]
        for update, place in zip(updates, compute.indices(places), strict=True):
            views = augment(images, self.spec.views, *(stream.child("views", update) for stream in streams))
            yield Batch(views, place[..., queries:], place[..., :queries])
