from dataclasses import replace

import torch
import torch.nn.functional as F

from fsl_tui.core.classifier.choice import choose
from fsl_tui.core.classifier.estimate import cross_validate, estimate_accuracy
from fsl_tui.core.classifier.examples import THUMBNAIL, Example, Examples, ImagePool
from fsl_tui.core.classifier.features import FeatureSet


def examples(signals, shot=4, seed=0):
    """Three classes. Each member's features are noise, plus its signal along the class's axis."""
    labels, random = torch.arange(3).repeat_interleave(shot), torch.Generator().manual_seed(seed)
    features = {
        FeatureSet(name, ""): torch.randn(len(labels), 8, generator=random) + signal * F.one_hot(labels, 8)
        for name, signal in signals.items()
    }
    records = [Example(label=label, fingerprint=n) for n, label in enumerate(labels.tolist())]
    return Examples(records, features, torch.zeros(len(labels), THUMBNAIL, THUMBNAIL, dtype=torch.uint8))


def chosen(given):
    candidates = [key.member for key in given.features if key.member != "base"]
    return choose(given, torch.arange(len(given.records)), candidates)


def test_only_the_best_candidate_is_kept_in_the_examples_and_their_pools():
    given = examples({"base": 1, "noise": 0, "best": 9, "good": 3})
    pool = ImagePool(list(range(12)), given.features)
    choice = chosen(replace(given, unlabelled=pool, others=pool))
    assert [trial.member for trial in choice.trials if trial.kept] == ["best"]
    for part in (choice.examples, choice.examples.unlabelled, choice.examples.others, choice.trusted):
        assert [key.member for key in part.features] == ["base", "best"]


def test_a_candidate_without_a_gain_changes_nothing():
    choice, plain = chosen(examples({"base": 5, "noise": 0})), examples({"base": 5})
    (trial,) = choice.trials
    assert not trial.kept and trial.probabilities[0] <= trial.probabilities[1]
    assert choice.held.scores.equal(cross_validate(plain, plain.support(torch.arange(12)))[0].scores)


def test_with_one_example_a_class_nothing_is_kept():
    choice = chosen(examples({"base": 1, "best": 9}, shot=1))
    assert len(choice.examples.features) == 1 and choice.trials[0].probabilities is None


def test_the_luckiest_of_many_candidates_does_not_flatter_the_estimate():
    reported, of_winners = [], []
    for seed in range(4):
        choice = chosen(examples(dict.fromkeys(["base", *"abcdefgh"], 0), seed=seed))
        reported.append(estimate_accuracy(choice.held)[0].accuracy.mean)
        of_winners.append(
            estimate_accuracy(cross_validate(choice.examples, choice.trusted)[0])[0].accuracy.mean
        )
    assert sum(reported) / 4 < sum(of_winners) / 4 - 0.05
