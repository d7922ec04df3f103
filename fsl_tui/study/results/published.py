"""The published networks' runs, and the outside scores, that belong beside a heatmap's column."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

from sqlmodel import Session, col

from fsl_tui.core import stats
from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.published import ImageView
from fsl_tui.core.specs.runs import RunKey, Setting
from fsl_tui.core.stats import Accuracies, Estimate
from fsl_tui.storage import reading
from fsl_tui.storage.reading import Machine, RunState
from fsl_tui.storage.tables import Run, State
from fsl_tui.study.results import mixing
from fsl_tui.study.results.labels import learner_label
from fsl_tui.study.results.means import grouped, percent

# These decide how our own networks are trained, and change no published row.
_TRAINING = {"pretrain_episodes", "adapt_episodes", "adapt_steps", "train_queries", "episodes_per_update"}


@dataclass(frozen=True)
class PublishedRow:
    """One network on one target."""

    name: str  # such as dinov2-small
    target: str
    image_view: ImageView
    training_overlap: str | None  # a sentence on whether its training data may hold the target
    runs: tuple[RunState, ...]  # one a seed, in any state

    @property
    def accuracy(self) -> Estimate | None:
        """In percent, over the seeds that are finished."""
        own = [percent(run.score) for run in self.runs if run.score]
        return stats.across_seeds(own) if own else None


def published_rows(
    session: Session, setting_id: int, head: str, target: str | None = None
) -> list[PublishedRow]:
    """Of one target or of all, in the order in which they were queued. `head` is as in LearnerName."""
    wanted = [col(Run.regime) == Regime.PUBLISHED, col(Run.setting_id) == setting_id, col(Run.head) == head]
    return rows_of(reading.runs(session, *wanted, *([col(Run.target) == target] if target else [])))


def rows_of(runs: Iterable[RunState]) -> list[PublishedRow]:
    """Of published runs and outside scores in one setting."""
    groups = grouped(
        runs, lambda item: (item.key.learner, row_name(item), item.run.target, str(item.run.image_view))
    )
    return [
        PublishedRow(name, target, ImageView(view), own[0].run.training_overlap, tuple(own))
        for (_, name, target, view), own in groups.items()
    ]


def row_name(item: RunState) -> str:
    """A published network stands only beside runs with its head, so its name needn't say which."""
    learner = item.key.learner
    return learner_label(learner, item.transductive) if _is_outside(item.key) else learner.backbone


@dataclass(frozen=True)
class Reference:
    """A published network, or outside scores, on the test episodes of some of our runs."""

    accuracy: float | None  # percent, over the seeds that it has finished
    state: State  # of its first run
    complete: bool  # whether it has all of those runs' seeds
    overlap: str | None
    regime: Regime = Regime.PUBLISHED
    machines: frozenset[Machine] = frozenset()


def beside(ours: Collection[RunKey], published: Iterable[RunState]) -> dict[str, dict[int, RunState]]:
    """By network and seed, those with the head and the test episodes of `ours`, which share one column.

    They may come from a setting that differs only in training. Outside scores need only have the episodes.
    A finished run goes before any other, then one that was tested like ours, and then the latest.
    """
    run, seeds = next(iter(ours)), {own.seed for own in ours}
    alike = (
        item
        for item in published
        if item.key.target == run.target and item.key.seed in seeds and _fits(item.key, run)
    )

    def fitness(item: RunState) -> tuple[bool, bool]:
        return bool(item.score), _tested_alike(item.key.setting, run.setting)

    return {
        name: {item.key.seed: item for item in sorted(own, key=fitness)}
        for name, own in grouped(alike, row_name).items()
    }


def references(
    ours: Collection[RunKey], published: Iterable[RunState], episodes: Mapping[int, Accuracies] | None = None
) -> dict[str, Reference]:
    """`episodes` is for the rows that have more of them than `ours`, as all have beside adapted runs."""
    run, seeds = next(iter(ours)), {own.seed for own in ours}
    found = {}
    for name, by_seed in beside(ours, published).items():
        first, *_ = runs = list(by_seed.values())
        known = [accuracy_beside(run, item, episodes or {}) for item in runs if item.score]
        mean = fmean(known) if known else None
        complete = len(known) == len(seeds)
        found[name] = Reference(
            mean,
            first.state,
            complete,
            first.run.training_overlap,
            first.key.regime,
            mixing.machines_of(runs),
        )
    return found


def accuracy_beside(run: RunKey, frozen: RunState, episodes: Mapping[int, Accuracies]) -> float:
    """In percent, that of the finished run `frozen` on the episodes of `run`."""
    assert frozen.score
    wanted = run.setting.adapt_episodes if run.ida else run.setting.test_episodes
    if run.ida or wanted < frozen.score.n_episodes:
        return 100 * float(episodes[frozen.run.job_id][:wanted].mean())
    return percent(frozen.score).mean


def _is_outside(run: RunKey) -> bool:
    return run.regime is Regime.OUTSIDE


def _fits(row: RunKey, run: RunKey) -> bool:
    theirs, ours = row.setting, run.setting
    if _is_outside(row):
        return theirs.task == ours.task and theirs.test_episodes >= ours.test_episodes
    return _head(row) == _head(run) and _tested_alike(theirs, ours)


def _head(run: RunKey) -> tuple[str, str]:
    return run.learner.head, run.learner.head_tuning


def _tested_alike(one: Setting, other: Setting) -> bool:
    return one == other or one.model_dump(exclude=_TRAINING) == other.model_dump(exclude=_TRAINING)
