"""The order of a heatmap's rows and columns."""

import numpy as np
import pytest

from fsl_tui import Study
from fsl_tui.study.display.heatmap_order import arranged, by_gain, by_similarity
from tests.helpers import TINY, write_pack
from tests.invented import invent

NAMES = "abcdef"  # a, c and e help each other, and so do b, d and f


@pytest.fixture
def run(lab, tmp_path):
    for seed, name in enumerate(NAMES):
        lab.data.add(write_pack(tmp_path / "pack.npz", seed=seed), name)
    numbers = {lab.data.get(name).info.content: number for number, name in enumerate(NAMES)}

    def accuracies(spec):
        if spec.pretrain is None:
            return np.full(spec.episodes.count, 0.4)
        source, target = numbers[spec.pretrain.sources[0]], numbers[spec.episodes.target]
        alike = source % 2 == target % 2 if spec.episodes.seed == 0 else source // 3 == target // 3
        return np.full(spec.episodes.count, 0.5 + 0.2 * alike + 0.01 * source)

    return lambda **options: invent(lab, Study(**TINY | options), accuracies=accuracies)


def heatmap(lab):
    return lab.reader.heatmap(lab.reader.grids()[0])


def groups(names):
    return {frozenset(names[:3]), frozenset(names[3:])}


def test_datasets_without_a_domain_sit_together_and_stay_while_results_arrive(lab, run):
    grid = {"targets": list(NAMES), "sources": list(NAMES)}
    lab.enqueue(Study(**TINY | grid))
    assert by_similarity(heatmap(lab)) is None and arranged(heatmap(lab)).sources == list(NAMES)
    run(**grid)
    first = arranged(heatmap(lab))
    assert first.sources == first.targets and groups(first.targets) == groups("acebdf")
    assert heatmap(lab).sources == list(NAMES)
    run(**grid, seeds=3)  # these seeds group the datasets in another way
    assert groups(arranged(heatmap(lab)).targets) == groups("abcdef")
    lab.enqueue(Study(**TINY | grid | {"seeds": 4}))
    assert arranged(heatmap(lab)).sources == first.sources


def test_id_pt_is_the_diagonal_in_each_order_and_pools_come_last(lab, run):
    run(targets=list("abcd"), sources=[*"bcdef", "e+f"])
    for order in (None, by_gain(heatmap(lab))):
        shown = arranged(heatmap(lab), order)
        assert shown.sources[:3] == shown.targets[:3] and shown.sources[-1] == "e+f"


def test_by_gain_puts_the_best_mean_first(lab, run):
    run(targets=list(NAMES), sources=list(NAMES))
    assert arranged(heatmap(lab), by_gain(heatmap(lab))).sources == list("fedcba")
