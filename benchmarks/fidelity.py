"""Whether our shortcuts move accuracy: ours against textbook float32, from the same weights and episodes.

    pip install '.[benchmarks]'
    python benchmarks/fidelity.py cifar_fs.npz

Use a pack with a published split, or each seed has other test classes and the spread hides anything.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import torch
from workloads import ADAPT_STEPS, SHOT, Workload, run_as_a_worker

from fsl_tui import Lab
from fsl_tui.core.datasets.dataset import ImageSet
from fsl_tui.core.devices import Compute

TRAINING, TESTING, ADAPTING = 400, 600, 3  # episodes


def textbook(data: ImageSet, compute: Compute, seed: int) -> tuple[float, float]:
    load, items, device = Workload(data, compute, seed), peers.as_floats(data), compute.device
    peer, episodes = peers.counterpart(load.untrained(), SHOT), load.test_episodes(TESTING)
    torch.manual_seed(seed)
    peers.plain_pretrain(peer.backbone, items, load.training_episodes(TRAINING), device)
    adapted = [peers.adapt(peer, items, episodes[n : n + 1], ADAPT_STEPS, device) for n in range(ADAPTING)]
    return peers.evaluate_cached(peer, items, episodes, device), float(np.mean(adapted))


def ours(data: ImageSet, compute: Compute, seed: int) -> tuple[float, float]:
    load = Workload(data, compute, seed)
    model = load.pretrain(TRAINING)
    return load.evaluate(model, TESTING).mean(), load.adapt(model, load.test_episodes(ADAPTING)).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pack", type=Path)
    parser.add_argument("--device", choices=["cpu", "cuda", "mps"], default="cpu")
    parser.add_argument("--seeds", type=int, default=4)
    options = parser.parse_args()
    run_as_a_worker()
    best = Compute.on(options.device)
    plain = Compute(best.device, torch.float32)
    paths = {"textbook float32": (textbook, plain)} | {
        f"ours, {c.precision}": (ours, c) for c in (plain, best)
    }
    print(f"{best.hardware}: ProtoNet, ID-PT, 5-way 5-shot, accuracy in % over {options.seeds} seeds")
    with tempfile.TemporaryDirectory() as scratch, Lab(scratch) as lab:
        data = lab.data.images(lab.data.add(options.pack, "pack").dataset)
        for name, (run, compute) in paths.items():
            found = 100 * pd.DataFrame(run(data, compute, seed) for seed in range(options.seeds))
            for regime, values in zip(("frozen", "with IDA"), found.T.values, strict=True):
                seeds = ", ".join(f"{value:.1f}" for value in values)
                print(
                    f"{name}, {regime}: {values.mean():.1f}, SD {values.std(ddof=1):.1f} ({seeds})",
                    flush=True,
                )


if __name__ == "__main__":
    main()
