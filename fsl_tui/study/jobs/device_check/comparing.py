"""How far what a job made on a device is from what it made on the CPU."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from fsl_tui.core.answers import Answers
from fsl_tui.core.specs.outcomes import Outcome
from fsl_tui.storage.artifacts import Arrays

# The most that rounding explains. Adam takes a full step even on a gradient that is mere rounding, so on a
# CPU bfloat16 changes the updates by up to 0.54. No update at all gives 1, and unrelated ones 1.4.
_UPDATES = {"float32": 0.3, "bfloat16": 0.8}
_FEATURES = {"float32": 0.05, "bfloat16": 0.3}
_OTHER_ANSWERS = 0.1  # guessing would change two in three


@dataclass(frozen=True)
class Made:
    outcome: Outcome
    arrays: Arrays  # of its file, if it left one


@dataclass(frozen=True)
class Gap:
    what: str
    size: float  # 0 for the same, and about 1 or more for something unrelated
    limit: float

    @property
    def is_rounding(self) -> bool:
        return self.size <= self.limit  # never of NaN

    def __str__(self) -> str:
        if not np.isfinite(self.size):
            return f"{self.what} aren't finite numbers"
        return f"{self.what} differ from the CPU's by {self.size:.1%} (limit {self.limit:.0%})"


def gap(found: Made, right: Made, untrained: Made | None) -> Gap:
    precision = found.outcome.environment.precision
    if untrained:
        return Gap(
            "the updates", _of_updates(found.arrays, right.arrays, untrained.arrays), _UPDATES[precision]
        )
    if found.outcome.scores and right.outcome.scores:
        given = [
            Answers.from_blocks(own.answers).given for own in (found.outcome.scores, right.outcome.scores)
        ]
        return Gap("the answers", float(np.mean(given[0] != given[1])), _OTHER_ANSWERS)
    if descriptors := right.outcome.descriptors:
        # Some count neighbours, and jump at the least change. So this is a mean, and not the worst.
        gaps = [_apart(found.outcome.descriptors[name], value) for name, value in descriptors.items()]
        return Gap("the descriptors", float(np.mean(gaps)), _OTHER_ANSWERS)
    own, wanted = found.arrays["values"], right.arrays["values"]
    if wanted.dtype.kind == "i":
        return Gap("the clusters", float(np.mean(own != wanted)), _OTHER_ANSWERS)
    common = wanted.mean(0)  # it would hide that all images get the same
    return Gap("the features", _relative(own - common, wanted - common), _FEATURES[precision])


def _of_updates(found: Arrays, right: Arrays, before: Arrays) -> float:
    """Of the worst part, such as the encoder. Not of BatchNorm's statistics, which move with no learning."""
    parts = defaultdict(list)
    for name in before:
        if "running_" not in name and "num_batches" not in name:
            parts[name.partition(".")[0]].append(name)

    def change(after: Arrays, names: list[str]) -> np.ndarray:
        return np.concatenate([(after[name] - before[name]).ravel() for name in names])

    return float(np.max([_relative(change(found, own), change(right, own)) for own in parts.values()]))


def _relative(found: np.ndarray, right: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return float(np.linalg.norm(found - right) / np.linalg.norm(right))


def _apart(found: float, right: float) -> float:
    return abs(found - right) / max(abs(found), abs(right), 1e-3)
