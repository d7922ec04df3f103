"""The paper's recipe (section 3.2).

It uses Adam at 1e-4. An update embeds the support set once, with BatchNorm in training mode, and draws its
support and query from those embeddings with replacement.
"""

from collections.abc import Iterator, Sequence

from torch import Tensor

from fsl_tui.core.devices import Compute
from fsl_tui.core.learners.batches import Batch, places_in_batch
from fsl_tui.core.randomness import Stream
from fsl_tui.core.specs.jobs import Adaptation


def resampled(
    spec: Adaptation, supports: Tensor, streams: Sequence[Stream], updates: range, compute: Compute
) -> Iterator[Batch]:
    """Yield the whole support set for each update, with an episode drawn from it with replacement."""
    _, way, shot = supports.shape[:3]
    draws = [stream.integers(updates, (way, shot + spec.queries), below=shot) for stream in streams]
    images = supports.flatten(0, 2).to(compute.dtype)
    for places in compute.indices(places_in_batch(draws, shot)):
        yield Batch(images, places[..., :shot], places[..., shot:])
