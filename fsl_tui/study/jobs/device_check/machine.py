"""What someone who reads the report needs to know of the machine. It names no user, host or folder."""

import platform
from importlib.metadata import version

import torch

from fsl_tui.core.devices import Compute
from fsl_tui.core.quantities import size


def facts() -> dict[str, str]:
    build = torch.version.hip and f"ROCm {torch.version.hip}"
    build = build or (torch.version.cuda and f"CUDA {torch.version.cuda}")
    return {
        "fsl-tui": version("fsl-tui"),
        "system": f"{platform.platform()}, Python {platform.python_version()}, NumPy {version('numpy')}",
        "PyTorch": f"{torch.__version__}, built {f'for {build}' if build else 'without CUDA'}",
    }


def of_device(compute: Compute) -> str:
    details = [compute.hardware, compute.precision]
    if compute.device.type == "cuda":
        gpu = torch.cuda.get_device_properties(compute.device)
        details += [size(gpu.total_memory), f"compute capability {gpu.major}.{gpu.minor}"]
    return ", ".join(details)
