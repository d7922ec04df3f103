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
from pathlib import Path

from fsl_tui.core.datasets.items import ImageListing, Origin, as_label
from fsl_tui.core.datasets.readers.label_tables.table import (
    LABEL_HEADINGS,
    LIKELY_HEADINGS,
    TICKS,
    LabelColumn,
    NotLabels,
    OnlyGuesses,
    RawTable,
    cell_at,
    heading_key,
    parse_label,
)
from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count
from fsl_tui.core.text import read_start

_OUR_HEADINGS = re.compile(r"path|guess|predicted|(label|probability)\d*|novelty|verdict|nearest.*|reason")
_CORRECTED_HEADINGS = re.compile(r"truth|actual|corrected|corrections?")
_VERDICTS = {"sure", "unsure", "unknown", "unreadable"}
_NUMBER = re.compile(r"\d*[.,]?\d+(e-?\d+)? ?%?", re.IGNORECASE)
_PRINTED_PROBABILITY = re.compile(r"0[.,]\d{1,4}|1([.,]0+)?")
_HEADER = re.compile(r"^\W*path\W+(label|guess)\W+probability\b", re.IGNORECASE | re.MULTILINE)
_RECORD = re.compile(r'\{\s*"path": ?"[^\n]*?",\s*"(label|guess)": ?[^\n]*?,\s*"probability":')
_ALIGNED_HEADER = re.compile(r'^"?path {2,}(label|guess) {2,}probability\b', re.MULTILINE)
_ALIGNED_ROW = re.compile(r'"?(.+?\.\w+) {2,}(\S.*?) {2,}([01]\.\d+)(?: .*|"?)')


def starts_like_predictions(path: Path) -> bool:
    """Recognise a table of guesses by its start alone, even if the rest can't be read."""
    start = read_start(path)
    return bool(_HEADER.search(start) or _RECORD.search(start))


def read_aligned(name: str, text: str) -> RawTable | None:
    """Read the table that is printed without --format, whose columns are separated by spaces."""
    if not (header := _ALIGNED_HEADER.search(text)):
        return None
    rows = ((number, _ALIGNED_ROW.fullmatch(line)) for number, line in enumerate(text.splitlines(), 1))
    body = [(number, list(row.groups())) for number, row in rows if row]
    return RawTable(name, ["path", header[1], "probability"], body, 0)


def guess_column(table: RawTable) -> int | None:
    """Return the column with our guesses, or None if the table isn't one of ours."""
    if not table.header:  # as grep leaves it
        values = table.values(2)
        fit = all(map(_PRINTED_PROBABILITY.fullmatch, values)) and any(len(value) > 4 for value in values)
        return 1 if fit and table.files == 0 else None
    columns = {heading_key(heading): n for n, heading in reversed(list(enumerate(table.header)))}
    if {"name", "label", "predicted", "probability"} <= columns.keys():  # the mistakes that `evaluate` lists
        return columns["predicted"]
    if "guess" in columns and not columns.keys().isdisjoint({"probability", "reason"}):
        return columns["guess"]
    has_both = {"path", "probability"} <= columns.keys()
    chances = table.values(columns["probability"]) if has_both else []
    verdicts = table.values(columns["verdict"]) if "verdict" in columns else []
    is_ours = (
        (has_both and 2 * sum(bool(_NUMBER.fullmatch(chance)) for chance in chances) >= len(chances))
        or ({"sure", "unsure"} & set(verdicts) and _VERDICTS.issuperset(verdicts))
        or {"label2", "probability2"} <= columns.keys()
        or {"probability", "nearest"} <= columns.keys()
    )
    if not is_ours:
        return None
    # The user may have renamed the column, or given its name to one that they added.
    before = columns.get("probability", 0) - 1
    is_renamed = before > 0 and re.search("pred|guess|model", heading_key(table.header[before]))
    return before if is_renamed else columns.get("label")


