from random import Random

import pytest

from fsl_tui.core.selection.descriptors import DESCRIPTORS, reasons
from fsl_tui.study.advice import calibrations

VIRTUES = {own.high if own.high_is_good else own.low for own in DESCRIPTORS.values()}


def explained(weights, *candidates):
    return reasons([{name: w * own[name] for name, w in weights.items()} for own in candidates], candidates)


def test_a_weight_that_offsets_another_gives_no_reason():
    near, far = (
        {"brightness": 0, "coverage": 0.9, "recall": 0.9},
        {"brightness": 1, "coverage": 0, "recall": 0},
    )
    assert explained({"brightness": -1, "coverage": -0.5, "recall": 0.1}, near, far) == [
        "for: near the target in brightness; for: the target's images fall among its own",
        "against: far from the target in brightness; against: the target's images fall outside its own",
    ]


def test_a_contrary_weight_that_decides_is_not_hidden():
    assert explained({"precision": -1}, {"precision": 0.1}, {"precision": 0.9}) == [
        "marked up although its images fall outside the target's",
        "marked down although its images fall among the target's",
    ]


def test_a_lone_candidate_has_nothing_to_be_compared_with():
    assert explained({"recall": 1}, {"recall": 0.4}) == ["nothing sets it apart from the other candidates"]


@pytest.mark.parametrize("calibration", calibrations.shipped(), ids=calibrations.file_name)
def test_under_the_shipped_factors_only_virtues_count_for_a_source(calibration):
    terms, random = calibration.factor.terms, Random(0)
    values = [
        {name: t.mean + random.uniform(-2, 2) * t.deviation for name, t in terms.items()} for _ in range(100)
    ]
    for text in reasons(list(map(calibration.factor.contributions, values)), values):
        for side, _, meaning in (reason.partition(": ") for reason in text.split("; ")):
            assert not meaning or (side == "for") == (meaning in VIRTUES)
