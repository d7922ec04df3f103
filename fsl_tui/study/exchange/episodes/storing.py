"""Store answers from outside as runs, with no source and a job that is done from the start."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from sqlmodel import Session, select

from fsl_tui.core.datasets.pool import Pool
from fsl_tui.core.engine.scores import score
from fsl_tui.core.errors import InputError
from fsl_tui.core.randomness import Indices
from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.outside import OutsideSpec, checked_name
from fsl_tui.core.specs.published import PublishedFacts
from fsl_tui.core.specs.runs import LearnerName, RunKey
from fsl_tui.core.specs.study_names import study_name
from fsl_tui.core.stats import Accuracies
from fsl_tui.storage import outside, queue, reading
from fsl_tui.storage.db import datasets, studies
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.runs import NewRun
from fsl_tui.storage.db.tables import Run, Score
from fsl_tui.study.exchange.episodes.draws import Draw
from fsl_tui.study.jobs import protocol
from fsl_tui.study.results import recording
from fsl_tui.study.results.labels import task_label


@dataclass(frozen=True)
class Entry:
    """What the user says of some answers."""

    arch: str
    study: str | None
    transductive: bool
    replace: bool


@dataclass(frozen=True, eq=False)
class Answers:
    learner: LearnerName
    draw: Draw
    predicted: Indices  # shaped like the episodes' `query`
    transductive: bool

    @property
    def spec(self) -> OutsideSpec:
        given = self.predicted[self.draw.episodes.real].astype("<i8").tobytes() + bytes([self.transductive])
        return _spec(str(self.learner), self.draw, hashlib.sha256(given).hexdigest()[:32])

    @property
    def label(self) -> str:
        draw = self.draw
        return f"{self.learner} on {draw.target.shown}, {task_label(draw.setting)}, seed {draw.seed}"


class Change(StrEnum):
    NEW = "new"
    NONE = "unchanged"
    REPLACED = "replaced"


@dataclass(frozen=True)
class Scored:
    """A stored run. Its accuracy and the half-width of its 95% interval over episodes are fractions."""

    run_id: int
    arch: str
    accuracy: float
    ci95: float | None
    change: str  # new, unchanged or replaced


def entry(database: Database, arch: str, study: str | None, transductive: bool, replace: bool) -> Entry:
    """Refuses an `arch` that could be taken for another row's."""
    with database.read() as session:
        stored = outside.names(session)
    name = checked_name(arch)
    checked_name(name, [own for regime, own in stored if (regime, own) != (Regime.OUTSIDE, name)])
    return Entry(name, study if study is None else study_name(study), bool(transductive), replace)


def earlier(database: Database, entry: Entry, draw: Draw) -> Accuracies | None:
    """By episode, those of the stored answers that new ones must repeat."""
    key = _spec(entry.arch, draw, answers="").key
    with database.read() as session:
        job = None if entry.replace else queue.by_key(session, [key]).get(key)
        return reading.accuracies(session, [job.id]).get(job.id) if job else None


def store(database: Database, entry: Entry, every: Sequence[Answers]) -> list[Scored]:
    """All or nothing."""
    with database.write() as session:
        stored = [_store(session, answers, entry.replace) for answers in every]
        studies.add(session, entry.study, [own.run_id for own in stored])
    return stored


def _store(session: Session, answers: Answers, replace: bool) -> Scored:
    spec, draw = answers.spec, answers.draw
    job, change = queue.by_key(session, [spec.key]).get(spec.key), Change.NEW
    if job:
        change = Change.NONE if OutsideSpec.model_validate_json(job.spec) == spec else Change.REPLACED
    if job and change is Change.REPLACED and not replace:
        raise _clash(answers, session.get_one(Score, job.id))
    if job is None or change is Change.REPLACED:
        scores = score(draw.episodes, [answers.predicted], answers.transductive)
        job = outside.put(session, spec, answers.label, scores)
        for row in session.exec(select(Run).where(Run.job_id == job.id)):
            row.image_view = draw.view
    if draw.target.builtin:
        datasets.register(session, draw.target)
    run = NewRun.of(RunKey(draw.setting, answers.learner, draw.seed, Pool((draw.target,)).in_runs), spec.key)
    run = run.model_copy(update={"published": PublishedFacts(image_view=draw.view)})
    recording.add_runs(session, [run], {spec.key: job.id})
    run_id, kept = (
        session.exec(select(Run.id).where(Run.key == run.key)).one(),
        session.get_one(Score, job.id),
    )
    return Scored(run_id, spec.name, kept.accuracy, kept.ci95, change.value)


def _spec(name: str, draw: Draw, answers: str) -> OutsideSpec:
    episodes, setting = protocol.test_episodes(draw.target, draw.seed, draw.setting), draw.setting
    return OutsideSpec(
        name=name,
        episodes=episodes,
        image_size=setting.image_size,
        protocol=setting.protocol,
        answers=answers,
    )


def _clash(answers: Answers, old: Score) -> InputError:
    def words(accuracy: float, transductive: bool) -> str:
        return f"{accuracy:.2%}{', transductive' * transductive}"

    new = words(answers.draw.episodes.accuracy(answers.predicted).mean(), answers.transductive)
    return InputError(
        f"{answers.label} is already stored with other answers ({words(old.accuracy, old.transductive)}; "
        f"these give {new}). Nothing was stored. Choose another name, or use --replace (in Python, "
        "replace=True)."
    )
