"""Read a CSV file as a table: find where its rows start, and which column names the images."""

import json
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import chain

from fsl_tui.core.datasets.readers.label_tables.documents import table_of_records
from fsl_tui.core.datasets.readers.label_tables.table import (
    SEVERAL,
    DamagedLabels,
    NotLabels,
    RawTable,
    as_typed,
    cell_at,
    heading_key,
    heads_files,
    heads_labels,
)
from fsl_tui.core.datasets.readers.tree import FileTree
from fsl_tui.core.datasets.walk import is_image
from fsl_tui.core.errors import InputError
from fsl_tui.core.text import SAMPLED_LINES, SEPARATORS, Line, find_separator, read_lines

OUT_OF_REACH = (
    "Images outside the folder are read only with --allow-outside, from the paths in the table. "
    "Or give a folder that holds both the table and its images."
)
_VERTEX_USES = ("", "train", "training", "validate", "validation", "test", "unassigned")

IsThere = Callable[[str], bool]  # whether a cell names one of the images


def read_csv(tree: FileTree, name: str) -> RawTable:
    def is_there(cell: str) -> bool:
        """Tell whether a cell names an image. The heading `image` doesn't name image.png."""
        return tree.index.has(as_typed(cell), name) and not heads_files(cell)

    try:
        text = tree.text(name)
    except InputError as error:
        raise DamagedLabels(str(error)) from None
    if not text.strip():
        raise NotLabels(f"{name} is empty.")
    is_list = name.lower().endswith(".txt") and all(len(line.split()) in (0, 2) for line in text.splitlines())
    if not (separator := find_separator(text, is_there, SEPARATORS + " " * is_list)):
        raise NotLabels(_why_no_images(tree, name, text))
    lines = [(number, list(map(as_typed, cells))) for number, cells in read_lines(name, text, separator)]
    if damaged := [number for number, cells in lines if "\0" in "".join(cells)]:
        raise DamagedLabels(
            f"line {damaged[0]} of {name} is damaged: it holds NUL bytes. Save the table again."
        )
    if table := _vertex(name, lines):
        return table
    files, start = _find_file_column(tree, lines, is_there)
    while start and _is_like_rows(lines[start - 1][1], lines[start : start + SAMPLED_LINES], files):
        start -= 1  # the first rows' images are missing
    header = _find_header(lines[:start], files)
    # Tables that were pasted together repeat their header.
    body = [
        (number, cells)
        for number, cells in lines[start:]
        if cells != header and (_is_filled(cells, files) or _names_image(cell_at(cells, files), is_there))
    ]
    _check_widths(name, header, body, separator)
    table = RawTable(name, header, body, files)
    return _via(tree, table) or _make_sense(table) or table


def _vertex(name: str, lines: list[Line]) -> RawTable | None:
    """Read Vertex AI's list, which has no header. A row is a use, a gs:// address and its labels."""
    body = []
    for number, cells in lines:
        use, file, *labels = ["", *cells] if cells[0].startswith("gs://") else [*cells, ""]
        if use.lower() not in _VERTEX_USES or not file.startswith("gs://"):
            return None
        is_box = any(re.fullmatch(r"[01]?\.\d+", label) for label in labels[1:])
        body.append((number, [use, file, SEVERAL.join(filter(None, labels[:1] if is_box else labels))]))
    return RawTable(name, ["split", "file", "label"], body, 1)


def _via(tree: FileTree, table: RawTable) -> RawTable | None:
    """Read the VGG Image Annotator's table, which has JSON in its cells."""
    if not {"file_attributes", "region_attributes"} <= set(table.header):
        return None
    of_file, regions = map(table.header.index, ("file_attributes", "region_attributes"))
    with suppress(ValueError, RecursionError):
        records = [
            {
                "filename": cell_at(cells, table.files),
                "file_attributes": json.loads(cell_at(cells, of_file) or "{}"),
                "regions": [{"region_attributes": json.loads(cell_at(cells, regions) or "{}")}],
            }
            for _, cells in table.body
        ]
        return table_of_records(tree, table.name, records)
    return None


