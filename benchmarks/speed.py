"""Our speed beside easyfsl's and a plain loop's, in alternating rounds.

    pip install '.[benchmarks]'
    python benchmarks/speed.py omniglot.npz cifar_fs.npz

The first pack is used for the comparisons, the second (in colour) for pre-training too.
Each time is the median of the rounds. Where the hardware has bfloat16, we run in both precisions.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import peers
import torch
from workloads import ADAPT_STEPS, SHOT, Workload, run_as_a_worker

from fsl_tui import Lab
from fsl_tui.core.datasets.dataset import ImageSet
from fsl_tui.core.devices import Compute
from fsl_tui.core.specs.choices import Arch

TRAINING, TESTING, ADAPTING = 100, 4000, 20  # episodes
PEER_TESTING, RESNET_TRAINING = 60, 8
PARTS = ("pretrain", "resnet", "evaluate", "adapt")


@dataclass(frozen=True)
class Entrant:
    name: str
    run: Callable[[], object]
    share: float = 1.0  # of the work; the time for the rest is projected

    def seconds(self, device: torch.device) -> float:
        start = time.perf_counter()
        self.run()
        if device.type != "cpu":
            torch.accelerator.synchronize()
        return (time.perf_counter() - start) / self.share


Race = tuple[str, list[Entrant], list[Entrant]]  # the work, our entrants and the peers


def pretraining(name: str, data: ImageSet, computes: list[Compute]) -> Iterator[Race]:
    loads = [Workload(data, compute) for compute in computes]
    peer, episodes = peers.counterpart(loads[0].untrained(), SHOT), loads[0].training_episodes(TRAINING)
    yield (
        f"{TRAINING} pre-training episodes, {name}",
        [Entrant(load.compute.precision, partial(load.pretrain, TRAINING)) for load in loads],
        [
            Entrant(
                "easyfsl", partial(peers.pretrain, peer, peers.as_floats(data), episodes, computes[0].device)
            )
        ],
    )


def resnet_pretraining(data: ImageSet, computes: list[Compute]) -> Iterator[Race]:
    loads = [Workload(data, compute, backbone="resnet12") for compute in computes]
    device, episodes = computes[0].device, loads[0].training_episodes(RESNET_TRAINING)
    ours = [Entrant(load.compute.precision, partial(load.pretrain, RESNET_TRAINING)) for load in loads]
    theirs = []
    for name, layout in (
        ("easyfsl", torch.contiguous_format),
        ("easyfsl, channels last", torch.channels_last),
    ):
        peer = peers.resnet12_learner().to(device, memory_format=layout)
        theirs.append(Entrant(name, partial(peers.pretrain, peer, peers.as_floats(data), episodes, device)))
    yield f"{RESNET_TRAINING} pre-training episodes, ResNet-12", ours, theirs


def testing(data: ImageSet, computes: list[Compute]) -> Iterator[Race]:
    loads, items = [Workload(data, compute) for compute in computes], peers.as_floats(data)
    load, compute = loads[0], computes[0]
    episodes = load.test_episodes(TESTING)
    for arch in (Arch.PROTO, Arch.RELATION):
        model = load.pretrain(TRAINING, arch)
        peer = peers.counterpart(model, SHOT)
        usual = partial(peers.evaluate, peer, items, episodes[:PEER_TESTING], compute.device)
        assert abs(usual() - load.evaluate(model, PEER_TESTING).mean()) < 0.01, "the networks differ"
        theirs = [Entrant("easyfsl's usual loop", usual, PEER_TESTING / TESTING)]
        if arch is Arch.PROTO:
            cached = partial(peers.evaluate_cached, peer, items, episodes, compute.device)
            theirs.append(Entrant("easyfsl's cached features", cached))
        ours = [Entrant(load.compute.precision, partial(load.evaluate, model, TESTING)) for load in loads]
        yield f"{TESTING:,} test episodes, {arch}", ours, theirs


def adapting(data: ImageSet, computes: list[Compute]) -> Iterator[Race]:
    loads = [Workload(data, compute) for compute in computes]
    model, episodes = loads[0].pretrain(TRAINING), loads[0].test_episodes(ADAPTING)
    peer, items = peers.counterpart(model, SHOT), peers.as_floats(data)
    plain = partial(peers.adapt, peer, items, episodes[:1], ADAPT_STEPS, computes[0].device)
    yield (
        f"adapting to {ADAPTING} support sets",
        [Entrant(load.compute.precision, partial(load.adapt, model, episodes)) for load in loads],
        [Entrant("a plain loop", plain, 1 / ADAPTING)],
    )


def report(race: Race, rounds: int, device: torch.device) -> None:
    work, ours, theirs = race
    times = [[entrant.seconds(device) for entrant in (*ours, *theirs)] for _ in range(rounds)]
    for a, us in enumerate(ours):
        for b, peer in enumerate(theirs, len(ours)):
            ratios = [row[b] / row[a] for row in times]
            our_time, their_time = (median(row[column] for row in times) for column in (a, b))
            print(
                f"| {work}, {us.name} | {our_time:.2f} s | {peer.name} "
                f"| {their_time:.1f} s{', projected' * (peer.share < 1)} "
                f"| {their_time / our_time:.1f}x ({min(ratios):.1f} to {max(ratios):.1f}) |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("packs", type=Path, nargs="+")
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--device", choices=["cpu", "cuda", "mps"], default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    run_as_a_worker(options.threads)
    parts, best = options.only or PARTS, Compute.on(options.device)
    computes = list(dict.fromkeys([best, Compute(best.device, torch.float32)]))
    print(f"{best.hardware}, PyTorch {torch.__version__}, {options.threads} thread(s) each\n")
    print("| work | ours | peer | its time | speed-up (range of rounds) |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch, Lab(scratch) as lab:
        sets = [(p.stem, lab.data.images(lab.data.add(p, p.stem).dataset)) for p in options.packs]
        races = {
            "pretrain": (race for name, data in sets[:2] for race in pretraining(name, data, computes)),
            "resnet": resnet_pretraining(sets[0][1], computes),
            "evaluate": testing(sets[0][1], computes),
            "adapt": adapting(sets[0][1], computes),
        }
        for part in parts:
            for race in races[part]:
                report(race, options.rounds, best.device)


if __name__ == "__main__":
    main()
