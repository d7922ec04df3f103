"""What the user says of how their files are to be read."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from fsl_tui.core.datasets.items import Layout
from fsl_tui.core.datasets.readers.names import compiled
from fsl_tui.core.errors import InputError

GROUPS_ARE_LABELS = (
    "--group-column {!r} is the column of labels. Give one that ties images together, such as their patient."
)


@dataclass(frozen=True)
class Hints:
    """Each field is the option of its name. A pattern implies labels in names, and a column a table."""

    layout: Layout | None = None
    label_pattern: str | None = None
    label_column: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    keep_all: bool = False
    allow_outside: bool = False
    group_column: str | None = None  # gives each item's group, and is never taken for the labels

    def __post_init__(self) -> None:
        if len(self._layouts) > 1:
            raise InputError(
                "--label-pattern goes with --layout names and --label-column with --layout csv. "
                "Give only the options of one layout."
            )
        if self.label_pattern is not None:
            compiled(self.label_pattern)
        if self.group_column is not None and self.group_column == self.label_column:
            raise InputError(GROUPS_ARE_LABELS.format(self.group_column))

    @property
    def wanted(self) -> Layout | None:
        return next(iter(self._layouts), None)

    @property
    def pattern(self) -> re.Pattern[str] | None:
        return None if self.label_pattern is None else compiled(self.label_pattern)

    def flags(self) -> list[str]:
        """As they are typed on a command line."""
        words = []
        for name, value in vars(self).items():
            flag = f"--{name.replace('_', '-')}"
            if isinstance(value, bool):
                words += [flag] * value
            elif value is not None:
                for each in value if isinstance(value, tuple) else [value]:
                    words += [flag, str(each)]
        return words

    @property
    def _layouts(self) -> set[Layout]:
        said = {Layout.NAMES: self.label_pattern, Layout.CSV: self.label_column}
        implied = {layout for layout, option in said.items() if option is not None}
        return implied | ({Layout(self.layout)} if self.layout else set())


def as_globs(given: str | Iterable[str] | None) -> tuple[str, ...]:
    """Python callers give a list, or one pattern alone."""
    return (given,) if isinstance(given, str) else tuple(given or ())
