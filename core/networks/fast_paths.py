"""The ways of computing that only save time. Each has a plain way beside it, and can be switched off.

- Images stay on the device as bytes, in channels-last order.
- Under Linux on a CPU with AVX2, jobs run Conv-4 through compiled kernels: a small C file of ours, which the
  first job compiles with `cc` into the user's cache folder (`~/.cache/fsl-tui`). They compute in float32.
  Without a compiler PyTorch does the work, and the job's log says so. A user's adaptation trains in PyTorch.
- Other convolutions run in bfloat16 on hardware that has it. Weights, scores and losses are always float32.
- The optimiser is fused.
- On a CPU in float32, other training uses Winograd convolutions, which need about half the arithmetic.
  With AVX-512 they are slower for layers of under 128 channels, so only wider ones do.
- On CUDA, an update is recorded once as a graph and replayed.
- On a GPU, up to 32 episodes are adapted at once as one grouped network, and half as many after running out
  of memory. `r2d2`, `feat` and every backbone but `conv4` adapt one episode at a time, without graphs.

tests/core/learners/reference.py holds the paper's three networks in their textbook form, and the tests
require the same predictions, losses and gradients of the fast ones. They also hold stacks and replays to
separate, plain updates on the CPU.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.module import register_module_forward_pre_hook

from fsl_tui.core.specs.fast_paths import FastPath

# Before this release BatchNorm's backward pass there crashes on channels-last maps, or is silently wrong.
_WRONG_BATCHNORM = {"mps": "2.14"}

# What is off, and what has been taken, by block. Like PyTorch's own switches, these are the process's.
_blocks: list[tuple[frozenset[FastPath], set[FastPath]]] = [(frozenset(), set())]


@contextmanager
def switched_off(paths: Iterable[FastPath], taken: set[FastPath] | None = None) -> Iterator[None]:
    """`taken` is filled with the other paths as they are used."""
    _blocks.append((_blocks[-1][0].union(paths), set() if taken is None else taken))
    try:
        yield
    finally:
        _blocks.pop()


def is_off(path: FastPath) -> bool:
    return path in _blocks[-1][0]


def takes(path: FastPath) -> bool:
    """Ask last, when nothing else stands in its way: a yes counts as a use."""
    off, taken = _blocks[-1]
    if path not in off:
        taken.add(path)
    return path not in off


def known_faults(device: torch.device) -> dict[FastPath, str]:
    if (mended := _WRONG_BATCHNORM.get(device.type)) and torch.__version__ < mended:
        return {FastPath.CHANNELS_LAST: "BatchNorm's gradients are wrong with it before PyTorch 2.14"}
    return {}


@contextmanager
def around_known_faults(device: torch.device) -> Iterator[None]:
    """A user's part may lay maps out as it likes, and a mere `permute` makes them channels-last."""

    def contiguous(module: nn.Module, inputs: tuple[Tensor, ...]) -> Any:  # torch's types allow only None
        return tuple(maps.contiguous() for maps in inputs) if isinstance(module, _BatchNorm) else None

    with register_module_forward_pre_hook(contiguous) if known_faults(device) else nullcontext():
        yield


def layout(device: torch.device) -> torch.memory_format:
    """Of feature maps, and of the kernels that make them."""
    fast = FastPath.CHANNELS_LAST not in known_faults(device) and takes(FastPath.CHANNELS_LAST)
    return torch.channels_last if fast else torch.contiguous_format
