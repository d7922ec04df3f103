"""Find the stored learners and recipes that a user means by a typed name. No file is opened."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import product, starmap

from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.core.specs.choices import CONV4, OWN_HEAD, Regime
from fsl_tui.core.specs.parts import SHOWN_DIGITS, PartKind, built_in
from fsl_tui.core.specs.runs import LearnerName, split_tuning

VERSION = re.compile(rf"-[0-9a-f]{{{SHOWN_DIGITS}}}\b")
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
    matching = find_learners(stored, arch)
    # The name of a user's method matches it with any head and backbone, but the plain method is preferred.
    matching = {
        learner for learner in matching if _is_part(arch, str(learner)) and not learner.tuning
    } or matching
    if not matching:
        raise InputError(f"There are no runs of --arch {arch}. {known_names(set(map(str, stored)))}".strip())
    if len(matching) > 1:
        names = ", ".join(sorted(map(str, matching)))
        raise InputError(f"--arch {arch} matches {len(matching)} learners. Choose one of them: {names}.")
    return matching.pop()


def has_own_part(learner: LearnerName) -> bool:
    """Whether one of a learner's parts is a user's. Such a part's name ends in a hash."""
    return VERSION.search(str(learner)) is not None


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
    return InputError(f"No run has {option} {typed!r}.{near} {known_names(known)}")


def known_names(names: Collection[str]) -> str:
    """Return a sentence that lists some of these names, the users' parts first."""
    more = f" and {len(names) - _MOST_LISTED} more" * (len(names) > _MOST_LISTED)
    first = sorted(names, key=lambda name: (not VERSION.search(name), name))[:_MOST_LISTED]
    return f"The known names are {', '.join(first)}{more}." if names else ""
