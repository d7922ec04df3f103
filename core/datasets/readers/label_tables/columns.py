"""Choose a table's column of labels.

It is the column with a heading such as `label`, `class`, `category`, `species` or `diagnosis`, or else the
only other column. One column of 0s and 1s per class (one-hot) works too. Otherwise `--label-column` chooses,
by heading or number.
"""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from fsl_tui.core.datasets.given_splits import part_named
from fsl_tui.core.datasets.items import Origin, as_label
from fsl_tui.core.datasets.readers.folder_names import are_storage
from fsl_tui.core.datasets.readers.label_tables.predictions import choose_beside_guesses, guess_column
from fsl_tui.core.datasets.readers.label_tables.table import (
    LABEL_HEADINGS,
    LIKELY_HEADINGS,
    SEVERAL,
    LabelColumn,
    NoLabelField,
    NotLabels,
    OnlyGroups,
    RawTable,
    UnclearLabels,
    cell_at,
    heading_key,
    parse_label,
    parse_tick,
)
from fsl_tui.core.datasets.readers.options import GROUPS_ARE_LABELS, ReadOptions
from fsl_tui.core.datasets.walk import is_image, stem_of
from fsl_tui.core.errors import InputError

_PART_HEADINGS = re.compile(r"split|set|subset|part|partition|dataset|usage|fold")
_SPLIT_HEADINGS = re.compile(r".*split|partition|is(train|val|test).*")
_ENDS_IN_LABEL = re.compile(r".*labels?")
_OF_LABEL_STUDIO = re.compile(r"annotator|annotationid|leadtime")  # the user names its column of answers
_NAMED_FOR_LABELS = re.compile(r".*(labels|groundtruth)")
_BOOKKEEPING = re.compile(
    r"|id|index|unnamed\d+|(annotation|task|project)id|annotator|(created|updated)(at|by)|leadtime|agreement"
    r"|(image|img|file)?(width|height|size|bytes|format)|channels|md5|sha\d*|(check)?sum|hash|date|time(stamp)?"
    r"|url|licen[cs]e|confidence|score|probability|comments?|notes?|captions?|text|prompt|description"
    r"|folder|dir(ectory)?|part|batch|shard|reason"
)
_GROUPS = re.compile(r"(patient|subject|person|site|source|author|photographer|camera|session|group)(id)?")


class LabelRow(NamedTuple):
    line: int
    file: str
    label: str  # empty without one; several are joined by SEVERAL
    part: str
    origin: Origin


@dataclass(frozen=True)
class LabelTable:
    name: str
    rows: list[LabelRow]
    column: LabelColumn
    unit: str  # what a row's number counts
    file_heading: str
    unread_split: str  # the heading of a column of parts whose names we don't know


def read_labels(
    table: RawTable, options: ReadOptions, classes: Collection[str] = (), is_given: bool = False
) -> LabelTable:
    """Choose the column of labels, and read it. Our guesses count only in a table `is_given` as the path.

    `classes` are those of the folders beside the table, which can identify a column without a heading.
    """
    typed, typed_groups = options.label_column, options.group_column
    if (guesses := guess_column(table)) is not None and "path" in table.header:
        table = replace(table, files=table.header.index("path"))  # --explain names other images too
    parts = _part_column(table)
    if parts is not None and typed and table.find_column([parts], typed) is not None:
        parts = None
    filled = {n for _, cells in table.body for n, cell in enumerate(cells) if cell}
    columns = sorted(filled - {table.files, parts})
    groups = table.find_column(columns, typed_groups) if typed_groups else None
    if guesses is not None:
        column = choose_beside_guesses(table, [n for n in columns if n != groups], guesses, typed, is_given)
    elif typed:
        column = LabelColumn.of(table, table.require_column(columns, typed))
    elif groups is not None:
        column = _choose_beside_groups(table, columns, parts, groups, classes)
    else:
        column = _choose(table, columns, {parts}, classes)
    if table.of_regions and not typed:
        column = replace(column, is_fallback=True)
    rows = [
        LabelRow(
            number,
            file,
            parse_label(column.label(cells), options.keep_all),
            cell_at(cells, parts).lower(),
            column.origin(cells),
        )
        for number, cells in table.body
        if (file := cell_at(cells, table.files))
    ]
    splits = (table.header[n] for n in table.headed(_SPLIT_HEADINGS) if n in columns and parts is None)
    unread_split = next((heading for heading in splits if heading not in (column.heading, typed_groups)), "")
    return LabelTable(table.name, rows, column, table.unit, cell_at(table.header, table.files), unread_split)


def _part_column(table: RawTable) -> int | None:
    columns = (n for n in table.headed(_PART_HEADINGS) if n != table.files)
    return next((n for n in columns if any(map(part_named, set(table.values(n))))), None)


def _choose_beside_groups(
    table: RawTable, columns: list[int], parts: int | None, groups: int, classes: Collection[str]
) -> LabelColumn:
    """Choose among the other columns. If the groups are headed like labels, a fallback would swap the two."""
    like_labels = any(groups in table.headed(headings) for headings in LABEL_HEADINGS)
    try:
        column = _choose(table, [n for n in columns if n != groups], {parts, groups}, classes)
    except NotLabels as error:
        if not like_labels:
            raise error if isinstance(error, UnclearLabels) else OnlyGroups(str(error)) from None
    else:
        if not (like_labels and column.is_fallback):
            return column
    refusal = InputError if are_storage(classes) else OnlyGroups
    raise refusal(GROUPS_ARE_LABELS.format(table.header[groups]))


