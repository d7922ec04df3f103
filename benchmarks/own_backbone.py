"""A user's backbone in our engine, beside the same module in a plain PyTorch loop, on the same episodes.

python benchmarks/own_backbone.py omniglot.npz
"""

import argparse
import runpy
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
import torch.nn.functional as F
from torch import nn
from workloads import SHOT, WAY, Workload, run_as_a_worker

from fsl_tui import Lab
from fsl_tui.core.devices import Compute
from fsl_tui.core.engine.pretraining import pretrain
from fsl_tui.core.feedback import Monitor
from fsl_tui.core.learners.learner import prepare
from fsl_tui.core.learners.sampling import Source
from fsl_tui.core.specs.jobs import Network, PretrainSpec
from fsl_tui.core.specs.parts import PartKind

EPISODES = 60
CODE = """
from torch import nn

def block(inputs):
    return nn.Sequential(nn.Conv2d(inputs, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2))

def conv4():
    return nn.Sequential(block(3), block(64), block(64), block(64))

class Conv4WithView(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = conv4()

    def forward(self, images):
        return self.blocks(images).view(len(images), -1)

def small():
    first, second = nn.Conv2d(3, 16, 3), nn.Conv2d(16, 32, 3)
    return nn.Sequential(first, nn.ReLU(), nn.MaxPool2d(2), second, nn.ReLU(), nn.AdaptiveAvgPool2d(2))

def one_layer():
    return nn.Sequential(nn.Conv2d(3, 16, 5, stride=4), nn.ReLU())
"""


def plain_loop(make: Callable[[], nn.Module], load: Workload) -> Callable[[], None]:
    """Its episodes are drawn, and its images made floats, before the clock starts."""
    images = torch.from_numpy(load.data.images).expand(-1, -1, -1, 3).permute(0, 3, 1, 2).contiguous() / 255
    drawn, targets = load.training_episodes(EPISODES), torch.arange(WAY)
    episodes = torch.cat([torch.from_numpy(part).flatten(1) for part in (drawn.support, drawn.query)], dim=1)

    def train() -> None:
        module = make()
        optimiser = torch.optim.Adam(module.parameters(), lr=1e-3, weight_decay=1e-6)
        for numbers in episodes:
            support, queries = module(images[numbers]).flatten(1).split(WAY * SHOT)
            means = support.view(WAY, SHOT, -1).mean(1)
            loss = F.cross_entropy(-torch.cdist(queries, means).square(), targets)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

    return train


def engine(lab: Lab, typed: str, load: Workload, compute: Compute) -> Callable[[], None]:
    snapshot = lab.parts.find(PartKind.BACKBONE, typed)
    snapshot.write(lab.files.parts)
    network = Network.of("proto", snapshot.manifest.part, 0, 40)
    sources = (load.data.info.content,)
    spec = PretrainSpec(network=network, sources=sources, seed=0, way=WAY, shot=SHOT, episodes=EPISODES)

    def train() -> None:
        model, _ = prepare(spec.network, compute, Monitor(), lab.files.parts)
        pretrain(model, spec, [Source.load(load.data, spec, compute)], compute, Monitor())

    return train


def seconds(run: Callable[[], None]) -> float:
    start = time.process_time()
    run()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pack", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    run_as_a_worker()
    best = Compute.on("cpu")
    computes = list(dict.fromkeys([Compute(best.device, torch.float32), best]))
    print(
        f"{best.hardware}, one thread, {EPISODES} episodes, median CPU seconds of {options.rounds} rounds\n"
    )
    print(
        f"| backbone | plain loop | {' | '.join(c.precision for c in computes)} |\n|"
        + " --- |" * (2 + len(computes))
    )
    with tempfile.TemporaryDirectory() as scratch, Lab(scratch) as lab:
        (file := Path(scratch, "mine.py")).write_text(CODE, encoding="utf-8")
        load = Workload(lab.data.images(lab.data.add(options.pack, "pack").dataset), best)
        for name in ("conv4", "Conv4WithView", "small", "one_layer"):
            entrants = [plain_loop(runpy.run_path(str(file))[name], load)]
            entrants += [engine(lab, f"{file}:{name}", load, compute) for compute in computes]
            rounds = [list(map(seconds, entrants)) for _ in range(options.rounds)]
            plain, *ours = map(median, zip(*rounds, strict=True))
            print(
                f"| {name} | {plain:.2f} | {' | '.join(f'{t:.2f} ({plain / t:.2f}x)' for t in ours)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
