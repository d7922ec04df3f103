"""Learners that start from published weights, Self-PT and studies without sources, as users see them."""

import re
import sys
from dataclasses import replace

import pytest
from pytest import approx
from rich.console import Console

from fsl_tui import InputError, Study
from fsl_tui.core.specs.published import ImageView, PublishedFacts
from fsl_tui.core.specs.runs import DataName, LearnerName
from fsl_tui.storage.db import recording
from fsl_tui.storage.db.reading import Grid
from fsl_tui.storage.db.runs import NewRun
from fsl_tui.study.display import run_details
from fsl_tui.study.display.heatmap_cells import source_rows
from fsl_tui.study.results import follow_up
from fsl_tui.study.results.labels import machine_notes, machines_of
from tests.helpers import TINY, records
from tests.invented import invent

DINO = LearnerName("proto", backbone="dinov2-small")
OVERLAP = "dinov2-small may have been trained on a."


def copy_runs(lab, runs, name=None, overlap=None, setting=None, **changes):
    """Store these runs again with other keys, so that no network is needed. They keep their scores."""
    new = []
    for run in runs:
        key = replace(run.key, setting=run.key.setting.model_copy(update=setting), **changes)
        facts = PublishedFacts(image_view=ImageView.STORED, training_overlap=overlap)
        new.append(NewRun.of(key, str(run.run.job_id)).model_copy(update={"published": facts}))
    before = {run.run.id for run in lab.reader.runs()}
    with lab.database.write() as session:
        recording.add_runs(session, new, {row.job_key: int(row.job_key) for row in new})
    if name:
        lab.studies.add(name, [run.run.id for run in lab.reader.runs() if run.run.id not in before])


def add_studies(lab):
    """Beside a grid of Conv-4: `grid` is one of DINOv2 with Self-PT, and `alone` has no source."""
    runs, own = lab.reader.runs(), {"image_size": 112, "pretrain_episodes": 2, "adapt_steps": 6}
    conv = [run for run in runs if run.key.learner == LearnerName("proto")]
    for target, overlap in (("a", OVERLAP), ("b", None)):
        column = [run for run in conv if run.run.target == target]
        copy_runs(lab, column, "grid", overlap, own, learner=DINO)
        images = DataName(("self",), column[0].key.target.contents, False)
        pools = [run for run in column if run.run.source == "c"]
        copy_runs(lab, pools, "grid", overlap, own, learner=DINO, source=images)
        baselines, ridge = [run for run in column if not run.key.source], replace(DINO, head="ridge")
        copy_runs(lab, baselines, "alone", overlap, own, learner=ridge)
        no_pt = [run for run in baselines if run.key.recipe]
        copy_runs(lab, no_pt, "alone", overlap, own, learner=ridge, recipe="Norms-1a2b3c4d")
    pixels = [run for run in runs if run.run.backbone == "pixels"]
    for network in ("fit", "timm:resnet18.a1_in1k-6a88e537"):
        copy_runs(lab, pixels, "alone", setting=own, learner=LearnerName("published", backbone=network))
    return lab


@pytest.fixture
def studies(prepared):
    return add_studies(
        prepared(Study(targets=["a", "b"], all_sources=True, published="pixels", **TINY), None)
    )


def words(result):
    assert result.exit_code == 0, result.output
    return " ".join(result.stdout.split())


def test_a_table_with_a_published_networks_baselines_has_those_of_conv4_too(studies):
    assert {"proto@dinov2-small:frozen", "proto:untrained", "proto:no_pt"} <= set(studies.table().method)


def test_the_unchanged_published_weights_are_frozen_and_never_random(studies, cli, tmp_path):
    texts = [
        words(cli(*command.split(), "--name", "grid"))
        for command in (
            "heatmap",
            "heatmap --figure untrained",
            "table --format markdown",
            "compare proto@dinov2-small:ood_pt dinov2-small:frozen --format latex",
        )
    ]
    words(cli("report", "--name", "grid", "--out", tmp_path / "report"))
    texts.append((tmp_path / "report/tables.tex").read_text())
    for text in texts:
        assert "Frozen" in text and "Untrained" not in text and "random" not in text
    assert "the published weights adapted to the support set alone" in texts[0]
    assert re.search(r"Frozen !\d\d\.\d% \d\d\.\d%", texts[0]) and "! may have been trained" in texts[0]
    assert "Gain over Frozen" in texts[1] and OVERLAP in texts[2] and OVERLAP in texts[4]
    assert "untrained" in set(studies.within("grid").results().regime)
    record = studies.reader.record(
        next(r for r in studies.within("grid").reader.runs() if r.key.source).run.id
    )
    assert run_details.rivals(record, studies.reader.runs(record.key))[0].name == "Frozen"


