"""Many copies of one network as a single grouped network, so that a GPU trains them all at once.

Each copy has its own block of every weight's first axis, and of the channels in a convolution. Nothing
mixes channels across blocks, and Adam works element by element, so a copy trains as it would alone.
"""

import torch

from fsl_tui.core.learners.learner import Learner


def stacked(model: Learner, copies: int) -> Learner:
    """More than one copy takes a learner that `is_fast`."""
    stack = model.copy()
    for tensor in (*stack.parameters(), *stack.buffers()):
        if tensor.ndim and copies > 1:
            tensor.data = torch.cat([tensor.data] * copies)
    return stack


def unstacked(stack: Learner, model: Learner, copies: int) -> list[Learner]:
    """The copies as they are now, each a network like `model`."""
    parts = {name: t.chunk(copies) if t.ndim else [t] * copies for name, t in stack.state_dict().items()}
    models = [model.copy() for _ in range(copies)]
    for number, alone in enumerate(models):
        alone.load_state_dict({name: part[number] for name, part in parts.items()})
    return models
