"""The paper's recipe (section 3.2).

It uses Adam at 1e-4. An update embeds the support set once, with BatchNorm in training mode, and draws its
support and query from those embeddings with replacement.
"""

from collections.abc import Iterator, Sequence

from torch import Tensor

from fsl_tui.core.devices import Compute
from fsl_tui.core.engine.training import Batch
from fsl_tui.core.learners.adaptations.episodic import EpisodicRecipe, among_all
from fsl_tui.core.randomness import Stream


class Resampled(EpisodicRecipe):
    def batches(
        self, supports: Tensor, streams: Sequence[Stream], updates: range, compute: Compute
    ) -> Iterator[Batch]:
        """Support and query drawn from each class with replacement.

        An update embeds the support set once and draws from the embeddings, so BatchNorm's batch is the
        support set itself.
        """
        _, way, shot = supports.shape[:3]
        draws = [stream.integers(updates, (way, shot + self.spec.queries), below=shot) for stream in streams]
        images = supports.flatten(0, 2).to(compute.dtype)
        for places in compute.indices(among_all(draws, shot)):
            yield Batch(images, places[..., :shot], places[..., shot:])
