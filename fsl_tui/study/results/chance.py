"""Runs that are at chance in every episode, which is a fault in the learner and not a measurement."""

from collections.abc import Iterable
from math import isclose

from fsl_tui.storage.reading import RunState

_FEWEST_EPISODES = 10  # fewer might all be at chance by luck


def warning(runs: Iterable[RunState]) -> str | None:
    stuck = sorted({str(item.key.learner) for item in runs if _is_stuck(item)})
    if not stuck:
        return None
    return (
        f"{', '.join(stuck)} scored exactly chance in every episode of a run, as happens when all queries "
        "get the same answer. A head or method that uses the other queries needs `transductive = True`. "
        "`fsl-tui parts check` finds that."
    )


def _is_stuck(item: RunState) -> bool:
    score = item.score
    if score is None or score.n_episodes < _FEWEST_EPISODES:
        return False
    return isclose(score.accuracy, 1 / item.key.setting.n_way) and isclose(score.ci95 or 0, 0, abs_tol=1e-9)
