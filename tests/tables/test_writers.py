"""One table, through every writer."""

import csv
import io
import json
import math
import subprocess
import sys
from itertools import count, islice

import pandas as pd
import pytest
from rich.cells import cell_len
from rich.console import Console

from fsl_tui.tables import terminal, writers
from fsl_tui.tables.table import Cell, Column, Table, figure_columns

ODD = "=[red]<b>a_b|\x1b[2J"
GROUPED = Table(
    [
        "Method",
        *(
            Column(shot, "right", group=target)
            for target in ("digits", "漢字")
            for shot in ("1-shot", "5-shot")
        ),
    ],
    [
        ["proto", Cell("61.0", bold=True, mark="▲"), "72.0", "43.0", "54.0"],
        ["matching", "55.0", "66.0", "37.0", "48.0"],
    ],
    title="Accuracy",
    notes=["Means of 3 seeds."],
    rules=[1],
)


def drawn(renderable, width=200):
    console = Console(file=io.StringIO(), width=width)
    console.print(renderable)
    return console.file.getvalue()


WRITERS = {
    "lines": lambda table: "\n".join(terminal.lines(table)),
    "captioned": lambda table: drawn(terminal.captioned(table, 200)),
    "folded": lambda table: drawn(terminal.folded(table)),
    "csv": lambda table: "".join(writers.csv_lines(table)),
    "json": lambda table: "".join(writers.json_array(table)),
    "markdown": writers.markdown,
    "latex": writers.latex_float,
    "html": writers.html,
}


@pytest.mark.parametrize(
    ("writer", "escaped"),
    [
        ("lines", r"=[red]<b>a_b|\x1b[2J"),
        ("captioned", r"=[red]<b>a_b|\x1b[2J"),
        ("folded", r"=[red]<b>a_b|\x1b[2J"),
        ("csv", r"'=[red]<b>a_b|\x1b[2J"),
        ("json", r'"=[red]<b>a_b|\u001b[2J"'),
        ("markdown", r"=\[red\]\<b\>a\_b\|\\x1b\[2J"),
        ("latex", r"={[}red{]}\textless{}b\textgreater{}a\_b\textbar{}\textbackslash{}x1b{[}2J"),
        ("html", r"=[red]&lt;b&gt;a_b|\x1b[2J"),
    ],
)
def test_each_writer_escapes_headings_and_cells_once(writer, escaped):
    text = WRITERS[writer](Table([ODD, "emphasised"], [[ODD, Cell(ODD, bold=True)]]))
    assert text.count(escaped) == 3 and "\x1b" not in text


@pytest.mark.parametrize("writer", WRITERS)
def test_each_writer_takes_a_table_without_rows(writer):
    text = WRITERS[writer](Table(["name", "n"], []))
    assert json.loads(text) == [] if writer == "json" else "name" in text


def test_numbers_align_right_and_wide_letters_count_twice():
    table = Table(["name", "n", "share"], [["漢字", 12, 0.5], ["a", None, 0.00002]])
    assert list(terminal.lines(table)) == ["name   n   share", "漢字  12  0.5000", "a          2e-05"]


def test_csv_and_json_keep_every_digit_and_json_stays_valid():
    table = Table(["x"], [[1 / 3], [math.nan], [-math.inf]])
    assert float(list(csv.reader(writers.csv_lines(table)))[1][0]) == 1 / 3
    records = json.loads(WRITERS["json"](table), parse_constant=pytest.fail)
    assert [record["x"] for record in records] == [1 / 3, "nan", "-inf"]


@pytest.mark.parametrize(
    "write", [writers.csv_lines, writers.json_array, lambda table: terminal.lines(table, rows_at_once=2)]
)
def test_the_first_rows_are_written_before_the_rest_exist(write):
    numbers = count()
    assert len(list(islice(write(Table(["n"], ([n] for n in numbers))), 3))) == 3
    assert next(numbers) <= 3


def test_a_wide_table_continues_below_with_its_groups_whole():
    assert drawn(terminal.captioned(GROUPED, 30)).splitlines() == [
        "Accuracy",
        "",
        "              digits",
        "Method    1-shot   5-shot",
        "proto       61.0▲    72.0",
        "matching    55.0     66.0",
        "",
        "               漢字",
        "Method    1-shot  5-shot",
        "proto       43.0    54.0",
        "matching    37.0    48.0",
        "",
        "Means of 3 seeds.",
    ]


def test_an_optional_column_is_dropped_only_to_keep_the_table_in_one_piece():
    table = Table(["name", Column("optional", optional=True), "verdict"], [["a", "b", "c"]])
    assert ["optional" in drawn(terminal.captioned(table, width)) for width in (23, 22)] == [True, False]


def test_a_folded_table_loses_no_letter():
    text = drawn(terminal.folded(Table(["name", *figure_columns("share")], [["x" * 50, "12.5%"]])), 20)
    assert text.count("x") == 50 and "12.5%" in text and max(map(cell_len, text.splitlines())) <= 20


def test_latex_has_groups_rules_and_bold():
    assert writers.latex_tabular(GROUPED).splitlines()[2:9] == [
        r" & \multicolumn{2}{c}{digits} & \multicolumn{2}{c}{漢字} \\",
        r"\cmidrule(lr){2-3} \cmidrule(lr){4-5}",
        r"Method & 1-shot & 5-shot & 1-shot & 5-shot \\",
        r"\midrule",
        r"proto & \textbf{61.0} & 72.0 & 43.0 & 54.0 \\",
        r"\midrule",
        r"matching & 55.0 & 66.0 & 37.0 & 48.0 \\",
    ]


def test_underlining_is_not_bold_and_spares_the_padding():
    table = Table(
        ["row", Column("accuracy", "right")], [["a", Cell("1.0", True)], ["b", Cell("2.0", underlined=True)]]
    )
    assert '"number"><b>1.0</b></td>' in writers.html(table) and '"number"><u>2.0</u></td>' in writers.html(
        table
    )
    console = Console(file=io.StringIO(), force_terminal=True, color_system="standard", no_color=True)
    console.print(terminal.captioned(table, 80))
    assert "b         \x1b[4m2.0\x1b[0m" in console.file.getvalue()


def test_a_frame_has_short_headings_for_people_and_full_names_for_programs():
    table = Table.from_frame(
        pd.DataFrame({"name": ["a", None], "gain": [-1.26, -0.01], "± gain": [0.5, None]})
    )
    assert list(terminal.lines(table)) == ["name  gain    ±", "a     -1.3  0.5", "       0.0"]
    assert r"a & $-1.3$ & $0.5$ \\" in writers.latex_tabular(table)
    assert '<td>a</td><td class="number">-1.3</td>' in writers.html(table)
    assert writers.csv_file(table).decode() == "\ufeffname,gain,± gain\r\na,-1.26,0.5\r\n,-0.01,\r\n"


def test_a_frames_whole_numbers_stay_whole_beside_missing_ones():
    table = Table.from_frame(pd.DataFrame({"n": pd.array([3, None], dtype="Int64")}))
    assert list(writers.json_objects(table)) == ['{"n": 3}', '{"n": null}']


def test_the_writers_import_no_heavy_library():
    script = "import sys, fsl_tui.tables.terminal, fsl_tui.tables.writers; print(*sys.modules)"
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert not {"numpy", "pandas", "sqlalchemy", "torch"} & set(printed.split())
