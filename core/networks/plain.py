"""Any nn.Module as a backbone."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fsl_tui.core.networks.fast_paths import layout
from fsl_tui.core.networks.soundness import trial_images, why_unsound
from fsl_tui.core.networks.winograd import InPlaceOfConv2d
from fsl_tui.core.parts.contracts import shape_of
from fsl_tui.core.parts.watching import LOADING_TIME_LIMIT, Loaded, PartError, watched
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.parts import PartKind, built_in

_TRIAL_IMAGES, _CPU = 3, torch.device("cpu")


class _ViewsAsReshapes(TorchFunctionMode):
    """Many networks end in `maps.view(len(maps), -1)`, which refuses maps that lie channels last."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.view and not kwargs and not isinstance(args[1], torch.dtype):
            return Tensor.reshape(*args)
        return func(*args, **kwargs or {})


def make_module(part: Loaded) -> nn.Module:
    with watched(part, at_least=LOADING_TIME_LIMIT):
        module = part.make()
    if not isinstance(module, nn.Module):
        raise part.fault(
            f"returned {shape_of(module)}. Called without arguments, it must return an nn.Module"
        )
    return module


class PlainBackbone(nn.Module):
    """It gets float32 images of (N, 3, H, W): channels last and under autocast, if it can take that."""

    copies = 1

    def __init__(
        self, part: Loaded, image_size: int, device: torch.device = _CPU, module: nn.Module | None = None
    ) -> None:
        """It is made on the CPU, to be moved to `device`. `module` is the part's, if it is made already."""
        super().__init__()
        module = make_module(part) if module is None else module
        self.part, self.module, self._image_size = part, module, image_size
        self._ours = part.name in built_in(PartKind.BACKBONE)  # a user's module runs as it is written
        self._layout, self._reshaping = torch.contiguous_format, False
        plain = self._trial(_CPU, torch.float32)  # this also makes any lazy layers
        _, height, width, channels = plain.shape
        self._shape = height, width, channels
        ways = (False, True) if layout(device) is torch.channels_last else ()
        if not any(self._takes_channels_last(plain, reshaping) for reshaping in ways):
            self._lay_out(torch.contiguous_format, reshaping=False)

    @property
    def blocks(self) -> Sequence[nn.Module]:
        own = getattr(self.module, "blocks", self.module)
        return list(own) if isinstance(own, Iterable) else []

    def shape(self, image_size: int) -> tuple[int, int, int]:
        return self._shape

    def runs_in(self, device: torch.device, dtype: torch.dtype) -> bool:
        try:
            self._trial(device, dtype)
        except PartError:
            return False
        return True

    def why_unsound(self, device: torch.device) -> str | None:
        """Return why an image alone doesn't decide its features. It leaves the module in evaluation mode."""
        images = list(trial_images(self._image_size).to(device))
        return why_unsound(lambda batch: self.eval().embed(torch.stack(batch)), images)

    def embed(self, images: Tensor) -> Tensor:
        given = images.expand(-1, -1, -1, 3).permute(0, 3, 1, 2)
        given = given.to(torch.float32, memory_format=self._layout, copy=True)  # it may change them in place
        with (
            watched(self.part),
            _in_precision_of(images),
            _ViewsAsReshapes() if self._reshaping else nullcontext(),
            InPlaceOfConv2d() if self._ours and self.training and images.is_cpu else nullcontext(),
        ):
            found = self.module(given)
        features = self._checked(found, len(images)).to(images.dtype)
        return features[:, None, None] if features.ndim == 2 else features.permute(0, 2, 3, 1).contiguous()

    def _checked(self, found: object, images: int) -> Tensor:
        if not (
            isinstance(found, Tensor) and found.ndim in (2, 4) and len(found) == images and found.numel()
        ):
            what = f"returned {shape_of(found)} for {count(images, 'image')}"
            raise self.part.fault(f"{what}. It must return (N, D) or (N, C, h, w)", of=self.module.forward)
        if not found.detach().sum(dtype=torch.float32).isfinite():
            raise self.part.fault("returned features that hold NaN or infinity", of=self.module.forward)
        return found

    def _takes_channels_last(self, plain: Tensor, reshaping: bool) -> bool:
        """On a CPU that halves the time of a small convolutional network."""
        self._lay_out(torch.channels_last, reshaping)
        try:
            found = self._trial(_CPU, torch.float32)
        except PartError:
            return False
        return found.shape == plain.shape and bool((found - plain).norm() <= 1e-3 * plain.norm())

    def _lay_out(self, layout: torch.memory_format, reshaping: bool) -> None:
        self._layout, self._reshaping = layout, reshaping
        for weight in self.module.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.clone(memory_format=layout)

    @torch.no_grad()
    def _trial(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        """In evaluation mode, to leave BatchNorm's statistics alone."""
        size = (_TRIAL_IMAGES, self._image_size, self._image_size, 3)
        images = torch.rand(size, generator=torch.Generator().manual_seed(0))
        with torch.random.fork_rng(
            devices=[device] if device.type == "cuda" else []
        ):  # the same dropout each time
            return self.eval().embed(images.to(device, dtype))


def _in_precision_of(images: Tensor) -> AbstractContextManager[object]:
    return torch.autocast(images.device.type, torch.bfloat16, enabled=images.dtype is torch.bfloat16)
