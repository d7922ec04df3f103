"""A target's other sources, and which of them is the best."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from fsl_tui.core import stats
from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.runs import RunKey
from fsl_tui.core.stats import Accuracies
from fsl_tui.storage.reading import RunState
from fsl_tui.study.results.means import accuracy, grouped


def is_single_other(run: RunKey) -> bool:
    """Only these are ranked, or enter a mean over sources: not ID-PT, and no pool."""
    return run.source is not None and not run.source.is_pool and run.regime is Regime.OOD_PT


def rankings(runs: Iterable[RunState]) -> Iterator[list[list[RunState]]]:
    """For each target and task, each finished source's runs, on the seeds that all have, the best first.

    Sources are ranked by their mean over those seeds. Choosing afresh in each seed would pick the lucky
    trainings, and give an accuracy that no source has.
    """
    finished = (item for item in runs if item.score and is_single_other(item.key))
    for column in grouped(finished, lambda item: replace(item.key, source=None, seed=0)).values():
        sources = grouped(column, lambda item: item.key.source).values()
        if seeds := set.intersection(*({item.key.seed for item in own} for own in sources)):
            shared = ([item for item in own if item.key.seed in seeds] for own in sources)
            yield sorted(shared, key=lambda own: -fmean(item.score.accuracy for item in own if item.score))


def best(runs: Iterable[RunState]) -> list[RunState]:
    return [item for ranking in rankings(runs) for item in ranking[0]]


def worst(runs: Iterable[RunState]) -> list[RunState]:
    return [item for ranking in rankings(runs) for item in ranking[-1]]


def are_told_apart(ours: Mapping[int, Accuracies], theirs: Mapping[int, Accuracies]) -> bool:
    """Of two sources' episodes, by seed: zero lies outside the 95% interval of their paired difference."""
    return not stats.across_seeds([stats.paired_gain(ours[seed], theirs[seed]) for seed in ours]).holds_zero


def picked_accuracy(runs: Iterable[RunState], picks: Mapping[str, Sequence[str]]) -> float | None:
    """The mean accuracy with the sources that `picks` names for each target. None if any wasn't run."""
    pairs = grouped(runs, lambda item: (str(item.key.target), str(item.key.source)))
    targets = {target for target, _ in pairs}
    if not all(picks.get(t) and all((t, source) in pairs for source in picks[t]) for t in targets):
        return None
    return fmean(fmean(accuracy(pairs[t, source]) for source in picks[t]) for t in targets)
