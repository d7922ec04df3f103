"""`compare`: whether one method beats another, by paired tests on runs that differ only in what was named."""

import math
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from itertools import chain, product
from statistics import fmean

from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.base import MAX_EPISODES
from fsl_tui.core.specs.choices import OWN_HEAD
from fsl_tui.core.specs.runs import RunKey
from fsl_tui.core.specs.study import MAX_SEEDS
from fsl_tui.core.statistics import Estimate, across_seeds, episodes_factor, holm, seeds_needed
from fsl_tui.storage.db.reading import RunState
from fsl_tui.study.results.labels import task_label
from fsl_tui.study.results.method_names import parse_side, spelt_out
from fsl_tui.study.results.methods import Filters, MethodRuns, clashes, paired_runs
from fsl_tui.study.results.notes import machine_notes, machines_of
from fsl_tui.study.results.pairing import over_draws, paired_differences, sample_accuracy
from fsl_tui.study.results.run_table import ReadEpisodes, RunTable, TargetTask

LEVEL = 0.05
ALL = "all"  # in place of a target
_EPISODE_CONDITIONS = {"test_queries", "imbalance"}  # runs that differ in these share no episode
_MOST_LISTED = 8


@dataclass(frozen=True)
class Match:
    """Two methods that the two typed names may mean. `ours` is A, and `theirs` is B."""

    ours: MethodRuns
    theirs: MethodRuns

    @property
    def named(self) -> set[str]:
        """The choices that the user named, in which the two may differ."""
        return {*self.ours.named, *self.theirs.named}

    @property
    def differences(self) -> list[str]:
        """The keys of `MethodRuns.kind` in which the two differ."""
        return clashes(self.ours.kind, self.theirs.kind)

    @cached_property
    def tasks(self) -> dict[TargetTask, list[list[RunState]]]:
        """Both sides' paired runs, for each task that has some."""
        tasks = {
            task: sides for task in self.ours.entries if (sides := paired_runs(self.ours, self.theirs, task))
        }
        return {task: sides for task, sides in tasks.items() if not task.is_superseded(tasks)}

    @cached_property
    def paired(self) -> list[MethodRuns]:
        """Both methods, with only the runs that have a counterpart."""
        return [
            replace(method, runs=[run for sides in self.tasks.values() for run in sides[index]])
            for index, method in enumerate((self.ours, self.theirs))
        ]

    @cached_property
    def other_budget(self) -> dict[str, tuple[object, object]]:
        """The options that the two ran with different values of, with both values."""
        ours, theirs = self.ours.conditions, self.theirs.conditions
        options = {name: (ours[name], theirs[name]) for name in clashes(ours, theirs)}
        if self.ours.weights and self.theirs.weights:  # the standard protocol has a size for each target
            for sides in self.tasks.values():
                first, second = (runs[0].key.setting.image_size for runs in sides)
                if first != second:
                    options["image_size"] = first, second
        return options

    @property
    def is_fair(self) -> bool:
        """Whether they share episodes, and have one budget or settings that the user named."""
        allowed = "setting" in self.named and _EPISODE_CONDITIONS.isdisjoint(self.other_budget)
        return bool(self.tasks) and (allowed or not self.other_budget)


class ComparisonVerdict(StrEnum):
    """How A did against B."""

    BETTER = "better"
    WORSE = "worse"
    OPEN = "open"
    SAME = "same"  # in every episode


@dataclass(frozen=True)
class ComparisonRow:
    """A minus B in points, on one target and task."""

    column: TargetTask | None  # None for the mean over all of them
    accuracies: tuple[float, float]  # in percent, on the paired episodes
    estimate: Estimate
    p_value: float | None  # corrected for the number of rows, except in the mean
    episodes: int  # of one run
    level: float  # which the uncorrected p-value would have to be under

    @property
    def verdict(self) -> ComparisonVerdict:
        if self.estimate.mean == 0 and self.estimate.ci95 == 0:
            return ComparisonVerdict.SAME
        if self.p_value is None or self.p_value >= LEVEL:
            return ComparisonVerdict.OPEN
        return ComparisonVerdict.BETTER if self.estimate.mean > 0 else ComparisonVerdict.WORSE

    @property
    def more_seeds(self) -> int | None:
        """The number of further seeds that would settle an open verdict, if any number would."""
        needed = self.verdict is ComparisonVerdict.OPEN and seeds_needed(self.estimate, self.level, MAX_SEEDS)
        return needed - self.estimate.seeds if needed else None

    @property
    def more_episodes(self) -> int | None:
        """The number of further episodes in each run that would settle an open verdict, if any would."""
        factor = self.verdict is ComparisonVerdict.OPEN and episodes_factor(self.estimate, self.level)
        needed = math.ceil(min(factor * self.episodes, MAX_EPISODES + 1)) if factor else 0
        return needed - self.episodes if self.episodes < needed <= MAX_EPISODES else None


