"""Hardware that the tests don't have, as PyTorch's documents and bug reports describe it."""

import warnings

import torch
import torch.nn.functional as F

from fsl_tui.study.jobs.worker import run_task

OLD_DRIVER = (
    "CUDA initialization: The NVIDIA driver on your system is too old (found version 12020). Please update "
    "your GPU driver by downloading and installing a new version from the URL"
)
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
GPUS = {"V100": (7, 0), "GTX 1080": (6, 1), "K80": (3, 7), "T4": (7, 5), "RTX 4090": (8, 9), "next": (13, 0)}


def gpus(monkeypatch, *names, warning=None, built=CUDA_13):
    def is_available():
        if warning:
            warnings.warn(warning, stacklevel=1)
        return bool(names)

    def init():
        raise RuntimeError(warning or "Found no NVIDIA driver on your system.")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: bool(built))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    monkeypatch.setattr(torch.cuda, "init", init)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(names))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda number: names[number])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda number: GPUS[names[number]])


def wrong_batchnorm(monkeypatch):
    """As on MPS before PyTorch 2.14: the gradient of maps that aren't contiguous is scrambled."""
    right = F.batch_norm

    def batch_norm(maps, *others, **options):
        if maps.requires_grad and not maps.is_contiguous():
            maps = maps.view_as(maps)
            maps.register_hook(lambda gradient: gradient.permute(0, 2, 3, 1).reshape(gradient.shape))
        return right(maps, *others, **options)

    monkeypatch.setattr(F, "batch_norm", batch_norm)


def fused_adam(monkeypatch, kernel):
    monkeypatch.setattr(torch, "_fused_adam_", kernel)


def no_kernel(*_, **__):
    raise RuntimeError("no kernel image is available for execution on the device\nCUDA kernel errors might")


def last_event(task):
    events = []
    run_task(task, events.append)
    return events[-1]
