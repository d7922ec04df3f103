"""Label-free strategies, pools and the augmented recipe, through the queue."""

import numpy as np
import pytest

from fsl_tui import InputError, Study
from fsl_tui.core.datasets.splits import class_split
from fsl_tui.study.display.phrases import dataset_label
from fsl_tui.study.jobs.kinds import parse_job
from tests.helpers import TINY, arrays, drain, rows, write_pack

LABEL_FREE = ["uiaug", "uckm", "contrastive"]


def reasons(plan):
    return [item.job.infeasible for item in plan.jobs if item.job.infeasible]


@pytest.mark.slow
def test_permuting_a_sources_training_labels_changes_only_the_supervised_checkpoint(stocked, tmp_path):
    pack, info = arrays(seed=1), stocked.data.get("b").info
    training = np.isin(pack["labels"], [int(info.class_names[n]) for n in class_split(info, 0).train])
    pack["labels"][training] = np.random.RandomState(0).permutation(pack["labels"][training])
    np.savez(tmp_path / "permuted.npz", **pack)
    stocked.data.add(tmp_path / "permuted.npz", "permuted")
    stocked.enqueue(
        Study(targets="a", sources=["b", "permuted"], strategies=["supervised", *LABEL_FREE], **TINY)
    )
    drain(stocked)
    found = {}
    for job in stocked.status().jobs:
        if job.kind == "pretrain":
            found.setdefault(parse_job(job.spec).strategy, []).append(
                stocked.files.checkpoint(job.key).read_bytes()
            )
    same = {strategy: first == second for strategy, (first, second) in found.items()}
    assert same == {"supervised": False} | dict.fromkeys(LABEL_FREE, True)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["proto", "matching", "relation"])
def test_every_strategy_and_the_augmented_recipe_run_with_every_network(stocked, arch):
    adapting = {"ida": True, "ida_recipes": "augmented"}
    stocked.enqueue(Study(targets="a", sources="c+b", strategies=LABEL_FREE, archs=arch, **adapting, **TINY))
    drain(stocked)
    assert rows(stocked, "SELECT DISTINCT source, regime FROM gains") == [("b+c", "ood_pt")]
    assert rows(stocked, "SELECT count(delta_acc), count(ida_gain) FROM gains") == [(6, 3)]


@pytest.mark.slow
def test_each_recipe_is_measured_against_its_own_no_pt(stocked):
    budget = TINY | {"adapt_episodes": 10, "adapt_steps": 9}
    stocked.enqueue(Study(targets="a", sources="b", ida=True, ida_recipes=["augmented", "paper"], **budget))
    drain(stocked)
    no_pt = dict(rows(stocked, "SELECT ida_recipe, accuracy FROM results WHERE regime = 'no_pt'"))
    adapted = stocked.gains().query("source == 'b' and ida == 1")
    assert no_pt["paper"] != no_pt["augmented"] and len(adapted) == 2
    for run in adapted.itertuples():
        assert run.delta_acc == pytest.approx(100 * (run.accuracy - no_pt[run.ida_recipe]))


def test_a_clustering_is_one_cached_job_for_every_network_and_its_k_is_recorded(stocked):
    stocked.enqueue(Study(targets="a", sources="b", strategies="uckm", archs=["proto", "matching"], **TINY))
    stocked.enqueue(Study(targets="a", sources="b", strategies="uckm", clusters=[4, 14, 15, 2], **TINY))
    drain(stocked)
    assert rows(stocked, "SELECT count(*) FROM job_status WHERE kind = 'cluster'") == [(3,)]
    # b has 42 training images, and a cluster needs 3.
    assert rows(stocked, "SELECT DISTINCT clusters_asked, clusters FROM gains") == [
        (None, 7),
        (4, 4),
        (14, 14),
    ]
    assert rows(stocked, "SELECT error FROM job_status WHERE state = 'infeasible'") == [
        ("b has 42 training images, too few for 15 clusters of 3. Use --clusters 14 or fewer.",),
        ("2 clusters of b can't make 3-way episodes. Use --clusters 3 or more.",),
    ]
    assert len(stocked.reader.grids()) == 6