@dataclass(frozen=True)
class MethodComparison:
    match: Match
    rows: list[ComparisonRow]  # one for each target and task
    overall: ComparisonRow
    other_settings: list[int]  # at whose budgets the two can be compared too

    @property
    def mixed(self) -> list[str]:
        """The note that the paired runs are from several devices or number formats, if they are."""
        return machine_notes(machines_of(run for side in self.match.paired for run in side.runs))

    def records(self) -> Iterator[dict[str, object]]:
        """Yield each row and then their mean, with accuracies and differences as fractions."""
        for row in (*self.rows, self.overall):
            column, estimate = row.column, row.estimate
            mean, width = estimate.mean / 100, estimate.ci95
            yield {
                "target": str(column.target) if column else ALL,
                "n_way": column and column.way,
                "k_shot": column and column.shot,
                "difference": mean,
                "low": None if width is None else mean - width / 100,
                "high": None if width is None else mean + width / 100,
                "p_value": row.p_value,
                "p_uncorrected": estimate.p_value,
                "verdict": str(row.verdict),
                "more_seeds": row.more_seeds,
                "more_episodes": row.more_episodes,
                "accuracy_a": row.accuracies[0] / 100,
                "accuracy_b": row.accuracies[1] / 100,
                "seeds": estimate.seeds,
                "episodes": row.episodes,
            }


def compare(
    runs: Sequence[RunState], read: ReadEpisodes, a: str, b: str, filters: Filters | None = None
) -> MethodComparison:
    """Compare two methods, named as users type them. Refuse runs that can't be compared fairly."""
    match, *other_matches = _fair_matches(runs, a, b, filters or Filters())
    table = RunTable.of(runs, read)
    samples = [table.subset(side.runs).sample() for side in match.paired]
    differences = paired_differences(*samples)
    draws = {task: [draw for draw in differences if draw[0] == task] for task in match.tasks}
    estimates = {task: across_seeds([differences[draw] for draw in draws[task]]) for task in draws}
    tested = {task: p for task, estimate in estimates.items() if (p := estimate.p_value) is not None}
    corrected = dict(zip(tested, holm(list(tested.values())), strict=True))
    level = LEVEL / max(1, sum(p >= LEVEL for p in corrected.values()))

    def row(task: TargetTask, estimate: Estimate) -> ComparisonRow:
        ours, theirs = (
            sample_accuracy({draw: sample[draw][: differences[draw].n] for draw in draws[task]})
            for sample in samples
        )
        episodes = estimate.n // estimate.seeds
        return ComparisonRow(task, (ours, theirs), estimate, corrected.get(task), episodes, level)

    rows = [row(task, estimate) for task, estimate in estimates.items()]
    mean = over_draws(differences)
    ours, theirs = map(fmean, zip(*(row.accuracies for row in rows), strict=True))
    overall = ComparisonRow(
        None, (ours, theirs), mean, mean.p_value, min(row.episodes for row in rows), LEVEL
    )
    other_methods = chain(*((other.ours, other.theirs) for other in other_matches))
    settings = {method.setting_id for method in other_methods if method.weights}
    return MethodComparison(
        match, rows, overall, sorted(settings - {match.ours.setting_id, match.theirs.setting_id})
    )


