"""Whether a model keeps a network that was pre-trained on a source.

The model is cross-validated without any trained network, and then with each one, on the same folds. The
option that gives the right classes the highest mean probability wins, but a trained network must gain 0.1
points. In tuning that chose better than the accuracy, which a few examples measure in coarse steps.

The winner's own held-out accuracy would flatter it. So the estimate answers each fold with the option that
wins on the other folds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fsl_tui.core.classifier.estimate import USUAL_SHARPNESS, HeldOut, Trial, cross_validate
from fsl_tui.core.classifier.examples import Examples
from fsl_tui.core.classifier.head import SupportSet

_LEAST_GAIN = 0.001


@dataclass(frozen=True)
class Choice:
    examples: Examples  # without the features of the members that lost
    held: HeldOut | None
    trusted: SupportSet  # as `cross_validate` gives it
    trials: list[Trial]


def choose(examples: Examples, bursts: Tensor, candidates: Sequence[str]) -> Choice:
    """Cross-validate, and keep at most one of the members that are named. Without a test, none is kept."""
    options = [examples.without(set(candidates) - {name}) for name in (None, *candidates)]
    results = [cross_validate(option, option.support(bursts)) for option in options]
    tests = [held for held, _ in results if held]
    if len(tests) < 2:
        return Choice(options[0], *results[0], [Trial(member=name) for name in candidates])

    plain, images = tests[0], torch.arange(len(tests[0].labels))
    scores = torch.stack([held.scores for held in tests])  # (options, images, classes)
    of_labels = (USUAL_SHARPNESS * scores).softmax(2)[:, images, plain.labels]

    def winner(counts: Tensor) -> int:
        merits = of_labels @ counts
        return int(merits.argmax()) if merits.max() - merits[0] > _LEAST_GAIN * counts.sum() else 0

    best, winners = winner(plain.counts), torch.zeros_like(images)
    for fold in plain.folds.unique():
        winners[plain.folds == fold] = winner(plain.counts * (plain.folds != fold))
    held = replace(
        plain,
        scores=scores[winners, images],
        novelty=tests[best].novelty,  # its scale must be that of the model
        halved=torch.stack([held.halved for held in tests])[winners, images],
    )
    means = (of_labels @ plain.counts / plain.counts.sum()).tolist()
    trials = [
        Trial(member=name, kept=number == best, probabilities=(means[number], means[0]))
        for number, name in enumerate(candidates, 1)
    ]
    return Choice(options[best], held, results[best][1], trials)
