"""Our side of the comparisons: the calls that a job makes, on a dataset held by a workspace."""

import os
import sys

import numpy as np
import torch

from fsl_tui.core.datasets.dataset import ImageSet
from fsl_tui.core.datasets.splits import class_split
from fsl_tui.core.devices import Compute, DeviceImages
from fsl_tui.core.engine.adaptation import evaluate_adapted, recipe_for
from fsl_tui.core.engine.evaluation import evaluate
from fsl_tui.core.engine.pretraining import pretrain
from fsl_tui.core.episodes import ClassPool, Episodes, target_episodes
from fsl_tui.core.feedback import Monitor
from fsl_tui.core.learners.learner import Learner, build
from fsl_tui.core.learners.sampling import Source
from fsl_tui.core.processes import WORKER_ENVIRONMENT
from fsl_tui.core.randomness import Stream
from fsl_tui.core.specs.choices import Arch
from fsl_tui.core.specs.jobs import Adaptation, Network, PretrainSpec, TargetEpisodes

WAY, SHOT = 5, 5
ADAPT_STEPS = 120


def run_as_a_worker(threads: int = 1) -> None:
    """Start this script again with a worker's settings. The peers gain by its allocator as we do."""
    if not WORKER_ENVIRONMENT.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | WORKER_ENVIRONMENT)
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)


class Workload:
    """5-way 5-shot episodes of one dataset."""

    def __init__(self, data: ImageSet, compute: Compute, seed: int = 0, backbone: str | None = None) -> None:
        self.data, self.compute, self.seed, self._backbone = data, compute, seed, backbone
        self._images = DeviceImages.load(data, 40, compute.device)

    def _network(self, arch: Arch) -> Network:
        return Network(arch=arch, seed=self.seed, backbone=self._backbone)

    def untrained(self, arch: Arch = Arch.PROTO) -> Learner:
        return build(self._network(arch), self.compute.device)

    def training_episodes(self, count: int) -> Episodes:
        """Those that `pretrain` draws."""
        pool = ClassPool(self.data.labels, class_split(self.data.info, self.seed).train, SHOT + 1)
        return pool.draw(Stream.named("pretrain", self.seed), range(count), WAY, SHOT, 1)

    def test_episodes(self, count: int) -> Episodes:
        spec = TargetEpisodes(target=self.data.info.content, seed=self.seed, way=WAY, shot=SHOT, count=count)
        return target_episodes(self.data, spec)

    def pretrain(self, episodes: int, arch: Arch = Arch.PROTO) -> Learner:
        network, model = self._network(arch), self.untrained(arch)
        spec = PretrainSpec(
            network=network, sources=("",), seed=self.seed, way=WAY, shot=SHOT, episodes=episodes
        )
        pretrain(model, spec, [Source(self._images)], self.compute, Monitor())
        return model

    def evaluate(self, model: Learner, count: int) -> np.ndarray:
        scores = evaluate(model, self._images, self.test_episodes(count), self.compute, Monitor())
        return np.array(scores.stages[-1])

    def adapt(self, model: Learner, episodes: Episodes) -> np.ndarray:
        spec, stream = Adaptation(steps=ADAPT_STEPS), Stream.named("adapt", self.seed)
        scores = evaluate_adapted(
            model, self._images, episodes, recipe_for(spec), stream, self.compute, Monitor()
        ).scores
        return np.array(scores.stages[-1])
