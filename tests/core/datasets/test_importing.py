import json
import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from PIL import Image

from fsl_tui import Study
from fsl_tui.core.datasets import decoding
from fsl_tui.core.errors import JobError
from fsl_tui.storage.files import scratch
from tests.helpers import TINY, TINY_FLAGS, drain, dump, records, refusal, rows, write_pack
from tests.pictures import class_files, contents, png, snapshot, write_tree, zipped


@pytest.fixture
def helpers(monkeypatch):
    """Even a few images go to helper processes."""
    monkeypatch.setattr(decoding, "FEWEST_FOR_HELPERS", 1)
    monkeypatch.setattr(decoding, "usable_cores", lambda: 2)


def test_the_summary_accounts_for_every_file(cli, tmp_path):
    extras = {
        "class00/broken.png": b"junk",
        "class00/copy.png": png("class00/0.png"),
        "class02/[red]same.png": png("class01/0.png"),
        "class02/third.png": png("class01/0.png"),
    }
    photos = write_tree(tmp_path / "photos", contents(class_files(3, 5)) | extras)
    before = snapshot(photos)
    cli("data", "add", photos, "--name", "first")
    added = cli("data", "add", photos, "--name", "[b]mine")
    assert added.exit_code == 0 and snapshot(photos) == before
    for text in (added.stdout, cli("data", "show", "[B]MINE").stdout):
        assert "[b]mine: 3 classes, 14 images." in text
        assert (
            "one folder per class" in text and "4 images (class01)" in text and "3-way up to 3-shot" in text
        )
        assert "class00/broken.png: it isn't a PNG" in text
        assert "class00/copy.png: the same as class00/0.png" in text
        assert "class00, class01, class02\n" in text and "uniform" not in text
        assert "1 image: exact duplicate" in text and "3 images: more than one label" in text
        for name in ("class01/0.png", "class02/[red]same.png", "class02/third.png"):
            assert f"{name}: class01 and class02" in text
        assert "[b]mine and first share 14 identical images" in text
    assert len(records(cli("data", "show", "first", "--left-out", "--format", "json"))) == 5
    assert records(cli("data", "show", "first", "--format", "json"))[1] == {"class": "class01", "images": 4}


def test_a_small_dataset_with_parts_says_that_it_isnt_split(cli, tmp_path):
    photos = write_tree(tmp_path / "p", ["train/a/1.png", "train/b/1.png", "test/c/1.png", "test/d/1.png"])
    assert "none, although it came with one" in cli("data", "add", photos, "--name", "p").stdout


@pytest.mark.parametrize(("largest", "noted"), [(10, True), (200, False)])
def test_images_that_are_stored_almost_uniform_get_a_note(lab, tmp_path, largest, noted):
    photos = write_tree(tmp_path / "p", {})
    for n, values in enumerate(np.random.RandomState(0).randint(0, largest + 1, (3, 40, 40), np.uint8)):
        Image.fromarray(values).save(photos / f"{n}.tif")
    assert any("almost uniform" in note for note in lab.data.add(photos, "p").report.notes) == noted


def test_a_folder_without_labels_is_stored_without_classes(lab, cli, tmp_path):
    photos = write_tree(tmp_path / "p", ["1.png", "2.png"])
    assert "no labels, 2 images" in cli("data", "add", photos, "--name", "p").stdout
    assert lab.data.images(lab.data.get("p")).labels.tolist() == [-1, -1]
    assert cli("data", "show", "p").exit_code == 0


def test_a_name_that_isnt_utf8_is_escaped(lab, tmp_path):
    odd = os.fsdecode(b"caf\xe9")
    photos = write_tree(tmp_path / "p", {f"{odd}/1.png": None, "b/1.png": None, f"{odd}.csv": "x"})
    assert lab.data.add(photos, "p").dataset.info.class_names == ("b", "caf\\xe9")


