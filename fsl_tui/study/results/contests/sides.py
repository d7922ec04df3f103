"""One side of a comparison as users type it: a name, and words such as `:contrastive` that narrow it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.core.specs.choices import Recipe, Strategy
from fsl_tui.core.specs.published_names import typed_as
from fsl_tui.core.specs.runs import JOIN, LearnerName
from fsl_tui.storage.reading import RunState
from fsl_tui.study.results.contests.contenders import BASELINES, Contender, Weights, contenders
from fsl_tui.study.results.contests.filters import Filters
from fsl_tui.study.results.display_names import learner_names
from fsl_tui.study.results.learner_names import find_learners, find_recipes, listed

WORDS = f"{', '.join([*Weights, *Strategy])}, clusters=K, frozen, ida, ida=RECIPE, source=NAME or setting=ID"


@dataclass(frozen=True)
class Side:
    typed: str
    learners: set[LearnerName]  # several only for a network of others', under several heads
    filters: Filters
    named: set[str]  # what its words chose: the keys of Contender.kind, `source` or `setting`

    def contenders(self, runs: Sequence[RunState], baselines: bool = False) -> list[Contender]:
        """No-PT and Untrained take part only when weights are asked for by name, on either side."""
        own = [item for item in runs if item.key.learner in self.learners]
        found = contenders(self.filters.apply(own, runs), self.named)
        found = [one for one in found if baselines or self.filters.regimes or one.weights not in BASELINES]
        if self.named & {"strategy", "recipe", "source"}:
            found = [one for one in found if one.variant]
        if not found:
            kinds = ", ".join(choices(own))
            has = f"There are finished runs of {kinds}." if kinds else "`fsl-tui status` shows its jobs."
            raise InputError(f"{self.typed} has no finished run that matches. {has}")
        return found


def parse_side(typed: str, runs: Sequence[RunState], filters: Filters) -> Side:
    """Its words take the place of `filters` for this side."""
    name, named = typed.strip(), set[str]()
    stored = {item.run.arch for item in runs}
    while True:
        front, _, word = name.rpartition(":")
        if not front or front.endswith(".py") or name in stored or not (found := _narrowing(word, runs)):
            return Side(typed, find_rows(name, runs), filters, named)
        name, filters = front, filters.model_copy(update=found[1])
        named.add(found[0])


def _narrowing(word: str, runs: Sequence[RunState]) -> tuple[str, dict[str, Any]] | None:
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
        stored = (item.key.recipe for item in runs if item.key.recipe)
        return "recipe", {"ida": key == "ida", "ida_recipes": find_recipes(stored, value) if value else ()}
    if key == "source" and value:
        return "source", {"sources": [_source(value, {str(i.key.source) for i in runs if i.key.source})]}
    if key == "setting" and number:
        return "setting", {"setting_id": number}
    return None


def _source(typed: str, known: Collection[str]) -> str:
    for name in known:
        if sorted(name.casefold().split(JOIN)) == sorted(typed.casefold().split(JOIN)):
            return name
    raise InputError(f"No run has the source {typed!r}.{suggestion(typed, known)} {listed(known)}")


def find_rows(name: str, runs: Iterable[RunState]) -> set[LearnerName]:
    """By its `arch`, in full or short. The bare name of a network of others' stands for all its heads."""
    ours = {item.key.learner: Weights.of(item.key) is not None for item in runs}
    if exact := {learner for learner in ours if str(learner) == name}:
        return exact
    if foreign := {own for own in ours if not ours[own] and name.casefold() in _bare_names(own)}:
        return foreign
    for found in _readings(name, ours):
        if len(found) > 1:
            raise InputError(f"{name} matches {len(found)} learners. {listed(set(map(str, found)))}")
        if found:
            return found
    known, front = set(map(str, ours)), name.rpartition(":")[0]
    if front in known:
        raise InputError(f"After {front}: write one of {WORDS}.")
    raise InputError(f"No run is of {name!r}.{suggestion(name, known)} {listed(known)}")


def _readings(name: str, ours: Mapping[LearnerName, bool]) -> Iterator[set[LearnerName]]:
    """As an `arch`, as a table prints it, and as the name of a head or a backbone."""
    with suppress(InputError):
        found = find_learners(ours, name)
        yield {own for own in found if not own.tuning and _has_pieces_of(own, name)} or found
    yield {own for own, printed in learner_names(ours).items() if printed.casefold() == name.casefold()}
    for piece in ("head", "backbone"):
        with suppress(InputError):
            yield find_learners((own for own in ours if ours[own]), **{piece: name})


def _bare_names(learner: LearnerName) -> set[str]:
    return {name.casefold() for name in (learner.backbone, typed_as(learner.backbone)) if name}


def _has_pieces_of(learner: LearnerName, name: str) -> bool:
    """An outside method's name stands for all its heads and backbones, but here first for itself."""
    return all((sign in str(learner)) <= (sign in name) for sign in "/@")


def spelt_out(contender: Contender, always: Collection[str] = ()) -> str:
    """What to type for it. Words that go without saying are left out, unless `always` names them."""
    words = [str(contender.learner)]
    if contender.weights and (contender.weights is not Weights.OOD_PT or "weights" in always):
        words.append(contender.weights)
    if variant := contender.variant:
        words += [variant.strategy] * (variant.strategy is not Strategy.SUPERVISED or "strategy" in always)
        words += [f"clusters={variant.clusters}"] * bool(variant.clusters)
        if recipe := contender.recipe:
            words.append("ida" if recipe == Recipe.PAPER else f"ida={recipe}")
        elif "recipe" in always:
            words.append("frozen")
    if "source" in contender.named:
        words.append(f"source={contender.runs[0].key.source}")
    if "setting" in (*always, *contender.named):
        words.append(f"setting={contender.setting_id}")
    return ":".join(words)


def choices(runs: Iterable[RunState]) -> list[str]:
    """All that can be a side, the usual ones first."""
    found = sorted(contenders(runs), key=lambda own: (own.usualness, own.weights is None))
    return list(dict.fromkeys(map(spelt_out, found)))
