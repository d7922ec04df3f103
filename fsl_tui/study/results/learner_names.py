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
    """Those that match all that is given. A name that none has, and that isn't built in, is refused."""
    stored = set(stored)
    built = product(*map(built_in, (PartKind.METHOD, PartKind.HEAD, PartKind.BACKBONE)))
    known = stored | set(starmap(LearnerName, built))
    found = stored
    if arch is not None:
        alone = head is None and backbone is None
        named = {learner for learner in known if _is_learner(arch, learner, alone)}
        if not named and not any(_is_learner(arch, learner, alone=False) for learner in known):
            raise _unknown("--arch", arch, {*map(str, stored), *built_in(PartKind.METHOD)})
        found = found & named
    if head is not None:
        heads = _find("--head", head, {learner.head for learner in known})
        found = {learner for learner in found if learner.head in heads}
    if backbone is not None:
        backbones = _find("--backbone", backbone, {learner.backbone for learner in known})
        found = {learner for learner in found if learner.backbone in backbones}
    return found


def find_one_learner(stored: Iterable[LearnerName], arch: str) -> LearnerName:
    stored = set(stored)
    found = find_learners(stored, arch)
    # An outside method's name stands for all its heads and backbones, but here first for itself.
    found = {learner for learner in found if _is_part(arch, str(learner)) and not learner.tuning} or found
    if not found:
        raise InputError(f"There are no runs of --arch {arch}. {listed(set(map(str, stored)))}".strip())
    if len(found) > 1:
        names = ", ".join(sorted(map(str, found)))
        raise InputError(f"--arch {arch} matches {len(found)} learners. Choose one of them: {names}.")
    return found.pop()


def has_own_part(learner: LearnerName) -> bool:
    return VERSION.search(str(learner)) is not None


def find_recipes(stored: Iterable[str], typed: str) -> set[str]:
    return _find("--ida-recipe", typed, {*stored, *built_in(PartKind.ADAPTATION)})


def _find(option: str, typed: str, known: Collection[str]) -> set[str]:
    if found := {name for name in known if _is_part(typed, name)}:
        return found
    raise _unknown(option, typed, known)


def _is_part(typed: str, stored: str) -> bool:
    """By its whole name, without its version, or as FILE.py:Name. Built-in names ignore case."""
    file, _, name = typed.rpartition(":")
    if not VERSION.search(stored):
        return typed.casefold() == stored.casefold()
    forms = (stored, split_tuning(stored)[0])
    return (name if file.endswith(".py") else typed) in (*forms, *(VERSION.sub("", own) for own in forms))


def _is_learner(typed: str, learner: LearnerName, alone: bool) -> bool:
    """A piece that isn't typed is the default, unless other options or an outside method leave it open."""
    if learner.method == Regime.OUTSIDE:
        return _is_part(typed, str(learner)) or typed.casefold() == learner.backbone.casefold()
    typed, tuning = split_tuning(typed) if typed.endswith("]") else (typed, "")
    for method, head, backbone in _readings(typed):
        outside = head is None and backbone is None and VERSION.search(learner.method)
        if tuning != learner.tuning and (tuning or (alone and not outside)):
            continue
        if alone and not outside:
            head, backbone = OWN_HEAD if head is None else head, CONV4 if backbone is None else backbone
        pieces = ((method, learner.method), (head, learner.head), (backbone, learner.backbone))
        if all(piece is None or _is_part(piece, stored) for piece, stored in pieces):
            return True
    return False


def _readings(typed: str) -> Iterator[tuple[str, str | None, str | None]]:
    """As METHOD/HEAD@BACKBONE. There are several, since a file's path may have those signs too."""

    def cuts(text: str, sign: str) -> list[tuple[str, str | None]]:
        return [(text, None), *((text[:n], text[n + 1 :]) for n, found in enumerate(text) if found == sign)]

    for front, backbone in cuts(typed, "@"):
        yield from ((method, head, backbone) for method, head in cuts(front, "/"))


def _unknown(option: str, typed: str, known: Collection[str]) -> InputError:
    near = suggestion(typed.rpartition(":")[2], {VERSION.sub("", name) for name in known})
    return InputError(f"No run has {option} {typed!r}.{near} {listed(known)}")


def listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" * (len(names) > _MOST_LISTED)
    first = sorted(names, key=lambda name: (not VERSION.search(name), name))[:_MOST_LISTED]  # users' own
    return f"The known names are {', '.join(first)}{more}." if names else ""
