"""Find the stored learners, recipes and methods that a user means by a typed name. No file is opened.

A method's name is a learner's, followed by words such as `:contrastive`.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import product, starmap
from typing import Any

from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.core.specs.choices import CONV4, OWN_HEAD, Recipe, Regime, Strategy
from fsl_tui.core.specs.parts import PartKind, built_in
from fsl_tui.core.specs.published import typed_as
from fsl_tui.core.specs.runs import JOIN, LearnerName, split_tuning
from fsl_tui.storage.db.reading import RunState
from fsl_tui.study.results.labels import VERSION, learner_names
from fsl_tui.study.results.methods import BASELINES, Filters, MethodRuns, Weights, group_by_method

WORDS = f"{', '.join([*Weights, *Strategy])}, clusters=K, frozen, ida, ida=RECIPE, source=NAME or setting=ID"
_MOST_LISTED = 12


def find_learners(
    stored: Iterable[LearnerName],
    arch: str | None = None,
    head: str | None = None,
    backbone: str | None = None,
) -> set[LearnerName]:
    """Return the stored learners that match all options. Refuse a name that isn't stored or built in."""
    stored = set(stored)
    built_in_parts = product(*map(built_in, (PartKind.METHOD, PartKind.HEAD, PartKind.BACKBONE)))
    known = stored | set(starmap(LearnerName, built_in_parts))
    matching = stored
    if arch is not None:
        alone = head is None and backbone is None
        named = {learner for learner in known if _is_learner(arch, learner, alone)}
        if not named and not any(_is_learner(arch, learner, alone=False) for learner in known):
            raise _unknown("--arch", arch, {*map(str, stored), *built_in(PartKind.METHOD)})
        matching = matching & named
    if head is not None:
        heads = _find("--head", head, {learner.head for learner in known})
        matching = {learner for learner in matching if learner.head in heads}
    if backbone is not None:
        backbones = _find("--backbone", backbone, {learner.backbone for learner in known})
        matching = {learner for learner in matching if learner.backbone in backbones}
    return matching


def find_one_learner(stored: Iterable[LearnerName], arch: str) -> LearnerName:
    """Return the one stored learner that `--arch` means, or refuse."""
    stored = set(stored)
    if matching := find_learners(stored, arch):
        return _choose(arch, matching)
    raise InputError(f"There are no runs of --arch {arch}. {_known_names(set(map(str, stored)))}".strip())


def _choose(typed: str, matching: set[LearnerName]) -> LearnerName:
    """The name of a user's method matches it with any head and backbone, but the plain one is preferred."""
    plain = {learner for learner in matching if _is_part(typed, str(learner)) and not learner.tuning}
    if len(matching := plain or matching) > 1:
        names = ", ".join(sorted(map(str, matching)))
        raise InputError(f"{typed} matches {len(matching)} learners. Choose one of them: {names}.")
    return matching.pop()


def find_recipes(stored: Iterable[str], typed: str) -> set[str]:
    return _find("--ida-recipe", typed, {*stored, *built_in(PartKind.ADAPTATION)})


def _find(option: str, typed: str, known: Collection[str]) -> set[str]:
    if names := {name for name in known if _is_part(typed, name)}:
        return names
    raise _unknown(option, typed, known)


def _is_part(typed: str, stored: str) -> bool:
    """Whether `typed` names a stored part: in full, without its hash, or as FILE.py:Name.

    Only built-in names ignore case.
    """
    file, _, name = typed.rpartition(":")
    if not VERSION.search(stored):
        return typed.casefold() == stored.casefold()
    forms = (stored, split_tuning(stored)[0])
    return (name if file.endswith(".py") else typed) in (*forms, *(VERSION.sub("", form) for form in forms))


def _is_learner(typed: str, learner: LearnerName, alone: bool) -> bool:
    """Whether `typed` names a learner. `alone` means that neither --head nor --backbone was given.

    A part that isn't typed must then be the default, except after the bare name of a user's method.
    """
    if learner.method == Regime.OUTSIDE:
        return _is_part(typed, str(learner)) or typed.casefold() == learner.backbone.casefold()
    typed, tuning = split_tuning(typed) if typed.endswith("]") else (typed, "")
    for method, head, backbone in _splits(typed):
        users_method = head is None and backbone is None and VERSION.search(learner.method)
        if tuning != learner.tuning and (tuning or (alone and not users_method)):
            continue
        if alone and not users_method:
            head, backbone = OWN_HEAD if head is None else head, CONV4 if backbone is None else backbone
        parts = ((method, learner.method), (head, learner.head), (backbone, learner.backbone))
        if all(part is None or _is_part(part, stored) for part, stored in parts):
            return True
    return False


