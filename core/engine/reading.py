"""Other ways to read a backbone than its last layer under its running statistics."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fsl_tui.core.errors import JobError
from fsl_tui.core.learners.learner import Learner
from fsl_tui.core.networks.conv4 import Conv4
from fsl_tui.core.networks.plain import PlainBackbone
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.jobs import Reading

LARGEST_GRID = 5  # a block's maps are averaged down to this side, which Conv-4's third block has at 40 pixels


def why_unreadable(encoder: Conv4 | PlainBackbone, reading: Reading) -> str | None:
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
