"""Score an outside model's answers, and store them as runs.

Such a run has no source, and its job is done from the start.
"""

import re
import time
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from importlib.metadata import version
from typing import Any

import numpy as np
from sqlalchemy import delete
from sqlmodel import Session, col, select

from fsl_tui.core.answers import score
from fsl_tui.core.datasets.sources import SourcePool
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Progress, unwatched
from fsl_tui.core.hashing import short_hash
from fsl_tui.core.monitor import Monitor
from fsl_tui.core.parts.snapshots import Snapshot
from fsl_tui.core.randomness import Indices
from fsl_tui.core.specs.choices import CONV4, OWN_HEAD, REFERENCES, Regime
from fsl_tui.core.specs.jobs import OutsideSpec
from fsl_tui.core.specs.parts import SHOWN_DIGITS, PartKind, built_in
from fsl_tui.core.specs.published import PIXELS, REPOSITORIES, PublishedFacts
from fsl_tui.core.specs.runs import LearnerName, RunKey
from fsl_tui.core.specs.study import Study, study_name
from fsl_tui.core.statistics import Accuracies
from fsl_tui.storage.db import datasets, outcomes, queue, reading, recording, studies
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.queue import NewJob
from fsl_tui.storage.db.runs import NewRun
from fsl_tui.storage.db.tables import Detail, Episode, Job, Run, Score, State
from fsl_tui.storage.parts import PartStore
from fsl_tui.storage.workspace import Files
from fsl_tui.study.exchange.episodes.answer_files import OutsideEmbeddings
from fsl_tui.study.exchange.episodes.draws import Draw
from fsl_tui.study.planning.learner_grid import ConfiguredPart, learner_choices
from fsl_tui.study.results.labels import task_label

DEFAULT_HEAD = "nearest-mean"
_MAX_NAME_LENGTH = 48
# What tables and figures call our rows, where that isn't the name that is typed.
_SHOWN_NAMES = (
    "ProtoNet",
    "MatchingNet",
    "RelationNet",
    "Classifier",
    "DINOv2-S",
    "SigLIP2-B",
    "Mean-OOD-PT",
)
_REGIMES = [regime for regime in Regime if regime is not Regime.OUTSIDE]
_RESERVED_NAMES = (*built_in(PartKind.METHOD), CONV4, *_REGIMES, PIXELS, *REPOSITORIES, *_SHOWN_NAMES)
_HASHED = re.compile(rf"-[0-9a-f]{{{SHOWN_DIGITS}}}\b")


class Change(StrEnum):
    """What storing some answers did to their run."""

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


@dataclass(frozen=True, eq=False)
class _RunAnswers:
    learner: LearnerName
    draw: Draw
    predicted: Indices  # shaped like the episodes' `query`
    transductive: bool

    @property
    def spec(self) -> OutsideSpec:
        given = self.predicted[self.draw.episodes.real].astype("<i8").tobytes() + bytes([self.transductive])
        return _spec(str(self.learner), self.draw, short_hash(given))

    @property
    def label(self) -> str:
        draw = self.draw
        return f"{self.learner} on {draw.target.shown}, {task_label(draw.setting)}, seed {draw.seed}"


