"""Choose the runs that two names stand for, so that they differ only in what the user named."""

import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import OWN_HEAD
from fsl_tui.core.specs.runs import RunKey
from fsl_tui.storage.reading import RunState
from fsl_tui.study.results.contests.contenders import Column, Contender, clashes
from fsl_tui.study.results.contests.filters import Filters
from fsl_tui.study.results.contests.pairing import Pairs, pairs
from fsl_tui.study.results.contests.sides import parse_side, spelt_out

_OF_EPISODES = ("test_queries", "imbalance")
_MOST_LISTED = 8


@dataclass(frozen=True)
class Match:
    ours: Contender
    theirs: Contender

    @property
    def named(self) -> set[str]:
        """What they may differ in."""
        return {*self.ours.named, *self.theirs.named}

    @cached_property
    def columns(self) -> dict[Column, Pairs]:
        found = {own: pairs(self.ours, self.theirs, own) for own in self.ours.entries}
        found = {column: own for column, own in found.items() if own}
        return {column: own for column, own in found.items() if not column.is_superseded(found)}

    @cached_property
    def paired(self) -> list[Contender]:
        """Both, with only the runs that have a counterpart."""
        found = [pair for own in self.columns.values() for pair in own.values()]
        sides = enumerate((self.ours, self.theirs))
        return [replace(own, runs=[item for pair in found for item in pair[n]]) for n, own in sides]

    @property
    def unlike(self) -> list[str]:
        """The keys of `Contender.kind` in which they differ."""
        return clashes(self.ours.kind, self.theirs.kind)

    @cached_property
    def other_budget(self) -> dict[str, tuple[object, object]]:
        """The options that they ran with different values of."""
        ours, theirs = self.ours.conditions, self.theirs.conditions
        found = {name: (ours[name], theirs[name]) for name in clashes(ours, theirs)}
        for own in self.columns.values() if self.ours.weights and self.theirs.weights else ():
            one, other = (side[0].key.setting.image_size for side in next(iter(own.values())))
            found |= {"image_size": (one, other)} if one != other else {}
        return found

    @property
    def is_fair(self) -> bool:
        allowed = "setting" in self.named and not set(_OF_EPISODES) & set(self.other_budget)
        return bool(self.columns) and (allowed or not self.other_budget)


def matches(runs: Sequence[RunState], a: str, b: str, filters: Filters) -> list[Match]:
    """Of one kind, at each budget where they can be compared: the one with the most pairs first.

    The kind is chosen before the budget, so that an unfair pair is refused and not replaced by another kind.
    """
    sides = [parse_side(typed, runs, filters) for typed in (a, b)]
    named = sides[0].named | sides[1].named
    found = [
        Match(ours, theirs)
        for ours, theirs in product(*(side.contenders(runs, "weights" in named) for side in sides))
        if {item.run.job_id for item in ours.runs} != {item.run.job_id for item in theirs.runs}
        or ours.learner != theirs.learner
    ]
    if not found or (sides[0].learners == sides[1].learners and not named):
        raise InputError(f"{a} and {b} are the same runs. Name two, such as proto and proto/ridge.")

    def oddness(match: Match) -> tuple[object, ...]:
        heads = [own.learner.head for own in (match.ours, match.theirs)]
        usual = tuple(map(sum, zip(match.ours.usualness, match.theirs.usualness, strict=True)))
        unnamed = len(set(match.unlike) - named)
        return unnamed, len(match.unlike), usual, heads[0] != heads[1], -heads.count(OWN_HEAD)

    def size(match: Match) -> tuple[int, ...]:
        runs = sum(len(ours) for own in match.columns.values() for ours, _ in own.values())
        return -len(match.other_budget), runs, match.ours.runs[-1].run.id, match.theirs.runs[-1].run.id

    least = min(map(oddness, found))
    found = sorted((match for match in found if oddness(match) == least), key=size, reverse=True)
    if (fair := [match for match in found if match.is_fair]) and named.issuperset(fair[0].unlike):
        for typed, names in (
            (a, {str(m.ours.learner) for m in fair}),
            (b, {str(m.theirs.learner) for m in fair}),
        ):
            if len(names) > 1:
                raise InputError(f"{typed} has several heads. Choose one of {', '.join(sorted(names))}.")
        return fair
    nearest = (fair or found)[0]
    raise InputError(" ".join([f"{a} and {b} can't be compared.", *_obstacles(nearest, a, b)]))


def _obstacles(match: Match, a: str, b: str) -> Iterator[str]:
    both = match.ours, match.theirs
    unlike = [name for name in match.unlike if name not in match.named]
    if unlike:
        ours, theirs = (", ".join(own.kind[name] for name in unlike) for own in both)
        yield f"{a} has {ours}, and {b} has {theirs}."
    budget = {} if match.is_fair else match.other_budget
    for name, values in budget.items():
        option = "--set imbalance" if name == "imbalance" else f"--{name.replace('_', '-')}"
        ours, theirs = (str(value or ("paper" if name == "protocol" else "unset")) for value in values)
        yield f"{option} is {ours} for {a} and {theirs} for {b}."
    if not match.columns:
        yield _nothing_shared(match, a, b)
    if not match.columns or set(_OF_EPISODES) & set(budget):
        yield "So they have no episode in common. Queue one again with the other's options."
    else:
        words = [*unlike, *match.named, *["setting"] * bool(budget)]
        names = shlex.join(spelt_out(own, words) for own in both)
        yield f"Queue one again with the other's options. To compare them as they are, name {names}."


def _nothing_shared(match: Match, a: str, b: str) -> str:
    """The first thing in which no run of one is like any of the other."""
    facets: dict[str, Callable[[RunKey], object]] = {
        "target": lambda run: str(run.target),
        "version of the target": lambda run: f"{run.target} {run.target.contents[0][:8]}",
        "task": lambda run: f"{run.setting.n_way}-way {run.setting.k_shot}-shot",
        "draw of episodes": lambda run: (
            f"versions of one image {'apart' if run.setting.versions_apart else 'mixed'}"
        ),
        "seed": lambda run: run.seed,
        "source": lambda run: str(run.source),
    }
    ours, theirs = ([item.key for item in own.runs if item.score] for own in (match.ours, match.theirs))
    for number, (noun, facet) in enumerate(facets.items(), 1):
        so_far = list(facets.values())[:number]
        places = [{tuple(each(run) for each in so_far) for run in own} for own in (ours, theirs)]
        if not (shared := places[0] & places[1]):
            one, other = (_some({str(facet(run)) for run in own}) for own in (ours, theirs))
            return f"They share no {noun}: {a} has {one}, and {b} has {other}."
        ours, theirs = ([r for r in own if tuple(f(r) for f in so_far) in shared] for own in (ours, theirs))
    return "Their sources have the same names but different images."


def _some(names: Collection[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(sorted(names)[:_MOST_LISTED]) + f" and {count(more, 'other')}" * (more > 0)
