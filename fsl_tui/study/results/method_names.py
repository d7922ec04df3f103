"""Read and write a method's name as users type it: a learner, then words such as `:contrastive`."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.core.specs.choices import Recipe, Strategy
from fsl_tui.core.specs.published import typed_as
from fsl_tui.core.specs.runs import JOIN, LearnerName
from fsl_tui.storage.db.reading import RunState
from fsl_tui.study.results.labels import learner_names
from fsl_tui.study.results.learner_names import find_learners, find_recipes, known_names
from fsl_tui.study.results.methods import BASELINES, Filters, MethodRuns, Weights, group_by_method

WORDS = f"{', '.join([*Weights, *Strategy])}, clusters=K, frozen, ida, ida=RECIPE, source=NAME or setting=ID"


@dataclass(frozen=True)
class Side:
    """A typed name: one side of a comparison, or one row of a table."""

    typed: str
    learners: set[LearnerName]  # several only for a published or outside network with several heads
    filters: Filters
    named: set[str]  # what its words chose: `weights`, `strategy`, `recipe`, `source` or `setting`

    def methods(self, runs: Sequence[RunState], baselines: bool = False) -> list[MethodRuns]:
        """Return the methods that it may mean. No-PT and Untrained need `baselines`, or to be named."""
        methods = group_by_method(self.filters.apply(runs, self.learners), self.named)
        if not (baselines or self.filters.regimes):
            methods = [method for method in methods if method.weights not in BASELINES]
        if self.named & {"strategy", "recipe", "source"}:
            methods = [method for method in methods if method.variant]
        if not methods:
            names = ", ".join(choices(run for run in runs if run.key.learner in self.learners))
            hint = f"There are finished runs of {names}." if names else "`fsl-tui status` shows its jobs."
            raise InputError(f"{self.typed} has no finished run that matches. {hint}")
        return methods


def parse_side(typed: str, runs: Sequence[RunState], filters: Filters) -> Side:
    """Parse a typed name. For this side, its words override `filters`."""
    name, named = typed.strip(), set[str]()
    stored = {run.run.arch for run in runs}
    while True:
        front, _, word = name.rpartition(":")
        if not front or front.endswith(".py") or name in stored or not (parsed := _parse_word(word, runs)):
            return Side(typed, _find_learners(name, runs), filters, named)
        choice, overrides = parsed
        name, filters = front, filters.model_copy(update=overrides)
        named.add(choice)


def _parse_word(word: str, runs: Sequence[RunState]) -> tuple[str, dict[str, Any]] | None:
    """Return what a word chooses and the filters that it sets, or None if it isn't one of `WORDS`."""
    key, _, value = word.partition("=")
    key = key.lower().replace("-", "_")
    number = int(value) if value.isdecimal() and len(value) < 10 else None
    if not value and key in tuple(Weights):
        return "weights", {"regimes": (Weights(key),)}
    if not value and key in tuple(Strategy):
        return "strategy", {"strategies": (Strategy(key),)}
    if key == "clusters" and number:
        return "strategy", {"clusters": (number,)}
    if key == "ida" or word.lower() == "frozen":
        stored = (run.key.recipe for run in runs if run.key.recipe)
        return "recipe", {"ida": key == "ida", "ida_recipes": find_recipes(stored, value) if value else ()}
    if key == "source" and value:
        sources = {str(run.key.source) for run in runs if run.key.source}
        return "source", {"sources": [_find_source(value, sources)]}
    if key == "setting" and number:
        return "setting", {"setting_id": number}
    return None


def _find_source(typed: str, known: Collection[str]) -> str:
    """Find a source, whatever its case and the order of a pool's members."""
    for name in known:
        if sorted(name.casefold().split(JOIN)) == sorted(typed.casefold().split(JOIN)):
            return name
    raise InputError(f"No run has the source {typed!r}.{suggestion(typed, known)} {known_names(known)}")


def _find_learners(name: str, runs: Iterable[RunState]) -> set[LearnerName]:
    """Find a learner by its `arch`, in full or short. A published or outside name means all of its heads."""
    trained_here = {run.key.learner: Weights.of(run.key) is not None for run in runs}
    if exact := {learner for learner in trained_here if str(learner) == name}:
        return exact
    others = (learner for learner, ours in trained_here.items() if not ours)
    if networks := {learner for learner in others if name.casefold() in _network_names(learner)}:
        return networks
    for learners in _interpretations(name, trained_here):
        if len(learners) > 1:
            raise InputError(
                f"{name} matches {len(learners)} learners. {known_names(set(map(str, learners)))}"
            )
        if learners:
            return learners
    known, front = set(map(str, trained_here)), name.rpartition(":")[0]
    if front in known:
        raise InputError(f"After {front}: write one of {WORDS}.")
    raise InputError(f"No run is of {name!r}.{suggestion(name, known)} {known_names(known)}")


def _interpretations(name: str, trained_here: Mapping[LearnerName, bool]) -> Iterator[set[LearnerName]]:
    """Yield the learners that `name` means as an `arch`, as a printed name, as a head and as a backbone."""
    with suppress(InputError):
        learners = find_learners(trained_here, name)
        yield {learner for learner in learners if _has_only_typed_parts(learner, name)} or learners
    printed = learner_names(trained_here)
    yield {learner for learner in printed if printed[learner].casefold() == name.casefold()}
    for part in ("head", "backbone"):
        with suppress(InputError):
            yield find_learners((learner for learner, ours in trained_here.items() if ours), **{part: name})


def _network_names(learner: LearnerName) -> set[str]:
    return {name.casefold() for name in (learner.backbone, typed_as(learner.backbone)) if name}


def _has_only_typed_parts(learner: LearnerName, name: str) -> bool:
    """Whether a learner has no tuning, and no head or backbone unless `name` has one.

    The name of a user's method matches it with any head and backbone, but the plain method is preferred.
    """
    return not learner.tuning and all(sign in name for sign in "/@" if sign in str(learner))


def spelt_out(method: MethodRuns, always: Collection[str] = ()) -> str:
    """Return what to type for a method. A default is left out, unless `always` names that choice."""
    words = [str(method.learner)]
    if method.weights and (method.weights is not Weights.OOD_PT or "weights" in always):
        words.append(method.weights)
    if variant := method.variant:
        if variant.strategy is not Strategy.SUPERVISED or "strategy" in always:
            words.append(variant.strategy)
        if variant.clusters:
            words.append(f"clusters={variant.clusters}")
        if recipe := method.recipe:
            words.append("ida" if recipe == Recipe.PAPER else f"ida={recipe}")
        elif "recipe" in always:
            words.append("frozen")
    if "source" in method.named:
        words.append(f"source={method.runs[0].key.source}")
    if "setting" in (*always, *method.named):
        words.append(f"setting={method.setting_id}")
    return ":".join(words)


def choices(runs: Iterable[RunState]) -> list[str]:
    """Return the name of each method that has a finished run, the most usual first."""
    methods = sorted(group_by_method(runs), key=lambda method: (method.usualness, method.weights is None))
    return list(dict.fromkeys(map(spelt_out, methods)))