@pytest.mark.slow
def test_listing_order_packing_and_processes_dont_change_the_content(lab, tmp_path, request):
    files = contents(class_files(4, 10)) | {"class00/bad.png": b""}
    plain = lab.data.add(write_tree(tmp_path / "p", files), "plain")
    write_tree(tmp_path, {"p.zip": zipped(dict(reversed(files.items())))})
    request.getfixturevalue("helpers")
    packed = lab.data.add(tmp_path / "p.zip", "packed")
    assert (packed.dataset.info, packed.report) == (plain.dataset.info, plain.report)


@pytest.mark.slow
def test_helpers_need_no_main_guard_and_ignore_a_users_own_core(tmp_path):
    write_tree(tmp_path / "p", class_files())
    write_tree(tmp_path / "here", {"core.py": "raise SystemExit(9)", "pickle.py": "raise SystemExit(9)"})
    script = f"""
import sys
from fsl_tui.core.datasets import decoding
from fsl_tui import Lab
decoding.FEWEST_FOR_HELPERS, decoding.usable_cores = 1, lambda: 2
print(Lab().data.add({str(tmp_path / "p")!r}, "p").dataset.info.n_images, "torch" in sys.modules)
"""
    write_tree(tmp_path, {"script.py": script})
    command = [sys.executable, tmp_path / "script.py"]
    ended = subprocess.run(command, cwd=tmp_path / "here", text=True, capture_output=True)
    assert (ended.stdout, ended.stderr) == ("12 False\n", "")