def _choose(
    table: RawTable, columns: list[int], taken: set[int | None], classes: Collection[str]
) -> LabelColumn:
    """Choose by a known tool's field, by the heading, by the folders' classes, or else by elimination."""
    name = table.name
    if not columns:
        refusal = NoLabelField if table.is_document else NotLabels
        raise refusal(f"{name} has file names but no labels beside them.")
    if table.answers:
        if not (columns := [n for n in columns if table.header[n] in table.answers]):
            raise NoLabelField(f"no image has a label in {name}.")
        if len(columns) == 1:
            return LabelColumn.of(table, columns[0])
    remedy = f"Choose with --label-column: {table.headings(columns)}."
    unlike_classes = table.headed(_GROUPS) + table.headed(_BOOKKEEPING)
    of_classes = [n for n in columns if n not in unlike_classes and _are_classes(table.values(n), classes)]
    for headings in LABEL_HEADINGS:
        headed = table.headed(headings)
        if of_classes and headings is LABEL_HEADINGS[-1]:  # a weaker sign than the folders' classes
            headed = [n for n in headed if n in of_classes]
        if len(usable := [n for n in headed if n in columns]) == 1:
            return LabelColumn.of(table, usable[0])
        if usable:
            message = f"{name} has several columns of labels. {remedy}"
            raise UnclearLabels(message) if table.is_document else InputError(message)
        if empty := set(headed) - taken - {table.files}:
            raise NotLabels(f"the column {table.header[min(empty)]!r} of {name} is empty.")
    if of_classes:
        return LabelColumn.of(table, of_classes[0], is_fallback=True)
    return _one_hot(table, columns) or _by_elimination(table, columns, remedy)


def _by_elimination(table: RawTable, columns: list[int], remedy: str) -> LabelColumn:
    """Choose the only column, or the only one that is left without those that tools add."""
    routine = set(table.headed(_BOOKKEEPING))
    left = [n for n in columns if n not in routine and not any(map(is_image, table.values(n)[:5]))]
    likely = [n for n in table.headed(LIKELY_HEADINGS) if n in left]
    plausible = [n for n in left if _repeat_like_classes(table.values(n)) and n not in table.headed(_GROUPS)]
    if table.is_document and not table.answers and not (likely or plausible):
        raise NoLabelField(f"{table.name} names images, but has no field of labels.")
    if len(sure := [n for n in table.headed(_ENDS_IN_LABEL) if n in likely and n in plausible]) == 1:
        return LabelColumn.of(table, sure[0])
    is_named_for_labels = _NAMED_FOR_LABELS.fullmatch(heading_key(stem_of(table.name)))
    if len(left) == 1 and left == plausible and (is_named_for_labels or table.headed(_OF_LABEL_STUDIO)):
        return LabelColumn.of(table, left[0])
    for candidates in (likely, left, columns):
        if len(candidates) == 1:
            return LabelColumn.of(table, candidates[0], True, candidates[0] in likely + plausible)
    refusal = UnclearLabels if plausible or table.answers else NotLabels
    raise refusal(f"{table.name} has no column headed label or class. {remedy}")


def _one_hot(table: RawTable, columns: list[int]) -> LabelColumn | None:
    """Read one column of 0s and 1s for each class. Several 1s in most rows are attributes, not classes."""
    ticks = {n: Counter(map(parse_tick, table.values(n))) for n in columns if cell_at(table.header, n)}
    flags = [n for n, counts in ticks.items() if 5 * counts[None] <= counts.total()]
    if len(flags) < 2 or all(part_named(table.header[n]) for n in flags):
        return None

    def ticked(cells: list[str]) -> list[str]:
        return [table.header[n] for n in flags if parse_tick(cell_at(cells, n))]

    rows_by_ticks = Counter(len(ticked(cells)) for _, cells in table.body)
    rows, with_one = len(table.body), rows_by_ticks[1]
    if len(flags) < len(columns) and 10 * with_one < 9 * rows:
        return None
    if 2 * with_one <= rows - rows_by_ticks[0]:
        raise NotLabels(
            f"{table.name} doesn't give most images one class: its columns of 0s and 1s have several 1s in a "
            f"row, or none. --label-column takes one of them as two classes: {table.headings(flags)}."
        )
    for number, cells in table.body:
        if odd := [n for n in flags if parse_tick(cell_at(cells, n)) is None]:
            raise UnclearLabels(
                f"{table.unit} {number} of {table.name} has {cells[odd[0]][:40]!r} under "
                f"{table.header[odd[0]]}, where the other rows have 0 or 1. Correct that cell."
            )
    heading = "of 0s and 1s for each class"
    return LabelColumn(
        heading, lambda cells: SEVERAL.join(ticked(cells)), is_fallback=5 * with_one < 4 * rows
    )


def _are_classes(values: list[str], classes: Collection[str]) -> bool:
    return 10 * sum(as_label(value) in classes for value in values) > 9 * len(values)


def _repeat_like_classes(values: list[str]) -> bool:
    return 2 <= len(set(values)) <= 2 * len(values) / 3
