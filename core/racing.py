"""When to stop adding seeds, and to which sources they go.

A 95% interval misses once in twenty looks, so whoever looks after every seed and stops when it suits is often
wrong. These rules allow for that.

- **The best source.** A source is out of the race once it can't be better than the leader by more than the
  margin. Its bound holds at all looks at once (Robbins 1970). Every round judges every source again, so one
  that was dropped for a lucky leader comes back (Kalyanakrishnan et al. 2012). The 5% risk is divided by the
  square root of the number of rivals, which holds it in simulations. Dividing by that number itself takes
  more seeds, for a risk far under 5%.
- **A width.** Stopping as soon as an interval is narrow favours intervals that are too narrow by chance
  (Chow and Robbins 1965). The model widens intervals from six seeds on for that reason. With fewer, an
  interval must be a third of the width.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

from fsl_tui.core.statistics import Estimate, t_quantile
from fsl_tui.core.two_way import PLANNED_SEEDS, Row, TwoWay

FEWEST_SEEDS = 3  # nothing is decided on fewer
_RISK = 0.05
_TIGHTEST_NEAR = 3  # Robbins's bound has one free constant. This one suits 5 to 100 seeds


def possible_lead(behind: Estimate, risk: float) -> float:
    """Return how much better than the leader a source may still be, from how far `behind` it is."""
    if behind.seeds < FEWEST_SEEDS or behind.error is None:
        return math.inf
    evidence = behind.seeds / _TIGHTEST_NEAR
    errors = math.sqrt((1 + 1 / evidence) * math.log((1 + evidence) / (2 * risk) ** 2))
    return t_quantile(behind.freedom, NormalDist().cdf(errors)) * behind.error - behind.mean


def rivals(model: TwoWay[Row], ranking: Sequence[Row], margin: float) -> dict[Row, float]:
    """Return the sources that may beat the ranking's first by more than `margin`, and by how much."""
    leader, *others = ranking
    leads = {row: possible_lead(model.difference(leader, row), _RISK / len(others) ** 0.5) for row in others}
    return {row: lead for row, lead in leads.items() if lead > margin}


def is_within(value: Estimate, width: float) -> bool:
    """Whether an interval is narrow enough to stop."""
    if value.seeds < FEWEST_SEEDS or value.ci95 is None:
        return False
    return value.ci95 <= (width if value.seeds > PLANNED_SEEDS else width / 3)


def next_seeds(seeds: int) -> int:
    """Return the number of seeds after the next round: a fifth more, or one."""
    return seeds + max(1, seeds // 5)
