"""Commands other than `enqueue` also name an option that has no effect."""

import pytest

from fsl_tui import Study
from tests.helpers import TINY, TINY_FLAGS, arrays, write_folders
from tests.invented import invent


@pytest.fixture
def examples(tmp_path):
    return write_folders(tmp_path / "examples", arrays(classes=2), shots=3)


def said(result):
    assert result.exit_code == 0, result.output
    return " ".join(result.stderr.split())


@pytest.mark.slow
def test_the_classifiers_commands(cli, stocked, inline, examples, tmp_path):
    model, other = tmp_path / "m.model", write_folders(tmp_path / "other", arrays(seed=1, classes=1), shots=2)
    encoders = ["--source", "b", "--exclude-source", "c", "--pretrain-episodes", 2]
    fitted = cli("fit", examples, "--out", model, "--no-dino", *encoders)
    assert "--exclude-source has no effect" in said(fitted)
    assert "no effect" not in said(cli("predict", model, examples))
    assert "--backbone has no effect" in said(cli("predict", model, examples, "--backbone", "conv4"))
    suggested = cli("suggest", examples, "--count", 2, "--no-dino", "--backbone", "conv4")
    assert "--backbone has no effect" in said(suggested)
    updated = cli("model", "update", model, "--other", other, "--label-column", "kind")
    assert "no effect without a FOLDER" in said(updated)


@pytest.mark.slow
def test_recommend(cli, stocked, inline, examples):
    options = ["--source", "b", "--source", "c", "--method", "probe", "--no-published", *TINY_FLAGS[:6]]
    result = cli("recommend", "--target", examples, *options, "--domain", "maps")
    assert "--domain has no effect on the probe" in said(result)


def test_exported_episodes(cli, stocked, tmp_path):
    options = ["--target", "a", "--way", 3, "--shot", 2, "--test-episodes", 2, "--out", tmp_path / "out"]
    words = said(cli("episodes", "export", *options, "--larger", "--image-size", 16))
    assert "a has no larger originals" in words and "--image-size has no effect" in words


def test_formats(cli, stocked):
    invent(stocked, Study(targets="a", sources="b", **TINY))
    assert "--label has no effect" in said(cli("table", "--label", "proto=Ours", "--format", "json"))
    queued = cli("enqueue", "--target", "a", "--source", "b", *TINY_FLAGS, "--format", "json")
    assert "--format has no effect" in said(queued)
