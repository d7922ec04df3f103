"""Every address here is that of a server which the test starts on the loopback interface."""

import hashlib
import io
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from fsl_tui.core.datasets import catalogue
from fsl_tui.core.datasets.catalogue import Download, find_entry
from tests.helpers import TINY_FLAGS, arrays, dump, records, refusal, rows
from tests.pictures import class_files, snapshot, tarred, zipped

CIFAR_CLASSES = ["apple", "baby", "bed", "bear", "bee", "fox", "man", "rose", "tank", "train"]
CIFAR_IMAGES = np.random.RandomState(0).randint(0, 256, (40, 32, 32, 3), np.uint8)


def cifar():
    records = [
        bytes([0, n % 10]) + image.transpose(2, 0, 1).tobytes() for n, image in enumerate(CIFAR_IMAGES)
    ]
    files = {"train.bin": b"".join(records[:30]), "test.bin": b"".join(records[30:])}
    files["fine_label_names.txt"] = "\n".join(CIFAR_CLASSES) + "\n\n"
    return tarred({f"cifar-100-binary/{name}": content for name, content in files.items()})


def medmnist():
    file, parts = io.BytesIO(), {}
    for seed, part in enumerate(["train", "val", "test"]):
        pack = arrays(seed + 20, classes=11, per_class=2)
        parts |= {f"{part}_images": pack["images"], f"{part}_labels": pack["labels"][:, None]}
    np.savez_compressed(file, **parts)
    return file.getvalue()


SIGNS = ["S29"] * 50 + ["G17"] * 50 + ["X1"] * 3 + ["UNKNOWN"] * 50
PUBLISHED = {
    "images_background.zip": zipped(class_files(6, 4, "images_background/Latin/")),
    "images_evaluation.zip": zipped(class_files(5, 4, "images_evaluation/Keble/")),
    "cifar-100-binary.tar.gz": cifar(),
    "organamnist_64.npz": medmnist(),
    "EgyptianHieroglyphDataset.tar.gz": tarred(
        f"EgyptianHieroglyphDataset/Manual/Preprocessed/3/03{n:04}_{sign}.png" for n, sign in enumerate(SIGNS)
    ),
}


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        content = self.server.files.get(self.path[1:])
        if content is None:
            self.send_error(404)
            return
        self.send_response(200)
        if self.server.claims is not None:
            self.send_header("Content-Length", str(len(content) + self.server.claims))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """Small files in the publishers' forms, with the catalogue pointing at them."""
    with HTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.files, server.asked = dict(PUBLISHED), []
        server.claims = 0  # bytes more than it sends; None: it states no length

        def local(download):
            name = download.file_name
            md5 = download.md5 and hashlib.md5(PUBLISHED[name]).hexdigest()
            return Download(f"http://127.0.0.1:{server.server_port}/{name}", md5)

        entries = [replace(e, downloads=tuple(map(local, e.downloads))) for e in catalogue.CATALOGUE]
        monkeypatch.setattr(catalogue, "CATALOGUE", entries)
        monkeypatch.delenv("FSL_TUI_OFFLINE")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def added(lab):
    return {item.name for item in lab.data.listing() if not item.builtin}


def test_the_papers_eight_answer_to_their_names_and_acronyms(cli):
    typed = ["CAP.", "egypt", "GREEK", "Omni.", "tkh", "omnist", "CIF", "mINet"]
    listed = records(cli("data", "list", "--paper", "--format", "json"))
    assert [find_entry(name).name for name in typed] == [item["name"] for item in listed]
    assert all(item["domain"] and item["credit"] and item["terms"] for item in listed)
    assert find_entry("CIFAR-FS") is find_entry("cifar_fs") is not None


@pytest.mark.parametrize("name", ["omniglot", "cifar_fs", "miniimagenet"])
def test_the_published_splits_are_those_of_the_real_packs(shared, name):
    pack = np.load(shared / f"data/packs/{name}.npz")
    test = pack["class_names"][np.isin(pack["split"], ["test", "evaluation"])]
    assert find_entry(name).published_split(pack["class_names"].tolist()) == set(test.tolist())


@pytest.mark.parametrize(
    ("typed", "name", "classes", "images", "test"),
    [
        ("Omni.", "omniglot", 11, 44, 5),
        ("CIF", "cifar_fs", 10, 40, 5),
        ("oMNIST", "organamnist", 11, 66, 0),
        ("egypt", "egyptian", 2, 100, 0),
    ],
)
def test_a_public_dataset_is_downloaded_once(lab, cli, home, server, typed, name, classes, images, test):
    result = cli("data", "get", typed)
    assert result.exit_code == 0 and "Table 1" in result.stdout and "Downloading" in result.stderr
    dataset = lab.data.get(name)
    info = dataset.info
    assert (len(info.class_names), info.n_images, len(info.test_classes or ())) == (classes, images, test)
    assert dataset.provenance == find_entry(name).provenance.model_copy(update={"validation_classes": ()})
    assert not list(home.glob(".partial*"))
    server.asked.clear()
    assert "already here" in cli("data", "get", name).stdout and not server.asked


