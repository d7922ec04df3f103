"""What `recommend` returns."""

from dataclasses import dataclass, field

from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.selection.calibration import (
    Calibration,
)
from fsl_tui.study.advice.measuring import (
    RankedNetwork,
)
from fsl_tui.study.advice.target import (
    Pretraining,
)

AUTO = "auto"


@dataclass(frozen=True)
class Ranked:
    """A dataset in a ranking."""

    source: Dataset
    score: float
    reasons: str
    probe: float | None = None  # the probe's score, where it was measured


@dataclass(frozen=True)
class Advice:
    """The ranked sources for one target."""

    ranking: list[Ranked]  # the datasets, the best first
    method: str
    support_images: int
    training: Pretraining
    calibration: Calibration | None  # where the method's error was measured
    published: list[RankedNetwork] = field(default_factory=list)  # the best first
    command: str | None = None  # to run next
    # The method's held-out gaps in every usable calibration, since the chosen one's would flatter it.
    gaps: list[float] = field(default_factory=list)
    frozen: RankedNetwork | None = None  # a published backbone without pre-training, if it was probed
    keep_frozen: bool = False  # whether no source is likely to beat that

    @property
    def candidates(self) -> list[Ranked | RankedNetwork]:
        """Datasets and networks in one order. A network stands before the first dataset that it beats.

        Only the probe compares the two, so a network that beats no probed dataset comes last.
        """
        merged: list[Ranked | RankedNetwork] = []
        waiting = sorted(filter(None, [*self.published, self.frozen]), key=lambda network: -network.probe)
        for ranked in self.ranking:
            while waiting and ranked.probe is not None and waiting[0].probe > ranked.probe:
                merged.append(waiting.pop(0))
            merged.append(ranked)
        return [*merged, *waiting]
