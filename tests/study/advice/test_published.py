"""Published networks among the candidates."""

import numpy as np
import pytest
import torch
from PIL import Image

from fsl_tui import Study, Wishes, recommend
from fsl_tui.core.datasets.larger import LARGER_FILE, view_hash
from fsl_tui.core.networks.features import OutputExtractor
from fsl_tui.core.selection.probe import probe
from fsl_tui.study.advice.measuring import RankedNetwork
from fsl_tui.study.advice.ranking import Advice, Ranked
from tests.helpers import TINY, arrays, drain, records, rows, write_folders
from tests.networks import by_transformers, save_dinov2

pytestmark = pytest.mark.usefixtures("hub")

BRIEFLY = ["--way", 3, "--shot", 2, "--pretrain-episodes", 1]
WISHES = Wishes(way=3, shot=2, pretrain_episodes=1)


def downloaded(hub, repository="facebook/dinov2-small"):
    """A tiny network, where the hub's client would have put this one."""
    folder = hub / f"models--{repository.replace('/', '--')}"
    (folder / "refs").mkdir(parents=True)
    (folder / "refs" / "main").write_text("a" * 40)
    return save_dinov2(folder / "snapshots" / ("a" * 40))


@pytest.fixture
def photos(tmp_path):
    """Three classes of three images, with detail that 40 pixels would lose."""
    images = np.random.RandomState(0).randint(0, 256, (9, 64, 80, 3), np.uint8)
    return write_folders(tmp_path / "photos", {"images": images, "labels": np.arange(9) // 3}, 3)


@pytest.mark.slow
def test_a_network_on_this_machine_is_probed_on_the_originals_and_ranked_among_the_datasets(
    stocked, hub, photos
):
    folder = downloaded(hub)
    advice = recommend(stocked, photos, "probe", WISHES)
    features = by_transformers(folder, map(Image.open, sorted(photos.glob("*/*"))))
    (network,) = advice.published
    assert network.name == "dinov2-small"
    assert network.probe == pytest.approx(probe(features, torch.arange(9) // 3), abs=1e-4)
    assert sorted(entry.source.name for entry in advice.ranking) == ["a", "b", "c"]
    scores = [entry.probe for entry in advice.candidates]
    assert len(scores) == 4 and scores == sorted(scores, reverse=True)

    jobs = len(stocked.status().jobs)
    assert recommend(stocked, photos, "probe", WISHES) == advice and len(stocked.status().jobs) == jobs


def test_a_table_has_the_networks_and_json_has_them_when_asked(stocked, hub, cli):
    downloaded(hub)
    command = ["recommend", "--target", "a", "--method", "probe", *BRIEFLY]
    assert "dinov2-small  published" in cli(*command).stdout
    for option in ("--no-published", "--no-dino"):
        assert "dinov2" not in cli(*command, option).output
    assert {row["source"] for row in records(cli(*command, "--format", "json"))} == {"b", "c"}
    found = records(cli(*command, "--format", "json", "--all-published"))
    kinds = {row["source"]: row["kind"] for row in found}
    assert kinds == {"b": "dataset", "c": "dataset", "dinov2-small": "published"}
    assert [row["rank"] for row in found] == [1, 2, 3] and all(row["score"] == row["probe"] for row in found)


@pytest.mark.slow
def test_nothing_is_downloaded_unasked(stocked, hub, cli, monkeypatch):
    (downloaded(hub) / "model.safetensors").unlink()
    asked = []
    for name in ("hf_hub_download", "get_hf_file_metadata"):
        monkeypatch.setattr(f"huggingface_hub.{name}", lambda *arguments, **_: asked.append(arguments))
    monkeypatch.delenv("FSL_TUI_OFFLINE")
    result = cli("recommend", "--target", "a")
    assert result.exit_code == 0 and not asked
    assert "--published dinov2-small downloads" in result.stderr and "--dino downloads" in result.stderr


def test_a_network_that_the_workspace_has_run_is_at_hand_and_others_in_the_cache_are_not(stocked, hub):
    for repository in ("someone/used", "someone/unused"):
        downloaded(hub, repository)
    stocked.enqueue(Study(targets="a", published="hf:someone/used", **TINY))
    assert [entry.name for entry in recommend(stocked, "a", "probe", WISHES).published] == ["hf:someone/used"]


@pytest.mark.slow
def test_under_the_factor_only_the_first_dataset_is_pretrained_to_meet_the_networks(stocked, tmp_path):
    folder = save_dinov2(tmp_path / "tiny")
    advice = recommend(stocked, "a", "factor", WISHES, dino=False, published=folder)
    assert rows(stocked, "SELECT count(*) FROM job_status WHERE kind = 'pretrain'") == [(1,)]
    direct = recommend(stocked, "a", "probe", WISHES, published=folder)
    first, second = advice.ranking
    assert first.probe == next(entry.score for entry in direct.ranking if entry.source == first.source)
    assert second.probe is None and advice.published == direct.published


def test_a_class_of_one_image_is_left_out_for_all_alike(stocked, hub, photos):
    downloaded(hub)
    before = recommend(stocked, photos, "probe", WISHES)
    write_folders(photos, arrays(seed=9, classes=1), 1, ["lone"])
    after = recommend(stocked, photos, "probe", WISHES)
    assert [entry.probe for entry in after.candidates] == pytest.approx(
        [entry.probe for entry in before.candidates]
    )
    assert after.support_images == 9


def test_with_one_image_per_class_networks_are_not_compared(stocked, hub, cli):
    downloaded(hub)
    result = cli("recommend", "--target", "a", "--method", "probe", *BRIEFLY, "--shot", 1)
    assert result.exit_code == 0 and "dinov2" not in result.stdout and "Use --shot 2" in result.stderr


def test_a_dataset_with_just_the_support_images_keeps_its_larger_view(stocked, hub, photos):
    downloaded(hub)
    folder = stocked.files.dataset(stocked.data.add(photos, "photos").dataset.info.content)
    before = view_hash(folder)
    as_dataset = recommend(stocked, "photos", "probe", Wishes(way=3, shot=3, pretrain_episodes=1))
    assert view_hash(folder) == before
    assert as_dataset.published == recommend(stocked, photos, "probe", WISHES).published


def test_the_features_that_a_study_computed_are_not_computed_again(stocked, hub, photos, monkeypatch):
    downloaded(hub)
    stocked.data.add(photos, "photos")
    stocked.enqueue(Study(targets="photos", published="dinov2-small", **TINY | {"ways": 2, "shots": 1}))
    drain(stocked)
    monkeypatch.setattr(OutputExtractor, "extract", lambda *_: pytest.fail("computed again"))
    assert recommend(stocked, "photos", "probe", WISHES).published


def test_it_says_when_a_network_sees_only_reduced_images(stocked, hub, photos):
    downloaded(hub)
    (stocked.files.dataset(stocked.data.add(photos, "photos").dataset.info.content) / LARGER_FILE).unlink()
    notes = []
    assert recommend(stocked, "photos", "probe", WISHES, notify=notes.append).published
    assert any("has photos only at 40 pixels" in note for note in notes)


@pytest.mark.parametrize(
    ("probes", "expected"),
    [((0.7, 0.5, 0.1), "xaybcz"), ((0.7, None, None), "xabcyz"), ((0.6, None, None), "xabcyz")],
)
def test_a_network_goes_before_a_dataset_only_by_beating_it_in_the_probe(probes, expected):
    ranking = [Ranked(None, 0.0, name, entry) for name, entry in zip("abc", probes, strict=True)]
    published = [
        RankedNetwork(name, entry, name) for name, entry in zip("xyz", (0.9, 0.6, 0.05), strict=True)
    ]
    advice = Advice(ranking, "probe", 6, None, None, published)
    assert "".join(entry.reasons for entry in advice.candidates) == expected
