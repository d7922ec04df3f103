"""The presets: how much a study computes unless it says otherwise."""

from dataclasses import dataclass
from enum import StrEnum


class Preset(StrEnum):
    QUICK = "quick"
    PAPER = "paper"


@dataclass(frozen=True)
class Budget:
    """How much a study computes. A preset gives each value that the study leaves unset."""

    pretrain_episodes: int
    test_episodes: int
    adapt_episodes: int
    adapt_steps: int
    seeds: int


PRESETS = {
    Preset.QUICK: Budget(800, 600, 10, 3 * 40, seeds=3),
    Preset.PAPER: Budget(4000, 4000, 20, 3 * 1000, seeds=5),
}
# A published network starts from good weights, and each of its updates costs about 20 of Conv-4's.
PUBLISHED_PRESETS = {
    Preset.QUICK: Budget(200, 600, 10, 3 * 5, seeds=3),
    Preset.PAPER: Budget(1000, 4000, 20, 3 * 20, seeds=5),
}
