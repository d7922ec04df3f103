"""Choose the runs that a figure averages, so that everything it compares rests on the same places.

A *place* is a RunKey with a source, but with no strategy or recipe. A *task* is a place without its data.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from typing import Any

import pandas as pd

from fsl_tui.core.specs.choices import Arch, Regime
from fsl_tui.core.specs.runs import DataName, LearnerName, RunKey, Setting
from fsl_tui.core.specs.study import Study
from fsl_tui.storage.reading import RunState
from fsl_tui.storage.tables import State
from fsl_tui.study.results import repeating
from fsl_tui.study.results.budgets import Kind, Runs
from fsl_tui.study.results.labels import data_label
from fsl_tui.study.results.means import grouped, percent

# What a figure may compare, with the paper's values.
_PAPERS_VALUES: dict[str, Sequence[Any]] = {"arch": tuple(Arch), "way": (5, 20), "shot": (1, 5, 10)}
_NO_DATA = DataName((), (), generated=False)
_COLUMNS = [
    *("arch", "way", "shot", "seed", "run", "kind", "strategy", "ida", "target", "source", "regime"),
    *("accuracy", "delta_acc", "over_untrained", "ida_gain"),
]


@dataclass(frozen=True)
class LeftOut:
    """Numbers of places."""

    infeasible: int = 0
    unmatched: int = 0  # for want of a counterpart at each value of what is compared
    incomplete: int = 0


@dataclass(frozen=True)
class Selection:
    """Every kind has the same places in `runs`. Without a finished OOD-PT run, it is empty."""

    runs: list[RunState]
    lacking: list[Study]  # these would complete it
    across: Sequence[str] = ()
    left_out: LeftOut = LeftOut()

    def of(self, kind: Kind) -> list[RunState]:
        return [item for item in self.runs if Kind.of(item.key) == kind]

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row a run, with accuracy in percent and gains in points."""
        return pd.DataFrame(map(_row, self.runs), columns=_COLUMNS)


def select(
    runs: Runs, kinds: Sequence[Kind], in_domain: bool = False, across: Sequence[str] = ()
) -> Selection:
    """The largest grid of targets and single sources that is finished for every one of `kinds`.

    `across` names what a figure compares: arch, way or shot. Each of their values gets the same runs.
    """
    known = [item.key for item in runs.averaged]
    singles = [run for run in known if run.source and not run.source.is_pool] or [r.in_domain for r in known]
    tasks = sorted(set(map(_task, singles)), key=lambda task: tuple(_facets(task).values()))
    targets, sources = {run.target for run in singles}, {run.source for run in singles if run.source}
    wanted = _places(tasks, targets, sources, in_domain, singles)
    lacking = [run for kind in kinds for run in map(kind.at, wanted) if not runs.is_settled(run)]
    others = [kind.at(place) for kind in kinds for place in _counterparts(wanted, across)]
    studies = _studies([*lacking, *others], sources)
    unsettled = {replace(run, variant=None, recipe=None) for run in lacking}
    settled = [place for place in wanted if place not in unsettled]
    whole = _largest_grid(settled, in_domain)
    # A small grid that has every network says more of networks than a large one that has a single one.
    places = _largest_grid(_matched(settled, across), in_domain) or whole
    feasible = [p for p in places if all(runs.by_key[kind.at(p)].state is State.DONE for kind in kinds)]
    matched = _matched(feasible, across)
    if not any(place.regime is Regime.OOD_PT for place in matched):
        return Selection([], studies)
    left_out = LeftOut(
        infeasible=len(places) - len(feasible),
        unmatched=len(feasible) - len(matched) + len(set(whole) - set(places)),
        incomplete=len(wanted) - len({*places, *whole}),
    )
    return Selection([runs.by_key[kind.at(p)] for kind in kinds for p in matched], studies, across, left_out)


def _row(item: RunState) -> dict[str, object]:
    run, gains = item.key, item.comparison
    assert item.score and gains and run.source
    return _facets(run) | {
        "run": item,
        "kind": Kind.of(run),
        "strategy": str(run.variant),
        "ida": run.ida,
        "target": data_label(run.target),
        "source": data_label(run.source),
        "regime": run.regime,
        "accuracy": percent(item.score).mean,
        "delta_acc": gains.delta_acc,
        "over_untrained": gains.delta_acc_untrained,
        "ida_gain": gains.ida_gain,
    }


