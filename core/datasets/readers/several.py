"""A cell such as `sea;sunset`, `sea|sunset`, `sea,sunset` or `[sea, sunset]` holds several labels.

So do `sea, sunset`, `sea/sunset` and `sea sunset` if other cells show that the parts are labels. Otherwise
each is one class, as `tench, Tinca tinca` is. `--keep-all` takes every such cell as one class.
"""

import re
from collections import defaultdict
from collections.abc import Collection

_SURE = re.compile(r"(?<!&amp);|\||(?<![\d\s]),(?=\S)|,(?=[^\d\s])")  # not the comma of 2,4-D or 1,5
_LEAST_RANKS = 3


def several_labels(cells: Collection[str]) -> dict[str, list[str]]:
    """Return the parts of each cell that holds several labels. `cells` are a column's different values."""
    lists = {cell: _parts(cell[1:-1], ",") for cell in cells if cell[:1] + cell[-1:] in ("[]", "{}")}
    marked = {cell: _parts(cell, _SURE) for cell in cells}
    several = {cell: parts for own in (marked, lists) for cell, parts in own.items() if len(parts) > 1}
    if _are_ranks(list(marked.values())):
        return {}
    rest = set(cells) - several.keys()
    known = rest.union(*several.values())
    words = {label for label in known if not label.isdecimal()}  # 3/4 is a class beside 3 and 4
    slashed = {cell: parts for cell in rest if len(parts := _parts(cell, "/")) > 1 and words >= set(parts)}
    return several | slashed | _by_commas(rest, known) | _by_spaces(rest, known)


def _parts(cell: str, separator: str | re.Pattern[str]) -> list[str]:
    return [part for each in re.split(separator, cell) if (part := each.strip())]


def _are_ranks(rows: list[list[str]]) -> bool:
    """Tell whether the cells are paths in one taxonomy, such as Animalia;Aves;Corvus."""
    parents = defaultdict[tuple[int, str], set[str]](set)
    for row in rows:
        for rank, name in enumerate(row[1:], 1):
            parents[rank, name].add(row[rank - 1])
    has_one_root = len(rows) > 1 and len({tuple(row[:1]) for row in rows}) == 1
    return has_one_root and min(map(len, rows)) >= _LEAST_RANKS and all(len(p) == 1 for p in parents.values())


def _by_commas(cells: Collection[str], known: set[str]) -> dict[str, list[str]]:
    """ImageNet has `maillot` and `maillot, tank suit`, so most cells with a comma must give a sign."""
    listed = {cell: parts for cell in cells if len(parts := _parts(cell, ",")) > 1}
    first, later = {p[0] for p in listed.values()}, {part for p in listed.values() for part in p[1:]}
    labels = known | (first & later)
    whole = {cell: parts for cell, parts in listed.items() if labels.issuperset(parts)}
    signs = [cell for cell, parts in listed.items() if any(p in labels and not p.isdecimal() for p in parts)]
    return listed if 2 * len({*whole, *signs}) > len(listed) else whole


def _by_spaces(cells: Collection[str], known: set[str]) -> dict[str, list[str]]:
    """A lone `orange juice` beside `orange` and `juice` is a class."""
    listed = {cell: parts for cell in cells if len(parts := cell.split()) > 1}
    whole = {cell: parts for cell, parts in listed.items() if known.issuperset(parts)}
    return listed if len(whole) > 1 and 2 * len(whole) > len(listed) else {}
