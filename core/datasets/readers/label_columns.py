"""Which column of a table holds the labels, and what its cells mean.

It is the column with a heading such as `label`, `class`, `category`, `species` or `diagnosis`, or else the
only other column. One column of 0s and 1s per class (one-hot) works too. Otherwise `--label-column` chooses,
by heading or number.

Labels are text, so `007` and `7` are two classes, and so are `a` and `A`. Only `1.0` beside `1` is the same
class, with a note. An image is left out if it has several labels, or if its label is empty, `NaN`, `null`,
`N/A` or `unlabelled`. `NA` is a class, with a note.
"""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from fsl_tui.core.datasets.given_splits import part_named
from fsl_tui.core.datasets.items import Origin, as_label
from fsl_tui.core.datasets.readers.csv_sheets import as_typed, csv_sheet
from fsl_tui.core.datasets.readers.documents import DOCUMENT_SUFFIXES, document_sheet
from fsl_tui.core.datasets.readers.folder_words import only_store
from fsl_tui.core.datasets.readers.guesses import (
    OUR_HEADINGS,
    Guesses,
    aligned_sheet,
    are_corrections,
    guess_column,
    starts_like_ours,
)
from fsl_tui.core.datasets.readers.hints import GROUPS_ARE_LABELS
from fsl_tui.core.datasets.readers.sheets import (
    LABEL_HEADINGS,
    SEVERAL,
    NoLabelField,
    NotLabels,
    Sheet,
    UnclearLabels,
    cell_at,
    key,
)
from fsl_tui.core.datasets.readers.tree import Tree, start_of, stem_of
from fsl_tui.core.datasets.walk import is_image, suffix
from fsl_tui.core.errors import InputError

_PART_HEADINGS = re.compile(r"split|set|subset|part|partition|dataset|usage|fold")
_SPLIT_HEADINGS = re.compile(r".*split|partition|is(train|val|test).*")
_LIKELY_HEADINGS = re.compile(r"(?!pred|guess).*(label|class|tag)(name|e?s)?|tagsname")
_CORRECTED = re.compile(r"truth|actual|corrected|corrections?")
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
_TICKS = {"true": True, "yes": True, "x": True, "false": False, "no": False, "na": False, "": False}
# As pandas, databases and spreadsheets write a missing value. NA and None are also classes that people use.
_MISSING = frozenset({"nan", "NaN", "NAN", "null", "NULL", "<NA>", "N/A", "n/a", "#N/A", "[]"})
_UNLABELLED = ("unlabeled", "unlabelled")
_LONGEST_LIST = 1000  # characters of a cell that may spell one


class Row(NamedTuple):
    line: int
    file: str
    label: str  # empty without one; several are joined by SEVERAL
    part: str
    origin: Origin = Origin.INDEPENDENT


@dataclass(frozen=True)
class LabelTable:
    name: str
    rows: list[Row]
    heading: str  # of the labels
    guessed: bool  # whether that column was taken only for want of another
    plausible: bool = True  # whether its values repeat as classes do
    unit: str = "line"
    file_heading: str = ""
    unread_split: str = ""  # the heading of a column of parts whose names we don't know


class OnlyGroups(NotLabels):
    """The table has served its purpose."""


@dataclass(frozen=True)
class _Choice:
    heading: str
    label: Callable[[list[str]], str]  # of a row
    guessed: bool = False
    plausible: bool = True
    origin: Callable[[list[str]], Origin] = lambda cells: Origin.INDEPENDENT


def read_table(tree: Tree, name: str, label_column: str | None) -> LabelTable:
    """Read the user's own labels. A table of guesses has no rows."""
    try:
        return label_table(tree, read_sheet(tree, name), label_column)
    except InputError as error:
        if isinstance(error, Guesses) or starts_like_ours(start_of(tree.root / name)):
            return LabelTable(name, [], "label", False)
        raise


def read_sheet(tree: Tree, name: str) -> Sheet:
    is_document = suffix(name) in DOCUMENT_SUFFIXES
    if starts_like_ours(start := start_of(tree.root / name)):  # its name says nothing of its format
        if sheet := aligned_sheet(name, tree.text(name)):
            return sheet
        is_document = start.lstrip().startswith(("[", "{"))
    return document_sheet(tree, [name]) if is_document else csv_sheet(tree, name)


