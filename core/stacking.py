"""Many copies of one network as a single grouped network, so that a GPU trains them all at once.

Each copy has its own block of every weight's first axis, and of the channels in a convolution. Nothing
mixes channels across blocks, and Adam works element by element, so a copy trains as it would alone.
"""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


def stacked(model: M, copies: int) -> M:
    stack = copy.deepcopy(model)
    for tensor in (*stack.parameters(), *stack.buffers()):
        if tensor.ndim:
            tensor.data = torch.cat([tensor.data] * copies)
    return stack


def unstacked(stack: M, model: M, copies: int) -> list[M]:
    """The copies as they are now, each a network like `model`."""
    parts = {name: t.chunk(copies) if t.ndim else [t] * copies for name, t in stack.state_dict().items()}
    models = [copy.deepcopy(model) for _ in range(copies)]
    for number, alone in enumerate(models):
        alone.load_state_dict({name: part[number] for name, part in parts.items()})
    return models


def side_by_side(maps: Tensor, copies: int) -> Tensor:
    """(copies x maps, height, width, channels) to (maps, copies x channels, height, width), channels last."""
    return maps.unflatten(0, (copies, -1)).permute(1, 2, 3, 0, 4).flatten(3).permute(0, 3, 1, 2)  # type: ignore[no-any-return]


def in_turn(maps: Tensor, copies: int) -> Tensor:
    """The inverse of `side_by_side`. With one copy, neither moves any data."""
    return maps.unflatten(1, (copies, -1)).permute(1, 0, 3, 4, 2).flatten(0, 1)  # type: ignore[no-any-return]