class Submission:
    """Takes in the answers of one model, `arch`, and puts its runs in the study `study`.

    The user declares whether the model is `transductive`, and whether it may `replace` other answers.
    """

    def __init__(
        self,
        files: Files,
        database: Database,
        parts: PartStore,
        arch: str,
        study: str | None,
        transductive: bool,
        replace: bool,
    ) -> None:
        self._files, self._database, self._parts = files, database, parts
        self._arch = _checked_name(arch)
        query = select(Run.regime, Run.backbone).where(col(Run.regime).in_(REFERENCES)).distinct()
        with database.read() as session:
            stored = session.exec(query).all()
        taken = [name for regime, name in stored if (regime, name) != (Regime.OUTSIDE, self._arch)]
        _require_distinct(self._arch, [*_RESERVED_NAMES, *taken])
        self._study = study if study is None else study_name(study)
        self._transductive, self._replace = bool(transductive), replace

    def stored_accuracies(self, draw: Draw) -> Accuracies | None:
        """Return the episodes' accuracies under any stored answers that new ones would have to equal."""
        key = _spec(self._arch, draw, answers="").key
        with self._database.read() as session:
            job = None if self._replace else queue.by_key(session, [key]).get(key)
            return reading.accuracies(session, [job.id]).get(job.id) if job else None

    def store_predictions(self, draws: Sequence[Draw], predictions: Sequence[Indices]) -> list[Scored]:
        """Store a run for each draw. Its predictions are shaped like its `episodes.query`."""
        learner = LearnerName(Regime.OUTSIDE, backbone=self._arch)
        pairs = zip(draws, predictions, strict=True)
        return self._store([_RunAnswers(learner, *pair, self._transductive) for pair in pairs])

    def find_heads(self, typed: Sequence[str], sets: Any = ()) -> list[ConfiguredPart]:
        """Return these heads under each combination of `sets`. Naming a user's head allows it to run."""
        study = Study(targets="any", published=PIXELS, heads=tuple(typed) or DEFAULT_HEAD, sets=sets)
        if OWN_HEAD in study.heads:
            raise InputError(f"Embeddings have no head of their own. Use --head {DEFAULT_HEAD}, or another.")
        parts = {named: self._parts.find(*named) for named in study.parts()}
        heads = list(dict.fromkeys(learner.head for learner in learner_choices(study, parts)))
        names = {head.part if isinstance(head.part, str) else head.part.name for head in heads}
        for word in study.sets:
            if word.partition("=")[0].rpartition(".")[0] not in names:
                raise InputError(
                    f"--set {word} isn't a setting of a head. Name the head, as in ridge.penalty=1."
                )
        self._parts.keep(part for part in parts.values() if isinstance(part, Snapshot))
        return heads

    def store_embeddings(
        self,
        draws: Sequence[Draw],
        embeddings: OutsideEmbeddings,
        heads: Sequence[ConfiguredPart],
        progress: Progress = unwatched,
    ) -> list[Scored]:
        """Let each head answer from the embeddings, and store a run for each head and draw."""
        return self._store(
            [self._run_head(head, draw, embeddings, progress) for head in heads for draw in draws]
        )

    def _run_head(
        self, chosen: ConfiguredPart, draw: Draw, embeddings: OutsideEmbeddings, progress: Progress
    ) -> _RunAnswers:
        """Return the answers that this head would give in a job on the CPU."""
        import torch

        from fsl_tui.core.devices import THREADS, Compute
        from fsl_tui.core.engine.baselines import answers
        from fsl_tui.core.learners.heads.calling import Head
        from fsl_tui.core.parts.contracts import globals_kept, set_apart

        def features(numbers: Indices) -> torch.Tensor:
            return torch.from_numpy(embeddings.values[np.searchsorted(embeddings.numbers, numbers)])

        monitor = _ProgressMonitor(f"{chosen}, seed {draw.seed}", progress)
        with set_apart(), globals_kept():
            torch.set_num_threads(THREADS)
            head = Head.load(chosen.part, self._files.parts, chosen.settings)
            compute = Compute(torch.device("cpu"), torch.float32)
            predicted = answers(features, draw.episodes, head, compute, monitor)
        learner = LearnerName(Regime.OUTSIDE, str(chosen.part), self._arch, ",".join(chosen.tuning))
        return _RunAnswers(learner, draw, predicted, head.transductive or self._transductive)

    def _store(self, runs: Sequence[_RunAnswers]) -> list[Scored]:
        """Store all the runs, or none."""
        with self._database.write() as session:
            stored = [_store_run(session, answers, self._replace) for answers in runs]
            studies.add(session, self._study, [scored.run_id for scored in stored])
        return stored


@dataclass
class _ProgressMonitor(Monitor):
    step: str
    progress: Progress

    def advance(self, done: int, total: int) -> None:
        self.progress(self.step, done, total)


