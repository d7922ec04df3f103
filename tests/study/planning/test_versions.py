"""In a study, no episode has two versions of one image, and such runs are never paired with older ones."""

import json
import shutil

import numpy as np
import pytest

from fsl_tui import Lab, Study
from fsl_tui.core.datasets.dataset import INFO_FILE
from fsl_tui.core.episodes import target_episodes
from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.jobs import TargetEpisodes
from fsl_tui.storage.dataset_files import is_whole
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.dataset_store import DatasetStore
from fsl_tui.study.advice.target import Target
from fsl_tui.study.jobs.kinds import parse_job
from fsl_tui.study.report import gains
from fsl_tui.study.results.budgets import FROZEN, by_budget
from fsl_tui.study.results.complete_grids import select
from fsl_tui.study.results.learner_table import MEAN, learner_table
from tests.helpers import TINY, TINY_FLAGS, drain, records, refusal, rows
from tests.invented import invent
from tests.photos import export, photo

PIXELS = {"targets": "export", "published": "pixels", **TINY}


def add_export(lab, folder, classes=3, originals=5, name="export"):
    """Each original is there mirrored and turned too, under names that give nothing away."""
    if not folder.exists():
        export(folder, classes, originals)
    return lab.data.add(folder, name).dataset


def original_of(images):
    """The sum of an image's pixels, by quarter and in order, is the same for its flips and turns."""
    side = images.shape[1] // 2
    quarters = np.sort(images.reshape(len(images), 2, side, 2, side, -1).mean((2, 4, 5)).reshape(-1, 4))
    return (np.abs(quarters[:, None] - quarters).max(2) < 0.1).argmax(1)


def repeats(data, episodes):
    """How many of the episodes' images have a version earlier in their episode."""
    originals = original_of(np.asarray(data.images))
    each = (
        originals[np.concatenate([support.ravel(), query[real]])]
        for support, query, real in zip(episodes.support, episodes.query, episodes.real, strict=True)
    )
    return sum(len(own) - len(set(own)) for own in each)


def planned_episodes(plan):
    """All test and validation episodes of a plan's targets."""
    specs = [parse_job(job.job.spec) for job in plan.jobs if not job.job.infeasible]
    found = [getattr(spec, "episodes", None) for spec in specs]
    return {own for own in found if isinstance(own, TargetEpisodes)}


def forget_versions(lab):
    """Leave the workspace as a release that didn't look for versions did."""
    database = Database(lab.files.database)
    with database.write() as session:
        session.connection().exec_driver_sql("UPDATE datasets SET info = json_remove(info, '$.versions')")
    database.close()
    for file in lab.files.datasets.glob(f"*/{INFO_FILE}"):
        file.write_text(
            json.dumps({k: v for k, v in json.loads(file.read_text()).items() if k != "versions"})
        )


@pytest.fixture
def as_before(lab, monkeypatch):
    """Call a function as that release would have."""

    def call(function):
        forget_versions(lab)
        with monkeypatch.context() as patch:
            patch.setattr(DatasetStore, "with_versions", lambda self, dataset: dataset)
            return function()

    return call


@pytest.mark.parametrize("sets", [(), "imbalance=2"])
def test_no_test_or_validation_episode_has_two_versions_of_an_image(lab, tmp_path, sets):
    data = lab.data.images(add_export(lab, tmp_path / "export", classes=13, originals=4))
    study = Study(**PIXELS | {"sources": "export", "protocol": "standard", "image_size": 40, "sets": sets})
    specs = planned_episodes(lab.plan(study))
    assert {spec.validation_classes is None for spec in specs} == {True, False}
    for spec in specs:
        episodes = target_episodes(data, spec)
        assert repeats(data, episodes) == 0
        assert repeats(data, target_episodes(data, spec.model_copy(update={"versions": None}))) > 0
        assert (data.labels[episodes.query] == episodes.classes[..., None]).all()
        assert (target_episodes(data, spec, [2]).query == episodes.query[2]).all()


def test_exported_episodes_use_every_version_but_never_two_at_once(lab, tmp_path):
    data = lab.data.images(add_export(lab, tmp_path / "export"))
    selection = lab.outside.select("export", None, False, print, ways=3, shots=2, test_episodes=50, seeds=1)
    (draw,) = lab.outside.draw(selection)
    assert repeats(data, draw.episodes) == 0 and draw.episodes.queries == (3, 3)
    assert len(np.unique(draw.episodes.support)) == len(data.labels)


def test_the_probe_of_recommend_gets_one_version_of_each_image(lab, tmp_path):
    dataset = add_export(lab, tmp_path / "export")
    forget_versions(lab)
    for target in (
        Target.of_path(tmp_path / "export", None, False, print),
        Target.of_dataset(lab, lab.data.get(dataset.name), 3, 10),
    ):
        pictures = np.stack([sample.picture.pixels for own in target.support for sample in own])
        assert len(pictures) == len(set(original_of(pictures))) == 15