def label_table(
    tree: Tree,
    sheet: Sheet,
    label_column: str | None,
    group_column: str | None = None,
    classes: Collection[str] = (),
    named: bool = False,
) -> LabelTable:
    """Choose the column of labels, and read it. Our guesses are read only in a table that the user `named`.

    `classes` are those of the folders beside the table, which can tell a column without a heading.
    """
    if (guesses := guess_column(sheet)) is not None and "path" in sheet.header:
        sheet = replace(sheet, files=sheet.header.index("path"))  # --explain names other images too
    filled = {n for _, cells in sheet.body for n, cell in enumerate(cells) if cell}
    parts = _part_column(sheet)
    if parts is not None and label_column and column_named(sheet, [parts], label_column) is not None:
        parts = None
    columns = sorted(filled - {sheet.files, parts})
    if guesses is not None:
        groups = column_named(sheet, columns, group_column) if group_column else None
        choice = _beside_guesses(sheet, [n for n in columns if n != groups], guesses, label_column, named)
    elif label_column:
        choice = _column(sheet, _asked(sheet, columns, label_column))
    elif group_column and (groups := column_named(sheet, columns, group_column)) is not None:
        choice = _beside_groups(sheet, columns, parts, groups, classes)
    else:
        choice = _chosen(sheet, columns, {parts}, classes)
    rows = [
        Row(
            number,
            file,
            _label(choice.label(cells), tree.keep_all),
            cell_at(cells, parts).lower(),
            choice.origin(cells),
        )
        for number, cells in sheet.body
        if (file := cell_at(cells, sheet.files))
    ]
    guessed = choice.guessed or (sheet.of_regions and not label_column)
    files = cell_at(sheet.header, sheet.files)
    splits = (sheet.header[n] for n in sheet.headed(_SPLIT_HEADINGS) if n in columns and parts is None)
    unread = next((heading for heading in splits if heading not in (choice.heading, group_column)), "")
    return LabelTable(sheet.name, rows, choice.heading, guessed, choice.plausible, sheet.unit, files, unread)


def label_in(cell: str) -> str:
    """What a CSV file's cell is read as: empty if it means no label."""
    return _label(as_typed(cell.strip()), False)


def column_named(sheet: Sheet, columns: Collection[int], typed: str) -> int | None:
    """By its heading, its number, or the end of a nested field's name."""
    typed = typed.strip().casefold()
    headings = {n: cell_at(sheet.header, n).casefold() for n in columns}
    exact = (n for n, heading in headings.items() if typed in (heading, str(n + 1)))
    return next(exact, next((n for n, heading in headings.items() if heading.endswith(f".{typed}")), None))


def listed(sheet: Sheet, columns: Collection[int]) -> str:
    return ", ".join(cell_at(sheet.header, n) or str(n + 1) for n in columns)


def _part_column(sheet: Sheet) -> int | None:
    columns = (n for n in sheet.headed(_PART_HEADINGS) if n != sheet.files)
    return next((n for n in columns if any(map(part_named, set(sheet.values(n))))), None)


def _asked(sheet: Sheet, columns: list[int], typed: str) -> int:
    if not columns:
        raise NotLabels(f"{sheet.name} has file names but no labels beside them.")
    if (column := column_named(sheet, columns, typed)) is None:
        raise NotLabels(
            f"{sheet.name} has no labels in a column {typed!r}. "
            f"--label-column takes one of: {listed(sheet, columns)}."
        )
    return column


def _beside_guesses(
    sheet: Sheet, columns: list[int], guesses: int, typed: str | None, named: bool
) -> _Choice:
    """Choose among the columns of a table of ours, to which the user may have added their own."""
    heading = key(cell_at(sheet.header, guesses))
    to_fill_in = [n for n, own in enumerate(sheet.header) if key(own) == "label" and n != guesses]
    if typed:
        own = [n for n in [_asked(sheet, columns, typed)] if n != guesses]
    else:
        own = [n for n in to_fill_in if n in columns] or _added_labels(sheet, columns, guesses)
    is_ours = not own or (
        own[0] not in to_fill_in and OUR_HEADINGS.fullmatch(key(cell_at(sheet.header, own[0])))
    )
    if not named and (is_ours or heading == "predicted" or not (typed or to_fill_in)):
        raise Guesses(sheet.name)
    if len(own) > 1:
        raise InputError(
            f"{sheet.name} has several columns of labels. Choose with --label-column: {listed(sheet, own)}."
        )
    if not own and to_fill_in and not typed:
        raise NotLabels(f"the column {sheet.header[to_fill_in[0]]!r} of {sheet.name} is empty.")
    choice = _column(sheet, own[0] if own else guesses)
    if is_ours:
        return replace(choice, origin=lambda cells: Origin.PREDICTED)

    def given(cells: list[str]) -> str:
        return _label(choice.label(cells), False)

    labels, guessed = zip(*((given(c), as_label(cell_at(c, guesses))) for _, c in sheet.body), strict=True)
    origin = Origin.CORRECTED if are_corrections(labels, guessed) else Origin.INDEPENDENT
    if typed or to_fill_in:
        return replace(choice, origin=lambda cells: origin)
    return _Choice(
        choice.heading,
        lambda cells: choice.label(cells) or cell_at(cells, guesses),
        origin=lambda cells: origin if given(cells) else Origin.GUESSED,
    )