def test_a_helper_that_dies_fails_the_import_and_leaves_nothing(lab, home, tmp_path, helpers, monkeypatch):
    monkeypatch.setattr(decoding, "python_command", lambda _: [sys.executable, "-c", "raise SystemExit(1)"])
    with pytest.raises(JobError, match=r"A process ended while it read the images from class00/0\.png"):
        lab.data.add(write_tree(tmp_path / "p", class_files()), "p")
    assert snapshot(home) == {}


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["ctrl-c", "kill"])
def test_no_helper_outlives_a_stopped_import(tmp_path, stop):
    script = """
import sys, time, numpy
from fsl_tui.core.datasets import decoding, items
decoding.usable_cores = lambda: 2
pictures = decoding.decode([items.Item("", None, numpy.zeros((8, 8), "uint8"))] * 5000, 40)
try:
    print(next(pictures).original_size, flush=True)
    time.sleep(600)
except KeyboardInterrupt:
    pictures.close()
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, process_group=0, **pipes) as parent:
        assert parent.stdout.readline() == "8\n"
        started = psutil.Process(parent.pid).children()
        os.killpg(parent.pid, signal.SIGINT) if stop == "ctrl-c" else parent.kill()
        _, said = parent.communicate(timeout=180)  # the pipes close when the last process that has them ends
    assert len(started) >= 2 and "Traceback" not in said
    if stop == "ctrl-c":
        assert (parent.returncode, said, list(tmp_path.iterdir())) == (0, "", [])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_import_leaves_the_workspace_as_it_was(
    stocked, cli, home, tmp_path, monkeypatch, stop
):
    def interrupted(items, *how):
        yield from decoding.decode(items[:5], *how)
        signal.raise_signal(stop)

    monkeypatch.setattr("fsl_tui.core.datasets.importing.decode", interrupted)
    write_tree(tmp_path, {"p.zip": zipped(class_files())})
    before = dump(stocked), snapshot(home)
    assert cli("data", "add", tmp_path / "p.zip", "--name", "a", "--replace").exit_code == 130
    assert (dump(stocked), snapshot(home)) == before


def test_an_import_clears_what_a_killed_one_left_but_not_a_live_ones(lab, home, tmp_path):
    with scratch(lab.files) as live:
        dead = write_tree(home / ".partial-import-killed", ["1.png"])
        lab.data.add(write_pack(tmp_path / "p.npz"), "p")
        assert live.exists() and not dead.exists()


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        (None, [], "no such file or folder"),
        ({}, [], "there is no PNG"),
        ({"a/1.png": b"", "b/1.png": b""}, [], "a/1.png: it is empty"),
        (class_files(), ["--image-size", 4], "use 16 to 224"),
        (class_files(), ["--min-images", 5], "the largest has 4"),
        (class_files(), ["--layout", "csv", "--label-pattern", "(.)"], "one layout"),
    ],
)
def test_bad_input_is_refused_and_nothing_changes(lab, cli, home, tmp_path, files, options, cause):
    if files is not None:
        write_tree(tmp_path / "p", files)
    assert cause in refusal(cli("data", "add", tmp_path / "p", "--name", "p", *options))
    assert snapshot(home) == {} and not dump(lab)["datasets"]


@pytest.mark.slow
@pytest.mark.parametrize("size", [28, 64])
def test_every_network_runs_at_another_image_size(lab, tmp_path, size):
    photos = write_tree(tmp_path / "p", {name: png(name, (70, 70)) for name in class_files(10, 4)})
    lab.data.add(photos, "p", image_size=size)
    assert lab.data.images(lab.data.get("p")).images.shape == (40, size, size, 1)
    archs = ["proto", "matching", "relation"]
    lab.enqueue(Study(targets="p", sources="p", archs=archs, image_size=size, **TINY))
    drain(lab)
    assert rows(lab, "SELECT count(DISTINCT arch), max(image_size) FROM gains") == [(3, size)]


# The paper's datasets


def test_the_publishers_pages_lose_their_small_classes_and_take_the_catalogues_details(lab, cli, tmp_path):
    boxes = [f"{label} {x} 0 {x + 4} 9" for x, label in enumerate("a" * 50 + "b" * 50 + "c" * 49)]
    pages = write_tree(tmp_path / "p", {"img/1.png": png(0, (160, 9)), "label_char/1.txt": "\n".join(boxes)})
    text = cli("data", "add", pages, "--name", "Greek").stdout
    assert "2 classes, 100 images" in text and "49 images: class of under 50 images" in text
    assert "Dropped 1 class" in text
    assert "Table 1, which gives Greek 112 classes and 168,719 images" in text
    assert lab.data.get("Greek").provenance.domain == "handwritten characters"
    assert lab.data.add(pages, "other").dataset.info.class_sizes == (50, 50, 49)


def test_a_copy_that_was_added_is_here_for_get_and_listed_with_its_own_counts(lab, cli, tmp_path):
    lab.data.add(write_pack(tmp_path / "p.npz"), "greek")
    assert "greek is already here: 12 classes" in cli("data", "get", "Greek").stdout
    states = {
        row["name"]: row["state"] for row in records(cli("data", "list", "--paper", "--format", "json"))
    }
    assert states["greek"] == "ready, but with 12 classes, 72 images"
    assert (states["miniimagenet"], states["tkh"]) == ("your own copy", "on request")


def test_a_pack_under_a_catalogue_name_keeps_its_classes_and_answers_to_the_acronym(lab, tmp_path):
    assert len(lab.data.add(write_pack(tmp_path / "p.npz"), "CAP").dataset.info.class_names) == 12
    assert {lab.data.resolve(name) for name in ("cap.", "Capitan")} == {"CAP"}


def test_a_copy_without_parts_takes_the_published_split(lab, tmp_path):
    photos = write_tree(tmp_path / "p", ["apple/1.png", "baby/1.png", "train/1.png"])
    assert lab.data.add(photos, "CIFAR-FS").dataset.info.test_classes == (1,)


@pytest.mark.parametrize(
    ("folder", "classes", "images"),
    [
        ("omniglot", 20, 400),
        ("cifar100", 6, 66),
        ("calligraphy", 3, 24),
        ("miniimagenet", 9, 54),
        ("medmnist", 11, 396),
        ("glyphdataset", 6, 54),
        ("grpoly", 57, 291),
    ],
)
def test_the_real_layouts_import_unaided(lab, shared, folder, classes, images):
    info = lab.data.add(shared / "data/layouts" / folder, folder).dataset.info
    assert (len(info.class_names), info.n_images) == (classes, images)
    assert "UNKNOWN" not in info.class_names


@pytest.mark.slow
def test_a_study_runs_on_omniglots_folders(lab, cli, shared):
    cli("data", "add", shared / "data/layouts/omniglot", "--name", "omniglot")
    assert cli("enqueue", "--target", "Omni.", "--source", "omniglot", *TINY_FLAGS).exit_code == 0
    drain(lab)
    assert rows(lab, "SELECT regime FROM gains") == [("id_pt",)]


# Replacing and removing


def study(lab, sources=("a", "b")):
    lab.enqueue(Study(targets="a", sources=sources, **TINY))
    drain(lab)


def pairs(lab):
    return set(rows(lab, "SELECT source, target FROM gains"))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["replace", "remove"])
def test_other_images_under_an_old_name_never_mix_with_its_results(stocked, cli, tmp_path, how):
    study(stocked, ["a", "b", "b+c"])
    first, old = dump(stocked)["runs"], f"a@{stocked.data.get('a').info.content[:8]}"
    other = write_pack(tmp_path / "other.npz", seed=9)
    assert old in refusal(cli("data", "add", other, "--name", "a"))
    if how == "remove":
        cli("data", "remove", "a")
    added = cli("data", "add", other, "--name", "A", *["--replace"] * (how == "replace"))
    assert added.exit_code == 0 and (old if how == "replace" else "their hash") in added.stderr
    assert pairs(stocked) == {(old, old), ("b", old), ("b+c", old)}
    assert len(list(stocked.files.datasets.iterdir())) == 3

    stocked.data.add(tmp_path / "a.npz", "a", replace=True)
    assert dump(stocked)["runs"] == first
    assert stocked.plan(Study(targets="a", sources="b", **TINY)).count("new") == 0


@pytest.mark.slow
def test_a_replaced_member_of_a_pool_is_marked(stocked, tmp_path):
    study(stocked, ["b+c"])
    old = stocked.data.get("c").info.content[:8]
    assert stocked.data.add(write_pack(tmp_path / "new.npz", seed=9), "c", replace=True).old_runs == 1
    study(stocked, ["b+c"])
    assert pairs(stocked) == {(f"b+c@{old}", "a"), ("b+c", "a")}


@pytest.mark.slow
def test_a_removed_datasets_results_stay_readable(stocked, cli):
    study(stocked)
    before = [cli(command).stdout for command in ("results", "heatmap")]
    assert cli("data", "remove", "B").exit_code == 0
    assert [cli(command).stdout for command in ("results", "heatmap")] == before
    assert "b" not in [item["name"] for item in json.loads(cli("data", "list", "--format", "json").stdout)]
    assert len(list(stocked.files.datasets.iterdir())) == 2


@pytest.mark.slow
def test_removing_cancels_only_the_jobs_that_need_the_images(stocked):
    stocked.enqueue(Study(targets="a", sources=["b", "c"], **TINY))
    assert stocked.data.remove("b") == 2
    drain(stocked)
    assert pairs(stocked) == {("c", "a")} and stocked.queue.counts()["failed"] == 0


@pytest.mark.slow
def test_images_under_two_names_outlive_one_of_them(stocked, tmp_path):
    stocked.data.add(tmp_path / "b.npz", "twin")
    stocked.enqueue(Study(targets="a", sources="twin", **TINY))
    assert stocked.data.remove("b") == 0
    drain(stocked)
    twin = stocked.data.get("twin")
    assert pairs(stocked) == {("twin", "a")} and stocked.data.report(twin)
    assert np.ptp(stocked.data.images(twin).images) > 0


@pytest.mark.parametrize(
    ("name", "cause"), [("digits", "built in"), ("oMNIST", "stand-in"), ("nothing", "no dataset named")]
)
def test_what_wasnt_added_cant_be_removed(cli, name, cause):
    assert cause in refusal(cli("data", "remove", name))
