"""Episodic pre-training on a source's training side (section 3.2).

By default it uses Adam at 1e-3, halved every 2,000 episodes, with weight decay 1e-6, and keeps the last
weights. For one seed, all regimes start from the same random weights. At test time BatchNorm uses its running
statistics, so a query's answer depends on no other query.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from fsl_tui.core.devices import Compute
from fsl_tui.core.engine.evaluation import predict
from fsl_tui.core.engine.training import Trainer
from fsl_tui.core.episodes import target_episodes
from fsl_tui.core.learners.learner import Learner, prepare
from fsl_tui.core.learners.recipes import VALIDATION_TRIALS
from fsl_tui.core.learners.strategies.sampling import ClassBatches, Source, TrainingEpisodes
from fsl_tui.core.monitor import Monitor, State
from fsl_tui.core.randomness import Stream
from fsl_tui.core.specs.jobs import PretrainSpec, TargetEpisodes
from fsl_tui.core.specs.outcomes import CurvePoint

UPDATES_PER_POINT = 20  # of the training curve


@dataclass(frozen=True)
class Pretrained:
    model: Learner
    curve: list[CurvePoint]
    compute: Compute  # float32, if the backbone fails in the precision that was asked for


def pretrained(
    spec: PretrainSpec,
    sources: Sequence[Source],
    compute: Compute,
    monitor: Monitor,
    stored: Path | None = None,
) -> Pretrained:
    """Build the specification's network and pre-train it. `sources` are in the order of `spec.sources`.

    `stored` is the folder that holds the copies of users' parts.
    """
    with compute.in_force():
        model, compute = prepare(spec.network, compute, monitor, stored)
        return Pretrained(model, pretrain(model, spec, sources, compute, monitor), compute)


def pretrain(
    model: Learner, spec: PretrainSpec, sources: Sequence[Source], compute: Compute, monitor: Monitor
) -> list[CurvePoint]:
    """Train `model` in place, and return the training curve. Without validation, the last weights stay."""
    labelled = ClassBatches(spec, sources, compute) if model.method.trains_class_layer else None
    sampler = labelled or TrainingEpisodes(spec, sources, compute)
    trainer = Trainer(model.train(), spec.optimiser, monitor, classes=labelled.classes if labelled else 0)
    best = _BestWeights(spec.validation, sources, compute) if spec.validation else None
    curve: list[CurvePoint] = []
    if saved := monitor.resume():
        trainer.load(saved["trainer"])
        curve = [CurvePoint(**point) for point in saved["curve"]]
        if best:
            best.state = saved["best"]

    def state() -> State:
        points = [point.model_dump() for point in curve]
        return {"trainer": trainer.state(), "curve": points, "best": best and best.state}

    stride = UPDATES_PER_POINT * spec.episodes_per_update
    log_every = math.ceil(spec.episodes / stride / VALIDATION_TRIALS)
    for start in range(len(curve) * stride, spec.episodes, stride):
        episodes = range(start, min(start + stride, spec.episodes))
        results = []
        model.seed(Stream.named("pretrain", spec.seed).child("globals", start))
        for update, batch in enumerate(sampler.batches(episodes)):
            trainer.schedule(start + update * spec.episodes_per_update)
            results.append(trainer.update(batch))
        loss, accuracy = trainer.checked_means(results, f"by training episode {episodes.stop}")
        curve.append(CurvePoint(episode=episodes.stop, loss=loss, accuracy=accuracy))
        if len(curve) % log_every == 0:
            monitor.log(f"episode {episodes.stop}: loss {loss:.3f}, training accuracy {accuracy:.1%}")
        if best and (len(curve) % log_every == 0 or episodes.stop == spec.episodes):
            curve[-1].validation_accuracy = best.validate(model, episodes.stop)
        monitor.advance(episodes.stop, spec.episodes)
        monitor.offer(state)
    if best:
        model.load_state_dict(best.state["weights"])
        monitor.log(f"kept episode {best.state['episode']}, with {best.state['accuracy']:.1%} on validation")
    return curve


class _BestWeights:
    """Keeps the weights that do best on the sources' validation classes. The earlier ones win a tie."""

    def __init__(self, specs: Sequence[TargetEpisodes], sources: Sequence[Source], compute: Compute) -> None:
        self._episodes = [
            (source.images, target_episodes(source.images.data, spec))
            for spec, source in zip(specs, sources, strict=True)
        ]
        self._compute = compute
        self.state: State = {"accuracy": -1.0}

    def validate(self, model: Learner, episode: int) -> float:
        """Return the model's validation accuracy, and keep its weights if that is the best so far."""
        accuracy = fmean(
            episodes.accuracy(predict(model, images, episodes, self._compute, Monitor())).mean()
            for images, episodes in self._episodes
        )
        model.train()
        if accuracy > self.state["accuracy"]:
            weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
            self.state = {"accuracy": accuracy, "episode": episode, "weights": weights}
        return accuracy