def test_a_users_own_backbone_has_initial_weights(studies, cli):
    conv = [run for run in studies.reader.runs() if run.run.arch == "proto"]
    copy_runs(studies, conv, "mine", learner=LearnerName("proto", backbone="Net-9f8e7d6c"))
    for command in (["heatmap"], ["table", "--regime", "untrained"]):
        text = words(cli(*command, "--name", "mine"))
        assert "initial weights" in text and "random" not in text


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("proto:frozen", "proto"),
        ("proto@dinov2-small:frozen", "proto@dinov2-small:frozen"),
        ("proto@dinov2-small:untrained", "proto@dinov2-small:frozen"),
        ("proto@dinov2-small:no_ida", "proto@dinov2-small"),
        ("proto@dinov2-small:id_pt:frozen", "proto@dinov2-small:id_pt"),
        ("proto@dinov2-small:self_pt", "proto@dinov2-small:self_pt"),
        ("proto/ridge@dinov2-small:no_pt", "proto/ridge@dinov2-small:no_pt"),
        ("proto/ridge@dinov2-small:no_pt:ida=Norms", "proto/ridge@dinov2-small:no_pt:ida=Norms-1a2b3c4d"),
        ("fit", "published@fit"),
        ("timm:resnet18", "published@timm:resnet18.a1_in1k-6a88e537"),
    ],
)
def test_a_name_finds_its_row(studies, typed, meant):
    assert set(studies.table(typed).method) == {meant}


def test_networks_of_other_sizes_and_budgets_stand_side_by_side(studies, cli):
    rows = {"proto", "proto@dinov2-small", "proto@dinov2-small:frozen", "published@fit", "published@pixels"}
    assert rows <= set(studies.table().method)
    for command in (["table"], ["compare", "proto@dinov2-small", "proto"]):
        assert "Images had 40 pixels for conv4" in (text := words(cli(*command)))
        assert "112 pixels for dinov2-small" in text
    assert studies.compare("proto/ridge@dinov2-small:frozen", "fit").episodes.iloc[-1] == 12
    beside = {grid.arch: set(studies.reader.heatmap(grid).published) for grid in studies.reader.grids()}
    both = {"pixels", "fit", "timm:resnet18.a1_in1k-6a88e537"}
    assert beside == {"proto": {*both, "dinov2-small:frozen"}, "proto@dinov2-small": both}


def test_two_budgets_of_one_network_are_still_kept_apart(studies):
    grid = studies.within("grid").reader.runs()
    copy_runs(studies, grid, setting={"image_size": 56}, learner=replace(DINO, head="logistic"))
    with pytest.raises(InputError, match="--image-size is 56 for"):
        studies.compare("proto/logistic@dinov2-small", "proto@dinov2-small")


def test_fit_stands_beside_a_heatmap_of_any_head(studies):
    invent(studies, Study(targets="a", sources="b", heads="logistic", **TINY))
    assert studies.reader.heatmap(studies.reader.grids()[0]).published == ["fit"]


def test_float32_in_published_rows_is_no_mix_of_number_formats(studies):
    with studies.database.write() as session:
        ours = "id IN (SELECT job_id FROM runs WHERE regime <> 'published') OR kind = 'pretrain'"
        session.connection().exec_driver_sql(f"UPDATE jobs SET precision = 'bfloat16' WHERE {ours}")
    assert machine_notes(machines_of(studies.reader.runs())) == []


def test_self_pt_has_a_row_of_its_own_and_enters_no_mean(studies, cli):
    ours, plain = (studies.reader.heatmap(grid) for grid in studies.reader.grids())
    assert ours.sources == [*plain.sources, "self"] and ours.cells["self", "a"].value
    last = source_rows(ours)[-1]
    assert last.label == "self (Self-PT)" and ours.mean_out_of_domain(last.places) is None
    for target, column in ours.columns.items():
        assert ours.column_mean(target) == plain.column_mean(target)
        assert (column.bias, column.ranking) == (
            plain.columns[target].bias,
            plain.columns[target].ranking,
        )
    assert set(studies.table(regimes="self_pt", name="grid").method) >= {"proto@dinov2-small:self_pt"}
    assert "(Self-PT)" in words(cli("compare", "proto@dinov2-small:self_pt", "proto@dinov2-small:ood_pt"))
    assert studies.compare("proto@dinov2-small", "proto").verdict.iloc[-1] == "same"


