"""A file of labels as rows and columns, what its cells mean, and the reasons why a file isn't one.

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
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from fsl_tui.core.datasets.items import Origin, as_label
from fsl_tui.core.errors import InputError
from fsl_tui.core.text import Line

SEVERAL = "\x1f"  # joins the values of a cell that has several
AS_CSV = "Put the labels in one CSV file with the columns file and label."

# Headings as `heading_key` gives them, the likeliest first.
_FILE_HEADINGS = re.compile(r"(?=..)(file|image|img|photo|picture)?(file)?(name|path|id|url|uri)?s?")
LABEL_HEADINGS = (
    re.compile(r"(label|class|category)(name)?s?|classes"),
    re.compile(r"(label|class|category)(id|index|idx)|target|species|breed"),
    re.compile(r"dx|diagnosis|choices?|groundtruth|true(label|class)|categories"),
)
LIKELY_HEADINGS = re.compile(r"(?!pred|guess).*(label|class|tag)(name|e?s)?|tagsname")
TICKS = {"true": True, "yes": True, "x": True, "false": False, "no": False, "na": False, "": False}
# As pandas, databases and spreadsheets write a missing value. NA and None are also classes that people use.
_MISSING = frozenset({"nan", "NaN", "NAN", "null", "NULL", "<NA>", "N/A", "n/a", "#N/A", "[]"})
_UNLABELLED = ("unlabeled", "unlabelled")
_LONGEST_LIST = 1000  # characters of a cell that may spell one
_SURE_SEPARATOR = re.compile(
    r"(?<!&amp);|\||(?<![\d\s]),(?=\S)|,(?=[^\d\s])"
)  # not the comma of 2,4-D or 1,5
_LEAST_RANKS = 3


class NotLabels(InputError):
    """The file may be a table of something else. That is an error only if nothing else gives labels."""

    file = ""


class UnclearLabels(NotLabels):
    """The file seems to hold labels, so mere storage folders mustn't be taken for classes."""


class DamagedLabels(UnclearLabels):
    """The file can't be read until it is saved again."""

    heads_labels = False  # whether its first words show a heading of labels and an image's name


class NoLabelField(NotLabels):
    """The file holds captions, say, or a project that nobody has labelled yet. That gets only a note."""


class OnlyGuesses(NoLabelField):
    """The table holds our own predictions, and the user didn't give it as the path."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} holds a model's guesses, by its columns. Give it as the path to use them.")


class NamesNoImages(NotLabels):
    """Like most JSON and XML files, it names no image. That is said only if the user gave the file."""


class OnlyGroups(NotLabels):
    """The table has only the column that --group-column asks for. That needs no note."""


@dataclass(frozen=True)
class RawTable:
    name: str
    header: list[str]  # empty if it has none
    body: list[Line]
    files: int  # the column that names the images
    unit: str = "line"  # what a row's number counts
    answers: frozenset[str] = frozenset()  # the headings under which a known tool keeps labels
    of_regions: bool = False  # its labels are those of boxes or outlines in the images

    @property
    def is_document(self) -> bool:
        """Whether it is from JSON or XML. Such files serve many ends, so their labels must be clearer."""
        return self.unit != "line"

    def values(self, column: int) -> list[str]:
        """Return a column's cells that aren't empty."""
        return [value for _, cells in self.body if (value := cell_at(cells, column))]

    def heading(self, column: int) -> str:
        """Return a column's heading, or its number from 1 if it has none."""
        return cell_at(self.header, column) or str(column + 1)

    def headings(self, columns: Collection[int]) -> str:
        return ", ".join(map(self.heading, columns))

    def headed(self, headings: re.Pattern[str]) -> list[int]:
        """Return the columns whose heading matches."""
        return [n for n in range(len(self.header)) if any(map(headings.fullmatch, self._keys(n)))]

    def find_column(self, columns: Collection[int], typed: str) -> int | None:
        """Return the column that the user means, by its heading, its number or the end of a nested name."""
        typed = typed.strip().casefold()
        headings = {n: cell_at(self.header, n).casefold() for n in columns}
        exact = (n for n, heading in headings.items() if typed in (heading, str(n + 1)))
        nested = (n for n, heading in headings.items() if heading.endswith(f".{typed}"))
        return next(exact, next(nested, None))

    def require_column(self, columns: list[int], typed: str) -> int:
        """Return the column that --label-column names."""
        if not columns:
            raise NotLabels(f"{self.name} has file names but no labels beside them.")
        if (column := self.find_column(columns, typed)) is None:
            raise NotLabels(
                f"{self.name} has no labels in a column {typed!r}. "
                f"--label-column takes one of: {self.headings(columns)}."
            )
        return column

    def _keys(self, column: int) -> set[str]:
        """Return what a heading may be called. A nested field's has its parents before it, with dots."""
        heading = self.header[column]
        steps = heading.split(".") if self.is_document else [heading]
        if any(step.casefold().startswith("pred") for step in steps[:-1]):  # a model's answer
            return {heading_key(heading)}
        return {heading_key("".join(steps[-n:])) for n in (1, 2)}


@dataclass(frozen=True)
class LabelColumn:
    """How a row's cells give its label."""

    heading: str
    label: Callable[[list[str]], str]
    is_fallback: bool = False  # whether it was taken only for want of a clearer one
    is_plausible: bool = True  # whether its values repeat as classes do
    origin: Callable[[list[str]], Origin] = lambda cells: Origin.INDEPENDENT

    @classmethod
    def of(
        cls, table: RawTable, column: int, is_fallback: bool = False, is_plausible: bool = True
    ) -> "LabelColumn":
        return cls(table.heading(column), lambda cells: cell_at(cells, column), is_fallback, is_plausible)


def heads_files(cell: str) -> bool:
    """Tell whether a cell is a heading such as `file` or `image_id`."""
    return _FILE_HEADINGS.fullmatch(heading_key(cell)) is not None


def heads_labels(cell: str) -> bool:
    """Tell whether a cell is a heading such as `label` or `species`."""
    return any(headings.fullmatch(heading_key(cell)) for headings in LABEL_HEADINGS)


def heading_key(heading: str) -> str:
    """Return a heading in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", heading.casefold())


def cell_at(cells: list[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""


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
