"""A claim's measurement, and the rules that turn it into a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from math import inf

from fsl_tui.study.results.levels import Level, Value

Range = tuple[float, float]
POSITIVE: Range = (0, inf)
MATCHING: Range = (-2, 2)  # points


class Verdict(StrEnum):
    HOLDS = "holds"
    FAILS = "doesn't hold"
    OPEN = "can't tell"
    NOT_RUN = "not run"


@dataclass(frozen=True, eq=False)
class Finding:
    """Without a `value`, the workspace lacks its runs."""

    claim: str
    statement: str
    measure: str = ""
    paper: float | None = None
    value: Value | None = None
    claimed: Range = POSITIVE  # where the claim puts the value
    covers: str = ""
    by_target: dict[str, float] = field(default_factory=dict)
    seed_sd: float | None = None
    levels: Sequence[Level] = ()  # the figures that it compares

    @classmethod
    def of(
        cls,
        claim: str,
        statement: str,
        level: Level,
        covers: str,
        levels: Sequence[Level],
        claimed: Range = POSITIVE,
    ) -> "Finding":
        if level.value is None:
            return cls(claim, statement, level.name, level.paper)
        by_target = {str(target): value for target, value in level.by_target.items()}
        figures = (level.name, level.paper, level.value, claimed)
        return cls(claim, statement, *figures, covers, by_target, level.seed_sd, levels)

    @property
    def verdict(self) -> Verdict:
        """The whole interval must lie inside what is claimed, or outside it."""
        if self.value is None:
            return Verdict.NOT_RUN
        low, high, (least, most) = self.value.low, self.value.high, self.claimed
        if low is None or high is None:
            return Verdict.OPEN
        if least < low and high < most:
            return Verdict.HOLDS
        return Verdict.FAILS if high < least or low > most else Verdict.OPEN

    @property
    def agreeing(self) -> int | None:
        """The number of targets whose own figure is as claimed."""
        least, most = self.claimed
        return sum(least < value < most for value in self.by_target.values()) if self.by_target else None