def test_a_class_of_too_few_distinct_images_is_named(lab, tmp_path, cli):
    add_export(lab, tmp_path / "export")
    said = refusal(cli("enqueue", "--target", "export", "--published", "pixels", "--way", 3, "--shot", 5))
    assert "kind_0 (15 versions of 5 images)" in said and "--shot 4" in said
    assert "45 images are versions of 15 images" in " ".join(cli("data", "show", "export").stdout.split())


def test_a_dataset_without_versions_keeps_its_keys(stocked, as_before):
    study = Study(targets="a", sources="b", **TINY)
    now, before = stocked.plan(study).graph, as_before(lambda: stocked.plan(study).graph)
    assert list(now.jobs) == list(before.jobs) and [r.key for r in now.runs] == [r.key for r in before.runs]
    assert not any("versions" in job.spec for job in now.jobs.values())


@pytest.mark.slow
def test_old_jobs_keep_their_draw_and_new_runs_get_their_own_setting(lab, tmp_path, as_before):
    content = add_export(lab, tmp_path / "export").info.content
    study = Study(**PIXELS | {"published": (), "sources": "digits", "test_episodes": 100})
    as_before(lambda: (lab.enqueue(study), drain(lab)))  # the worker now has the dataset in its cache
    as_before(lambda: lab.enqueue(Study(**PIXELS | {"test_episodes": 100})))
    lab.enqueue(Study(**PIXELS | {"test_episodes": 100}), study)
    drain(lab)
    assert lab.data.get("export").info.content == content and is_whole(lab.files, lab.data.get("export"))
    query = "SELECT versions_apart, setting_id, accuracy FROM results WHERE regime = ? ORDER BY run_id"
    old, new = rows(lab, query, "published")
    assert (old[0], new[0]) == (0, 1) and old[1] != new[1] and old[2] != new[2]
    assert [row[:2] for row in rows(lab, query, "ood_pt")] == [old[:2], new[:2]]


@pytest.mark.slow
def test_old_and_new_runs_are_never_paired(stocked, tmp_path, as_before):
    lab = stocked
    add_export(lab, tmp_path / "export")
    as_before(lambda: invent(lab, Study(targets="export", sources="b", archs=("proto", "matching"), **TINY)))
    invent(lab, Study(targets=("a", "export"), sources=("b", "c"), archs=("proto", "relation"), **TINY))
    with pytest.raises(InputError, match="no draw of episodes"):
        lab.compare("matching", "relation")
    assert set(lab.compare("proto", "relation").target) >= {"a", "export"}

    def tabled(**filters):
        return set(lab.table(**filters).query("target == 'export'").arch)

    assert tabled() == {"proto", "relation"} and tabled(setting_id=1) == {"proto", "matching"}
    new = next(item.key for item in lab.reader.runs() if item.key.setting.versions_apart)
    assert all(item.key.setting.versions_apart for item in lab.reader.runs(beside=new))

    (main, older), _ = by_budget(lab.reader.runs(), lab.reader.accuracies)
    draws = {(str(i.key.target), i.key.setting.versions_apart) for i in select(main, [FROZEN]).runs}
    assert draws == {("a", None), ("export", True)} and older.setting_ids == {1}
    assert all(grid.study(["export"], ["b"], [0]) for grid in lab.reader.grids())


def cells(cli, *options):
    """Return the setting and the target of each cell that `heatmap` prints."""
    found = records(cli("heatmap", "--format", "json", *options))
    assert {row["seeds"] for row in found} == {1}
    return sorted((row["setting_id"], row["target"]) for row in found)


@pytest.mark.slow
@pytest.mark.parametrize("queued", [[("a", "export")], ["a", "export"], ["export", "a"]])
def test_targets_with_and_without_versions_share_a_heatmap(stocked, tmp_path, cli, queued):
    lab, fields = stocked, {"sources": "b", "archs": ("proto", "matching"), **TINY}
    add_export(lab, tmp_path / "export")
    invent(lab, *(Study(targets=targets, **fields) for targets in queued))
    assert [lab.reader.heatmap(grid).targets for grid in lab.reader.grids()] == [["a", "export"]] * 2
    assert set(lab.enqueue(Study(targets="a", **fields)).grids) == set(lab.reader.grids())
    stored = sorted(rows(lab, "SELECT DISTINCT setting_id, target FROM results"))
    assert cells(cli) == cells(cli, "--setting", 1) == cells(cli, "--setting", 2) == stored

    (runs,), _ = by_budget(lab.reader.runs(), lab.reader.accuracies)
    assert [own.targets for own in runs.heatmaps()] == [["a", "export"]] * 2
    assert list(learner_table(runs).table.target) == ["a", "a", "export", "export", MEAN, MEAN]
    bars = gains._regimes(select(runs, [FROZEN])).table
    assert list(bars.regime) == ["No-PT", "OOD-PT"]

    options = ("--target", "a", "--target", "export", "--source", "b", *TINY_FLAGS)
    said = " ".join(cli("enqueue", *options, "--wait").stdout.split())
    assert said.count("Setting") == 1 and "Settings 1 and 2" in said and "kept apart (in export)" in said


