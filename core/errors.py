"""The failures that a user can act on. Each message names the thing, the cause and the way out."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The request can't be met as it was given, and nothing was changed."""


class JobError(RuntimeError):
    """A job can't finish, for a cause that needs no traceback."""


def suggestion(typed: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing when none is near."""
    by_folded = {name.casefold(): name for name in known}
    nearest = get_close_matches(typed.casefold(), by_folded, n=1, cutoff=0.5)
    return f" Did you mean {by_folded[nearest[0]]}?" if nearest else ""
