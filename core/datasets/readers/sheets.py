"""A file of labels as rows and columns, whatever its format, and the words of its headings."""

import re
from dataclasses import dataclass

from fsl_tui.core.errors import InputError
from fsl_tui.core.text import Line

SEVERAL = "\x1f"  # joins the values of a cell that has several
AS_CSV = "Put the labels in one CSV file with the columns file and label."

# Headings in lower case without spaces and punctuation, the likeliest first.
_FILE_HEADINGS = re.compile(r"(?=..)(file|image|img|photo|picture)?(file)?(name|path|id|url|uri)?s?")
LABEL_HEADINGS = (
    re.compile(r"(label|class|category)(name)?s?|classes"),
    re.compile(r"(label|class|category)(id|index|idx)|target|species|breed"),
    re.compile(r"dx|diagnosis|choices?|groundtruth|true(label|class)|categories"),
)


class NotLabels(InputError):
    """The file may be a table of something else. Whether that matters depends on what else is there."""

    file = ""


class UnclearLabels(NotLabels):
    """It seems to hold the images' labels, so they shouldn't be taken from mere storage folders."""


class DamagedLabels(UnclearLabels):
    """It can't be read until it is saved again."""

    heads_labels = False  # whether its first words show a heading of labels and an image's name


class NoLabelField(NotLabels):
    """A document of captions, say, or a project that nobody has labelled yet."""


@dataclass(frozen=True)
class Sheet:
    name: str
    header: list[str]  # empty if it has none
    body: list[Line]
    files: int  # the column that names the images
    unit: str = "line"  # what a row's number counts
    answers: frozenset[str] = frozenset()  # the headings under which a known tool keeps labels
    of_regions: bool = False  # its labels are those of boxes or outlines in the images

    @property
    def is_document(self) -> bool:
        """JSON and XML files serve many ends, so more is asked of them before they are taken for labels."""
        return self.unit != "line"

    def values(self, column: int) -> list[str]:
        return [value for _, cells in self.body if (value := cell_at(cells, column))]

    def keys(self, column: int) -> set[str]:
        """What a heading may be called. That of a nested field has its parents before it, with dots."""
        heading = cell_at(self.header, column)
        steps = heading.split(".") if self.is_document else [heading]
        if any(step.casefold().startswith("pred") for step in steps[:-1]):  # a model's answer
            return {key(heading)}
        return {key("".join(steps[-n:])) for n in (1, 2)}

    def headed(self, headings: re.Pattern[str]) -> list[int]:
        return [n for n in range(len(self.header)) if any(map(headings.fullmatch, self.keys(n)))]


def heads_files(cell: str) -> bool:
    return _FILE_HEADINGS.fullmatch(key(cell)) is not None


def cell_at(cells: list[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""


def key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())
