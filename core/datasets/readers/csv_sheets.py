"""A CSV file as a sheet: where its rows start, and which column names the images."""

import json
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import chain

from fsl_tui.core.datasets.readers.documents import records_sheet
from fsl_tui.core.datasets.readers.sheets import (
    LABEL_HEADINGS,
    SEVERAL,
    DamagedLabels,
    NotLabels,
    Sheet,
    cell_at,
    heads_files,
    key,
)
from fsl_tui.core.datasets.readers.tree import Tree
from fsl_tui.core.datasets.walk import is_image
from fsl_tui.core.errors import InputError
from fsl_tui.core.text import SAMPLED_LINES, SEPARATORS, Line, find_separator, read_lines

OUT_OF_REACH = (
    "Images outside the folder are read only with --allow-outside, from the paths in the table. "
    "Or give a folder that holds both the table and its images."
)
_VERTEX_USES = ("", "train", "training", "validate", "validation", "test", "unassigned")

IsThere = Callable[[str], bool]  # whether a cell names one of the images


def csv_sheet(tree: Tree, name: str) -> Sheet:
    def is_there(cell: str) -> bool:
        """The heading `image` doesn't name image.png."""
        return tree.has_image_named(as_typed(cell), name) and not heads_files(cell)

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
    if sheet := _vertex(name, lines):
        return sheet
    files, start = _file_column(tree, lines, is_there)
    while start and _is_like_rows(lines[start - 1][1], lines[start : start + SAMPLED_LINES], files):
        start -= 1  # the first rows' images are missing
    header = _header(lines[:start], files)
    # Tables that were pasted together repeat their header.
    body = [
        (number, cells)
        for number, cells in lines[start:]
        if cells != header and (_is_filled(cells, files) or _names_image(cell_at(cells, files), is_there))
    ]
    _check_widths(name, header, body, separator)
    sheet = Sheet(name, header, body, files)
    return _via(tree, sheet) or _make_sense(sheet) or sheet


