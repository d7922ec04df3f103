"""The row names and caption sentences that the tables of `table` and `compare` share."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import Recipe
from fsl_tui.study.results.labels import (
    GENERATED,
    count_range,
    dataset_name,
    learner_names,
    listed,
    machine_notes,
    machines_of,
    strategy_name,
)
from fsl_tui.study.results.methods import BASELINES, MethodRuns, Weights
from fsl_tui.study.results.run_table import TargetTask, draw_of, grouped
from fsl_tui.study.results.typed_names import spelt_out

_MOST_SOURCES = 4
_TRAININGS: dict[Weights | None, str] = {
    Weights.OOD_PT: "pre-trained on another dataset (OOD-PT)",
    Weights.POOLS: "pre-trained on a pool of other datasets",
    Weights.ID_PT: "pre-trained on the target's other classes (ID-PT)",
    Weights.NO_PT: "trained on each episode's support set alone (No-PT)",
    Weights.UNTRAINED: "left at random weights (Untrained)",
}


def row_names(rows: Sequence[MethodRuns], for_print: bool) -> list[str]:
    """Return the rows' names as they are typed, or `for_print` as a paper would have them.

    A name leaves out what all the rows share.
    """
    kinds = [row.kind for row in rows]
    differing = {name for name in ("weights", "strategy") if len({k[name] for k in kinds if name in k}) > 1}
    if not for_print:
        return [spelt_out(row, differing) for row in rows]
    learners = learner_names(row.learner for row in rows)
    return [", ".join([learners[row.learner], *_details(row, differing)]) for row in rows]


def _details(row: MethodRuns, differing: set[str]) -> Iterator[str]:
    if row.weights and ("weights" in differing or row.weights in BASELINES):
        yield row.kind["weights"]
    if row.variant and "strategy" in differing:
        yield strategy_name(row.variant)
    if "source" in row.named:
        yield f"from {dataset_name(row.sources[0])}"
    if row.variant and row.recipe:
        yield "IDA" if row.recipe == Recipe.PAPER else f"IDA ({row.recipe})"
    if "setting" in row.named:
        yield f"setting {row.setting_id}"


def shared_task(columns: Sequence[TargetTask]) -> str:
    """Return the end of a title: the way and shot, as far as all the columns share them."""
    if len({column.task for column in columns}) == 1:
        return f", {columns[0].task}"
    return f", {columns[0].way}-way" if len({column.way for column in columns}) == 1 else ""


def distinct_task(column: TargetTask, columns: Sequence[TargetTask]) -> str:
    """Return the part of a column's way and shot that `shared_task` leaves unsaid."""
    if len({other.task for other in columns}) == 1:
        return ""
    return f"{column.shot}-shot" if len({other.way for other in columns}) == 1 else column.task


def trainings(rows: Sequence[MethodRuns], names: Sequence[str], for_print: bool) -> Iterator[str]:
    """Yield a sentence for each way in which some of the rows got their weights."""

    def training(row: MethodRuns) -> str:
        words, setting = _TRAININGS[row.weights], row.runs[0].key.setting
        if row.variant:
            words += f" for {count(setting.pretrain_episodes, 'episode')}"
            words += " under the standard protocol" if setting.protocol else ""
        return words

    ours = {row: name for row, name in zip(rows, names, strict=True) if row.weights}
    groups = grouped(ours, lambda row: (training(row), row.averages_sources or str(row.sources)))
    for (words, _), group in groups.items():
        first = group[0]
        if len(group) <= 2:
            subject = listed(ours[row] for row in group)
        elif len(group) == len(ours):
            subject = "The networks" if len(group) == len(rows) else "Our networks"
        else:
            subject = f"The {len(group)} rows from {ours[first]} on"
        one_strategy = len({row.variant for row in group}) == 1
        strategy = f", {strategy_name(first.variant)}" if one_strategy and first.variant else ""
        yield f"{subject} {'were' if len(group) > 1 else 'was'} {words}{strategy}."
        if first.weights in (Weights.OOD_PT, Weights.POOLS):
            yield _sources_sentence(group, for_print)


def _sources_sentence(rows: Sequence[MethodRuns], for_print: bool) -> str:
    names = sorted({dataset_name(name) if for_print else name for row in rows for name in row.sources})
    if len(names) == 1:
        return f"The source is {names[0]}."
    per_number = {len(runs) for row in rows for runs in grouped(row.finished, draw_of).values()}
    among = f", among {listed(names)}" if len(names) <= _MOST_SOURCES else ""
    return f"Each number is the mean over {count_range(per_number, 'source')}{among}."


def cautions(
    rows: Sequence[MethodRuns], tasks: Collection[TargetTask], image_sizes: bool = False
) -> Iterator[str]:
    """Yield a caption's last sentences: on generated data, seen targets, and mixed devices or image sizes."""
    targets = {task.target for task in tasks}
    if any(data.generated for data in targets) or any(GENERATED in "".join(row.sources) for row in rows):
        yield f"{GENERATED} is generated data."
    for task in tasks if image_sizes else ():
        sizes = {run.key.setting.image_size for row in rows if row.weights for run in row.tasks.get(task, [])}
        if len(sizes) > 1:
            yield f"On {task}, rows saw images of {listed(map(str, sorted(sizes)))} pixels."
    runs = (item.run for row in rows for item in row.runs if item.key.target in targets)
    yield from sorted({run.training_overlap for run in runs if run.training_overlap})
    yield from mixed(rows)


def mixed(rows: Iterable[MethodRuns]) -> list[str]:
    return machine_notes(machines_of(run for row in rows for run in row.finished))