def _splits(typed: str) -> Iterator[tuple[str, str | None, str | None]]:
    """Yield each way to read METHOD/HEAD@BACKBONE. There are several, since a path may hold those signs."""

    def cuts(text: str, sign: str) -> list[tuple[str, str | None]]:
        return [(text, None), *((text[:n], text[n + 1 :]) for n, letter in enumerate(text) if letter == sign)]

    for front, backbone in cuts(typed, "@"):
        yield from ((method, head, backbone) for method, head in cuts(front, "/"))


def _unknown(option: str, typed: str, known: Collection[str]) -> InputError:
    near = suggestion(typed.rpartition(":")[2], {VERSION.sub("", name) for name in known})
    return InputError(f"No run has {option} {typed!r}.{near} {_known_names(known)}")


def _known_names(names: Collection[str]) -> str:
    return f"The known names are {first_few(names)}." if names else ""


def first_few(names: Collection[str]) -> str:
    """List some of these names, the users' parts first."""
    first = sorted(names, key=lambda name: (not VERSION.search(name), name))[:_MOST_LISTED]
    return ", ".join(first) + (f" and {len(names) - len(first)} more" if len(names) > len(first) else "")


def methods_named(
    typed: str, runs: Sequence[RunState], filters: Filters, baselines: bool = False
) -> list[MethodRuns]:
    """Return the methods that a name may mean. No-PT and Untrained need `baselines`, or to be named."""
    learners, filters, named = parse_name(typed, runs, filters)
    methods = group_by_method(filters.apply(runs, learners), named)
    if not (baselines or filters.regimes):
        methods = [method for method in methods if method.weights not in BASELINES]
    if named & {"strategy", "recipe", "source"}:
        methods = [method for method in methods if method.variant]
    if not methods:
        names = ", ".join(choices(run for run in runs if run.key.learner in learners))
        hint = f"There are finished runs of {names}." if names else "`fsl-tui status` shows its jobs."
        raise InputError(f"{typed} has no finished run that matches. {hint}")
    return methods


def parse_name(
    typed: str, runs: Sequence[RunState], filters: Filters
) -> tuple[set[LearnerName], Filters, set[str]]:
    """Return a name's learners, `filters` as its words override them, and what those words chose."""
    name, named = typed.strip(), set[str]()
    stored = {run.run.arch for run in runs}
    while True:
        front, _, word = name.rpartition(":")
        if not front or front.endswith(".py") or name in stored or not (parsed := _parse_word(word, runs)):
            return _learners_called(name, runs), filters, named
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
        for source in sources:  # in any case, and with a pool's members in any order
            if sorted(source.casefold().split(JOIN)) == sorted(value.casefold().split(JOIN)):
                return "source", {"sources": [source]}
        raise _unknown("the source", value, sources)
    if key == "setting" and number:
        return "setting", {"setting_id": number}
    return None


def _learners_called(name: str, runs: Iterable[RunState]) -> set[LearnerName]:
    """Find a learner by its `arch`, printed name, head or backbone. A published network has all its heads."""
    stored = {run.key.learner: Weights.of(run.key) is not None for run in runs}
    if exact := {learner for learner in stored if str(learner) == name}:
        return exact
    ours = {learner for learner, trained_here in stored.items() if trained_here}
    others = stored.keys() - ours
    aliases = ((other, alias) for other in others for alias in (other.backbone, typed_as(other.backbone)))
    if networks := {other for other, alias in aliases if alias and alias.casefold() == name.casefold()}:
        return networks
    matching = set()
    with suppress(InputError):
        matching = find_learners(stored, name)
    printed = learner_names(stored)
    matching = matching or {learner for learner in stored if printed[learner].casefold() == name.casefold()}
    matching = matching or {learner for learner in ours if _is_part(name, learner.head)}
    if matching := matching or {learner for learner in ours if _is_part(name, learner.backbone)}:
        return {_choose(name, matching)}
    known, front = set(map(str, stored)), name.rpartition(":")[0]
    if front in known:
        raise InputError(f"After {front}: write one of {WORDS}.")
    raise InputError(f"No run is of {name!r}.{suggestion(name, known)} {_known_names(known)}")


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