@pytest.mark.slow
def test_a_heatmap_shows_new_runs_and_the_old_ones_only_on_request(stocked, tmp_path, cli, as_before):
    lab, study = stocked, Study(targets=("a", "export"), sources="b", **TINY)
    add_export(lab, tmp_path / "export")
    as_before(lambda: invent(lab, study, Study(targets="export", sources="c", **TINY)))
    invent(lab, study, Study(targets="a", sources="c", **TINY))
    new, old = [(1, "a"), (1, "a"), (2, "export")], [(1, "a"), (1, "a"), (1, "export"), (1, "export")]
    assert cells(cli) == cells(cli, "--setting", 2) == new and cells(cli, "--setting", 1) == old
    assert cells(cli, "--all") == sorted(new + old)
    for grid in lab.reader.grids():
        assert {i.run.setting_id for i in lab.reader.heatmap(grid).columns["export"].baselines} == {
            grid.setting_id
        }
    for setting, apart in ((None, ["export"]), (2, ["export"]), (1, [])):
        (drawn,) = by_budget(lab.reader.runs(), lab.reader.accuracies, setting)[0][0].heatmaps()
        assert (drawn.targets, drawn.versions_apart) == (["a", "export"], apart)


@pytest.mark.slow
def test_the_offered_race_covers_all_targets_and_adds_nothing_to_old_episodes(
    stocked, tmp_path, cli, as_before
):
    lab, study = stocked, Study(targets=("a", "export"), sources=("b", "c"), **TINY | {"seeds": 2})
    add_export(lab, tmp_path / "export")
    as_before(lambda: invent(lab, study))
    (offer,) = (line for line in cli("heatmap").stderr.splitlines() if "--wait" in line)
    cli(*offer.split()[1:-1], "--margin", 100)
    invent(lab, study)
    sql = "SELECT target, versions_apart, count(DISTINCT seed) FROM results GROUP BY 1, 2"
    seeds = {(target, apart): number for target, apart, number in rows(lab, sql)}
    assert seeds.pop(("export", 0)) == 2
    assert seeds.keys() == {("a", 0), ("export", 1)} and min(seeds.values()) >= 3


@pytest.mark.slow
@pytest.mark.parametrize("shots", [2, 4])  # with 4, a class has enough images only if its versions count
def test_a_source_with_versions_keeps_its_runs_under_the_standard_protocol(
    stocked, tmp_path, as_before, shots
):
    lab, fields = (
        stocked,
        TINY | {"protocol": "standard", "image_size": 28, "train_queries": 1, "shots": shots},
    )
    add_export(lab, tmp_path / "export", classes=13, originals=4)
    study = Study(targets="a", sources="export", **fields)
    as_before(lambda: invent(lab, study))
    before = [(item.run.id, item.run.job_id, item.state) for item in lab.reader.runs()]
    assert lab.data.with_versions(lab.data.get("export")).info.versions_digest
    assert {job.fate for job in lab.enqueue(study).plan.jobs} == {"cached"}
    assert [(item.run.id, item.run.job_id, item.state) for item in lab.reader.runs()] == before


@pytest.mark.slow
def test_a_bundle_carries_the_sets_that_only_names_showed(lab, tmp_path):
    for n in range(30):  # no pixels join these
        path = tmp_path / f"named/kind_{n % 3}/img{n % 15}_jpg.rf.{n:032x}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        photo(n).save(path)
    for folder, rename in (("plain", "{1}.png"), ("other", "x{0}_jpg.rf.{1:032x}.png")):
        for n, path in enumerate(sorted(shutil.copytree(tmp_path / "named", tmp_path / folder).glob("*/*"))):
            path.rename(path.with_name(rename.format(n % 5, n)))
    sets = add_export(lab, tmp_path / "named").info.versions
    lab.enqueue(Study(name="mine", **PIXELS))
    drain(lab)
    bundle = lab.studies.export("mine", tmp_path / "mine.zip").path
    for number, images_first in enumerate((True, False)):
        with Lab(tmp_path / f"theirs{number}") as theirs:
            if images_first:
                assert add_export(theirs, tmp_path / "plain").info.versions_digest is None
            theirs.studies.import_bundle(bundle)
            dataset = theirs.data.get("export") if images_first else add_export(theirs, tmp_path / "plain")
            assert dataset.info.versions == theirs.data.images(dataset).info.versions == sets
            assert theirs.plan(Study(**PIXELS)).count("new") == 0
    with Lab(tmp_path / "clashing") as theirs:
        add_export(theirs, tmp_path / "other")
        with pytest.raises(InputError, match="other sets of them count as versions"):
            theirs.studies.import_bundle(bundle)
