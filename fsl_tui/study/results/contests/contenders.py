"""What `compare` and `table` set against each other: a learner, trained and adapted in one way."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property, lru_cache

from fsl_tui.core.specs.choices import Recipe, Regime, Strategy
from fsl_tui.core.specs.runs import DataName, LearnerName, RunKey, Setting, Variant
from fsl_tui.storage.reading import RunState
from fsl_tui.storage.tables import State
from fsl_tui.study.results.labels import data_label
from fsl_tui.study.results.means import grouped


class Weights(StrEnum):
    """Where a network's weights come from. Unless the user chooses, the first that has runs is used."""

    OOD_PT = "ood_pt"  # the mean over single other sources
    POOLS = "pools"
    ID_PT = "id_pt"
    NO_PT = "no_pt"
    UNTRAINED = "untrained"

    @classmethod
    def of(cls, run: RunKey) -> "Weights | None":
        """None for published rows and outside scores, which we didn't train."""
        if run.regime is Regime.OOD_PT and run.source and run.source.is_pool:
            return cls.POOLS
        return _WEIGHTS.get(run.regime)

    @property
    def label(self) -> str:
        return _LABELS[self]


_WEIGHTS = {str(own): own for own in Weights}
_LABELS = dict(zip(Weights, ("OOD-PT", "pools", "ID-PT", "No-PT", "Untrained"), strict=True))
BASELINES = (Weights.NO_PT, Weights.UNTRAINED)


@dataclass(frozen=True, order=True)
class Column:
    """One target at one way and shot."""

    target: DataName
    way: int
    shot: int
    versions_apart: bool = False  # with and without it, the episodes differ

    @property
    def task(self) -> str:
        return f"{self.way}-way {self.shot}-shot"

    def __str__(self) -> str:
        return f"{data_label(self.target)} {self.task}"

    def is_superseded(self, columns: Collection["Column"]) -> bool:
        """Whether `columns` has the same target and task, on episodes that keep versions apart."""
        return not self.versions_apart and replace(self, versions_apart=True) in columns


Conditions = Mapping[str, object]  # by the name of a Setting's field
Entry = dict[int, dict[DataName | None, RunState]]  # a column's finished runs, by seed and source


@dataclass(frozen=True, eq=False)
class Contender:
    learner: LearnerName
    weights: Weights | None
    variant: Variant | None
    recipe: str | None
    conditions: Conditions
    runs: Sequence[RunState] = field(repr=False)  # in any state, the latest last
    named: Collection[str] = ()  # what the user chose for it alone, as in sides.Side

    @cached_property
    def entries(self) -> dict[Column, Entry]:
        """A job that is in several settings counts once, with as many episodes as it has anywhere."""
        found: dict[Column, Entry] = {}
        finished = (item for item in self.runs if item.score)
        for column, own in sorted(grouped(finished, lambda item: column_of(item.key)).items()):
            size = own[-1].key.setting.image_size  # the standard protocol has one for each target
            for item in sorted(own, key=_order):
                if item.key.setting.image_size == size or self.weights is None:
                    found.setdefault(column, {}).setdefault(item.key.seed, {})[item.key.source] = item
        return found

    @property
    def finished(self) -> list[RunState]:
        return [item for entry in self.entries.values() for own in entry.values() for item in own.values()]

    @cached_property
    def unfinished(self) -> int:
        """Its runs that are queued, running, failed or cancelled."""
        places = {_place(item.key) for item in self.runs if item.state is not State.INFEASIBLE}
        return len(places - {_place(item.key) for item in self.runs if item.score})

    @property
    def transductive(self) -> bool:
        return any(item.transductive for item in self.runs)

    @property
    def kind(self) -> dict[str, str]:
        """How it was trained and adapted, in words. What doesn't apply to it is left out."""
        words = {"weights": self.weights.label} if self.weights else {}
        if self.variant:
            adapted = f"with IDA ({self.recipe} recipe)" if self.recipe else "no IDA"
            words |= {"strategy": str(self.variant), "recipe": adapted}
        elif self.recipe not in (None, Recipe.PAPER):
            words["weights"] += f" ({self.recipe} recipe)"
        return words

    @property
    def sources(self) -> list[str]:
        return sorted({data_label(item.key.source) for item in self.runs if item.score and item.key.source})

    @property
    def averages_sources(self) -> bool:
        return self.weights in (Weights.OOD_PT, Weights.POOLS) and "source" not in self.named

    @property
    def setting_id(self) -> int:
        return self.runs[-1].run.setting_id

    @property
    def usualness(self) -> tuple[int, ...]:
        """The lowest is what a bare name means: OOD-PT, frozen and supervised."""
        return (
            list(Weights).index(self.weights) if self.weights else 0,
            [None, *Recipe, self.recipe].index(self.recipe),
            list(Strategy).index(self.variant.strategy) if self.variant else 0,
        )


def contenders(runs: Iterable[RunState], named: Collection[str] = ()) -> list[Contender]:
    """Those with a finished run, in the order in which they were first queued."""

    def identity(item: RunState) -> tuple[LearnerName, Weights | None, Variant | None, str | None, object]:
        run = item.key
        return run.learner, Weights.of(run), run.variant, run.recipe, tuple(conditions(run).items())

    return [
        Contender(*alike[:-1], conditions(own[0].key), own, named)
        for alike, own in grouped(runs, identity).items()
        if any(item.score for item in own)
    ]


def column_of(run: RunKey) -> Column:
    return Column(run.target, run.setting.n_way, run.setting.k_shot, bool(run.setting.versions_apart))


def conditions(run: RunKey) -> Conditions:
    """All of its setting that a run's accuracy depends on, but the way and the shot.

    The numbers of episodes aren't among them, since a shorter run has the first episodes of a longer one.
    """
    return _conditions(run.setting, Weights.of(run) is not None, bool(run.source), bool(run.recipe))


@lru_cache(1024)
def _conditions(setting: Setting, ours: bool, pretrained: bool, adapted: bool) -> Conditions:
    names = ["test_queries", "imbalance", *["adapt_steps"] * adapted]
    names += ["pretrain_episodes", "train_queries", "episodes_per_update", "protocol"] * pretrained
    names += ["image_size"] * (ours and not setting.protocol)
    return {name: getattr(setting, name) for name in names}


def budget(setting: Setting) -> Conditions:
    """All that any run in this setting may depend on."""
    return _conditions(setting, ours=True, pretrained=True, adapted=True)


def clashes(ours: Conditions, theirs: Conditions) -> list[str]:
    """The conditions that both depend on, and differ in."""
    return [name for name, value in ours.items() if theirs.get(name, value) != value]


def _order(item: RunState) -> tuple[int, str, int]:
    """The same in every workspace, so that sums round alike."""
    return item.key.seed, str(item.key.source), item.score.n_episodes if item.score else 0


def _place(run: RunKey) -> tuple[object, ...]:
    return column_of(run), run.seed, run.source
