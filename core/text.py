"""Read the text files that users save. This is the one place that decodes them and splits CSV into cells.

Text is UTF-8 or UTF-16, with or without a byte order mark. An older encoding such as Windows-1252 is
refused where it differs from ASCII: its bytes don't say which encoding it is, and a guess would change labels
without a sign.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from fsl_tui.core.errors import InputError

SEPARATORS = ",;\t|"
SAMPLED_LINES = 2000
_SAMPLED_BYTES = 2**16

Line = tuple[int, list[str]]  # its number in the file, and its cells


def decode(content: bytes, name: str) -> str:
    """Return a file's text, without a byte order mark and with its line ends unchanged.

    `name` stands for the file in the error.
    """
    try:
        return _decode(content, "strict")
    except UnicodeDecodeError as error:
        line = len((error.object[: error.start] + b".").splitlines())
        called = ", which spreadsheets call 'CSV UTF-8'" * name.lower().endswith((".csv", ".tsv", ".txt"))
        raise InputError(
            f"line {line} of {name} isn't UTF-8 text. Save the file again in that encoding{called}."
        ) from None


def read_text(path: Path, name: str | None = None) -> str:
    """Return a file's text, with every line end as a newline. `name` replaces the path in the error."""
    return _with_newlines(decode(path.read_bytes(), name or str(path)))


def read_start(path: Path) -> str:
    """Return what can be read of a file's start, to tell what it holds. This never fails."""
    try:
        with path.open("rb") as file:
            return _with_newlines(_decode(file.read(_SAMPLED_BYTES), "ignore")).replace("\0", "")
    except OSError:
        return ""


def _decode(content: bytes, errors: str) -> str:
    return content.decode(json.detect_encoding(content), errors)


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def find_separator(text: str, is_expected: Callable[[str], bool], separators: str = SEPARATORS) -> str | None:
    """Return the separator under which most lines have an expected cell, or None if no line has one.

    The caller knows some cells, such as its headings or the names of images. csv.Sniffer doesn't: it gives
    up on a table with a footer, and takes the comma in `a.png;fox, red` for the separator.
    """

    def score(separator: str) -> tuple[int, int]:
        sample = islice(_rows("", text, separator), SAMPLED_LINES)
        try:
            matches = [cells for _, cells in sample if any(is_expected(_unwrap(cell)) for cell in cells)]
        except InputError:
            return 0, 0
        return len(matches), sum(len(cells) > 1 for cells in matches)

    scores = {separator: score(separator) for separator in separators}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best][0] else None


def read_lines(name: str, text: str, separator: str) -> Iterator[Line]:
    """Yield the lines of a CSV file that aren't empty, with their cells stripped."""
    for number, row in _rows(name, text, separator):
        if any(separator in cell.partition("\n")[2] for cell in row):  # one cell has swallowed later rows
            raise InputError(f"line {number} of {name} isn't CSV: a quotation mark isn't closed.")
        if any(cells := [_unwrap(cell) for cell in row]):
            yield number, cells


def _rows(name: str, text: str, separator: str) -> Iterator[Line]:
    """Yield every row. pandas gives no line numbers, and must be told how many title lines to skip."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for row in reader:
            yield number, row
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {number} of {name} isn't CSV: {error}.") from None


def _unwrap(cell: str) -> str:
    """Return 007 for ="007", which exports write to keep a spreadsheet from dropping the zeros."""
    cell = cell.strip()
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def read_duration(typed: str, option: str) -> float:
    """Return the seconds in a time such as 90s, 30 min, 1.5h or 1h30m."""
    units = ("d|days?", "h|hrs?|hours?", "m|mins?|minutes?", "s|secs?|seconds?")
    pattern = "".join(rf"(?:(\d{{1,9}}(?:\.\d+)?)\s*(?:{names})\s*)?" for names in units)
    match = re.fullmatch(pattern, typed.strip().lower())
    numbers = match.groups("0") if match else ()
    if not (seconds := sum(float(n) * unit for n, unit in zip(numbers, (86400, 3600, 60, 1), strict=False))):
        raise InputError(f"{option} takes a time with its unit, such as 90s, 30m or 1h30m, not {typed!r}.")
    return seconds
