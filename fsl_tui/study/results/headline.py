"""A study's three main differences, as means over its targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fsl_tui.core import stats
from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.stats import Estimate
from fsl_tui.storage.reading import RunState
from fsl_tui.study.results.means import Draw, ReadEpisodes, over_draws, sample


@dataclass(frozen=True)
class Difference:
    """The mean over targets, and the range of the single targets and seeds, which its interval hides."""

    overall: Estimate
    lowest: float
    highest: float

    @classmethod
    def of(cls, gains: Mapping[Draw, Estimate]) -> "Difference":
        means = [gain.mean for gain in gains.values()]
        return cls(over_draws(gains), min(means), max(means))


@dataclass(frozen=True)
class Headline:
    """In points, paired by episode. OOD-PT is the mean over a target's other sources."""

    bias: Difference  # ID-PT minus OOD-PT
    over_untrained: Difference  # OOD-PT minus Untrained
    over_no_pt: Difference  # OOD-PT minus No-PT


def headline(runs: Sequence[RunState], read: ReadEpisodes) -> Headline:
    """Of one learner's finished runs without IDA, in which every target has all four regimes."""
    others, own, untrained, no_pt = (
        sample((item for item in runs if item.key.regime is regime), read)
        for regime in (Regime.OOD_PT, Regime.ID_PT, Regime.UNTRAINED, Regime.NO_PT)
    )
    return Headline(
        bias=Difference.of({d: stats.optimistic_bias(own[d], [others[d]]) for d in others}),
        over_untrained=Difference.of({d: stats.paired_gain(others[d], untrained[d]) for d in others}),
        over_no_pt=Difference.of({d: stats.delta_acc(others[d], no_pt[d], untrained[d]) for d in others}),
    )
