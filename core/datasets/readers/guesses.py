"""A table that `predict` or `suggest --model` has printed holds guesses, in any format and under any name.

It is recognised by its columns, and read only when it is given as the path. Its labels then count as guesses,
since it doesn't show which you have corrected. A column of your own, such as `truth`, counts as your labels,
and `--label-column` also reads it in a folder. If that column is filled only where the guess is wrong, it
counts as corrections. The column `label` that `suggest` leaves empty is your own, and is always read.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fsl_tui.core.datasets.items import Found, Origin
from fsl_tui.core.datasets.readers.sheets import NoLabelField, Sheet, cell_at, key
from fsl_tui.core.quantities import count
from fsl_tui.core.text import Line

OUR_HEADINGS = re.compile(r"path|guess|predicted|(label|probability)\d*|novelty|verdict|nearest.*|reason")
_VERDICTS = {"sure", "unsure", "unknown", "unreadable"}
_NUMBER = re.compile(r"\d*[.,]?\d+(e-?\d+)? ?%?", re.IGNORECASE)
_PRINTED_PROBABILITY = re.compile(r"0[.,]\d{1,4}|1([.,]0+)?")
_HEADER = re.compile(r"^\W*path\W+(label|guess)\W+probability\b", re.IGNORECASE | re.MULTILINE)
_RECORD = re.compile(r'\{\s*"path": ?"[^\n]*?",\s*"(label|guess)": ?[^\n]*?,\s*"probability":')
_ALIGNED_HEADER = re.compile(r'^"?path {2,}(label|guess) {2,}probability\b', re.MULTILINE)
_ALIGNED_ROW = re.compile(r'"?(.+?\.\w+) {2,}(\S.*?) {2,}([01]\.\d+)(?: .*|"?)')


class Guesses(NoLabelField):
    """The table is one of ours, and the user hasn't named it."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} holds a model's guesses, by its columns. Give it as the path to use them.")


def starts_like_ours(start: str) -> bool:
    """Recognise a table of guesses alone by its start, even if the rest can't be read."""
    return bool(_HEADER.search(start) or _RECORD.search(start))


def aligned_sheet(name: str, text: str) -> Sheet | None:
    """Read the table that is printed without --format, whose columns are parted by spaces."""
    if not (header := _ALIGNED_HEADER.search(text)):
        return None
    rows = ((number, _ALIGNED_ROW.fullmatch(line)) for number, line in enumerate(text.splitlines(), 1))
    body: list[Line] = [(number, list(row.groups())) for number, row in rows if row]
    return Sheet(name, ["path", header[1], "probability"], body, 0)


def guess_column(sheet: Sheet) -> int | None:
    """Return the column with our guesses, or None if the table isn't one of ours."""
    if not sheet.header:  # as grep leaves it
        values = sheet.values(2)
        fit = all(map(_PRINTED_PROBABILITY.fullmatch, values)) and any(len(value) > 4 for value in values)
        return 1 if fit and sheet.files == 0 else None
    columns = {key(heading): n for n, heading in reversed(list(enumerate(sheet.header)))}
    if {"name", "label", "predicted", "probability"} <= columns.keys():  # the mistakes that `evaluate` lists
        return columns["predicted"]
    if "guess" in columns and not columns.keys().isdisjoint({"probability", "reason"}):
        return columns["guess"]
    has_both = {"path", "probability"} <= columns.keys()
    chances = sheet.values(columns["probability"]) if has_both else []
    verdicts = sheet.values(columns["verdict"]) if "verdict" in columns else []
    is_ours = (
        (has_both and 2 * sum(bool(_NUMBER.fullmatch(chance)) for chance in chances) >= len(chances))
        or ({"sure", "unsure"} & set(verdicts) and _VERDICTS.issuperset(verdicts))
        or {"label2", "probability2"} <= columns.keys()
        or {"probability", "nearest"} <= columns.keys()
    )
    if not is_ours:
        return None
    # The user may have renamed the column, or given its name to one of their own.
    before = columns.get("probability", 0) - 1
    is_renamed = before > 0 and re.search("pred|guess|model", key(cell_at(sheet.header, before)))
    return before if is_renamed else columns.get("label")


def are_corrections(labels: Sequence[str], guesses: Sequence[str]) -> bool:
    """Tell whether the user has given labels only where the guess was wrong."""
    given = [(a.casefold(), b.casefold()) for a, b in zip(labels, guesses, strict=True) if a]
    same_classes = not {label for label, _ in given}.isdisjoint(guess.casefold() for guess in guesses)
    agreeing = sum(label == guess for label, guess in given)
    return 10 * agreeing < len(given) and (len(given) < len(labels) or same_classes)


def noting_guesses(found: Found) -> Found:
    origins = Counter(item.origin for item in found.items)
    if not (ours := origins.total() - origins[Origin.INDEPENDENT]):
        return found
    guessed, corrected, unclear = (origins[o] for o in (Origin.GUESSED, Origin.CORRECTED, Origin.PREDICTED))
    note = f"A model guessed {count(ours, 'label')}: "
    if unclear:
        note += f"up to {guessed + unclear:,} left as guessed. For {unclear:,}, a correction wouldn't show."
    else:
        note += f"{guessed:,} left as guessed, {corrected:,} corrected."
    return replace(found, notes=[*found.notes, note])
