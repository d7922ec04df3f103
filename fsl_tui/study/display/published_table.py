"""Published rows and outside scores by themselves, for when there is no heatmap to put them under."""

from collections.abc import Iterable

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import OWN_HEAD, Regime
from fsl_tui.core.specs.runs import with_tuning
from fsl_tui.storage.reading import RunState
from fsl_tui.study.display.display import SEEN, state_text
from fsl_tui.study.display.margins import SEEN_MARK
from fsl_tui.study.results import mixing
from fsl_tui.study.results.labels import GENERATED, TRANSDUCTIVE, data_label, task_label
from fsl_tui.study.results.means import grouped
from fsl_tui.study.results.published import PublishedRow, rows_of

_TITLES = {Regime.PUBLISHED: "published networks", Regime.OUTSIDE: "outside scores"}


def published_table(runs: Iterable[RunState]) -> Group:
    """A table for each setting, with each target's most accurate row first."""
    parts: list[RenderableType] = []
    settings = [rows_of(own) for own in grouped(runs, lambda item: item.run.setting_id).values()]
    for rows in settings:
        first = rows[0].runs[0]
        episodes = count(first.key.setting.test_episodes, "test episode")
        words = f": {task_label(first.key.setting)}, {episodes}, setting {first.run.setting_id}"
        names = (Column(name, overflow="fold") for name in ("target", "network", "head"))
        figures = (Column(name, justify="right", no_wrap=True) for name in ("accuracy", "± 95%", "seeds"))
        table = Table(*names, *figures, box=None, pad_edge=False)
        for row in sorted(rows, key=lambda row: (row.target, -row.accuracy.mean if row.accuracy else 0)):
            table.add_row(*_cells(row))
        parts += [Text.assemble((_title(rows), "bold"), words), Text(), table, Text()]
    shown = [row for rows in settings for row in rows]
    marks = [SEEN_MARK] * any(row.training_overlap and row.accuracy for row in shown)
    marks += [f"{GENERATED} generated data"] * any(row.runs[0].key.target.generated for row in shown)
    hint = Text("A heatmap needs sources too: enqueue the study again with --all-sources.")
    mixed = mixing.notes(mixing.machines_of(item for row in shown for item in row.runs))
    return Group(*parts, *[Text("  ".join(marks), "dim")] * bool(marks), *map(Text, mixed), hint)


def _title(rows: Iterable[PublishedRow]) -> str:
    regimes = {row.runs[0].key.regime for row in rows}
    return " and ".join(words for regime, words in _TITLES.items() if regime in regimes).capitalize()


def _cells(row: PublishedRow) -> list[Text]:
    key, found = row.runs[0].key, row.accuracy
    head = (
        "nearest mean" if key.learner.head == OWN_HEAD else with_tuning(key.learner.head, key.learner.tuning)
    )
    head += f" ({TRANSDUCTIVE})" * any(item.transductive for item in row.runs)
    names = [Text(data_label(key.target)), Text(row.name), Text(head * (key.regime is Regime.PUBLISHED))]
    if found is None:
        return [*names, state_text(row.runs[0].state, len("accuracy"))]
    accuracy = f"{SEEN * bool(row.training_overlap)}{found.mean:.1f}%"
    return [
        *names,
        Text(accuracy),
        Text("" if found.ci95 is None else f"{found.ci95:.1f}"),
        Text(str(found.seeds)),
    ]
