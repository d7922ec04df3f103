"""Whatever shows results from several devices or number formats together says so."""

import sqlite3
import warnings
from contextlib import closing

import pytest

from fsl_tui import Study
from fsl_tui.study.display.heatmap_cells import legend
from fsl_tui.study.results.labels import machine_names
from tests.helpers import TINY
from tests.invented import invent

MARK = "devices or number formats"
SEED_1 = "json_extract(spec, '$.episodes.seed') = 1"
COMMANDS = [
    *(
        f"{command} --format {form}"
        for command in ("results", "heatmap")
        for form in ("table", "csv", "json")
    ),
    *(
        f"{command} --format {form}"
        for command in ("table", "compare proto proto/ridge")
        for form in ("text", "markdown", "latex", "csv", "json")
    ),
]


@pytest.fixture
def done(stocked):
    grid = {"targets": "a", "sources": ["a", "b"], "heads": ["own", "ridge"], "published": "pixels"}
    invent(stocked, Study(name="all", **grid, **TINY | {"seeds": 2}))
    return stocked


def move(lab, change, where):
    with closing(sqlite3.connect(lab.files.database)) as connection, connection:
        assert connection.execute(f"UPDATE jobs SET {change} WHERE {where}").rowcount


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_says_so_only_if_its_runs_are_mixed(done, cli, command):
    assert MARK not in words(cli(*command.split()).output)
    move(done, "device = 'cuda:0', precision = 'bfloat16'", SEED_1)
    result = cli(*command.split(), "--name", "all")
    aside = command.endswith(("csv", "json")) or command.startswith("results")
    assert f"{MARK}: cpu float32, cuda bfloat16" in words(result.stderr if aside else result.stdout)
    assert words(result.output).count(MARK) == 1
    if not command.startswith("heatmap"):
        assert MARK not in words(cli(*command.split(), "--seed", "0").output)


@pytest.mark.parametrize(
    ("change", "where", "expected"),
    [
        ("precision = 'bfloat16'", SEED_1, ["cpu bfloat16", "cpu float32"]),
        ("device = 'mps'", "kind = 'pretrain'", ["cpu float32", "mps float32"]),
        ("device = 'mps'", "kind = 'evaluate_published'", ["cpu float32", "mps float32"]),
        ("device = 'mps'", "kind = 'adapt' AND NOT instr(spec, 'ridge')", ["cpu float32", "mps float32"]),
        ("hardware = 'Other CPU'", SEED_1, ["cpu float32 (Other CPU)", "cpu float32 (Some CPU)"]),
        ("device = 'cuda:' || (id % 2)", "1", []),
        ("precision = 'bfloat16'", "kind != 'evaluate_published'", []),
        ("precision = 'bfloat16'", "kind = 'adapt' AND instr(spec, 'ridge')", []),
    ],
)
def test_a_heatmap_counts_its_pre_training_baselines_and_published_rows(done, change, where, expected):
    move(done, change, where)
    heatmap = done.reader.heatmap(next(grid for grid in done.reader.grids() if grid.arch == "proto/ridge"))
    assert machine_names(heatmap.machines) == expected
    lines = legend(heatmap, 60)
    assert (MARK in words(" ".join(line.plain for line in lines))) == bool(expected)
    assert max(line.cell_len for line in lines) <= 60


def test_python_users_get_a_warning(done):
    with warnings.catch_warnings(action="error"):
        done.table()
    move(done, "device = 'mps'", SEED_1)
    for call in (done.table, lambda: done.compare("proto", "pixels")):
        with pytest.warns(UserWarning, match=MARK):
            call()


def test_published_rows_and_sweeps_say_so(stocked, cli):
    tuned = {"heads": "ridge", "sets": {"ridge.penalty": [1, 2]}, "protocol": "standard", "image_size": 16}
    invent(stocked, Study(targets="a", published="pixels", **tuned, **TINY | {"seeds": 2, "ways": 2}))
    move(stocked, "device = 'mps'", SEED_1)
    for command in ("heatmap", "sweep"):
        assert MARK in words(cli(command).output)


@pytest.mark.slow
def test_the_report_and_the_claims_say_so(done, cli, tmp_path):
    assert MARK not in words(cli("claims").output)
    move(done, "device = 'mps'", SEED_1)
    assert MARK in words(cli("claims", "--format", "csv").stderr)
    assert MARK in words(cli("report", "--out", tmp_path / "report").stderr)
    assert MARK in (tmp_path / "report/report.html").read_text(encoding="utf-8")
    _, *tables = (tmp_path / "report/tables.tex").read_text(encoding="utf-8").split("\\section*")
    assert len(tables) > 2 and all(MARK in table for table in tables)
