"""Invented results, for tests of what shows them: the same on every machine, and with no training."""

import numpy as np

from fsl_tui.core.answers import Answers
from fsl_tui.core.randomness import Stream
from fsl_tui.core.selection.calibration import Calibration
from fsl_tui.core.selection.descriptors import DESCRIPTORS
from fsl_tui.core.selection.factors import Observation, validate
from fsl_tui.core.specs.jobs import (
    AdaptSpec,
    EvaluateFitSpec,
    EvaluatePublishedSpec,
    EvaluateSpec,
    PretrainSpec,
)
from fsl_tui.core.specs.outcomes import CurvePoint, Environment, Outcome, Scores
from fsl_tui.storage import artifacts
from fsl_tui.study.advice import calibrations
from fsl_tui.study.jobs.kinds import parse_job
from fsl_tui.study.jobs.worker_process import Failed, Finished
from tests.helpers import drain

ENVIRONMENT = Environment(
    device="cpu", hardware="Some CPU", precision="float32", threads=1, versions={"torch": "2"}
)


def outcome(spec, accuracies=None):
    found, stream = Outcome(environment=ENVIRONMENT, seconds=2), Stream.named(spec.key)
    if isinstance(spec, PretrainSpec):
        found.curve = [CurvePoint(episode=20 * n, loss=2 / n, accuracy=1 - 0.5 / n) for n in range(1, 21)]
    if isinstance(spec, EvaluateSpec | AdaptSpec | EvaluatePublishedSpec | EvaluateFitSpec):
        episodes, stages = spec.episodes, 3 if isinstance(spec, AdaptSpec) else 1
        queries, level = episodes.way * episodes.queries, 3 + int(stream.integers([0], (1,), 4)[0, 0])
        luck = stream.integers(range(1, 1 + stages), (episodes.count, queries), 8)
        right = np.tile(accuracies(spec), (stages, 1)) if accuracies else (luck <= level).mean(-1)
        answers = stream.integers([9], (episodes.way, episodes.queries), episodes.way)[0].tolist()
        together = str(getattr(spec, "head", "")).startswith(
            ("together", "tim")
        )  # the first is of tests/learners.py
        worst = {int(right[-1].argmin()): answers}
        found.scores = Scores(stages=right.tolist(), worst=worst, transductive=together)
        if not accuracies:
            found.scores.answers = _answers(episodes, luck[-1] - level).blocks()
    return found


def _answers(episodes, misses):
    """Among the target's first classes. A query is wrong where its miss is above zero."""
    classes = np.tile(np.arange(episodes.way), (episodes.count, 1))
    off = (misses > 0) * (1 + misses % (episodes.way - 1))
    given = (classes.repeat(episodes.queries, 1) + off) % episodes.way
    return Answers(classes, np.full_like(classes, episodes.queries), given.ravel())


def invent(lab, *studies, failing=lambda spec: False, accuracies=None):
    """`accuracies` gives a scoring job's, one an episode, in place of random ones."""

    def run(task, emit):
        spec = parse_job(task.spec)
        emit(
            Failed(cause="The loss became nan.")
            if failing(spec)
            else Finished(outcome=outcome(spec, accuracies))
        )

    lab.enqueue(*studies)
    drain(lab, run)


def invent_with_weights(lab, *studies):
    """Each pre-training also leaves a file, though not one that a network could load."""
    invent(lab, *studies)
    for job in lab.status(states=["done"]).jobs:
        if job.kind == "pretrain":
            artifacts.write(lab.files.checkpoint(job.key), {"weights": np.zeros(100)})


def invent_calibration(lab, grid, draws=3):
    """A true fit to the grid's gains, of descriptors that are those gains under noise."""
    random, heatmap, seen = np.random.default_rng(0), lab.reader.heatmap(grid), []
    pairs = {(s, t): cell.value.mean for (s, t), cell in heatmap.cells.items() if s != t and "+" not in s}
    for (source, target), gain in pairs.items():
        for draw in range(draws):
            values = gain * np.cos(np.arange(len(DESCRIPTORS))) + random.normal(0, 20, len(DESCRIPTORS))
            descriptors = dict(zip(DESCRIPTORS, values.tolist(), strict=True))
            seen.append(Observation(target, source, draw, gain, descriptors, gain + random.normal(0, 9)))
    found = validate(seen, list(DESCRIPTORS))
    calibration = Calibration(
        target_images=grid.setting.n_way * grid.setting.k_shot,
        dino=True,
        category=True,
        arch=grid.arch,
        setting=grid.setting,
        strategies=(grid.variant.strategy,),
        datasets=heatmap.targets,
        pairs=len(pairs),
        draws=draws,
        correlations=found.whole.correlations,
        factor=found.whole.factor,
        gaps=found.gaps,
        picks=found.picks,
    )
    calibrations.save(calibration, lab.files.calibrations)
    return calibration
