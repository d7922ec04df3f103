"""Any `nn.Module` as a backbone: a user's module or a built-in ResNet, with or without a file of weights."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from numbers import Integral
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fsl_tui.core.devices import layout
from fsl_tui.core.errors import JobError, raise_if_out_of_memory
from fsl_tui.core.networks.base import Backbone, as_maps, autocast_for, channels_first, differ
from fsl_tui.core.parts.contracts import shape_of
from fsl_tui.core.parts.watching import LOADING_TIME_LIMIT, LoadedPart, PartError, watched
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.published import PublishedNetwork

_TRIAL_IMAGES = 3
_CPU = torch.device("cpu")
_WRAPPERS = ("module", "_orig_mod")  # what DataParallel and torch.compile put in the names of weights


class ModuleBackbone(Backbone):
    """Wraps a module that takes float32 images of (N, 3, H, W), and returns (N, D) or (N, C, h, w).

    The module runs channels-last and under autocast, if it can.
    """

    part: LoadedPart

    def __init__(
        self, part: LoadedPart, image_size: int, device: torch.device = _CPU, module: nn.Module | None = None
    ) -> None:
        """Make the backbone on the CPU, laid out for `device`. `module` is the part's, if already made."""
        super().__init__()
        self.part, self.image_size = part, image_size
        self.module = _make_module(part) if module is None else module
        self._layout, self._reshaping = torch.contiguous_format, False
        expected = self._trial(_CPU, torch.float32)  # this also makes any lazy layers
        _, height, width, channels = expected.shape
        self._shape = height, width, channels
        ways = (False, True) if layout(device) is torch.channels_last else ()
        if not any(self._try_channels_last(expected, reshaping) for reshaping in ways):
            self._lay_out(torch.contiguous_format, reshaping=False)

    @property
    def blocks(self) -> Sequence[nn.Module]:
        """The modules in the module's attribute `blocks` or, in an nn.Sequential, its layers."""
        blocks = getattr(self.module, "blocks", self.module)
        return list(blocks) if isinstance(blocks, Iterable) else []

    def shape(self, image_size: int) -> tuple[int, int, int]:
        return self._shape

    def runs_in(self, device: torch.device, dtype: torch.dtype) -> bool:
        try:
            self._trial(device, dtype)
        except PartError:
            return False
        return True

    def embed(self, images: Tensor) -> Tensor:
        # The pixels are copied, since the module may change them in place.
        pixels = channels_first(images).to(torch.float32, memory_format=self._layout, copy=True)
        views = _ViewsAsReshapes() if self._reshaping else nullcontext()
        with watched(self.part), autocast_for(images), views:
            output = self.module(pixels)
        return as_maps(self._checked(output, len(images)).to(images.dtype)).contiguous()

    def _checked(self, output: object, images: int) -> Tensor:
        if not (
            isinstance(output, Tensor) and output.ndim in (2, 4) and len(output) == images and output.numel()
        ):
            what = f"returned {shape_of(output)} for {count(images, 'image')}"
            raise self.part.fault(f"{what}. It must return (N, D) or (N, C, h, w)", of=self.module.forward)
        if not output.detach().sum(dtype=torch.float32).isfinite():
            raise self.part.fault("returned features that hold NaN or infinity", of=self.module.forward)
        return output

    def _try_channels_last(self, expected: Tensor, reshaping: bool) -> bool:
        """Switch to channels-last, and return whether the features stay the same.

        On a CPU that layout halves the time of a small convolutional network.
        """
        self._lay_out(torch.channels_last, reshaping)
        try:
            features = self._trial(_CPU, torch.float32)
        except PartError:
            return False
        return not differ(expected, features, 1e-3)

    def _lay_out(self, layout: torch.memory_format, reshaping: bool) -> None:
        self._layout, self._reshaping = layout, reshaping
        for weight in self.module.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.clone(memory_format=layout)

    @torch.no_grad()
    def _trial(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        """Embed a few random images, in evaluation mode so that BatchNorm's statistics don't change."""
        size = (_TRIAL_IMAGES, self.image_size, self.image_size, 3)
        images = torch.rand(size, generator=torch.Generator().manual_seed(0))
        # Restoring the generators gives the same dropout in each trial.
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            return self.eval().embed(images.to(device, dtype))


class _ViewsAsReshapes(TorchFunctionMode):
    """Turns `view` into `reshape`. Many networks end in `maps.view(N, -1)`, which refuses channels-last."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.view and not kwargs and not isinstance(args[1], torch.dtype):
            return Tensor.reshape(*args)
        return func(*args, **kwargs or {})


def _make_module(part: LoadedPart) -> nn.Module:
    with watched(part, at_least=LOADING_TIME_LIMIT):
        module = part.make()
    if not isinstance(module, nn.Module):
        raise part.fault(
            f"returned {shape_of(module)}. Called without arguments, it must return an nn.Module"
        )
    return module


def load_with_weights(
    part: LoadedPart, network: PublishedNetwork, folder: Path, default_size: int
) -> Backbone:
    """Make the backbone of `--published BACKBONE=WEIGHTS`, and load its weights from `folder`.

    Its image size is the `image_size` of the part or of its module, or else `default_size`.
    """
    size = getattr(part.value, "image_size", default_size)
    if not isinstance(size, int) or size < 1:
        raise part.fault(f"has the image_size {size!r}. Make it a whole number of pixels")
    state = _read_state_dict(folder / network.files[0].name, network.name)
    module = _make_module(part)
    module_size = _side(getattr(module, "image_size", None)) or size
    if network.sized_by_module:
        size = module_size
    try:
        backbone = ModuleBackbone(part, size, module=module)
    except PartError as error:
        if size == module_size:
            raise_if_out_of_memory(error)
            hint = f"Its images had {size} pixels a side. For another size, give it the attribute image_size."
            raise PartError(f"{error} {hint}") from error
        # A library's class has set the size, as torchvision's ViT does.
        backbone = ModuleBackbone(part, module_size, module=module)
    _load_state_dict(part, module, state)
    return backbone


def _side(size: object) -> int | None:
    """Read an `image_size` of 84 or (84, 84). Any other value may mean something else to the module."""
    if isinstance(size, tuple | list) and len(size) == 2 and size[0] == size[1]:
        size = size[0]
    return int(size) if isinstance(size, Integral) and int(size) > 0 else None


def _read_state_dict(path: Path, name: str) -> Mapping[str, Any]:
    remedy = "Save the weights alone, with torch.save(model.state_dict(), FILE) or as safetensors."
    try:
        with warnings.catch_warnings(action="ignore"):  # of pickle's protocols
            safe = path.suffix == ".safetensors"
            state = load_file(path) if safe else torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle raises a dozen kinds
        raise_if_out_of_memory(error, f"loading {name}")
        raise JobError(
            f"The weights file of {name} is damaged, or holds objects whose loading would run code. {remedy}"
        ) from None
    if not (isinstance(state, Mapping) and any(isinstance(value, Tensor) for value in state.values())):
        raise JobError(f"The weights file of {name} isn't a state dict. {remedy}")
    return state


def _load_state_dict(part: LoadedPart, module: nn.Module, state: Mapping[str, Any]) -> None:
    """Load a state dict, whether or not it or the module is wrapped by DataParallel or torch.compile."""
    wanted = module.state_dict()
    if unmatched := state.keys() - wanted.keys():
        by_plain_name = {_unwrapped(name): name for name in wanted.keys() - state.keys()}
        renamed = {name: by_plain_name.pop(_unwrapped(name), name) for name in sorted(unmatched, key=str)}
        state = {renamed.get(name, name): values for name, values in state.items()}
    try:
        lacking, spare = module.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise_if_out_of_memory(error)
        misfit = str(error).partition("\n")[2].strip().partition("\n")[0]
        raise part.fault(f"doesn't fit its weights file: {misfit.rstrip(' .')}") from None
    misfits = [
        f"{words} {count(len(names), 'tensor')}, such as {names[0]}"
        for words, names in (("The file lacks", lacking), ("The backbone has no place for", spare))
        if names
    ]
    if misfits:
        raise part.fault(f"doesn't fit its weights file. {'. '.join(misfits)}")


def _unwrapped(name: str) -> str:
    return ".".join(word for word in str(name).split(".") if word not in _WRAPPERS)


class ResNet(nn.Module):
    """He et al. 2016, Deep Residual Learning for Image Recognition: torchvision's, without its classifier.

    ImageNet's stem divides an image's side by 4, which leaves the last stage one pixel of a 32-pixel image.
    The `small_stem` is one 3 x 3 convolution and no pooling, as is usual for CIFAR and at 84 pixels.
    """

    def __init__(self, name: str, small_stem: bool) -> None:
        from torchvision import models  # importing it takes a second

        super().__init__()
        whole = models.get_model(name)
        if small_stem:
            whole.conv1, whole.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
            nn.init.kaiming_normal_(whole.conv1.weight, mode="fan_out")
        self.stem = nn.Sequential(whole.conv1, whole.bn1, whole.relu, whole.maxpool)
        self.blocks = nn.Sequential(whole.layer1, whole.layer2, whole.layer3, whole.layer4)

    def forward(self, images: Tensor) -> Tensor:
        maps: Tensor = self.blocks(self.stem(images))
        return maps.mean((2, 3))


def resnet18(*, small_stem: bool = True) -> ResNet:
    return ResNet("resnet18", small_stem)


def resnet34(*, small_stem: bool = True) -> ResNet:
    return ResNet("resnet34", small_stem)


def resnet50(*, small_stem: bool = True) -> ResNet:
    return ResNet("resnet50", small_stem)
