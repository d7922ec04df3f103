"""Episodic pre-training on a source's training side (section 3.2).

By default it uses Adam at 1e-3, halved every 2,000 episodes, with weight decay 1e-6, and keeps the last
weights. For one seed, all regimes start from the same random weights. At test time BatchNorm uses its running
statistics, so a query's answer depends on no other query.
"""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from fsl_tui.core.devices import Compute
from fsl_tui.core.engine.evaluation import evaluate
from fsl_tui.core.engine.training import Trainer
from fsl_tui.core.episodes import target_episodes
from fsl_tui.core.feedback import Monitor, State
from fsl_tui.core.learners.learner import Learner
from fsl_tui.core.learners.recipes import VALIDATION_TRIALS
from fsl_tui.core.learners.sampling import ClassBatches, Source, TrainingEpisodes
from fsl_tui.core.randomness import Stream
from fsl_tui.core.specs.jobs import PretrainSpec, TargetEpisodes
from fsl_tui.core.specs.outcomes import CurvePoint

UPDATES_PER_POINT = 20  # of the training curve


def pretrain(
    model: Learner, spec: PretrainSpec, sources: Sequence[Source], compute: Compute, monitor: Monitor
) -> list[CurvePoint]:
    """Train `model` in place, and return the training curve. Without validation, the last weights stay."""
    labelled = ClassBatches(spec, sources, compute) if model.method.trains_class_layer else None
    sampler = labelled or TrainingEpisodes(spec, sources, compute)
    trainer = Trainer(model.train(), spec.optimiser, monitor, classes=labelled.classes if labelled else 0)
    best: State | None = None  # the weights that did best on validation. The earlier ones win a tie
    curve: list[CurvePoint] = []
    if saved := monitor.resume():
        trainer.load(saved["trainer"])
        curve, best = [CurvePoint(**point) for point in saved["curve"]], saved.get("best")

    def state() -> State:
        return {"trainer": trainer.state(), "curve": [point.model_dump() for point in curve], "best": best}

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
        if spec.validation and (len(curve) % log_every == 0 or episodes.stop == spec.episodes):
            accuracy = _validation_accuracy(model, spec.validation, sources, compute)
            curve[-1].validation_accuracy = accuracy
            if not best or accuracy > best["accuracy"]:
                weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
                best = {"accuracy": accuracy, "episode": episodes.stop, "weights": weights}
        monitor.advance(episodes.stop, spec.episodes)
        monitor.offer(state)
    if best:
        model.load_state_dict(best["weights"])
        monitor.log(f"kept episode {best['episode']}, with {best['accuracy']:.1%} on validation")
    return curve


def _validation_accuracy(
    model: Learner, specs: Sequence[TargetEpisodes], sources: Sequence[Source], compute: Compute
) -> float:
    """Return the mean accuracy on the sources' validation classes, and go back to training mode."""
    accuracies = []
    for spec, source in zip(specs, sources, strict=True):
        episodes = target_episodes(source.images.data, spec)
        accuracies.append(np.mean(evaluate(model, source.images, episodes, compute, Monitor()).stages[-1]))
    model.train()
    return fmean(accuracies)