def as_typed(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running =1+1."""
    if cell.startswith("'") and cell[1:].lstrip().startswith(("=", "+", "-", "@")):
        return cell[1:].lstrip()
    return cell


def _vertex(name: str, lines: list[Line]) -> Sheet | None:
    """Vertex AI's list has no header. A row is its use, if it has one, a gs:// address and its labels."""
    body = []
    for number, cells in lines:
        use, file, *labels = ["", *cells] if cells[0].startswith("gs://") else [*cells, ""]
        if use.lower() not in _VERTEX_USES or not file.startswith("gs://"):
            return None
        is_box = any(re.fullmatch(r"[01]?\.\d+", label) for label in labels[1:])
        body.append((number, [use, file, SEVERAL.join(filter(None, labels[:1] if is_box else labels))]))
    return Sheet(name, ["split", "file", "label"], body, 1)


def _via(tree: Tree, sheet: Sheet) -> Sheet | None:
    """The VGG Image Annotator writes JSON into the cells."""
    if not {"file_attributes", "region_attributes"} <= set(sheet.header):
        return None
    own, regions = map(sheet.header.index, ("file_attributes", "region_attributes"))
    with suppress(ValueError, RecursionError):
        records = [
            {
                "filename": cell_at(cells, sheet.files),
                "file_attributes": json.loads(cell_at(cells, own) or "{}"),
                "regions": [{"region_attributes": json.loads(cell_at(cells, regions) or "{}")}],
            }
            for _, cells in sheet.body
        ]
        return records_sheet(tree, sheet.name, records)
    return None


def _make_sense(sheet: Sheet) -> Sheet | None:
    """makesense.ai writes no header, and each image's labels as [cat,dog]."""
    rows = [cells for _, cells in sheet.body]
    if (
        sheet.header
        or sheet.files
        or not all(len(c) == 2 and re.fullmatch(r"\[[^'\"]*]", c[1]) for c in rows)
    ):
        return None
    body = [(number, [file, labels[1:-1].replace(",", SEVERAL)]) for number, (file, labels) in sheet.body]
    return Sheet(sheet.name, ["file", "label"], body, 0)


def _why_no_images(tree: Tree, name: str, text: str) -> str:
    last_line = text.rstrip(f"{SEPARATORS} \n").rpartition("\n")[2]
    cells = [cell.strip(' "') for cell in re.split(f"[{SEPARATORS}]", last_line)]
    if any(map(heads_files, cells)) and not any(map(is_image, cells)):
        return f"{name} has a header but no rows."
    cause = f"{name} names none of the images" + (f", such as {tree.images[0]}." if tree.images else ".")
    if named := next(filter(is_image, cells), None):
        return f"{cause} {f'There is no {named}.' if tree.allow_outside else OUT_OF_REACH}"
    return (
        f"{cause} It must be UTF-8 text with a column of file names and one of labels, "
        "separated by commas, semicolons or tabs."
    )


def _file_column(tree: Tree, lines: list[Line], is_there: IsThere) -> tuple[int, int]:
    """The column of file names, and the first line that has one.

    Images may be named 1.png, 2.png, ..., and then row numbers and labels look like their names too.
    """
    sample = [cells for _, cells in lines[:SAMPLED_LINES]]
    named = {(n, cell) for cells in sample for n, cell in enumerate(cells) if is_there(cell)}
    distinct = Counter(n for n, _ in named)
    exact = Counter(n for n, cell in named if not tree.lacks_zeros(cell))
    if 2 * max(exact.values(), default=0) > max(distinct.values()):
        distinct = exact
    in_full = {n for n, cell in named if is_image(cell)}

    def start(column: int) -> int:
        return next(n for n, cells in enumerate(sample) if _names_image(cell_at(cells, column), is_there))

    def headed(column: int) -> bool:
        return heads_files(cell_at(_header(lines[: start(column)], column), column))

    column = max(distinct, key=lambda n: (n in in_full, headed(n), distinct[n], -n))
    return column, start(column)


def _is_like_rows(cells: list[str], rows: list[Line], files: int) -> bool:
    """Whether it has a value that they have in the same column. A header that they repeat doesn't count."""
    own = [(n, cell) for n, cell in enumerate(cells) if cell and n != files]
    others = (row for _, row in rows if cell_at(row, files) != cell_at(cells, files))
    shares = any(cell_at(row, n) == cell for row in others for n, cell in own)
    return shares and bool(cell_at(cells, files)) and not heads_files(cells[files])


def _is_filled(cells: list[str], files: int) -> bool:
    """A comment or a total isn't."""
    return sum(map(bool, cells)) > 1 and key(cell_at(cells, files)) not in ("total", "sum")


def _header(above: list[Line], files: int) -> list[str]:
    """Of the lines above the data, the last that heads the labels, or else the files, or any two columns."""
    wide = [cells for _, cells in reversed(above) if sum(map(bool, cells)) > 1]
    headed = (cells for cells in wide if any(h.fullmatch(key(c)) for h in LABEL_HEADINGS for c in cells))
    of_files = (cells for cells in wide if heads_files(cell_at(cells, files)))
    return next(chain(headed, of_files, (cells for cells in wide if cell_at(cells, files))), [])


def _check_widths(name: str, header: list[str], body: list[Line], separator: str) -> None:
    """A separator inside a label, left unquoted, would cut the label short."""
    width = len(header) or Counter(len(cells) for _, cells in body).most_common(1)[0][0]
    for number, cells in body:
        if any(cells[width:]):
            raise InputError(
                f"line {number} of {name} has {len(cells)} cells where {width} are expected. "
                f"Put quotation marks round a label that contains {separator!r}."
            )


def _names_image(cell: str, is_there: IsThere) -> bool:
    return is_image(cell) or is_there(cell)
