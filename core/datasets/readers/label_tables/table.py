"""A file of labels as rows and columns, whatever its format, and the reasons why a file isn't one."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from fsl_tui.core.datasets.items import Origin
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
