"""Class names in a CSV file, such that they come back as the same classes from pandas or a spreadsheet."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from fsl_tui.core.datasets.items import as_label

_FORMULA = ("=", "+", "-", "@")
# pandas reads these as missing values, in one letter case or another.
_MISSING = {"", "na", "n/a", "#na", "#n/a", "#n/a n/a", "<na>", "nan", "null", "none", "1.#ind", "1.#qnan"}
# What a terminal obeys, but for tabs and line ends; and the stray bytes of a file's name.
_CODES = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]|\r(?!\n)")


def without_codes(text: str) -> str:
    """An escape becomes the four characters \\x1b."""
    return _CODES.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


class Labels:
    """007 may come back as 7, and is still known.

    A name gets an apostrophe, which marks it as text, if it would be lost on the way: run as a formula,
    read as a missing value, or made equal to another name, as 007 and 7 would be.
    """

    def __init__(self, names: Sequence[str]) -> None:
        names = _spelt_out(names)
        keys = list(map(_as_read, names))
        sharing = Counter(keys)
        self.written = [_written(name, sharing[key] > 1) for name, key in zip(names, keys, strict=True)]
        self._exact = {text: number for number, text in enumerate(self.written)}
        self._changed = {key: number for number, key in enumerate(keys) if sharing[key] == 1}
        self._shared = {key for key in keys if sharing[key] > 1}

    def number(self, cell: str) -> int | None:
        """The class that a cell names."""
        if cell in self._exact:
            return self._exact[cell]
        return self._changed.get(_as_read(cell)) if cell else None

    def rivals(self, cell: str) -> list[str]:
        """The labels that a cell may have been, if there are several."""
        key = _as_read(cell)
        return [text for text in self.written if key in self._shared and _as_read(text) == key]


def _spelt_out(names: Sequence[str]) -> list[str]:
    """Without terminal codes, and still distinct."""
    taken, spelt = set(names), []
    for name in names:
        if (text := without_codes(name)) != name:
            while text in taken:
                text += "'"
            taken.add(text)
        spelt.append(text)
    return spelt


def _written(name: str, shared: bool) -> str:
    if name != name.strip():
        return f"'{name}'"
    return f"'{name}" if shared or name.startswith(_FORMULA) or name.casefold() in _MISSING else name


def _as_read(text: str) -> str:
    """What is left of a label once a program has guessed its type."""
    text = as_label(text.lstrip("'"))
    with suppress(ValueError):
        return f"{float(text) + 0:.15g}"
    return text.lower() if text.lower() in ("true", "false") else text
