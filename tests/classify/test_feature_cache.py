import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fsl_tui import FewShotClassifier
from fsl_tui.classify.examples import MAX_IMAGES, MAX_UNLABELLED
from fsl_tui.classify.suggest import MAX_POOL
from fsl_tui.core.classifier.members import Member
from fsl_tui.core.networks import feature_cache
from fsl_tui.core.networks.feature_cache import FeatureCache
from tests.helpers import arrays, records, write_folders


def fit(seed):
    """It caches six images of 27 kB."""
    pack = arrays(seed=seed, classes=2, per_class=3)
    return FewShotClassifier(dino=False).fit(pack["images"], pack["labels"])


def age(home):
    """Let an hour pass."""
    for path in home.glob("embeddings/*/*"):
        os.utime(path, (0, path.stat().st_mtime - 3600))


def held(home):
    return sum(path.stat().st_size for path in home.glob("embeddings/*/*"))


@pytest.fixture
def computed(monkeypatch):
    """The images whose features weren't cached."""
    images, extract = [], Member.extract
    monkeypatch.setattr(
        Member, "extract", lambda member, batch: images.extend(batch) or extract(member, batch)
    )
    return images


def test_the_least_recently_used_features_go_first(home, monkeypatch, computed):
    monkeypatch.setattr(feature_cache, "LIMIT_BYTES", 380_000)
    for seed, new in [(0, 6), (1, 6), (0, 0), (2, 6), (0, 0), (2, 0), (1, 6)]:
        computed.clear()
        fit(seed)
        assert len(computed) == new and held(home) <= 380_000
        age(home)


def test_a_command_keeps_what_it_uses_even_beyond_the_limit(home, monkeypatch, computed, tmp_path):
    folder = write_folders(tmp_path / "pool", arrays(classes=4, per_class=5), 5)
    monkeypatch.setattr(feature_cache, "LIMIT_BYTES", 1)
    FewShotClassifier(dino=False).suggest(folder, 2)
    before = set(home.glob("embeddings/*/*"))
    computed.clear()
    FewShotClassifier(dino=False).suggest(folder, 2)
    assert len(before) > 40 and not computed


def test_a_cache_from_before_the_limit_is_trimmed_by_the_next_fit(home):
    (folder := home / "embeddings" / ("a" * 32)).mkdir(parents=True)
    for number in range(8):
        with (folder / f"{number:032}").open("wb") as file:
            file.truncate(10**9)  # it takes no room
        os.utime(file.name, (0, number))
    fit(0)
    assert sorted(int(path.name) for path in folder.iterdir()) == [6, 7]


def test_the_files_are_listed_only_after_much_was_written(home, monkeypatch):
    fit(0)
    monkeypatch.setattr(FeatureCache, "_files", lambda _: pytest.fail("listed"))
    fit(1)


def test_the_largest_suggest_and_fit_have_room_at_the_best_quality():
    sketch, features = 17_144, 88_680  # bytes an image, as measured
    needed = MAX_POOL * sketch + (MAX_IMAGES + 2 * MAX_UNLABELLED) * features
    assert needed < feature_cache.LIMIT_BYTES * (1 - feature_cache._HEADROOM)


def test_commands_write_trim_and_clear_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_cache, "LIMIT_BYTES", 5000)
    monkeypatch.setattr(feature_cache, "_CLOCK_TICK", -60)  # nothing is spared

    def command(seed):
        cache = FeatureCache(tmp_path)
        for number in range(100):
            place, values = (f"{number % 3:032}", f"{seed:016}{number:016}"), np.full(900, number, np.uint8)
            cache.write(*place, {"values": values})
            assert (entry := cache.read(*place)) is None or entry["values"].tolist() == values.tolist()
            cache.trim() if (seed, number % 10) != (0, 0) else cache.clear()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(command, range(4)))
    command(4)
    assert 0 < FeatureCache(tmp_path).size() <= 5000


@pytest.mark.parametrize("moved", [False, True], ids=["in place", "behind a link"])
def test_gc_reports_and_clears_the_cache(cli, home, tmp_path, moved):
    fit(0)
    if moved:
        (home / "embeddings").symlink_to(shutil.move(home / "embeddings", tmp_path / "big disk"))
    (mine := home / "embeddings" / "mine.txt").write_text("kept")
    (row,) = records(cli("gc", "--dry-run", "--format", "json"))
    assert row["bytes"] == held(home) > 100_000 and "cached features" in row["what"]
    assert "Removed 1 item" in cli("gc").stderr
    assert list(mine.parent.iterdir()) == [mine]
    assert "Nothing to remove" in cli("gc").stderr
