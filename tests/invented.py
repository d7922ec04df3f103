"""Invented results, for tests of what shows them: the same on every machine, and with no training."""

from core.outcomes import CurvePoint, Environment, Outcome, Scores
from core.spec import AdaptSpec, EvaluateSpec, PretrainSpec, parse_job
from core.streams import Stream
from fsl_tui.jobs.messages import Failed, Finished
from tests.helpers import drain

ENVIRONMENT = Environment(
    device="cpu", hardware="Some CPU", precision="float32", threads=1, versions={"torch": "2"}
)


def outcome(spec):
    found, stream = Outcome(environment=ENVIRONMENT, seconds=2), Stream.named(spec.key)
    if isinstance(spec, PretrainSpec):
        found.curve = [CurvePoint(episode=20 * n, loss=2 / n, accuracy=1 - 0.5 / n) for n in range(1, 21)]
    if isinstance(spec, EvaluateSpec | AdaptSpec):
        episodes, stages = spec.episodes, 3 if isinstance(spec, AdaptSpec) else 1
        queries, level = episodes.way * episodes.queries, 3 + int(stream.integers([0], (1,), 4)[0, 0])
        right = (stream.integers(range(1, 1 + stages), (episodes.count, queries), 8) <= level).mean(-1)
        answers = stream.integers([9], (episodes.way, episodes.queries), episodes.way)[0].tolist()
        found.scores = Scores(stages=right.tolist(), worst={int(right[-1].argmin()): answers})
    return found


def invent(lab, *studies, failing=lambda spec: False):
    def run(task, emit):
        spec = parse_job(task.spec)
        emit(Failed(cause="The loss became nan.") if failing(spec) else Finished(outcome=outcome(spec)))

    lab.enqueue(*studies)
    drain(lab, run)
