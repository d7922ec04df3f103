"""Where the numbers are computed, and in what precision."""

import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsl_tui.core.engine import verdicts
from fsl_tui.core.engine.gpu_notes import unused_gpu
from fsl_tui.core.engine.gpus import cuda_gpus
from fsl_tui.core.errors import InputError
from fsl_tui.core.networks.fast_paths import around_known_faults, known_faults, switched_off
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.core.specs.fast_paths import FastPath


@dataclass(frozen=True)
class Compute:
    """`dtype` is that of convolutions and feature maps. Weights, scores and losses stay float32."""

    device: torch.device
    dtype: torch.dtype
    without: frozenset[FastPath] = frozenset()

    @classmethod
    def on(cls, name: str, without: Iterable[FastPath] = (), heed_doctor: bool = True) -> "Compute":
        """With every other fast path that isn't known to fail there."""
        device = torch.device(name)
        off = frozenset([*without, *(ruled_out if heed_doctor else known_faults)(device)])
        return cls(
            device, torch.bfloat16 if _has_bf16(device) and FastPath.BF16 not in off else torch.float32, off
        )

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def hardware(self) -> str:
        return hardware_of(self.device)

    def indices(self, numbers: np.ndarray) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(numbers)).to(self.device)

    @contextmanager
    def in_force(self, taken: set[FastPath] | None = None) -> Iterator[None]:
        """Around the computation. `taken` is filled with the fast paths that it uses, but for bfloat16."""
        with switched_off(self.without, taken), around_known_faults(self.device), _without_tf32():
            yield


def hardware_of(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return str(_cpu_features().get("cpu_name") or platform.processor() or platform.machine())


def full_name(device: torch.device) -> str:
    """A Mac's CPU and GPU have one `hardware_of`."""
    return f"{device.type}, {hardware_of(device)}"


def ruled_out(device: torch.device) -> verdicts.Verdicts:
    return verdicts.read(full_name(device)) | known_faults(device)


def available_devices() -> list[str]:
    """Every device of this machine that can be used, the best first."""
    return cuda_gpus()[0] + (["mps"] if torch.backends.mps.is_available() else []) + ["cpu"]


def device_troubles() -> list[str]:
    """Why a GPU that this machine has can't be used, with the way out."""
    return cuda_gpus()[1]


def trouble_notes() -> list[str]:
    """For someone who has left the choice of device to us."""
    return [unused_gpu(trouble, available_devices()[0]) for trouble in device_troubles()]


def require_device(choice: DeviceChoice) -> None:
    if choice in (DeviceChoice.AUTO, DeviceChoice.CPU):
        return
    present = {name.partition(":")[0] for name in available_devices()}
    if choice in present:
        return
    if choice is DeviceChoice.CUDA and (troubles := device_troubles()):
        raise InputError(f"--device cuda can't be used, though --device cpu can. {troubles[0]}")
    raise InputError(
        f"PyTorch {torch.__version__} finds no {choice.upper()} device on this machine. "
        f"Use --device auto, or --device {' or '.join(sorted(present))}."
    )


def devices_for(choice: DeviceChoice) -> list[str]:
    """Those that work for this --device goes to."""
    require_device(choice)
    names = ["cpu"] if choice is DeviceChoice.CPU else available_devices()
    kind = names[0].partition(":")[0] if choice is DeviceChoice.AUTO else choice
    return [name for name in names if name.partition(":")[0] == kind]


def compute_for(choice: DeviceChoice, notify: Callable[[str], object]) -> Compute:
    """For work in this process. `notify` hears of what makes it slower than the machine could be."""
    compute = Compute.on(devices_for(choice)[0])
    for note in trouble_notes() if choice is DeviceChoice.AUTO else ():
        notify(note)
    if why := ruled_out(compute.device).get(FastPath.BF16):
        notify(f"Computing in float32, not bfloat16: {why}.")
    return compute


@contextmanager
def _without_tf32() -> Iterator[None]:
    """By default cuDNN rounds a float32 convolution's inputs to 10 bits, and the result isn't float32's."""
    cudnn: Any = torch.backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    # PyTorch has an old switch and new ones, and reading the old one raises unless they all agree.
    cudnn.allow_tf32 = False
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.allow_tf32 = before[0] == "tf32"
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before


def _has_bf16(device: torch.device) -> bool:
    """Only in hardware: emulated bf16 is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and bool(_cpu_features().get("avx512_bf16"))
    )


def _cpu_features() -> dict[str, object]:
    return dict(torch.cpu.get_capabilities())
