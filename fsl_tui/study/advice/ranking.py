"""What `recommend` answers."""

from dataclasses import dataclass, field

from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.selection.calibration import RANDOM, Calibration, Gaps
from fsl_tui.study.advice.training import Training


@dataclass(frozen=True)
class Ranked:
    source: Dataset
    score: float
    reasons: str
    probe: float | None = None  # the probe's score, where it was measured


@dataclass(frozen=True)
class RankedNetwork:
    name: str  # as --published takes it
    probe: float
    reasons: str


@dataclass(frozen=True)
class Advice:
    ranking: list[Ranked]  # the datasets, the best first
    method: str
    support_images: int
    training: Training
    calibration: Calibration | None  # where the method's error was measured
    published: list[RankedNetwork] = field(default_factory=list)  # the best first
    command: str | None = None  # to run next
    rivals: list[Calibration] = field(default_factory=list)  # that `calibration` was chosen over

    @property
    def error(self) -> Gaps | None:
        """The gaps of every calibration that could have been chosen, since the winner's own flatter it."""
        if not (self.calibration and self.method in self.calibration.gaps):
            return None
        every = [calibration.gaps[self.method] for calibration in (self.calibration, *self.rivals)]
        return Gaps(
            in_sample=[gap for gaps in every for gap in gaps.in_sample],
            held_out=[gap for gaps in every for gap in gaps.held_out],
        )

    @property
    def random_error(self) -> Gaps | None:
        return self.calibration.gaps[RANDOM] if self.calibration else None

    @property
    def candidates(self) -> list[Ranked | RankedNetwork]:
        """Datasets and networks in one order. A network stands before the first dataset that it beats.

        Only the probe compares the two, so a network that beats no probed dataset comes last.
        """
        merged: list[Ranked | RankedNetwork] = []
        waiting = list(self.published)
        for ranked in self.ranking:
            while waiting and ranked.probe is not None and waiting[0].probe > ranked.probe:
                merged.append(waiting.pop(0))
            merged.append(ranked)
        return [*merged, *waiting]
