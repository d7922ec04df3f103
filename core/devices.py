"""Choose the device that computes, with its precision and layout of feature maps, and put images on it."""

import os
import platform
import re
import shutil
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.module import register_module_forward_pre_hook

from fsl_tui.core.datasets.dataset import ImageSet
from fsl_tui.core.errors import InputError, unused_gpu
from fsl_tui.core.images.pixels import from_array, resized
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.core.specs.outcomes import Environment

# The thread count changes how sums are rounded, so it is the same on every machine. Cores are used by
# running jobs side by side.
THREADS = 1
_IMAGES_PER_CALL = {"cpu": 25, "cuda": 1024, "mps": 256}

# Before this release of PyTorch, BatchNorm's backward pass on the device crashes on channels-last maps, or is
# silently wrong (pytorch issue 175189).
_WRONG_BATCHNORM = {"mps": "2.14"}

_NO_GPU = re.compile("Found no NVIDIA driver|No (CUDA|HIP) GPUs are available")
_BUILDS_URL = "https://pytorch.org/get-started/locally"
_INSTALL_OLDER_BUILD = (
    "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/cu126"
)
_OLDEST_DRIVER = {"12": 525, "13": 580}  # by CUDA's major version


@dataclass(frozen=True)
class Compute:
    """A device and a precision. Feature maps have `dtype`, while weights, scores and losses stay float32."""

    device: torch.device
    dtype: torch.dtype

    @classmethod
    def on(cls, name: str) -> "Compute":
        """Return the named device, with bfloat16 if its hardware has that."""
        device = torch.device(name)
        return cls(device, torch.bfloat16 if _has_bf16(device) else torch.float32)

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @property
    def hardware(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        return str(torch.cpu.get_capabilities().get("cpu_name") or platform.processor() or platform.machine())

    def environment(self) -> Environment:
        """Return the record of where a job ran, and with which releases."""
        versions = {"fsl-tui": version("fsl-tui"), "python": platform.python_version()}
        return Environment(
            device=str(self.device),
            hardware=self.hardware,
            precision=self.precision,
            threads=THREADS,
            versions=versions | {"torch": str(torch.__version__), "numpy": np.__version__},
        )

    def indices(self, numbers: np.ndarray) -> Tensor:
        """Copy an array of indices to the device."""
        return torch.from_numpy(np.ascontiguousarray(numbers)).to(self.device)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Keep PyTorch from giving wrong values on this device. Enter it around any use of a network."""
        # A user's part may lay its maps out as it likes, and a mere `permute` makes them channels-last.
        faulty = layout(self.device) is not torch.channels_last
        hook = register_module_forward_pre_hook(_reorder_for_batchnorm) if faulty else nullcontext()
        with hook, _without_tf32():
            yield


CPU_FLOAT32 = Compute(torch.device("cpu"), torch.float32)


class Images(ABC):
    """A dataset's images, as the engine reads them."""

    data: ImageSet

    @abstractmethod
    def rows(self, numbers: Tensor) -> Tensor:
        """Return the images with these numbers on the device: as bytes, or as a backbone's activations."""

    @property
    @abstractmethod
    def per_call(self) -> int:
        """How many to embed at once. A CPU is fastest on what fits its cache, a GPU on what keeps it busy."""

    def take(self, numbers: Tensor, dtype: torch.dtype) -> Tensor:
        """Return the images with these numbers, as (images, size, size, channels) in [0, 1]."""
        return as_input(self.rows(numbers), dtype)

    def as_pixels(self) -> "Images":
        """Return the same images in a form that can be augmented."""
        return self


def as_input(rows: Tensor, dtype: torch.dtype) -> Tensor:
    """Turn what `Images.rows` gave into what a backbone takes."""
    return rows.to(dtype).div_(255) if rows.dtype is torch.uint8 else rows.to(dtype)


@dataclass(frozen=True)
class DeviceImages(Images):
    """A dataset's images on the device, as bytes, so that a batch needs no copy from the host."""

    data: ImageSet
    pixels: Tensor  # (images, size, size, 1 or 3), uint8

    @classmethod
    def load(cls, data: ImageSet, size: int, device: torch.device) -> "DeviceImages":
        """Resize all the images to `size`, and put them on the device."""
        images = data.images
        if size != data.info.image_size:
            images = np.empty((len(images), size, size, images.shape[-1]), np.uint8)
            for number, image in enumerate(data.images):
                images[number] = resized(from_array(image), size)
        return cls(data, torch.from_numpy(images).to(device))

    @property
    def per_call(self) -> int:
        return _IMAGES_PER_CALL[self.pixels.device.type]

    def rows(self, numbers: Tensor) -> Tensor:
        return self.pixels.index_select(0, numbers)


@contextmanager
def reproducibly() -> Iterator[None]:
    """Apply the settings under which every job computes, so that its result is the same in any process."""
    threads, deterministic = torch.get_num_threads(), torch.backends.cudnn.deterministic
    torch.set_num_threads(THREADS)
    torch.backends.cudnn.deterministic = True
    # Once a loss nears zero its gradients are subnormal, which Intel's processors compute far slower.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.backends.cudnn.deterministic = deterministic
        torch.set_num_threads(threads)


def layout(device: torch.device) -> torch.memory_format:
    """Return the layout for feature maps and kernels: channels-last, which is faster, unless it is faulty."""
    mended_in = _WRONG_BATCHNORM.get(device.type)
    return torch.contiguous_format if mended_in and torch.__version__ < mended_in else torch.channels_last


def has_onednn(device: torch.device) -> bool:
    """Return whether the device is a CPU with bfloat16 instructions, and PyTorch uses oneDNN on it."""
    return (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    )


def _reorder_for_batchnorm(module: nn.Module, inputs: tuple[Tensor, ...]) -> Any:  # torch's type says None
    return tuple(maps.contiguous() for maps in inputs) if isinstance(module, _BatchNorm) else None


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Compute float32 convolutions in float32. By default, cuDNN rounds their inputs to 10 bits."""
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
    """Return whether the hardware has bfloat16. Emulating it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return has_onednn(device)


# Choosing a device


def available_devices() -> list[str]:
    """Return every device of this machine that can be used, the best first."""
    return _cuda_gpus()[0] + (["mps"] if torch.backends.mps.is_available() else []) + ["cpu"]


def device_troubles() -> list[str]:
    """Return why each unusable GPU of this machine can't be used, and what to do about it."""
    return _cuda_gpus()[1]


def require_device(choice: DeviceChoice) -> None:
    """Raise InputError if this machine has no usable device of the chosen kind."""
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
    """Return the devices that get the work under this --device."""
    require_device(choice)
    names = ["cpu"] if choice is DeviceChoice.CPU else available_devices()
    kind = names[0].partition(":")[0] if choice is DeviceChoice.AUTO else choice
    return [name for name in names if name.partition(":")[0] == kind]


def compute_for(choice: DeviceChoice, notify: Callable[[str], object]) -> Compute:
    """Return the device for work in this process. `notify` is told of each GPU that `auto` passes over."""
    device = devices_for(choice)[0]
    for trouble in device_troubles() if choice is DeviceChoice.AUTO else ():
        notify(unused_gpu(trouble, device))
    return Compute.on(device)


# Why a CUDA GPU can't be used


def _cuda_gpus() -> tuple[list[str], list[str]]:
    """Return the usable GPUs, and the trouble with the others. Asking takes no memory on any of them."""
    # PyTorch reports a bad driver only in a warning, and prints a page of warnings for an old GPU.
    with warnings.catch_warnings(record=True, action="always") as caught:
        if not torch.cuda.is_available():
            trouble = _why_no_cuda([str(warning.message) for warning in caught])
            return [], [trouble] if trouble else []
        try:
            troubles = [_why_unsupported(number) for number in range(torch.cuda.device_count())]
        except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
            return [], [_driver_trouble(str(error))]
    return [f"cuda:{n}" for n, trouble in enumerate(troubles) if not trouble], list(filter(None, troubles))


def _why_no_cuda(messages: list[str]) -> str | None:
    """Return why CUDA isn't available, or None if the machine simply has no visible GPU."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return None
    if not torch.backends.cuda.is_built():  # pip's default build on Windows
        return shutil.which("nvidia-smi") and (
            f"This machine has an NVIDIA driver, but PyTorch {torch.__version__} is built for the CPU alone. "
            f"To use the GPU, install a build for CUDA: {_BUILDS_URL}"
        )
    try:
        torch.cuda.init()  # the warning comes only once in a process, but this error comes each time
    except RuntimeError as error:
        messages = [*messages, str(error)]
    return next((_driver_trouble(message) for message in messages if not _NO_GPU.search(message)), None)


def _driver_trouble(message: str) -> str:
    if not re.search("driver on your system is too old|driver version is insufficient", message):
        first_line = message.removeprefix("CUDA initialization: ").strip().partition("\n")[0]
        cause = first_line.partition(" (Trig")[0]
        return f"CUDA can't start ({cause}). See whether `nvidia-smi` works, or restart the machine."
    major = str(torch.version.cuda).partition(".")[0]
    oldest = _OLDEST_DRIVER.get(major)
    update = f"Update it to release {oldest} or later" if oldest else "Update it"
    other = f", or install PyTorch's build for CUDA 12: {_INSTALL_OLDER_BUILD}" if major != "12" else "."
    return f"The NVIDIA driver is too old for PyTorch {torch.__version__}. {update}{other}"


def _why_unsupported(number: int) -> str | None:
    """Return why this build of PyTorch has no code for a GPU, or None if it has.

    Code for sm_XY runs on compute capability X.Y and on later ones with the same X. Code for compute_XY runs
    on any later one.
    """
    matches = [re.match(r"(sm|compute)_(\d+)(\d)", name) for name in torch.cuda.get_arch_list()]
    builds = [(match[1], (int(match[2]), int(match[3]))) for match in matches if match]
    if not builds:  # AMD's have other names
        return None
    capability = major, minor = torch.cuda.get_device_capability(number)
    if any(built <= capability and (kind == "compute" or built[0] == major) for kind, built in builds):
        return None
    gpu = f"The GPU {torch.cuda.get_device_name(number)} (cuda:{number}, compute capability {major}.{minor})"
    if capability > min(built for _, built in builds):
        return f"{gpu} is too new for PyTorch {torch.__version__}. Install a newer build: {_BUILDS_URL}"
    if capability < (5, 0):
        return f"{gpu} is too old for PyTorch {torch.__version__}. No build supports it."
    way_out = f"Install its build for CUDA 12.6: {_INSTALL_OLDER_BUILD}"
    return f"{gpu} is too old for PyTorch {torch.__version__}. {way_out}"