def test_the_reports_means_leave_self_pt_out(studies, cli, tmp_path):
    words(cli("report", "--name", "grid", "--out", tmp_path / "ours"))
    page = (tmp_path / "ours/report.html").read_text()
    assert "2 targets and 3 sources" in page and "self (Self-PT)" in page and "--source self" not in page
    assert "Self-PT" in (tmp_path / "ours/tables/table-learners.csv").read_text()


def test_a_study_without_sources_has_a_heatmap_of_networks(studies, cli, monkeypatch):
    monkeypatch.setattr("fsl_tui.cli.study.heatmap.console", lambda: Console(width=80))
    printed = cli("heatmap", "--name", "alone").stdout
    frame = studies.heatmap(name="alone")
    frozen = frame.loc["proto/ridge@dinov2-small:frozen"]
    assert re.search(rf"dinov2-small:frozen +!{frozen.a:.1f}.? +{frozen.b:.1f}", printed)
    assert max(map(len, printed.splitlines())) <= 80 and "1a2b3c4d" not in printed
    assert frame.shape == (5, 2) and "proto/ridge@dinov2-small:no_pt:ida=Norms-1a2b3c4d" in frame.index
    cells = records(cli("heatmap", "--name", "alone", "--format", "json"))
    assert sorted(cell["value"] for cell in cells) == approx(sorted(frame.to_numpy().ravel()))
    assert "published@pixels" in words(cli("heatmap", "--networks"))
    assert studies.heatmap(head="ridge").index.name == "network"  # no heatmap of sources has that head


def test_a_study_without_sources_has_a_report(studies, cli, tmp_path):
    words(cli("report", "--name", "alone", "--out", tmp_path / "report", "--target", "a"))
    assert [path.name for path in (tmp_path / "report").glob("figures/*.png")] == ["networks-3way2shot.png"]
    latex = (tmp_path / "report/tables/networks-3way2shot.tex").read_text()
    assert "ProtoNet + ridge (DINOv2-S), No-PT (Norms recipe)" in latex and "Mean" not in latex
    words(cli("report", "--name", "alone", "--out", tmp_path / "report"))  # it knows its own files


def test_stored_networks_are_queued_again_by_the_names_that_users_type(studies):
    grid = next(grid for grid in studies.reader.grids() if grid.learner == DINO)
    for stored, typed in (
        ("timm:resnet18.a1_in1k-6a88e537", "timm:resnet18.a1_in1k"),
        ("local:x-1a2b3c4d",) * 2,
    ):
        again = Grid(0, grid.setting, LearnerName("proto", backbone=stored), grid.variant)
        assert again.study(["a"], ["b"]).backbones == (typed,)
    alone = [run.key for run in studies.within("alone").reader.runs() if run.key.learner.starts_published]
    again = follow_up.studies(alone)
    assert {recipe for study in again for recipe in study.ida_recipes} == {"paper", "Norms-1a2b3c4d"}
    assert not any(study.sources for study in again)


def test_python_gets_the_commands_heatmap_as_a_frame(studies, cli):
    frame = studies.heatmap(arch="proto", figure="accuracy")
    cells = records(cli("heatmap", "--arch", "proto", "--figure", "accuracy", "--format", "json"))
    assert frame.stack().to_dict() == approx(
        {(cell["source"], cell["target"]): cell["value"] for cell in cells}
    )
    assert list(studies.heatmap(backbone="dinov2-small").index) == ["a", "b", "c", "self"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shots": 1}, "no option shots"),
        ({"figure": "gain"}, "figure: "),
        ({"shot": 9}, "No heatmap matches"),
    ],
)
def test_python_refuses_a_heatmap_that_there_is_not(studies, options, message):
    with pytest.raises(InputError, match=message):
        studies.heatmap(**options)


@pytest.mark.parametrize("options", [{"name": "grid"}, {"name": "alone"}, {"figure": "accuracy"}], ids=str)
def test_a_notebook_shows_the_figure_without_pyplot(studies, monkeypatch, options):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    assert studies.heatmap_figure(**options)._repr_png_().startswith(b"\x89PNG")
