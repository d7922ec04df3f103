"""The names under which the scores of a model in other code may be stored."""

import re
import unicodedata
from collections.abc import Iterable

from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.choices import CONV4, Regime
from fsl_tui.core.specs.parts import SHOWN_DIGITS, PartKind, built_in
from fsl_tui.core.specs.published_names import PIXELS, REPOSITORIES

MAX_NAME_LENGTH = 48
# Besides the names that are typed, those that our own rows have in tables and figures.
_SHOWN = ("ProtoNet", "MatchingNet", "RelationNet", "Classifier", "DINOv2-S", "SigLIP2-B", "Mean-OOD-PT")
_REGIMES = [regime for regime in Regime if regime is not Regime.OUTSIDE]
_OURS = (*built_in(PartKind.METHOD), CONV4, *_REGIMES, PIXELS, *REPOSITORIES, *_SHOWN)
_HASHED = re.compile(rf"-[0-9a-f]{{{SHOWN_DIGITS}}}\b")


def checked_name(typed: str, taken: Iterable[str] = ()) -> str:
    """Return the name in normal form, or raise InputError. `taken` are the workspace's other rows."""
    name = unicodedata.normalize("NFC", typed.strip())
    if len(name) > MAX_NAME_LENGTH or not re.fullmatch(r"[^\W_][\w.+-]*", name):
        raise InputError(
            f"{typed!r} can't name outside scores. Use up to {MAX_NAME_LENGTH} letters, digits and the signs "
            ". _ + -, with a letter or digit first, as in easyfsl-protonet."
        )
    if _HASHED.search(name):
        raise InputError(
            f"{name} can't name outside scores: a dash and {SHOWN_DIGITS} hex digits mark the version of a "
            "part that ran here. Use _ in place of that dash."
        )
    for other in (*_OURS, *taken):
        if _folded(other) == _folded(name):
            raise InputError(
                f"{name} can't name outside scores, since it would be taken for {other}. "
                f"Say whose it is, as in my-{name}."
            )
    return name


def _folded(name: str) -> str:
    return re.sub(r"[_.-]", "", name.casefold())


from fsl_tui.core.specs.jobs import OutsideSpec as OutsideSpec  # forward  # noqa  # isort: skip