def cluster_files(lab):
    return [lab.files.array(job.key) for job in lab.status().jobs if job.kind == "cluster"]


def test_lost_clusters_are_made_again(stocked):
    stocked.enqueue(Study(targets="a", sources="b", strategies="uckm", **TINY))
    drain(stocked)
    (path,) = cluster_files(stocked)
    before = path.read_bytes()
    path.write_bytes(before[:50])
    stocked.enqueue(Study(targets="a", sources="b", strategies="uckm", archs="matching", **TINY))
    drain(stocked)
    assert len(stocked.gains()) == 2 and path.read_bytes() == before


def test_a_pool_is_one_source_in_any_order_and_never_holds_the_target_or_its_copy(stocked, tmp_path):
    stocked.data.add(tmp_path / "a.npz", "copy")
    plan = stocked.plan(Study(targets="a", sources=["b+c", "C + b+b", "a+b", "b+copy"], **TINY))
    assert [run.source for run in plan.graph.runs if run.source] == ["b+c", "a+b", "b+copy"]
    assert reasons(plan) == [
        "The pool a+b holds the target a, so it isn't out of domain.",
        "copy and a share 72 identical images, so neither is out of the other's domain.",
    ]


@pytest.mark.slow
def test_relation_learns_from_contrastive_steps(lab):
    budget = {
        "pretrain_episodes": 100,
        "test_episodes": 20,
        "adapt_episodes": 1,
        "adapt_steps": 1,
        "seeds": 1,
    }
    lab.enqueue(
        Study(targets="glyphs", sources="glyphs", archs="relation", strategies="contrastive", **budget)
    )
    drain(lab)
    assert lab.results().query("regime == 'id_pt'").accuracy.item() > 0.35  # chance is 0.2


@pytest.mark.slow
def test_a_pool_is_neither_the_best_source_nor_part_of_the_bias(finished, tmp_path):
    (grid,) = [grid for grid in finished.reader.grids() if not grid.ida]
    before = finished.reader.heatmap(grid).columns
    for seed, name in enumerate("de", 5):
        finished.data.add(write_pack(tmp_path / f"{name}.npz", seed=seed), name)
    finished.enqueue(Study(targets="a", sources=["b+c", "b+c+d+e"], **TINY))
    drain(finished)
    heatmap = finished.reader.heatmap(grid)
    (old,), (new,) = before.values(), heatmap.columns.values()
    assert old.bias and (new.best_source, new.bias) == (old.best_source, old.bias)
    assert [dataset_label(heatmap, source) for source in heatmap.sources] == [
        "a",
        "b",
        "c",
        "b+c",
        "all but a",
    ]


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"clusters": 5}, "Add --strategy uckm"), ({"ida_recipes": "augmented"}, "Add --ida")],
)
def test_an_option_that_would_have_no_effect_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        Study(targets="a", sources="b", **fields)


def test_dino_features_need_the_extra(monkeypatch):
    monkeypatch.setattr("fsl_tui.core.extras.find_spec", lambda _: None)
    with pytest.raises(InputError, match="dino extra"):
        Study(targets="a", sources="b", strategies="uckm", cluster_features="dino")


@pytest.mark.slow
def test_clusters_on_dino_features_are_another_variant(stocked, dino):
    for features in ("pca", "dino"):
        stocked.enqueue(Study(targets="a", sources="b", strategies="uckm", cluster_features=features, **TINY))
    drain(stocked)
    assert rows(stocked, "SELECT cluster_features FROM gains") == [("pca",), ("dino",)]
    assert len({path.read_bytes() for path in cluster_files(stocked)}) == 2


def test_without_dinos_weights_the_job_fails_rather_than_using_pixels(stocked, monkeypatch, tmp_path):
    pytest.importorskip("huggingface_hub")
    monkeypatch.setenv("FSL_TUI_DINO", str(tmp_path))
    stocked.enqueue(Study(targets="a", sources="b", strategies="uckm", cluster_features="dino", **TINY))
    drain(stocked)
    assert "Can't load the weights of DINOv2" in stocked.queue.job(3).error and stocked.gains().empty
