"""Keep a CUDA GPU busy with small networks: replay updates as graphs, and train many copies as one stack.

Both need a learner that is `stackable`. On other devices, and for other learners, the callers' code is the
same and nothing here changes the work.
"""

import os
from collections.abc import Callable

import torch
from torch import Tensor

from fsl_tui.core.learners.learner import Learner
from fsl_tui.core.specs.jobs import Optimiser

GRAPHS_VARIABLE = "FSL_TUI_CUDA_GRAPHS"
# In the first calls, libraries choose their kernels and Adam makes its state. A recording can do neither.
WARM_UP_CALLS = 3
MOST_STACKED = {"cuda": 32}  # by device type. A CPU gains nothing by stacking

Update = Callable[..., Tensor]


class UpdateGraph:
    """Runs a trainer's updates, by replaying a CUDA graph where it can.

    An update is hundreds of small kernels, which take longer to launch than to run. A graph launches them
    all at once, always on the same input tensors.
    """

    def __init__(self, model: Learner, optimiser: Optimiser, log: Callable[[str], None]) -> None:
        # SGD's step reads its rate on the host, so a replay would miss the schedule.
        self._recorder = _recorder_for(model.device) if model.stackable and optimiser.rule != "sgd" else None
        self._log, self._calls = log, 0
        self._inputs: list[Tensor] = []

    def run(self, update: Update, *inputs: Tensor) -> Tensor:
        """Return `update(*inputs)`. It must be the same function in every call."""
        if self._recorder is None:
            return update(*inputs)
        self._calls += 1
        if self._calls <= WARM_UP_CALLS:
            return self._recorder.warm_up(lambda: update(*inputs))
        if not self._inputs:
            self._inputs = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]
            try:
                self._replay, self._output = self._recorder.record(lambda: update(*self._inputs))
            except RuntimeError as error:  # recording computes nothing, so the weights are unchanged
                cause = str(error).strip().partition("\n")[0]
                self._log(f"an update can't be recorded as a CUDA graph, so updates run one by one: {cause}")
                self._recorder, self._inputs = None, []
        if [tensor.shape for tensor in inputs] != [tensor.shape for tensor in self._inputs]:
            return update(*inputs)  # recording failed, or this is a last update with fewer episodes
        for recorded, tensor in zip(self._inputs, inputs, strict=True):
            recorded.copy_(tensor)
        self._replay()
        return self._output.clone()


class _Recorder:
    """The calls into CUDA itself. The tests put a stand-in in its place, which works on a CPU."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)

    def warm_up(self, run: Callable[[], Tensor]) -> Tensor:
        """Call `run` on the stream that will record it."""
        torch.cuda.synchronize(self._stream.device)
        with torch.cuda.stream(self._stream):
            result = run()
        torch.cuda.synchronize(self._stream.device)
        return result

    def record(self, run: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        """Return a function that replays `run`, and the tensor that each replay fills."""
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize(self._stream.device)
        # After a failed capture, `graph` may not switch back to the caller's stream. The outer block does.
        with torch.cuda.stream(self._stream), torch.cuda.graph(graph, stream=self._stream):
            return graph.replay, run()


def _recorder_for(device: torch.device) -> _Recorder | None:
    wanted = device.type == "cuda" and os.environ.get(GRAPHS_VARIABLE, "").strip() != "0"
    return _Recorder(device) if wanted else None


def stack_size(model: Learner) -> int:
    """Return how many copies of the model should train at once."""
    return MOST_STACKED.get(model.device.type, 1) if model.stackable else 1


def stacked(model: Learner, copies: int) -> Learner:
    """Return copies of the model as one grouped network.

    Each copy has a block of every weight's first axis, and of the channels of every convolution. Nothing
    mixes channels across blocks, and Adam works element by element, so a copy trains as it would alone.
    """
    stack = model.copy()
    for tensor in (*stack.parameters(), *stack.buffers()):
        if tensor.ndim and copies > 1:
            tensor.data = torch.cat([tensor.data] * copies)
    return stack


def unstacked(stack: Learner, model: Learner, copies: int) -> list[Learner]:
    """Return the copies in a stack as separate networks, each shaped like `model`."""
    shares = {name: t.chunk(copies) if t.ndim else [t] * copies for name, t in stack.state_dict().items()}
    models = [model.copy() for _ in range(copies)]
    for number, single in enumerate(models):
        single.load_state_dict({name: share[number] for name, share in shares.items()})
    return models
