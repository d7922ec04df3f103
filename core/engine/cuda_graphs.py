"""CUDA graphs. An update is hundreds of small kernels, which take longer to launch than to run."""

import os
from collections.abc import Callable

import torch
from torch import Tensor

GRAPHS_VARIABLE = "FSL_TUI_CUDA_GRAPHS"
# Libraries choose kernels, and Adam makes its state, in the first calls. A recording can do neither.
WARM_UP_CALLS = 3

Step = Callable[..., Tensor]


class CudaRecorder:
    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)

    def warm_up(self, run: Callable[[], Tensor]) -> Tensor:
        """On the stream that will record."""
        torch.cuda.synchronize(self._stream.device)
        with torch.cuda.stream(self._stream):
            result = run()
        torch.cuda.synchronize(self._stream.device)
        return result

    def record(self, run: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        """What replays `run`, and the tensor that each replay fills. Recording computes nothing."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream):
            return graph.replay, run()


def recorder_for(device: torch.device) -> CudaRecorder | None:
    wanted = device.type == "cuda" and os.environ.get(GRAPHS_VARIABLE, "").strip() != "0"
    return CudaRecorder(device) if wanted else None


class Replay:
    """Calls a step by copying its arguments into those that it was recorded with."""

    def __init__(self, recorder: CudaRecorder) -> None:
        self._recorder, self._calls = recorder, 0
        self._inputs: list[Tensor] = []

    def __call__(self, step: Step, *inputs: Tensor) -> Tensor:
        self._calls += 1
        if self._calls <= WARM_UP_CALLS:
            return self._recorder.warm_up(lambda: step(*inputs))
        if not self._inputs:
            self._inputs = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]
            self._replay, self._output = self._recorder.record(lambda: step(*self._inputs))
        if [tensor.shape for tensor in inputs] != [tensor.shape for tensor in self._inputs]:
            return step(*inputs)  # the last update may have fewer episodes
        for recorded, tensor in zip(self._inputs, inputs, strict=True):
            recorded.copy_(tensor)
        self._replay()
        return self._output.clone()