def test_cifars_planes_become_pixels(lab, server):
    data = lab.data.images(lab.data.download("cifar_fs", image_size=32).dataset)
    stored = {
        image.tobytes(): data.info.class_names[n] for image, n in zip(data.images, data.labels, strict=True)
    }
    assert [stored[image.tobytes()] for image in CIFAR_IMAGES] == CIFAR_CLASSES * 4


EGYPTIAN, SECOND = "EgyptianHieroglyphDataset.tar.gz", "images_evaluation.zip"
FAULTS = {
    "cut off": ("egyptian", {}, 500, "cut off after"),
    "cut off, of no stated length": (
        "egyptian",
        {EGYPTIAN: PUBLISHED[EGYPTIAN][:-900]},
        None,
        "whole archive",
    ),
    "a page": ("egyptian", {EGYPTIAN: b"\n<!DOCTYPE html><p>Sign in"}, 0, "a web page"),
    "escaping": ("egyptian", {EGYPTIAN: tarred(["a/1.png", "../../../../out.png"])}, 0, "points outside"),
    "another file": ("omniglot", {SECOND: zipped(["a/1.png"])}, 0, "MD5 checksum"),
    "gone": ("omniglot", {SECOND: None}, 0, "404"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_download_leaves_nothing(lab, cli, tmp_path, server, fault):
    name, files, server.claims, cause = FAULTS[fault]
    server.files |= files
    before = dump(lab), snapshot(tmp_path)
    result = cli("data", "get", name)
    assert result.exit_code == 1 and cause in result.stderr and ".partial" not in result.stderr
    assert (dump(lab), snapshot(tmp_path)) == before


def test_offline_nothing_is_asked_for(cli, server, monkeypatch):
    monkeypatch.setenv("FSL_TUI_OFFLINE", "1")
    assert "FSL_TUI_OFFLINE" in refusal(cli("data", "get", "omniglot"))
    assert "FSL_TUI_OFFLINE" in refusal(cli("enqueue", "--target", "omni", "--all-sources", "--download"))
    assert not server.asked


@pytest.mark.parametrize("name", ["mINet", "capitan", "Greek", "TKH"])
def test_a_dataset_on_request_says_where_to_ask(cli, server, name):
    message = refusal(cli("data", "get", "omniglot", name))
    assert "Ask" in message and "https://" in message and "data add PATH --name" in message
    assert not server.asked


ENQUEUE = ("enqueue", "--target", "oMNIST", *TINY_FLAGS)


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr("fsl_tui.cli.study.enqueue.has_terminal", lambda: True)


def test_download_agrees_in_advance_to_all_four(lab, cli, server):
    assert cli(*ENQUEUE, "--all-sources", "--download").exit_code == 0
    assert added(lab) == {"omniglot", "cifar_fs", "organamnist", "egyptian"}
    assert rows(lab, "SELECT DISTINCT target FROM runs") == [("organamnist",)]


@pytest.mark.parametrize(("answer", "target"), [("y", "organamnist"), ("n", "organamnist-sample")])
def test_a_terminal_is_offered_what_the_study_would_use(stocked, cli, server, terminal, answer, target):
    result = cli(*ENQUEUE, "--source", "a", input=f"{answer}\n")
    assert "Download organamnist (about 200 MB)?" in result.stderr
    assert rows(stocked, "SELECT DISTINCT target FROM runs") == [(target,)]
    assert len(server.asked) == (answer == "y")


@pytest.mark.parametrize("options", [[], ["--download", "--dry-run"]])
def test_otherwise_the_study_goes_on_and_the_command_is_named(stocked, cli, server, options):
    result = cli(*ENQUEUE, "--all-sources", *options)
    assert result.exit_code == 0 and not server.asked
    assert "fsl-tui data get egyptian omniglot organamnist cifar_fs" in result.stderr


def test_a_missing_target_without_a_stand_in_names_the_command(cli, server):
    assert "fsl-tui data get omniglot" in refusal(cli("enqueue", "--target", "Omni.", "--source", "digits"))


def test_a_misspelt_name_is_refused_before_any_download(cli, server):
    assert "Did you mean digits" in refusal(cli(*ENQUEUE, "--source", "digts", "--download"))
    assert not server.asked