def _facets(run: RunKey) -> dict[str, Any]:
    return {"arch": str(run.learner), "way": run.setting.n_way, "shot": run.setting.k_shot, "seed": run.seed}


def _with(run: RunKey, facet: str, value: Any) -> RunKey:
    if facet == "arch":
        return replace(run, learner=LearnerName(value))
    return replace(run, setting=_setting_with(run.setting, {"way": "n_way", "shot": "k_shot"}[facet], value))


@cache
def _setting_with(setting: Setting, field: str, value: int | None) -> Setting:
    return setting.model_copy(update={field: value})


def _task(run: RunKey) -> RunKey:
    return replace(run.untrained, target=_NO_DATA, setting=_setting_with(run.setting, "versions_apart", None))


def _places(
    tasks: Iterable[RunKey],
    targets: Collection[DataName],
    sources: Collection[DataName],
    in_domain: bool,
    known: Iterable[RunKey],
) -> list[RunKey]:
    """Each target has the kind of draw that its `known` runs have."""
    apart = {run.target: run.setting.versions_apart for run in known}
    pairs = [(t, s) for t in sorted(targets) for s in sorted({*sources, t}) if in_domain or s != t]
    return [
        replace(task, target=t, source=s, setting=_setting_with(task.setting, "versions_apart", apart[t]))
        for task, (t, s) in itertools.product(tasks, pairs)
    ]


def _studies(lacking: list[RunKey], sources: Collection[DataName]) -> list[Study]:
    """With ID-PT added where that is shorter: a grid without its diagonal takes a study a target."""
    diagonal = [run.in_domain for run in lacking if run.target in sources]
    return min(repeating.studies(lacking), repeating.studies(lacking + diagonal), key=len)


def _counterparts(places: Sequence[RunKey], across: Sequence[str]) -> list[RunKey]:
    """Where a figure compares one thing and only one value was run, the places at the paper's others."""
    if len(across) != 1 or len(known := {_facets(place)[across[0]] for place in places}) != 1:
        return []
    if across[0] == "arch" and not places[0].learner.is_papers:
        return []  # the paper's networks would never share its figures
    others = [value for value in _PAPERS_VALUES[across[0]] if value not in known]
    return [_with(place, across[0], value) for value in others for place in places]


def _matched(places: Sequence[RunKey], across: Sequence[str]) -> list[RunKey]:
    """Those that have a counterpart at every value of what is compared, or at as many as any has."""

    def rest(place: RunKey) -> RunKey:
        return reduce(lambda run, facet: _with(run, facet, _PAPERS_VALUES[facet][0]), across, place)

    values = {
        shared: frozenset(tuple(_facets(place)[facet] for facet in across) for place in own)
        for shared, own in grouped(places, rest).items()
    }
    tally = Counter(values.values())
    fullest = max(tally, key=lambda own: (len(own), tally[own]), default=None)
    return [place for place in places if values[rest(place)] == fullest]


def _largest_grid(settled: Sequence[RunKey], in_domain: bool) -> list[RunKey]:
    """Targets x sources, with every task in which all of those pairs are settled."""
    has: dict[RunKey, dict[DataName, set[DataName]]] = {}
    for place in settled:
        assert place.source
        columns = has.setdefault(_task(place), {})
        columns.setdefault(place.target, set() if in_domain else {place.target}).add(place.source)

    def targets_with(task: RunKey, sources: frozenset[DataName]) -> frozenset[DataName]:
        return frozenset(target for target, own in has[task].items() if own >= sources | {target})

    options = (
        (targets_with(task, sources), sources)
        for task, columns in has.items()
        for sources in dict.fromkeys(
            frozenset(own - left) for t, own in columns.items() for left in (set(), {t})
        )
    )
    nothing = frozenset[DataName](), frozenset[DataName]()
    targets, sources = max(options, key=lambda o: sum(len(o[1] - {t}) for t in o[0]), default=nothing)
    return _places(
        (task for task in has if targets_with(task, sources) >= targets), targets, sources, in_domain, settled
    )