def _fair_matches(runs: Sequence[RunState], a: str, b: str, filters: Filters) -> list[Match]:
    """Return a match for each budget at which the two can be compared, the one with the most pairs first.

    The weights, strategy and recipe are chosen before the budget. So an unfair pair is refused, and not
    silently replaced by a fair pair of another kind.
    """
    sides = [parse_side(typed, runs, filters) for typed in (a, b)]
    named = sides[0].named | sides[1].named
    candidates = [
        Match(ours, theirs)
        for ours, theirs in product(*(side.methods(runs, baselines="weights" in named) for side in sides))
        if {run.run.job_id for run in ours.runs} != {run.run.job_id for run in theirs.runs}
        or ours.learner != theirs.learner
    ]
    if not candidates or (sides[0].learners == sides[1].learners and not named):
        raise InputError(f"{a} and {b} are the same runs. Name two, such as proto and proto/ridge.")

    def unlikeliness(match: Match) -> tuple[object, ...]:
        heads = [method.learner.head for method in (match.ours, match.theirs)]
        usualness = tuple(map(sum, zip(match.ours.usualness, match.theirs.usualness, strict=True)))
        unnamed = len(set(match.differences) - named)
        return unnamed, len(match.differences), usualness, heads[0] != heads[1], -heads.count(OWN_HEAD)

    def size(match: Match) -> tuple[int, ...]:
        pairs = sum(len(ours) for ours, _ in match.tasks.values())
        return -len(match.other_budget), pairs, match.ours.runs[-1].run.id, match.theirs.runs[-1].run.id

    least = min(map(unlikeliness, candidates))
    likeliest = sorted(
        (match for match in candidates if unlikeliness(match) == least), key=size, reverse=True
    )
    fair = [match for match in likeliest if match.is_fair]
    if not fair or not named.issuperset(fair[0].differences):
        obstacles = _obstacles((fair or likeliest)[0], a, b)
        raise InputError(" ".join([f"{a} and {b} can't be compared.", *obstacles]))
    for typed, methods in ((a, [match.ours for match in fair]), (b, [match.theirs for match in fair])):
        if len(names := {str(method.learner) for method in methods}) > 1:
            raise InputError(f"{typed} has several heads. Choose one of {', '.join(sorted(names))}.")
    return fair


def _obstacles(match: Match, a: str, b: str) -> Iterator[str]:
    """Yield sentences on why two methods can't be compared, and on what to do about it."""
    methods = match.ours, match.theirs
    unnamed = [name for name in match.differences if name not in match.named]
    if unnamed:
        ours, theirs = (", ".join(method.kind[name] for name in unnamed) for method in methods)
        yield f"{a} has {ours}, and {b} has {theirs}."
    budget = {} if match.is_fair else match.other_budget
    for name, values in budget.items():
        option = "--set imbalance" if name == "imbalance" else f"--{name.replace('_', '-')}"
        ours, theirs = (str(value or ("paper" if name == "protocol" else "unset")) for value in values)
        yield f"{option} is {ours} for {a} and {theirs} for {b}."
    if not match.tasks:
        yield _why_nothing_is_shared(match, a, b)
    if not match.tasks or _EPISODE_CONDITIONS.intersection(budget):
        yield "So they have no episode in common. Queue one again with the other's options."
    else:
        words = [*unnamed, *match.named, *(["setting"] if budget else [])]
        names = shlex.join(spelt_out(method, words) for method in methods)
        yield f"Queue one again with the other's options. To compare them as they are, name {names}."


# What two runs must share to be paired, in the order in which a lack is reported.
_PAIRED_ON: dict[str, Callable[[RunKey], str]] = {
    "target": lambda key: str(key.target),
    "version of the target": lambda key: f"{key.target} {key.target.contents[0][:8]}",
    "task": lambda key: task_label(key.setting),
    "draw of episodes": lambda key: (
        f"versions of one image {'apart' if key.setting.versions_apart else 'mixed'}"
    ),
    "seed": lambda key: str(key.seed),
    "source": lambda key: str(key.source),
}


def _why_nothing_is_shared(match: Match, a: str, b: str) -> str:
    """Name the first of `_PAIRED_ON` that leaves the two methods without a run in common."""
    sides = [
        {tuple(describe(run.key) for describe in _PAIRED_ON.values()) for run in method.runs if run.score}
        for method in (match.ours, match.theirs)
    ]
    for index, noun in enumerate(_PAIRED_ON):
        shared = set.intersection(*({run[: index + 1] for run in side} for side in sides))
        if not shared:
            ours, theirs = (_first_few({run[index] for run in side}) for side in sides)
            return f"They share no {noun}: {a} has {ours}, and {b} has {theirs}."
        sides = [{run for run in side if run[: index + 1] in shared} for side in sides]
    return "Their sources have the same names but different images."


def _first_few(names: Collection[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(sorted(names)[:_MOST_LISTED]) + f" and {count(more, 'other')}" * (more > 0)
