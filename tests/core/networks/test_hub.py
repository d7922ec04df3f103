"""Models from a stand-in for the hub on loopback, and from each kind of cache."""

import hashlib
import os
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch

from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.extras import DINO_MODEL
from fsl_tui.core.networks import dinov2, hub
from fsl_tui.core.networks.finding import find
from fsl_tui.core.networks.hub import fetch
from fsl_tui.core.networks.loading import load_network
from fsl_tui.core.specs.published import REPOSITORIES, parse_published
from tests import networks
from tests.helpers import DAMAGES

constants = pytest.importorskip("huggingface_hub.constants")

COMMIT, WEIGHTS, TINY = "c" * 40, "model.safetensors", "someone/tiny"
REAL_CACHE = constants.HF_HUB_CACHE


class Hub(BaseHTTPRequestHandler):
    """It gives the files of `server.folder` for any repository but nobody's, and lists what it was asked."""

    def do_HEAD(self):
        self.server.asked.append(self.path)
        *_, revision, name = self.path.split("/")
        path, missing = self.server.folder / name, self.path.startswith("/nobody/")
        content = path.read_bytes() if path.is_file() and not missing else b""
        self.send_response(200 if content else 404)
        if not content:
            self.send_header("X-Error-Code", "RepoNotFound" if missing else "EntryNotFound")
        digest = hashlib.sha1 if name.endswith(".json") else hashlib.sha256
        self.send_header("ETag", f'"{digest(content).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT if revision == "main" else revision)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return networks.save_timm(tmp_path_factory.mktemp("hub") / "tiny")


@pytest.fixture
def server(tiny, tmp_path, monkeypatch):
    """The hub, with downloads allowed and an empty cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.asked = shutil.copytree(tiny, tmp_path / "served"), []
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("FSL_TUI_OFFLINE")
        monkeypatch.delenv("FSL_TUI_DINO", raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def used(typed=f"hf:{TINY}"):
    """Find and fetch a network, as `fit` and a study do."""
    network = find(parse_published(typed), str).network
    return network, fetch(network, Path("no copies"))


def downloaded_by_its_library(server, repository=TINY):
    """Fill the cache as transformers and timm do, and return the path of the weights."""
    from huggingface_hub import hf_hub_download

    paths = {file.name: Path(hf_hub_download(repository, file.name)) for file in server.folder.iterdir()}
    server.asked.clear()
    return paths[WEIGHTS]


def share(link, store):
    blob = link.resolve()
    blob.symlink_to(blob.rename(store))


def relink(link, store):
    link.resolve().rename(store)
    link.unlink()
    link.symlink_to(store)


LAYOUTS = {
    "a link to a blob": lambda link, store: None,
    "a blob that links to a shared one": share,
    "a link to a shared blob": relink,
    "no links": lambda link, store: link.resolve().replace(link),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_cache_gives_the_same_network_and_contacts_nobody(server, tiny, tmp_path, layout):
    LAYOUTS[layout](downloaded_by_its_library(server), tmp_path / ("ab" * 32))
    original = find(parse_published(str(tiny)), str).network
    for _ in range(2):
        network, _ = used()
        assert (network.digest, network.files, network.revision) == (original.digest, original.files, COMMIT)
    assert not server.asked


@pytest.mark.slow
@pytest.mark.parametrize("sharded", [False, True])
def test_a_cached_network_of_transformers_runs_without_a_connection(server, tmp_path, monkeypatch, sharded):
    server.folder = networks.save_dinov2(tmp_path / "other", **{"max_shard_size": "10KB"} if sharded else {})
    first, connections = used(), []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: connections.append(address))
    server.asked.clear()
    network, folder = used()
    cpu = torch.device("cpu")
    load_network(network, folder, cpu).embed_pictures(networks.pictures(), cpu)
    assert (network, folder) == first and not server.asked and not connections


def test_the_weights_are_downloaded_only_when_fetched_and_their_progress_is_shown(server):
    found, shown = find(parse_published(f"hf:{TINY}"), str), []
    size = (server.folder / WEIGHTS).stat().st_size
    assert found.bytes_to_download == size
    with hub.watching_downloads(shown.append):
        fetch(found.network, Path("no copies"))
    assert shown[-1] == size and not found.bytes_to_download


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("damage", ["one bit flipped", "cut off"])
def test_damage_after_the_first_use_is_refused(server, tmp_path, monkeypatch, layout, damage):
    LAYOUTS[layout](weights := downloaded_by_its_library(server), tmp_path / ("ab" * 32))
    used()
    DAMAGES[damage](weights.resolve())
    for offline in "010":
        monkeypatch.setenv("FSL_TUI_OFFLINE", offline)
        with pytest.raises(
            JobError, match=f"is damaged. Run `hf download {TINY} {WEIGHTS} --revision {COMMIT}"
        ):
            used()


def test_a_file_that_was_cut_off_before_its_first_use_is_refused(server):
    DAMAGES["cut off"](downloaded_by_its_library(server).resolve())
    with pytest.raises(InputError, match="is damaged"):
        used()


def test_a_file_that_differs_from_what_the_hub_listed_is_refused(server):
    find(parse_published(f"hf:{TINY}"), str)
    DAMAGES["one bit flipped"](downloaded_by_its_library(server).resolve())
    with pytest.raises(JobError, match="is damaged"):
        used()


def test_a_file_that_was_damaged_when_first_used_works_once_it_is_downloaded_again(server):
    DAMAGES["one bit flipped"](weights := downloaded_by_its_library(server).resolve())
    network = find(parse_published(f"hf:{TINY}"), str).network
    shutil.copyfile(server.folder / WEIGHTS, weights)
    with pytest.raises(JobError):
        fetch(network, Path("no copies"))
    assert used()[0].weights_hash == hashlib.sha256(weights.read_bytes()).hexdigest()


def test_a_built_in_network_is_asked_for_at_its_commit_and_other_weights_are_refused(server):
    dinov2._checked_download.cache_clear()
    with pytest.raises(JobError, match="is damaged"):
        dinov2.load_weights()
    asked = {path for path in server.asked if "/resolve/" in path}
    assert asked == {f"/{DINO_MODEL}/resolve/ed25f3a31f01632728cabb09d1542f84ab7b0056/{WEIGHTS}"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dinov2-small", "siglip2-base"])
def test_the_pinned_files_are_the_ones_that_have_the_short_name(name):
    """If they are on this machine already. CI fetches them first, and never skips."""
    try:
        assert find(parse_published(name), str).network.name == name
    except InputError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


def test_cached_dino_contacts_nobody(dino, server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", REAL_CACHE)
    if not hub.cached(DINO_MODEL, WEIGHTS):
        pytest.skip("DINOv2 is in a folder, and not in the hub's cache")
    dinov2._checked_download.cache_clear()
    assert dinov2.load_weights().keys() == dino.keys() and not server.asked


def test_a_repository_without_a_configuration_isnt_called_missing(server):
    with pytest.raises(InputError, match="doesn't give out a model named nobody/nothing"):
        used("hf:nobody/nothing")
    (server.folder / "config.json").unlink()
    with pytest.raises(InputError, match=rf"{TINY} is on Hugging Face, but has no config\.json"):
        used()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dinov2-small", "siglip2-base"])
def test_a_network_with_a_short_name_needs_only_the_dino_extra(name, monkeypatch):
    """If it is on this machine already. CI fetches them first, and never skips."""
    if not (os.environ.get("CI") or hub.cached(REPOSITORIES[name], WEIGHTS)):
        pytest.skip(f"{name} isn't on this machine")
    monkeypatch.setattr("fsl_tui.core.extras.find_spec", {"huggingface_hub": True}.get)
    assert find(parse_published(name), str).network.name == name


def test_other_networks_name_the_extra_that_they_need(server, monkeypatch):
    monkeypatch.setattr("fsl_tui.core.extras.find_spec", {"huggingface_hub": True}.get)
    with pytest.raises(InputError, match="published extra"):
        used()
    monkeypatch.setattr("fsl_tui.core.extras.find_spec", lambda _: None)
    with pytest.raises(InputError, match="dino extra"):
        used("siglip2-base")
