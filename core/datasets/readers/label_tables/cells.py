"""What a cell of labels means.

Labels are text, so `007` and `7` are two classes, and so are `a` and `A`. Only `1.0` beside `1` is the same
class, with a note. An image is left out if it has several labels, or if its label is empty, `NaN`, `null`,
`N/A` or `unlabelled`. `NA` is a class, with a note.

A cell such as `sea;sunset`, `sea|sunset`, `sea,sunset` or `[sea, sunset]` holds several labels. So do
`sea, sunset`, `sea/sunset` and `sea sunset` if other cells show that the parts are labels. Otherwise each is
one class, as `tench, Tinca tinca` is. `--keep-all` takes every such cell as one class.
"""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

from fsl_tui.core.datasets.items import as_label
from fsl_tui.core.datasets.readers.label_tables.table import SEVERAL

TICKS = {"true": True, "yes": True, "x": True, "false": False, "no": False, "na": False, "": False}
# As pandas, databases and spreadsheets write a missing value. NA and None are also classes that people use.
_MISSING = frozenset({"nan", "NaN", "NAN", "null", "NULL", "<NA>", "N/A", "n/a", "#N/A", "[]"})
_UNLABELLED = ("unlabeled", "unlabelled")
_LONGEST_LIST = 1000  # characters of a cell that may spell one
_SURE_SEPARATOR = re.compile(
    r"(?<!&amp);|\||(?<![\d\s]),(?=\S)|,(?=[^\d\s])"
)  # not the comma of 2,4-D or 1,5
_LEAST_RANKS = 3


@lru_cache(maxsize=4096)
def parse_label(cell: str, keep_all: bool = False) -> str:
    """Return a cell's label, or an empty string if it means none. Several are joined by SEVERAL."""
    labels = dict.fromkeys(as_label(value) for value in _parse_list(cell) or cell.split(SEVERAL))
    classes = (label for label in labels if label and label not in _MISSING)
    return SEVERAL.join(label for label in classes if keep_all or label.casefold() not in _UNLABELLED)


def label_in(cell: str) -> str:
    """Return the label that a cell of a CSV file is read as, or an empty string if it means none."""
    return parse_label(as_typed(cell.strip()))


@lru_cache(maxsize=4096)
def parse_tick(cell: str) -> bool | None:
    """Return whether a cell means yes or no, or None if it means neither."""
    if cell in _MISSING:
        return False
    with suppress(ValueError):
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    return TICKS.get(cell.lower())


def as_typed(cell: str) -> str:
    """Return a cell without the apostrophe that keeps a spreadsheet from running =1+1."""
    if cell.startswith("'") and cell[1:].lstrip().startswith(("=", "+", "-", "@")):
        return cell[1:].lstrip()
    return cell


def _parse_list(cell: str) -> list[str] | None:
    """Return the labels of a list, as pandas writes ['cat'] and Label Studio {"choices": ["cat", "dog"]}."""
    if not cell.startswith(("['", '["', "('", '{"choices"')) or len(cell) > _LONGEST_LIST:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    value = value.get("choices") if isinstance(value, dict) else value
    if not isinstance(value, list | tuple) or not all(isinstance(label, str) for label in value):
        return None
    return [label.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for label in value]


def several_labels(cells: Collection[str]) -> dict[str, list[str]]:
    """Return the parts of each cell that holds several labels. `cells` are a column's different values."""
    lists = {cell: _split(cell[1:-1], ",") for cell in cells if cell[:1] + cell[-1:] in ("[]", "{}")}
    marked = {cell: _split(cell, _SURE_SEPARATOR) for cell in cells}
    several = {
        cell: parts for candidates in (marked, lists) for cell, parts in candidates.items() if len(parts) > 1
    }
    if _are_ranks(list(marked.values())):
        return {}
    rest = set(cells) - several.keys()
    known = rest.union(*several.values())
    words = {label for label in known if not label.isdecimal()}  # 3/4 is a class beside 3 and 4
    slashed = {cell: parts for cell in rest if len(parts := _split(cell, "/")) > 1 and words >= set(parts)}
    return several | slashed | _by_commas(rest, known) | _by_spaces(rest, known)


def _split(cell: str, separator: str | re.Pattern[str]) -> list[str]:
    return [part for piece in re.split(separator, cell) if (part := piece.strip())]


def _are_ranks(rows: list[list[str]]) -> bool:
    """Tell whether the cells are paths in one taxonomy, such as Animalia;Aves;Corvus."""
    parents = defaultdict[tuple[int, str], set[str]](set)
    for row in rows:
        for rank, name in enumerate(row[1:], 1):
            parents[rank, name].add(row[rank - 1])
    has_one_root = len(rows) > 1 and len({tuple(row[:1]) for row in rows}) == 1
    return has_one_root and min(map(len, rows)) >= _LEAST_RANKS and all(len(p) == 1 for p in parents.values())


def _by_commas(cells: Collection[str], known: set[str]) -> dict[str, list[str]]:
    """Split the cells at commas, if most give a sign of being lists. ImageNet has `maillot, tank suit`."""
    listed = {cell: parts for cell in cells if len(parts := _split(cell, ",")) > 1}
    first, later = {p[0] for p in listed.values()}, {part for p in listed.values() for part in p[1:]}
    labels = known | (first & later)
    whole = {cell: parts for cell, parts in listed.items() if labels.issuperset(parts)}
    signs = [cell for cell, parts in listed.items() if any(p in labels and not p.isdecimal() for p in parts)]
    return listed if 2 * len({*whole, *signs}) > len(listed) else whole


def _by_spaces(cells: Collection[str], known: set[str]) -> dict[str, list[str]]:
    """Split the cells at spaces, if several are lists. A lone `orange juice` beside `orange` is a class."""
    listed = {cell: parts for cell in cells if len(parts := cell.split()) > 1}
    whole = {cell: parts for cell, parts in listed.items() if known.issuperset(parts)}
    return listed if len(whole) > 1 and 2 * len(whole) > len(listed) else {}
