"""The features of test episodes. Each image is embedded once, however many episodes it is in."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fsl_tui.core.engine.device_images import DeviceImages
from fsl_tui.core.engine.devices import Compute
from fsl_tui.core.engine.episodes import Episodes
from fsl_tui.core.engine.monitor import Monitor
from fsl_tui.core.engine.training import pick
from fsl_tui.core.errors import JobError
from fsl_tui.core.learners.learner import Learner
from fsl_tui.core.networks.conv4 import Conv4
from fsl_tui.core.networks.module_backbone import ModuleBackbone
from fsl_tui.core.quantities import count
from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.specs.jobs import Reading

# A CPU is fastest on what fits its cache, and a GPU on what keeps it busy.


LARGEST_GRID = 5  # a block's maps are averaged down to this side, which Conv-4's third block has at 40 pixels


def why_unreadable(encoder: Conv4 | ModuleBackbone, reading: Reading) -> str | None:
    """Say why the backbone can't be read in this way, if it can't."""
    if reading.blocks and (last := max(reading.blocks)) > (blocks := len(encoder.blocks)):
        return (
            f"--set blocks names block {last}, and the backbone has {count(blocks, 'block')}. "
            "They are the modules in its attribute `blocks` or, in an nn.Sequential, its layers."
        )
    if reading.batchnorm == "support" and not _batch_norms(encoder):
        return "--set batchnorm=support would change nothing, since the backbone has no BatchNorm."
    return None


def _batch_norms(encoder: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in encoder.modules() if isinstance(layer, _BatchNorm)]


def embed_blocks(model: Learner, images: Tensor, numbers: Sequence[int] | None) -> Tensor:
    """As `Learner.embed`. With block numbers, from 1: their outputs side by side, each of length 1."""
    if numbers is None:
        return model.embed(images)
    blocks, outputs = model.encoder.blocks, {}
    if reason := why_unreadable(model.encoder, Reading(blocks=tuple(numbers))):
        raise JobError(reason)

    def keep(block: nn.Module, _: object, output: Tensor) -> None:
        if output.ndim == 4 and max(output.shape[2:]) > LARGEST_GRID:
            output = F.adaptive_avg_pool2d(output, LARGEST_GRID)
        outputs[block] = F.normalize(output.flatten(1).float())

    with ExitStack() as hooks:
        for number in numbers:
            hooks.enter_context(blocks[number - 1].register_forward_hook(keep))
        model.embed(images)
    return torch.cat([outputs[blocks[number - 1]] for number in numbers], dim=1)[:, None, None]


@contextmanager
def statistics_of(support: Tensor, model: Learner) -> Iterator[None]:
    """Meanwhile the backbone's BatchNorm layers have the mean and variance of these images alone."""
    if reason := why_unreadable(model.encoder, Reading(batchnorm="support")):
        raise JobError(reason)
    norms = _batch_norms(model.eval().encoder)
    before = [(norm.momentum, [buffer.clone() for buffer in norm.buffers()]) for norm in norms]
    try:
        for norm in norms:
            norm.train().momentum = 1.0
        with torch.no_grad():
            model.embed(support)
        model.eval()
        yield
    finally:
        for norm, (momentum, buffers) in zip(norms, before, strict=True):
            norm.eval().momentum = momentum
            for buffer, value in zip(norm.buffers(), buffers, strict=True):
                buffer.copy_(value)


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
