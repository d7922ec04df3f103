"""Find the pre-trainings whose loss collapsed, and the learning rate to try instead.

The thresholds are from the curves of data/studies/rates.toml.
"""

import json
from collections.abc import Iterable, Sequence
from statistics import fmean, median
from typing import NamedTuple

from fsl_tui.core.specs.choices import CLASSIFICATION, CONV4, Arch, Strategy
from fsl_tui.core.specs.jobs import Optimiser, PretrainSpec
from fsl_tui.core.specs.runs import LearnerName
from fsl_tui.study.results.labels import listed, strategy_name
from fsl_tui.study.results.reader import ResultReader
from fsl_tui.study.results.typed_names import first_few

_FEWEST_EPISODES = 50  # a shorter training says too little
_NEAR_CHANCE = 0.05  # of accuracy
_NO_LOSS = 0.01
_HARMLESS_RATE, _BEST_RATE = 1e-4, 3e-5  # for ProtoNet on Conv-4
# The last third of each curve that a finished run was pre-trained with.
_ENDS = """
    SELECT source, method, backbone, spec, json_group_array(loss), json_group_array(p.accuracy)
    FROM (SELECT DISTINCT needed_id, source, method, backbone FROM results JOIN needs USING (job_id)
        WHERE source NOTNULL AND (?1 ISNULL OR job_id IN (SELECT value FROM json_each(?1))))
    JOIN jobs ON jobs.id = needed_id JOIN curve_points p ON p.job_id = needed_id
    WHERE 3 * episode > 2 * (SELECT max(episode) FROM curve_points WHERE job_id = needed_id)
    GROUP BY needed_id, source"""


class Collapse(NamedTuple):
    better_rate: float
    symptom: str  # it completes "The training loss..."


def diagnose(
    spec: PretrainSpec, learner: LearnerName, losses: Sequence[float], accuracies: Sequence[float]
) -> Collapse | None:
    """Judge a pre-training by the last third of its curve.

    Training that ends at chance has failed. Its accuracy shows that, since a loss has no fixed scale.

    A loss of zero means that the made-up classes are too easy. It is zero at every rate, and does harm only
    at a high one. That was measured only for ProtoNet on Conv-4 with Adam, so it is said of nothing else.
    """
    rate = spec.optimiser.rate
    if spec.episodes < _FEWEST_EPISODES or learner.method == CLASSIFICATION:  # its chance isn't 1 / way
        return None
    may_be_too_high = rate > (0 if learner.starts_published else Optimiser().rate)
    if may_be_too_high and fmean(accuracies) < 1 / spec.way + _NEAR_CHANCE:
        return Collapse(rate / 10, "ended at chance")
    measured = (learner.method, learner.backbone, spec.optimiser.rule) == (Arch.PROTO, CONV4, None)
    made_up = spec.strategy in (Strategy.UIAUG, Strategy.UCKM)
    if measured and made_up and rate > _HARMLESS_RATE and median(losses) < _NO_LOSS:
        return Collapse(_BEST_RATE, "collapsed to zero")
    return None


def collapse_note(reader: ResultReader, job_ids: Iterable[int] | None = None) -> str | None:
    """Say which pre-trainings collapsed, and what to do. `job_ids` are those of the runs, by default all."""
    sources: dict[tuple[Collapse, float, LearnerName], dict[str, set[str]]] = {}  # then by strategy
    with reader.query(_ENDS, [None if job_ids is None else json.dumps(list(job_ids))]) as query:
        for source, method, backbone, stored, *curve in query.rows:
            spec, learner = PretrainSpec.model_validate_json(stored), LearnerName(method, backbone=backbone)
            if collapse := diagnose(spec, learner, *map(json.loads, curve)):
                by_strategy = sources.setdefault((collapse, spec.optimiser.rate, learner), {})
                by_strategy.setdefault(strategy_name(spec.strategy), set()).add(source)
    if not sources:
        return None
    # Of a sweep, name the lowest rate that collapsed, so that the offer isn't one of the others.
    collapse, rate, learner = lowest = min(sources)
    which = listed(f"{name} on {first_few(names)}" for name, names in sources[lowest].items())
    return (
        f"At a learning rate of {rate:g}, the training loss of {learner} {collapse.symptom}: {which}. That "
        f"costs accuracy. Queue the study with `--set learning_rate={collapse.better_rate:g}`."
    )
