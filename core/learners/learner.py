"""A backbone with the method that trains it: all that a checkpoint holds. A head has no weights."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from fsl_tui.core.devices import Compute, layout
from fsl_tui.core.learners.methods.base import Method
from fsl_tui.core.learners.methods.outside import OutsideMethod
from fsl_tui.core.monitor import Monitor
from fsl_tui.core.networks.conv4 import Conv4
from fsl_tui.core.networks.plain import PlainBackbone
from fsl_tui.core.parts.contracts import seed_globals
from fsl_tui.core.parts.loading import load
from fsl_tui.core.parts.watching import Loaded, watched
from fsl_tui.core.randomness import Stream
from fsl_tui.core.specs.choices import CONV4
from fsl_tui.core.specs.jobs import Network
from fsl_tui.core.specs.parts import Outside, PartKind
from fsl_tui.core.specs.revised import from_spec


class Learner(nn.Module):
    def __init__(self, encoder: Conv4 | PlainBackbone, method: Method, image_size: int) -> None:
        super().__init__()
        self.encoder, self.method, self.shape = encoder, method, encoder.shape(image_size)
        self.device = torch.device("cpu")
        self.register_state_dict_post_hook(_drop_method_prefix)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_add_method_prefix)  # type: ignore[no-untyped-call]

    @property
    def parts(self) -> list[Loaded]:
        """Those of its two that are watched as they run."""
        return [
            own.part for own in (self.method, self.encoder) if isinstance(own, OutsideMethod | PlainBackbone)
        ]

    @property
    def is_fast(self) -> bool:
        """Whether it can be a stack of copies, and be recorded as a CUDA graph."""
        return not self.parts and self.method.fast

    @property
    def copies(self) -> int:
        return self.encoder.copies

    def embed(self, images: Tensor) -> Tensor:
        """Eq. 2: the encoder f.

        From (images, size, size, 1 or 3) in [0, 1] to (images, *shape), in the images' precision.
        """
        return self.encoder.embed(images)

    def runs_in(self, dtype: torch.dtype) -> bool:
        return isinstance(self.encoder, Conv4) or self.encoder.runs_in(self.device, dtype)

    @property
    def is_compiled(self) -> bool:
        return False  # TEMPORARY

    def seed(self, stream: Stream) -> None:
        """Call it wherever a job may resume, so that dropout goes on as if it had never stopped."""
        if not self.is_fast:
            seed_globals(stream)

    def copy(self) -> Self:
        with watched(*self.parts):
            return copy.deepcopy(self)


def build(network: Network, device: torch.device, stored: Path | None = None) -> Learner:
    """Initial weights are drawn on the CPU, so that a seed means the same on every device.

    `stored` is the folder that holds the copies of users' parts.
    """
    backbone = load(PartKind.BACKBONE, network.backbone or CONV4, stored, network.backbone_settings)
    method, stream = (
        load(PartKind.METHOD, network.arch, stored, from_spec(network.arch, network.method_settings)),
        Stream.named("weights", network.seed),
    )
    outside = isinstance(network.arch, Outside)
    with torch.random.fork_rng(devices=[]):
        if outside or network.backbone:
            seed_globals(stream)
        torch.default_generator.manual_seed(stream.seed)
        if network.backbone:
            encoder = PlainBackbone(backbone, network.image_size, device)
        else:
            encoder = backbone.value(not outside and method.value.large_maps)
        shape = encoder.shape(network.image_size)
        rule = OutsideMethod(network, shape, method) if outside else method.make(network, shape)
    model = Learner(encoder, rule, network.image_size).to(device).train()
    model.device = device
    for own in (encoder, rule):
        if not isinstance(own, OutsideMethod | PlainBackbone):
            own.to(memory_format=layout(device))
    return model


def prepare(
    network: Network,
    compute: Compute,
    monitor: Monitor,
    stored: Path | None = None,
    weights: Mapping[str, Tensor] | None = None,
) -> tuple[Learner, Compute]:
    """Build a learner for a job, load any `weights` into it, and check its backbone.

    Return it with the precision to use, which is float32 if the backbone fails in that of `compute`.
    """
    model = build(network, compute.device, stored)
    if compute.dtype is not torch.float32 and not model.runs_in(compute.dtype):
        monitor.log(f"the backbone fails in {compute.precision}, so this job runs in float32")
        compute = replace(compute, dtype=torch.float32)
    if weights is not None:
        with watched(*model.parts):
            model.load_state_dict(weights)
    if isinstance(encoder := model.encoder, PlainBackbone) and (fault := encoder.why_unsound(model.device)):
        raise encoder.part.fault(fault)
    return model, compute


# Checkpoints hold a method's tensors beside `encoder`, with no prefix of their own.


def _drop_method_prefix(_: nn.Module, state: dict[str, Any], prefix: str, *__: object) -> None:
    for name in [name for name in state if name.startswith(f"{prefix}method.")]:
        state[prefix + name.removeprefix(f"{prefix}method.")] = state.pop(name)


def _add_method_prefix(_: nn.Module, state: dict[str, Any], prefix: str, *__: object) -> None:
    for name in [
        name for name in state if name.startswith(prefix) and not name.startswith(f"{prefix}encoder.")
    ]:
        state[f"{prefix}method.{name.removeprefix(prefix)}"] = state.pop(name)
