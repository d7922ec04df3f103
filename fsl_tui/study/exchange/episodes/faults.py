"""All that is wrong with a file of answers, in one message."""

from collections import Counter, defaultdict

from fsl_tui.core.errors import InputError

_MOST_NAMED, _LONGEST = 3, 80


class Faults:
    """Counts each kind, and names its first few."""

    def __init__(self) -> None:
        self._counts, self._named = Counter[str](), defaultdict[str, list[str]](list)

    def add(self, kind: str, example: str) -> None:
        self._counts[kind] += 1
        if self._counts[kind] <= _MOST_NAMED:
            self._named[kind].append(example)

    def check(self, file: object, remedy: str) -> None:
        if self._counts:
            kinds = (
                f"{kind} ({n:,}): {'; '.join(self._named[kind])}{'; and more' * (n > _MOST_NAMED)}."
                for kind, n in self._counts.items()
            )
            raise InputError(
                f"{file} doesn't fit these episodes, so nothing was stored. {' '.join(kinds)} {remedy}"
            )


def quoted(cell: str) -> str:
    return repr(cell if len(cell) <= _LONGEST else f"…{cell[-_LONGEST:]}")
