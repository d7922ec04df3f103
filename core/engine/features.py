"""The features of test episodes. Each image is embedded once, however many episodes it is in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fsl_tui.core.engine.device_images import DeviceImages
from fsl_tui.core.engine.devices import Compute
from fsl_tui.core.engine.episodes import Episodes
from fsl_tui.core.engine.monitor import Monitor
from fsl_tui.core.engine.reading import embed_blocks, statistics_of
from fsl_tui.core.engine.training import pick
from fsl_tui.core.learners.learner import Learner
from fsl_tui.core.networks.compiled import operations as compiled
from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.specs.jobs import Reading

# A CPU is fastest on what fits its cache, and a GPU on what keeps it busy.
_IMAGES_PER_CALL = {"cpu": 25, "cuda": 1024, "mps": 256}


def embed(
    model: Learner,
    images: DeviceImages,
    numbers: Indices,
    compute: Compute,
    monitor: Monitor,
    blocks: Sequence[int] | None = None,
) -> Tensor:
    """Every call has one size: the size chooses the kernel, and with it how sums are rounded."""
    size = _IMAGES_PER_CALL[compute.device.type]
    padded = compute.indices(np.pad(numbers, (0, -len(numbers) % size), mode="edge"))
    parts = []
    for part in padded.split(size):
        with compiled.allowed():
            parts.append(embed_blocks(model, images.take(part, compute.dtype), blocks))
        monitor.advance(len(parts) * size, 2 * len(padded))
    return torch.cat(parts)[: len(numbers)]


@dataclass(frozen=True)
class EpisodeFeatures:
    episodes: Episodes
    values: Tensor  # (images, height, width, channels)
    support: Tensor  # places in `values`, shaped like the episodes' own
    query: Tensor

    @classmethod
    @torch.no_grad()
    def embed(
        cls,
        model: Learner,
        images: DeviceImages,
        episodes: Episodes,
        compute: Compute,
        monitor: Monitor,
        blocks: Sequence[int] | None = None,
    ) -> "EpisodeFeatures":
        """BatchNorm uses its running statistics, so that an image's features depend on no other image."""
        model.eval().seed(Stream.named("embed"))
        used = np.zeros(len(images.pixels), dtype=bool)
        used[episodes.support] = used[episodes.query] = True
        values, places = (
            embed(model, images, np.flatnonzero(used), compute, monitor, blocks),
            np.cumsum(used) - 1,
        )
        return cls(
            episodes, values, *(compute.indices(places[own]) for own in (episodes.support, episodes.query))
        )

    def by_slot(self) -> Tensor:
        """(episodes, way, shot + queries, height, width, channels), in float32 on the CPU."""
        return pick(self.values, torch.cat([self.support, self.query], dim=2)).float().cpu()

    @classmethod
    def from_slots(cls, episodes: Episodes, slots: Tensor) -> "EpisodeFeatures":
        places = torch.arange(slots.shape[:3].numel(), device=slots.device).view(slots.shape[:3])
        shot = episodes.support.shape[2]
        return cls(episodes, slots.flatten(0, 2), places[..., :shot], places[..., shot:])


def read(
    model: Learner,
    images: DeviceImages,
    episodes: Episodes,
    compute: Compute,
    monitor: Monitor,
    reading: Reading | None,
) -> Iterator[EpisodeFeatures]:
    """All the episodes at once or, where each has BatchNorm statistics of its own, one at a time."""
    reading = reading or Reading()
    if reading.batchnorm == "running":
        yield EpisodeFeatures.embed(model, images, episodes, compute, monitor, reading.blocks)
        return
    for number in range(len(episodes)):
        own = episodes[number : number + 1]
        with statistics_of(images.take(compute.indices(own.support.ravel()), compute.dtype), model):
            found = EpisodeFeatures.embed(model, images, own, compute, Monitor(), reading.blocks)
        yield found
        monitor.advance(number + 1, len(episodes))