def _checked_name(typed: str) -> str:
    """Return a model's name in normal form, or raise an error if it can't be used."""
    name = unicodedata.normalize("NFC", typed.strip())
    if len(name) > _MAX_NAME_LENGTH or not re.fullmatch(r"[^\W_][\w.+-]*", name):
        raise InputError(
            f"{typed!r} can't name outside scores. Use up to {_MAX_NAME_LENGTH} letters, digits and the "
            "signs . _ + -, with a letter or digit first, as in easyfsl-protonet."
        )
    if _HASHED.search(name):
        raise InputError(
            f"{name} can't name outside scores: a dash and {SHOWN_DIGITS} hex digits mark the version of a "
            "part that ran here. Use _ in place of that dash."
        )
    return name


def _require_distinct(name: str, taken: Iterable[str]) -> None:
    """Refuse a name that differs from a taken one only in letter case and punctuation."""
    for other in taken:
        if _folded(other) == _folded(name):
            raise InputError(
                f"{name} can't name outside scores, since it would be taken for {other}. "
                f"Say whose it is, as in my-{name}."
            )


def _folded(name: str) -> str:
    return re.sub(r"[_.-]", "", name.casefold())


def _spec(name: str, draw: Draw, answers: str) -> OutsideSpec:
    return OutsideSpec(
        name=name,
        episodes=draw.spec,
        image_size=draw.setting.image_size,
        protocol=draw.setting.protocol,
        answers=answers,
    )


def _store_run(session: Session, answers: _RunAnswers, replace: bool) -> Scored:
    spec, draw = answers.spec, answers.draw
    job = queue.by_key(session, [spec.key]).get(spec.key)
    if job is None:
        job, change = _store_job(session, answers), Change.NEW
    elif OutsideSpec.model_validate_json(job.spec) == spec:
        change = Change.NONE
    elif replace:
        job, change = _store_job(session, answers), Change.REPLACED
    else:
        raise _clash_error(answers, session.get_one(Score, job.id))
    if draw.target.builtin:
        datasets.register(session, draw.target)
    key = RunKey(draw.setting, answers.learner, draw.seed, SourcePool((draw.target,)).in_runs)
    run = NewRun.of(key, spec.key).model_copy(update={"published": PublishedFacts(image_view=draw.view)})
    recording.add_runs(session, [run], {spec.key: job.id})
    (run_id,) = studies.run_ids(session, [run.key])
    stored = session.get_one(Score, job.id)
    return Scored(run_id, spec.name, stored.accuracy, stored.ci95, change.value)


def _store_job(session: Session, answers: _RunAnswers) -> Job:
    """Store a finished job. One that exists is overwritten, so that its runs keep their ids and studies."""
    spec = answers.spec
    queue.add(session, [NewJob(spec.key, spec.kind, answers.label, spec.to_json(), work=0.0)], "auto")
    job = queue.by_key(session, [spec.key])[spec.key]
    job.spec, job.versions = spec.to_json(), {"fsl-tui": version("fsl-tui")}
    job.state, job.progress, job.finished_at = State.DONE, 1.0, time.time()
    for table in (Score, Detail, Episode):
        session.connection().execute(delete(table).filter_by(job_id=job.id))
    scores = score(answers.draw.episodes, [answers.predicted], answers.transductive)
    outcomes.store_scores(session, job.id, scores)
    for run in session.exec(select(Run).where(Run.job_id == job.id)):
        run.image_view = answers.draw.view
    return job


def _clash_error(answers: _RunAnswers, stored: Score) -> InputError:
    def describe(accuracy: float, transductive: bool) -> str:
        return f"{accuracy:.2%}{', transductive' * transductive}"

    old = describe(stored.accuracy, stored.transductive)
    new = describe(answers.draw.episodes.accuracy(answers.predicted).mean(), answers.transductive)
    return InputError(
        f"{answers.label} is already stored with other answers ({old}; these give {new}). Nothing was "
        "stored. Choose another name, or use --replace (in Python, replace=True)."
    )
