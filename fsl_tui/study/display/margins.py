"""What stands under a heatmap's cells: the accuracies to read them against, and the legend."""

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rich.text import Text

from fsl_tui.core.quantities import count
from fsl_tui.core.stats import Estimate
from fsl_tui.storage.tables import State
from fsl_tui.study.display import display
from fsl_tui.study.display.display import BEST, SEEN, TIED, UNSURE, Scale
from fsl_tui.study.display.heatmap_words import MEANINGS, published_meaning
from fsl_tui.study.results import mixing
from fsl_tui.study.results.heatmap import Figure, Heatmap
from fsl_tui.study.results.labels import GENERATED
from fsl_tui.study.results.published import Reference

SEEN_MARK = f"{SEEN} may have been trained on the target"
_LEAST_WIDTH = 40  # of a legend, which holds any mark but the list of devices


@dataclass(frozen=True)
class MarginRow:
    label: str
    cells: list[Text]  # one a target, with the place of a mark at the end, as a cell has
    meaning: str = ""
    minor: bool = False  # it gives way on a small screen


def margin_rows(heatmap: Heatmap, paired: bool = True) -> Iterator[MarginRow]:
    """Accuracies end in %, and all else is in points. Without `paired`, the slow figures are left blank."""
    targets, gains = heatmap.targets, heatmap.figure is not Figure.ACCURACY
    columns = [heatmap.columns[target] for target in targets]
    feasible = [(s, cell) for (s, _), cell in heatmap.cells.items() if cell.state is not State.INFEASIBLE]
    in_domain = any(cell.in_domain for _, cell in feasible)
    others = any(not cell.in_domain and not heatmap.data[source].is_pool for source, cell in feasible)

    if others:
        means = [display.mean_text(heatmap, heatmap.column_mean(target), 0) for target in targets]
        yield MarginRow("Mean OOD-PT", means, MEANINGS["OOD-PT"])
    if others and gains:
        yield MarginRow("  as accuracy", _percents(map(heatmap.column_accuracy, targets)), minor=True)
    if in_domain:
        own = (cell.accuracy if (cell := heatmap.cells.get((t, t))) else None for t in targets)
        yield MarginRow("ID-PT", _percents(own), MEANINGS["ID-PT"], minor=True)
    no_pt = [column.no_pt for column in columns]
    yield MarginRow("No-PT", _percents(own.mean if own else None for own in no_pt), MEANINGS["No-PT"])
    setting = heatmap.grid.setting
    estimated = setting.adapt_episodes < setting.test_episodes and not heatmap.grid.ida
    meaning = "an estimate for all test episodes" * estimated
    yield _intervals(f"  {count(setting.adapt_episodes, 'episode')}", no_pt, meaning)
    yield MarginRow("Untrained", _percents(column.floor for column in columns), MEANINGS["Untrained"])
    for name in heatmap.published:
        cells = [reference_text(column.published.get(name)) for column in columns]
        regime = next(column.published[name].regime for column in columns if name in column.published)
        yield MarginRow(name, cells, published_meaning(name, regime))
    if in_domain and others:
        biases = [column.bias if paired else None for column in columns]
        cells = [Text(f"{bias.mean:+z.1f} " if bias else "· ") for bias in biases]
        yield MarginRow("Optimistic bias", cells, MEANINGS["Optimistic bias"])
        yield _intervals("", biases)


def _percents(values: Iterable[float | None]) -> list[Text]:
    return [Text("· " if value is None else f"{value:.1f}%") for value in values]


def _intervals(label: str, estimates: Iterable[Estimate | None], meaning: str = "") -> MarginRow:
    widths = (own.ci95 if own else None for own in estimates)
    cells = [Text("· " if w is None else f"±{w:.1f} ", "dim") for w in widths]
    return MarginRow(label, cells, meaning, minor=True)


def reference_text(found: Reference | None) -> Text:
    if found is None:
        return Text("· ", "dim")
    if found.accuracy is None:
        return display.state_text(found.state, display.NARROWEST)
    return Text(f"{SEEN * bool(found.overlap)}{found.accuracy:.1f}{'%' if found.complete else '~'}")


def marks(heatmap: Heatmap) -> list[str]:
    """Those that this heatmap uses, each with its meaning."""
    cells, columns = heatmap.cells.values(), heatmap.columns.values()
    means = [heatmap.mean_out_of_domain(row.places) for row in display.rows(heatmap)]
    means += map(heatmap.column_mean, heatmap.targets)
    published = [own for column in columns for own in column.published.values() if own.accuracy is not None]
    mixed = mixing.names(heatmap.machines)
    found = {
        f"{UNSURE} may be zero": any(heatmap.may_be_zero(*place) for place in heatmap.cells),
        f"{BEST} best source  {TIED} tied with it": any(column.best_source for column in columns),
        "[ ] ID-PT (same dataset)": any(cell.in_domain and cell.value for cell in cells),
        f"{GENERATED} generated data": bool(heatmap.generated),
        "~ incomplete": any(heatmap.lacks_seeds(*place) for place in heatmap.cells)
        or any(own and not own.complete for own in means)
        or any(not own.complete for own in published),
        "n/a can't be run": any(cell.state is State.INFEASIBLE for cell in cells),
        SEEN_MARK: any(own.overlap for own in published),
        f"mixed devices or number formats: {', '.join(mixed)}": bool(mixed),
    }
    return [mark for mark, used in found.items() if used]


def legend(heatmap: Heatmap, width: int) -> list[Text]:
    """Its lines. A mark is never parted from its meaning."""
    coloured = any(cell.value and not heatmap.may_be_zero(*place) for place, cell in heatmap.cells.items())
    lines = [Scale.of(heatmap).legend()] * coloured
    for mark in (Text(words, "dim") for words in marks(heatmap)):
        if lines and lines[-1].cell_len + 2 + mark.cell_len <= width:
            lines[-1] = Text.assemble(lines[-1], "  ", mark)
        else:
            lines += (Text(line, "dim") for line in textwrap.wrap(mark.plain, max(width, _LEAST_WIDTH)))
    return lines
