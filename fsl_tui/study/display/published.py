"""Published networks and outside scores by themselves, for when there is no heatmap to put them under."""

from collections.abc import Iterable

from rich.console import Group, RenderableType
from rich.text import Text

from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import OWN_HEAD, Regime
from fsl_tui.core.specs.runs import with_tuning
from fsl_tui.storage.db.reading import RunState
from fsl_tui.study.display.phrases import SEEN, SEEN_MARK, state_text
from fsl_tui.study.results.labels import GENERATED, data_label, learner_label, task_label
from fsl_tui.study.results.notes import machine_notes, machines_of
from fsl_tui.study.results.published import PublishedRow, rows_of
from fsl_tui.study.results.run_table import grouped
from fsl_tui.tables.table import Column, Table, figure_columns
from fsl_tui.tables.terminal import folded

_TITLES = {Regime.PUBLISHED: "published networks", Regime.OUTSIDE: "outside scores"}
_COLUMNS: list[Column | str] = ["target", "network", "head", *figure_columns("accuracy", "± 95%", "seeds")]


def published_table(runs: Iterable[RunState]) -> Group:
    """Return a table for each setting, with each target's most accurate row first."""
    parts: list[RenderableType] = []
    by_setting = [rows_of(group) for group in grouped(runs, lambda item: item.run.setting_id).values()]
    for rows in by_setting:
        ranked = sorted(rows, key=lambda row: (row.target, -row.accuracy.mean if row.accuracy else 0))
        parts += [_title(rows), Text(), folded(Table(_COLUMNS, map(_cells, ranked)), "bold"), Text()]
    shown = [row for rows in by_setting for row in rows]
    is_used = {
        SEEN_MARK: any(row.training_overlap and row.accuracy for row in shown),
        f"{GENERATED} generated data": any(row.runs[0].key.target.generated for row in shown),
    }
    if marks := [mark for mark, used in is_used.items() if used]:
        parts.append(Text("  ".join(marks), "dim"))
    parts += map(Text, machine_notes(machines_of(run for row in shown for run in row.runs)))
    return Group(*parts, Text("A heatmap needs sources too: enqueue the study again with --all-sources."))


def _title(rows: list[PublishedRow]) -> Text:
    regimes = {row.runs[0].key.regime for row in rows}
    kinds = " and ".join(words for regime, words in _TITLES.items() if regime in regimes)
    first = rows[0].runs[0]
    episodes = count(first.key.setting.test_episodes, "test episode")
    details = f": {task_label(first.key.setting)}, {episodes}, setting {first.run.setting_id}"
    return Text.assemble((kinds.capitalize(), "bold"), details)


def _cells(row: PublishedRow) -> list[object]:
    key, learner, accuracy = row.runs[0].key, row.runs[0].key.learner, row.accuracy
    head = "nearest mean" if learner.head == OWN_HEAD else with_tuning(learner.head, learner.tuning)
    head = learner_label(head, any(run.transductive for run in row.runs))
    names = [data_label(key.target), row.name, head if key.regime is Regime.PUBLISHED else ""]
    if accuracy is None:
        return [*names, state_text(row.runs[0].state, len("accuracy")), None, None]
    mean = f"{SEEN if row.training_overlap else ''}{accuracy.mean:.1f}%"
    return [*names, mean, None if accuracy.ci95 is None else f"{accuracy.ci95:.1f}", accuracy.seeds]