def _added_labels(sheet: Sheet, columns: list[int], guesses: int) -> list[int]:
    """Return the user's columns that are headed like labels, or hold the classes that were guessed."""
    classes = {label.casefold() for label in sheet.values(guesses) if not label.isdecimal()}
    headed = {
        n for headings in (*LABEL_HEADINGS, _LIKELY_HEADINGS, _CORRECTED) for n in sheet.headed(headings)
    }
    added = (n for n in columns if n != guesses and not OUR_HEADINGS.fullmatch(key(cell_at(sheet.header, n))))
    return [
        n
        for n in added
        for values in [{value.casefold() for value in sheet.values(n)}]
        if sheet.header
        and (2 * len(values & classes) >= len(values) or (n in headed and not values <= _TICKS.keys()))
    ]


def _beside_groups(
    sheet: Sheet, columns: list[int], parts: int | None, groups: int, classes: Collection[str]
) -> _Choice:
    """When the groups are headed like labels, a guess at the labels would swap the two."""
    like_labels = any(groups in sheet.headed(headings) for headings in LABEL_HEADINGS)
    try:
        choice = _chosen(sheet, [n for n in columns if n != groups], {parts, groups}, classes)
    except NotLabels as error:
        if not like_labels:
            raise error if isinstance(error, UnclearLabels) else OnlyGroups(str(error)) from None
    else:
        if not (like_labels and choice.guessed):
            return choice
    refusal = InputError if only_store(classes) else OnlyGroups
    raise refusal(GROUPS_ARE_LABELS.format(sheet.header[groups]))


def _chosen(sheet: Sheet, columns: list[int], taken: set[int | None], classes: Collection[str]) -> _Choice:
    name = sheet.name
    if not columns:
        raise (NoLabelField if sheet.is_document else NotLabels)(
            f"{name} has file names but no labels beside them."
        )
    if sheet.answers:
        if not (columns := [n for n in columns if sheet.header[n] in sheet.answers]):
            raise NoLabelField(f"no image has a label in {name}.")
        if len(columns) == 1:
            return _column(sheet, columns[0])
    choose = f"Choose with --label-column: {listed(sheet, columns)}."
    unlike_classes = sheet.headed(_GROUPS) + sheet.headed(_BOOKKEEPING)
    known = [n for n in columns if n not in unlike_classes and _holds(sheet.values(n), classes)]
    for headings in LABEL_HEADINGS:
        headed = sheet.headed(headings)
        if known and headings is LABEL_HEADINGS[-1]:  # a weaker sign than a column of the folders' classes
            headed = [n for n in headed if n in known]
        if len(usable := [n for n in headed if n in columns]) == 1:
            return _column(sheet, usable[0])
        if usable:
            refusal = UnclearLabels if sheet.is_document else InputError
            raise refusal(f"{name} has several columns of labels. {choose}")
        if empty := set(headed) - taken - {sheet.files}:
            raise NotLabels(f"the column {sheet.header[min(empty)]!r} of {name} is empty.")
    if known:
        return _column(sheet, known[0], guessed=True)
    return _one_hot(sheet, columns) or _guessed(sheet, columns, choose)


