"""The lines of a CSV file that names images."""

import csv
import io
from collections.abc import Callable, Iterator
from itertools import islice

from fsl_tui.core.datasets.walk import suffix
from fsl_tui.core.errors import InputError

SEPARATORS = ",;\t|"
SAMPLED_LINES = 2000

Line = tuple[int, list[str]]  # its number, and its cells


def separator_of(name: str, text: str, names_image: Callable[[str], bool]) -> str | None:
    """The one under which most lines name an image, or None if no line does.

    csv.Sniffer can't be trusted with this. It gives up on a table with a footer, and takes the comma in
    `a.png;fox, red` for the separator.
    """

    def fit(separator: str) -> tuple[int, int]:
        sample = islice(_rows(name, text, separator), SAMPLED_LINES)
        try:
            naming = [cells for _, cells in sample if any(names_image(_unwrapped(c)) for c in cells)]
        except InputError:
            return 0, 0
        return len(naming), sum(len(cells) > 1 for cells in naming)

    # Names and labels may contain spaces, so those separate only in a Caffe list: two words a line.
    is_list = suffix(name) == ".txt" and all(len(line.split()) in (0, 2) for line in text.splitlines())
    best = max(SEPARATORS + " " if is_list else SEPARATORS, key=fit)
    return best if fit(best)[0] else None


def read_lines(name: str, text: str, separator: str) -> Iterator[Line]:
    """Those that aren't empty."""
    for number, row in _rows(name, text, separator):
        if any(separator in cell.partition("\n")[2] for cell in row):  # one cell has swallowed later rows
            raise InputError(f"line {number} of {name} isn't CSV: a quotation mark isn't closed.")
        if any(cells := [_unwrapped(cell) for cell in row]):
            yield number, cells


def _rows(name: str, text: str, separator: str) -> Iterator[Line]:
    """pandas gives no line numbers for our messages, and needs to be told how many title lines to skip."""
    reader, number = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), 1
    try:
        for row in reader:
            yield number, row
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {number} of {name} isn't CSV: {error}.") from None


def _unwrapped(cell: str) -> str:
    """Exports write ="007" to keep a spreadsheet from dropping the zeros."""
    cell = cell.strip()
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell
