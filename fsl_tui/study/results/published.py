"""The published networks' runs and the outside scores, alone or beside a heatmap's column."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.runs import RunKey, Setting
from fsl_tui.core.statistics import Estimate
from fsl_tui.storage.db.reading import Machine, RunState
from fsl_tui.storage.db.tables import State
from fsl_tui.study.results.labels import learner_label
from fsl_tui.study.results.notes import machines_of
from fsl_tui.study.results.pairing import over_seeds
from fsl_tui.study.results.run_table import Figure, RunTable, grouped, percent

# These decide how our networks are trained, and change no published row.
_TRAINING = {"pretrain_episodes", "adapt_episodes", "adapt_steps", "train_queries", "episodes_per_update"}


@dataclass(frozen=True)
class PublishedRow:
    """One network on one target."""

    name: str  # such as dinov2-small
    target: str
    training_overlap: str | None  # a sentence on whether its training data may hold the target
    runs: tuple[RunState, ...]  # one for each seed, in any state

    @property
    def accuracy(self) -> Estimate | None:
        """The accuracy in percent, over the seeds that are finished."""
        return over_seeds(map(Figure.ACCURACY.of, self.runs))


@dataclass(frozen=True)
class Reference:
    """A published network, or outside scores, on the test episodes of a heatmap's column."""

    accuracy: float | None  # percent, over the seeds that it has finished
    state: State  # of its first run
    complete: bool  # whether it has all of the column's seeds
    overlap: str | None
    regime: Regime
    machines: frozenset[Machine]


def rows_of(runs: Iterable[RunState]) -> list[PublishedRow]:
    """Group one setting's published runs and outside scores into rows, in the order of queueing."""
    groups = grouped(runs, lambda run: (run.key.learner, row_name(run), run.run.target, run.run.image_view))
    return [
        PublishedRow(name, target, seeds[0].run.training_overlap, tuple(seeds))
        for (_, name, target, _), seeds in groups.items()
    ]


def row_name(run: RunState) -> str:
    """Return a row's name. It lacks a published network's head, which is always that of the heatmap."""
    learner = run.key.learner
    return learner_label(learner, run.transductive) if run.key.regime is Regime.OUTSIDE else learner.backbone


def runs_beside(column: RunTable, published: RunTable) -> dict[str, RunTable]:
    """Select, for each network, one run for each seed of a column, with its head and test episodes.

    A run may come from a setting that differs only in training. Outside scores need only have the episodes.
    Among several, a finished run wins, then one that was tested like the column, and then the latest.
    """
    ours, seeds = column[0].key, column.values("seed")
    fitting = published.where(
        lambda key: key.target == ours.target and key.seed in seeds and _fits(key, ours)
    )

    def preference(run: RunState) -> tuple[bool, bool]:
        return bool(run.score), _tested_alike(run.key.setting, ours.setting)

    return {
        name: published.subset({run.key.seed: run for run in sorted(runs, key=preference)}.values())
        for name, runs in grouped(fitting, row_name).items()
    }


def references(column: RunTable, published: RunTable) -> dict[str, Reference]:
    """Return, by name, the published networks and outside scores that belong beside a column."""
    return {
        name: Reference(
            accuracy=accuracy_on_episodes_of(column[0].key, runs),
            state=runs[0].state,
            complete=len(runs.finished) == len(column.values("seed")),
            overlap=runs[0].run.training_overlap,
            regime=runs[0].key.regime,
            machines=machines_of(runs),
        )
        for name, runs in runs_beside(column, published).items()
    }


def accuracy_on_episodes_of(key: RunKey, frozen: RunTable) -> float | None:
    """Return the finished `frozen` runs' mean accuracy in percent, on only the episodes that `key` has."""
    wanted = key.setting.adapt_episodes if key.ida else key.setting.test_episodes
    accuracies, longer = [], []
    for run in frozen:
        if run.score and (key.ida or run.score.n_episodes > wanted):
            longer.append(run)
        elif run.score:  # its stored mean is of the same episodes
            accuracies.append(percent(run.score).mean)
    accuracies += [100 * float(episodes[:wanted].mean()) for episodes in frozen.subset(longer).episodes()]
    return fmean(accuracies) if accuracies else None


def _fits(row: RunKey, ours: RunKey) -> bool:
    if row.regime is Regime.OUTSIDE:
        return (
            row.setting.task == ours.setting.task and row.setting.test_episodes >= ours.setting.test_episodes
        )
    return _head(row) == _head(ours) and _tested_alike(row.setting, ours.setting)


def _head(key: RunKey) -> tuple[str, str]:
    return key.learner.head, key.learner.head_tuning


def _tested_alike(first: Setting, second: Setting) -> bool:
    return first == second or first.model_dump(exclude=_TRAINING) == second.model_dump(exclude=_TRAINING)