def choose_beside_guesses(
    table: RawTable, columns: list[int], guesses: int, typed: str | None, is_given: bool
) -> LabelColumn:
    """Choose the labels in a table of ours: a column that the user has filled in, or else the guesses."""
    keys = list(map(heading_key, table.header))
    to_fill_in = [n for n, key in enumerate(keys) if key == "label" and n != guesses]
    if typed:
        users = [n for n in [table.require_column(columns, typed)] if n != guesses]
    else:
        users = [n for n in to_fill_in if n in columns] or _added_labels(table, columns, guesses)
    is_ours = not users or (users[0] not in to_fill_in and _OUR_HEADINGS.fullmatch(cell_at(keys, users[0])))
    if not is_given and (is_ours or cell_at(keys, guesses) == "predicted" or not (typed or to_fill_in)):
        raise OnlyGuesses(table.name)
    if len(users) > 1:
        raise InputError(
            f"{table.name} has several columns of labels. "
            f"Choose with --label-column: {table.headings(users)}."
        )
    if not users and to_fill_in and not typed:
        raise NotLabels(f"the column {table.header[to_fill_in[0]]!r} of {table.name} is empty.")
    column = LabelColumn.of(table, users[0] if users else guesses)
    if is_ours:
        return replace(column, origin=lambda cells: Origin.PREDICTED)
    labels = [parse_label(column.label(cells)) for _, cells in table.body]
    guessed = [as_label(cell_at(cells, guesses)) for _, cells in table.body]
    origin = Origin.CORRECTED if _are_corrections(labels, guessed) else Origin.INDEPENDENT
    if typed or to_fill_in:
        return replace(column, origin=lambda cells: origin)
    return LabelColumn(
        column.heading,
        lambda cells: column.label(cells) or cell_at(cells, guesses),
        origin=lambda cells: origin if parse_label(column.label(cells)) else Origin.GUESSED,
    )


def note_guesses(listing: ImageListing) -> None:
    """Add a note on how many labels a model guessed, and how many of them were corrected."""
    origins = Counter(item.origin for item in listing.items)
    if not (ours := origins.total() - origins[Origin.INDEPENDENT]):
        return
    guessed, corrected, unclear = (origins[o] for o in (Origin.GUESSED, Origin.CORRECTED, Origin.PREDICTED))
    note = f"A model guessed {count(ours, 'label')}: "
    if unclear:
        note += f"up to {guessed + unclear:,} left as guessed. For {unclear:,}, a correction wouldn't show."
    else:
        note += f"{guessed:,} left as guessed, {corrected:,} corrected."
    listing.notes.append(note)


def _added_labels(table: RawTable, columns: list[int], guesses: int) -> list[int]:
    """Return the user's columns that are headed like labels, or hold the classes that were guessed."""
    classes = {label.casefold() for label in table.values(guesses) if not label.isdecimal()}
    patterns = (*LABEL_HEADINGS, LIKELY_HEADINGS, _CORRECTED_HEADINGS)
    headed = {n for headings in patterns for n in table.headed(headings)}

    def holds_labels(column: int) -> bool:
        values = {value.casefold() for value in table.values(column)}
        return 2 * len(values & classes) >= len(values) or (column in headed and not values <= TICKS.keys())

    added = (n for n in columns if not _OUR_HEADINGS.fullmatch(heading_key(cell_at(table.header, n))))
    return [n for n in added if table.header and n != guesses and holds_labels(n)]


def _are_corrections(labels: Sequence[str], guesses: Sequence[str]) -> bool:
    """Tell whether the user has given labels only where the guess was wrong."""
    given = [(a.casefold(), b.casefold()) for a, b in zip(labels, guesses, strict=True) if a]
    same_classes = not {label for label, _ in given}.isdisjoint(guess.casefold() for guess in guesses)
    agreeing = sum(label == guess for label, guess in given)
    return 10 * agreeing < len(given) and (len(given) < len(labels) or same_classes)