def _guessed(sheet: Sheet, columns: list[int], choose: str) -> _Choice:
    """The only column, or the only one left without those that tools add."""
    routine = set(sheet.headed(_BOOKKEEPING))
    open_ = [n for n in columns if n not in routine and not any(map(is_image, sheet.values(n)[:5]))]
    likely = [n for n in sheet.headed(_LIKELY_HEADINGS) if n in open_]
    plausible = [n for n in open_ if _repeats(sheet.values(n)) and n not in sheet.headed(_GROUPS)]
    if sheet.is_document and not sheet.answers and not (likely or plausible):
        raise NoLabelField(f"{sheet.name} names images, but has no field of labels.")
    if len(sure := [n for n in sheet.headed(_ENDS_IN_LABEL) if n in likely and n in plausible]) == 1:
        return _column(sheet, sure[0])
    for_labels = sheet.headed(_OF_LABEL_STUDIO) or _NAMED_FOR_LABELS.fullmatch(key(stem_of(sheet.name)))
    if len(open_) == 1 and for_labels and open_ == plausible:
        return _column(sheet, open_[0])
    for candidates in (likely, open_, columns):
        if len(candidates) == 1:
            return _column(sheet, candidates[0], True, candidates[0] in likely + plausible)
    refusal = UnclearLabels if plausible or sheet.answers else NotLabels
    raise refusal(f"{sheet.name} has no column headed label or class. {choose}")


def _column(sheet: Sheet, column: int, guessed: bool = False, plausible: bool = True) -> _Choice:
    heading = cell_at(sheet.header, column) or str(column + 1)
    return _Choice(heading, lambda cells: cell_at(cells, column), guessed, plausible)


def _one_hot(sheet: Sheet, columns: list[int]) -> _Choice | None:
    """A column for each class, with a 1 in one of them. Several in most rows are attributes, not classes."""
    ticks_of = {n: Counter(map(_tick, sheet.values(n))) for n in columns if cell_at(sheet.header, n)}
    flags = [n for n, own in ticks_of.items() if 5 * own[None] <= own.total()]
    if len(flags) < 2 or all(part_named(sheet.header[n]) for n in flags):
        return None

    def ticked(cells: list[str]) -> list[str]:
        return [sheet.header[n] for n in flags if _tick(cell_at(cells, n))]

    ticks = [n for _, cells in sheet.body if (n := len(ticked(cells)))]
    if len(flags) < len(columns) and 10 * ticks.count(1) < 9 * len(sheet.body):
        return None
    if 2 * ticks.count(1) <= len(ticks):
        raise NotLabels(
            f"{sheet.name} doesn't give most images one class: its columns of 0s and 1s have several 1s in a "
            f"row, or none. --label-column takes one of them as two classes: {listed(sheet, flags)}."
        )
    for number, cells in sheet.body:
        if odd := [n for n in flags if _tick(cell_at(cells, n)) is None]:
            raise UnclearLabels(
                f"{sheet.unit} {number} of {sheet.name} has {cells[odd[0]][:40]!r} under "
                f"{sheet.header[odd[0]]}, where the other rows have 0 or 1. Correct that cell."
            )
    unsure = 5 * ticks.count(1) < 4 * len(sheet.body)
    return _Choice("of 0s and 1s for each class", lambda cells: SEVERAL.join(ticked(cells)), unsure)


@lru_cache(maxsize=4096)
def _tick(cell: str) -> bool | None:
    """None if the cell means neither yes nor no."""
    if cell in _MISSING:
        return False
    with suppress(ValueError):
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    return _TICKS.get(cell.lower())


def _holds(values: list[str], classes: Collection[str]) -> bool:
    return 10 * sum(as_label(value) in classes for value in values) > 9 * len(values)


def _repeats(values: list[str]) -> bool:
    return 2 <= len(set(values)) <= 2 * len(values) / 3


@lru_cache(maxsize=4096)
def _label(cell: str, keep_all: bool) -> str:
    labels = dict.fromkeys(as_label(value) for value in _listed_in(cell) or cell.split(SEVERAL))
    classes = (label for label in labels if label and label not in _MISSING)
    return SEVERAL.join(label for label in classes if keep_all or label.casefold() not in _UNLABELLED)


def _listed_in(cell: str) -> list[str] | None:
    """pandas writes a list as ['cat'], and Label Studio as {"choices": ["cat", "dog"]}."""
    if not cell.startswith(("['", '["', "('", '{"choices"')) or len(cell) > _LONGEST_LIST:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    value = value.get("choices") if isinstance(value, dict) else value
    if not isinstance(value, list | tuple) or not all(isinstance(each, str) for each in value):
        return None
    return [each.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for each in value]
