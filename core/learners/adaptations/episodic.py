"""What the built-in recipes share: they train with the method's own loss, on episodes of the support set."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from fsl_tui.core.devices import Compute
from fsl_tui.core.engine.stacking import stacked, unstacked
from fsl_tui.core.engine.training import Batch, Trainer, mean_of_updates
from fsl_tui.core.learners.learner import Learner
from fsl_tui.core.monitor import Monitor, State
from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.specs.jobs import Adaptation

_UPDATES_PER_CHECK = 20


@dataclass(frozen=True)
class EpisodicRecipe(ABC):
    spec: Adaptation
    stackable = True

    @abstractmethod
    def batches(
        self, supports: Tensor, streams: Sequence[Stream], updates: range, compute: Compute
    ) -> Iterator[Batch]:
        """One an update. supports: (copies, way, shot, size, size, channels), with a stream each."""

    def adapt(
        self, model: Learner, supports: Tensor, streams: Sequence[Stream], compute: Compute, monitor: Monitor
    ) -> Iterator[list[Learner]]:
        """After each stage, yield a copy of `model` for each support set, trained on that set alone."""
        spec, stack = self.spec, stacked(model, len(supports)).train()
        trainer = Trainer(stack, spec.optimiser, classes=supports.shape[1])
        stage, done = 1, 0
        if saved := monitor.resume():
            stage, done = saved["stage"], saved["done"]
            trainer.load(saved["trainer"])

        def state() -> State:
            return {"stage": stage, "done": done, "trainer": trainer.state()}

        while stage <= spec.stages:
            end = spec.steps_by(stage)
            while done < end:
                updates = range(done, min(done + _UPDATES_PER_CHECK, end))
                stack.seed(streams[0].child("globals", done))
                figures = list(map(trainer.update, self.batches(supports, streams, updates, compute)))
                done = updates.stop
                mean_of_updates(figures, f"by adaptation update {done}")
                monitor.advance(done, spec.steps)
                monitor.offer(state)
            yield unstacked(stack, model, len(supports))
            stage += 1


def among_all(draws: Sequence[Indices], class_size: int) -> Indices:
    """Each copy's places within a class, (updates, way, draws), to (updates, copies, way, draws) in all."""
    within: Indices = np.stack(draws, axis=1)
    _, copies, way, _ = within.shape
    within += class_size * np.arange(copies * way).reshape(copies, way, 1)
    return within
