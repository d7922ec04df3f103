"""What the rows of a table or a comparison are called, and what a reader must know about them."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from fsl_tui.core.quantities import count
from fsl_tui.study.results.contests.contenders import BASELINES, Contender, Weights
from fsl_tui.study.results.contests.sides import spelt_out
from fsl_tui.study.results.display_names import dataset_name, learner_names, recipe_name, strategy_name
from fsl_tui.study.results.means import grouped

_MOST_SOURCES = 4
_WEIGHTS = {
    Weights.OOD_PT: "pre-trained on another dataset (OOD-PT)",
    Weights.POOLS: "pre-trained on a pool of other datasets",
    Weights.ID_PT: "pre-trained on the target's other classes (ID-PT)",
    Weights.NO_PT: "trained on each episode's support set alone (No-PT)",
    Weights.UNTRAINED: "left at random weights (Untrained)",
}


def row_names(rows: Sequence[Contender], for_print: bool) -> list[str]:
    """As a paper would have them, or as they are typed. Both say only what not all of the rows share."""
    ours = [row for row in rows if row.weights]
    differing = {
        name for name in ("weights", "strategy") if len({row.kind.get(name) for row in ours} - {None}) > 1
    }
    if not for_print:
        names = [spelt_out(row, differing) for row in rows]
    else:
        learners = learner_names(row.learner for row in rows)
        names = [", ".join([learners[row.learner], *_details(row, differing)]) for row in rows]
    return [
        f"{name}, setting {row.setting_id}" if for_print and "setting" in row.named else name
        for name, row in zip(names, rows, strict=True)
    ]


def _details(row: Contender, differing: set[str]) -> Iterator[str]:
    if row.weights and ("weights" in differing or row.weights in BASELINES):
        yield row.kind["weights"]
    if row.variant and "strategy" in differing:
        yield strategy_name(row.variant)
    if "source" in row.named:
        yield f"from {dataset_name(row.sources[0])}"
    if row.variant and row.recipe:
        yield recipe_name(row.recipe)


def trainings(rows: Sequence[Contender], names: Sequence[str], for_print: bool) -> Iterator[str]:
    """A sentence for each way in which some of the rows got their weights."""
    ours = {row: name for row, name in zip(rows, names, strict=True) if row.weights}
    for own in grouped(ours, lambda row: (_training(row), row.averages_sources or str(row.sources))).values():
        if len(own) <= 2:
            subject = listed(ours[row] for row in own)
        elif len(own) == len(ours):
            subject = "The networks" if len(own) == len(rows) else "Our networks"
        else:
            subject = f"The {len(own)} rows from {ours[own[0]]} on"
        strategies = {row.variant for row in own}
        strategy = f", {strategy_name(own[0].variant)}" if len(strategies) == 1 and own[0].variant else ""
        yield f"{subject} {'were' if len(own) > 1 else 'was'} {_training(own[0])}{strategy}."
        if own[0].weights in (Weights.OOD_PT, Weights.POOLS):
            yield _sources(own, for_print)


def _training(row: Contender) -> str:
    assert row.weights
    words, setting = _WEIGHTS[row.weights], row.runs[0].key.setting
    if row.variant:
        words += f" for {count(setting.pretrain_episodes, 'episode')}"
        words += " under the standard protocol" * bool(setting.protocol)
    return words


def _sources(rows: Sequence[Contender], for_print: bool) -> str:
    names = sorted({dataset_name(name) if for_print else name for row in rows for name in row.sources})
    if len(names) == 1:
        return f"The source is {names[0]}."
    each = {len(runs) for row in rows for entry in row.entries.values() for runs in entry.values()}
    among = f", among {listed(names)}" * (len(names) <= _MOST_SOURCES)
    return f"Each number is the mean over {span(each, 'source')}{among}."


def overlaps(rows: Iterable[Contender], targets: Iterable[object]) -> list[str]:
    """Where a published network's training data may hold one of these targets."""
    wanted = set(targets)
    runs = (item for row in rows for item in row.runs if item.key.target in wanted)
    return sorted({item.run.training_overlap for item in runs if item.run.training_overlap})


def listed(names: Iterable[str]) -> str:
    *rest, last = names
    return f"{', '.join(rest)} and {last}" if rest else last


def span(numbers: Collection[int], noun: str) -> str:
    """'3 seeds', or '1 to 3 seeds'."""
    least, most = min(numbers), max(numbers)
    return count(most, noun) if least == most else f"{least:,} to {count(most, noun)}"
