"""Where Conv-4's time goes on one core in float32, and how near that is to the processor's limit.

    python benchmarks/blocks.py

A rate counts the textbook convolution's arithmetic, so Winograd's way can exceed the limit. The limit is the
rate of a large plain convolution. Each time is the best of 60, which a shared machine disturbs least.
"""

import time
from collections.abc import Callable, Iterable
from functools import partial

import torch
import torch.nn.functional as F
from workloads import run_as_a_worker

from fsl_tui.core.networks.compiled import operations as compiled
from fsl_tui.core.networks.conv4 import WIDTH, conv4
from fsl_tui.core.networks.fast_paths import switched_off
from fsl_tui.core.specs.fast_paths import FastPath

IMAGES, SIDE = 30, 40
PLAIN = [FastPath.COMPILED, FastPath.WINOGRAD]


def seconds(work: Callable[[], object], off: Iterable[FastPath] = ()) -> float:
    times = []
    with switched_off(off):
        for _ in range(60):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
    return min(times)


def train(block: torch.nn.Module, maps: torch.Tensor, gradient: torch.Tensor) -> None:
    block(maps).backward(gradient)


def cell(operations: float, taken: float) -> str:
    return f"{1000 * taken:.1f} ms, {operations / taken / 1e9:.0f} GFLOP/s"


@compiled.allowed()
def main() -> None:
    run_as_a_worker()
    large = [
        torch.rand(size).to(memory_format=torch.channels_last)
        for size in ((8, 256, 22, 22), (256, 256, 3, 3))
    ]
    print("The limit:", cell(8 * 20**2 * 256**2 * 18, seconds(partial(F.conv2d, *large))))
    print("block | training: plain | compiled | embedding: plain | compiled")
    maps = torch.rand(IMAGES, SIDE, SIDE, 1).permute(0, 3, 1, 2)
    for number, block in enumerate(conv4().to(memory_format=torch.channels_last), 1):
        operations, passes = maps.numel() * WIDTH * 18, 2 + maps.requires_grad
        with torch.no_grad():
            embedding = [seconds(partial(block.eval(), maps), off) for off in (PLAIN, [])]
            output = block(maps)
        update = partial(train, block.train(), maps, torch.randn_like(output))
        training = [seconds(update, off) for off in (PLAIN, [])]
        cells = [cell(passes * operations, taken) for taken in training]
        print(number, *cells, *(cell(operations, taken) for taken in embedding), sep=" | ")
        maps = output.requires_grad_()


if __name__ == "__main__":
    main()