def _make_sense(table: RawTable) -> RawTable | None:
    """Read makesense.ai's table, which has no header, and each image's labels as [cat,dog]."""
    rows = [cells for _, cells in table.body]
    if (
        table.header
        or table.files
        or not all(len(c) == 2 and re.fullmatch(r"\[[^'\"]*]", c[1]) for c in rows)
    ):
        return None
    body = [(number, [file, labels[1:-1].replace(",", SEVERAL)]) for number, (file, labels) in table.body]
    return RawTable(table.name, ["file", "label"], body, 0)


def _why_no_images(tree: FileTree, name: str, text: str) -> str:
    last_line = text.rstrip(f"{SEPARATORS} \n").rpartition("\n")[2]
    cells = [cell.strip(' "') for cell in re.split(f"[{SEPARATORS}]", last_line)]
    if any(map(heads_files, cells)) and not any(map(is_image, cells)):
        return f"{name} has a header but no rows."
    cause = f"{name} names none of the images" + (f", such as {tree.images[0]}." if tree.images else ".")
    if named := next(filter(is_image, cells), None):
        return f"{cause} {f'There is no {named}.' if tree.options.allow_outside else OUT_OF_REACH}"
    return (
        f"{cause} It must be UTF-8 text with a column of file names and one of labels, "
        "separated by commas, semicolons or tabs."
    )


def _find_file_column(tree: FileTree, lines: list[Line], is_there: IsThere) -> tuple[int, int]:
    """Return the column of file names, and the first line that has one.

    Images may be named 1.png, 2.png, ..., and then row numbers and labels look like their names too.
    """
    sample = [cells for _, cells in lines[:SAMPLED_LINES]]
    named = {(n, cell) for cells in sample for n, cell in enumerate(cells) if is_there(cell)}
    distinct = Counter(n for n, _ in named)
    exact = Counter(n for n, cell in named if not tree.index.lacks_zeros(cell))
    if 2 * max(exact.values(), default=0) > max(distinct.values()):
        distinct = exact
    in_full = {n for n, cell in named if is_image(cell)}

    def start(column: int) -> int:
        return next(n for n, cells in enumerate(sample) if _names_image(cell_at(cells, column), is_there))

    def headed(column: int) -> bool:
        return heads_files(cell_at(_find_header(lines[: start(column)], column), column))

    column = max(distinct, key=lambda n: (n in in_full, headed(n), distinct[n], -n))
    return column, start(column)


def _is_like_rows(cells: list[str], rows: list[Line], files: int) -> bool:
    """Tell whether a line shares a value with the rows below it. A header that they repeat doesn't count."""
    values = [(n, cell) for n, cell in enumerate(cells) if cell and n != files]
    others = (row for _, row in rows if cell_at(row, files) != cell_at(cells, files))
    shares = any(cell_at(row, n) == cell for row in others for n, cell in values)
    return shares and bool(cell_at(cells, files)) and not heads_files(cells[files])


def _is_filled(cells: list[str], files: int) -> bool:
    """Tell a row from a comment or a total."""
    return sum(map(bool, cells)) > 1 and heading_key(cell_at(cells, files)) not in ("total", "sum")


def _find_header(above: list[Line], files: int) -> list[str]:
    """Return the last line above the data that heads the labels, or else the files, or any two columns."""
    wide = [cells for _, cells in reversed(above) if sum(map(bool, cells)) > 1]
    headed = (cells for cells in wide if any(map(heads_labels, cells)))
    of_files = (cells for cells in wide if heads_files(cell_at(cells, files)))
    return next(chain(headed, of_files, (cells for cells in wide if cell_at(cells, files))), [])


def _check_widths(name: str, header: list[str], body: list[Line], separator: str) -> None:
    """Refuse a row with too many cells. A separator inside an unquoted label would cut the label short."""
    width = len(header) or Counter(len(cells) for _, cells in body).most_common(1)[0][0]
    for number, cells in body:
        if any(cells[width:]):
            raise InputError(
                f"line {number} of {name} has {len(cells)} cells where {width} are expected. "
                f"Put quotation marks round a label that contains {separator!r}."
            )


def _names_image(cell: str, is_there: IsThere) -> bool:
    return is_image(cell) or is_there(cell)
