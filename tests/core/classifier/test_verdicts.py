import pytest
import torch

from fsl_tui.core.classifier.estimate import estimate_accuracy, hold_out
from fsl_tui.core.classifier.features import rows
from fsl_tui.core.classifier.head import fit_head
from fsl_tui.core.classifier.novelty import NoveltyScorer
from fsl_tui.core.classifier.verdicts import fit_verdict_rule
from tests.core.classifier.toy import toy


def trial(classes, shots, seed):
    """A rule, and what it would see of new images. A quarter are of classes that it doesn't know."""
    support, asked = (
        toy([shots] * classes, seed, 2.0),
        toy([60] * classes + [10 * classes] * 2, 50 + seed, 2.0),
    )
    held, head = hold_out(support, support.bursts), fit_head(support)
    sharpness, scores = estimate_accuracy(held)[0].sharpness, head.scores(asked.features)
    rule = fit_verdict_rule(held, support, sharpness)
    novelty = rule.novelty(NoveltyScorer(head, support).measure(asked.features, scores)[0])
    return rule, novelty, (sharpness * scores).softmax(1), scores.argmax(1) == asked.labels


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "shots"), [(6, 6), (6, 30), (2, 15)])
def test_sure_is_right_as_often_as_was_asked_where_the_other_answers_are_not(classes, shots):
    trials, counts = [trial(classes, shots, seed) for seed in range(6)], []
    for precision in (0.8, 0.9):
        right = torch.cat(
            [
                correct[[own == "sure" for own in rule.verdicts(novelty, chances, rule.threshold(precision))]]
                for rule, novelty, chances, correct in trials
            ]
        )
        assert right.float().mean() >= precision - 0.02
        counts.append(len(right))
    every = torch.cat([correct for *_, correct in trials])
    assert every.float().mean() < 0.76 and counts[0] > counts[1] > 0.05 * len(every)


def test_no_answer_is_sure_if_only_one_class_could_be_held_out():
    support = toy([40, 1])
    held = hold_out(support, support.bursts)
    rule = fit_verdict_rule(held, support, estimate_accuracy(held)[0].sharpness)
    assert (rule.threshold(0.8).sure, rule.threshold(0).sure) == (0, 40)


def test_distances_are_those_between_the_weighted_features_and_depend_on_no_other_image():
    support, asked = toy([3, 4, 1]), toy([2, 2, 2], seed=1).features
    head = fit_head(support)
    measure, scores = NoveltyScorer(head, support).measure, head.scores(asked)
    novelty, distances = measure(asked, scores)
    even = 1 / support.labels.bincount()[support.labels] / 3
    squares = sum(
        term.weight
        * torch.cdist(asked[key], support.features[key]).square()
        / (even @ (support.features[key] - term.centre).square().sum(1))
        for key, term in head.terms.items()
    )
    assert distances == pytest.approx(squares.sqrt(), abs=1e-4)
    assert measure(rows(asked, torch.tensor([4])), scores[[4]])[0] == pytest.approx(novelty[[4]], abs=1e-5)
