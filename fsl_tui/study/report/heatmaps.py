"""Each grid's heatmap in a report: as a picture, as a table of its cells, and as a grid for LaTeX."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

import pandas as pd

from fsl_tui.core.quantities import count
from fsl_tui.core.specs.study_files import command
from fsl_tui.storage.db.reading import Grid
from fsl_tui.storage.db.tables import State
from fsl_tui.study.display import phrases
from fsl_tui.study.display.heatmap_answer import answer_table
from fsl_tui.study.display.heatmap_cells import source_rows
from fsl_tui.study.display.heatmap_figure import draw_heatmap, draw_networks, target_names
from fsl_tui.study.display.heatmap_margin import margin_rows
from fsl_tui.study.display.heatmap_order import arranged
from fsl_tui.study.display.network_heatmap import network_table
from fsl_tui.study.display.phrases import dataset_label, heatmap_title, state_text
from fsl_tui.study.report.items import ReportItem
from fsl_tui.study.results.accuracy_table import AccuracyTable, wide_records
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.labels import dataset_name, interval_meaning, machine_notes
from fsl_tui.study.results.reader import ResultReader
from fsl_tui.study.results.short_names import network_name
from fsl_tui.tables.table import Cell, Column, Table, figure_columns

_MOST_NAME_LENGTH = 200


def items(heatmaps: Iterable[Heatmap], reader: ResultReader) -> Iterator[ReportItem]:
    taken: Counter[str] = Counter()
    for heatmap in heatmaps:
        taken[name := _file_name(heatmap.grid)] += 1
        yield _item(arranged(heatmap), name if taken[name] == 1 else f"{name}-{taken[name]}", reader)


def network_items(results: Iterable[AccuracyTable]) -> Iterator[ReportItem]:
    """Yield the heatmaps of networks by targets."""
    taken: Counter[str] = Counter()
    for result in results:
        task, table = result.columns[0], network_table(result, for_print=True, intervals=True)
        taken[name := f"networks-{task.way}way{task.shot}shot"] += 1
        name += f"-{taken[name]}" * (taken[name] > 1)
        numbers, draw = pd.DataFrame(wide_records(result, {})), partial(draw_networks, result)
        drawn = network_table(result, for_print=True)  # the picture has no intervals
        yield ReportItem(name, drawn.title, " ".join(drawn.notes), numbers, draw, latex=table, shown=table)


def _file_name(grid: Grid) -> str:
    """Return a name that is safe on every file system. Two grids may get the same name."""
    variant, ida = str(grid.variant).replace("=", ""), f"ida {grid.ida_recipe}" * grid.ida
    words = f"heatmap {grid.arch} {grid.setting.n_way}way{grid.setting.k_shot}shot {variant} {ida}"
    return "-".join(re.findall("[a-z0-9_]+", words.lower()))[:_MOST_NAME_LENGTH]


def _item(heatmap: Heatmap, name: str, reader: ResultReader) -> ReportItem:
    grid, setting = heatmap.grid, heatmap.grid.setting
    seeds = [cell.value.seeds for cell in heatmap.cells.values() if cell.value] or [1]
    episodes = setting.adapt_episodes if grid.ida else setting.test_episodes
    caption = (
        f"A cell is ΔAcc, the mean over {count(episodes, 'episode')} and {phrases.seed_words(heatmap)}, with "
        f"No-PT on {count(setting.adapt_episodes, 'episode')}. ID-PT is in brackets. Datasets with similar "
        "results are neighbours. Numbers with % are accuracies on the same episodes. "
    )
    if max(seeds) > 1:
        caption += (
            "A cell is faint if its 95% interval, which the table has, includes zero. The best source is "
            f"bold, and so are those that aren't clearly worse. {interval_meaning([max(seeds)])}"
        )
    else:
        caption += "One seed gives no interval, so no source is called the best."
    margin = list(margin_rows(heatmap))
    if grid.learner.starts_published or heatmap.own_images:
        meanings = (f"{network_name(row.label)}: {row.meaning}." for row in margin if row.overlaps)
        sizes = f"Its images have {setting.image_size} pixels."
        caption = " ".join([caption, phrases.introduction(heatmap), sizes, *meanings])
    overlaps = dict.fromkeys(overlap for row in margin for overlap in row.overlaps if overlap)
    caption = " ".join([caption, *overlaps, *machine_notes(heatmap.machines)])
    lacking = [
        place
        for place, cell in heatmap.cells.items()
        if cell.state is not State.INFEASIBLE and (cell.value is None or cell.state is not State.DONE)
    ]
    sources, targets = (list(dict.fromkeys(place[n] for place in lacking)) for n in (0, 1))
    seed_numbers = {run.key.seed for column in heatmap.columns.values() for run in column.baselines}
    commands = [command(grid.study(targets, sources, seed_numbers))] if lacking else []
    title, draw = heatmap_title(heatmap), partial(draw_heatmap, heatmap)
    lead = answer_table(heatmap, reader)
    return ReportItem(name, title, caption, _table(heatmap), draw, commands, _latex_grid(heatmap), lead=lead)


def _latex_grid(heatmap: Heatmap) -> Table:
    """Return a table of sources by targets, followed by the rows that are under the picture."""

    def latex_cell(source: str, target: str) -> Cell:
        cell, column = heatmap.cells.get((source, target)), heatmap.columns[target]
        if cell is None or cell.value is None:
            return Cell("" if cell is None else state_text(cell.state, 20).plain.strip())
        text = _plain(phrases.figure_text(heatmap, cell.value.mean)) + phrases.interval_text(cell.value)
        return Cell(
            f"[{text}]" if cell.in_domain else text, bold=source in (column.best_source, *column.tied)
        )

    targets = heatmap.targets
    rows = [
        [Cell(dataset_name(row.label)), *(latex_cell(row.sources[target], target) for target in targets)]
        for row in source_rows(heatmap)
    ]
    below = [
        [Cell(network_name(row.label)), *(Cell(_plain(cell.plain)) for cell in row.cells)]
        for row in margin_rows(heatmap)
    ]
    columns = [Column("Source"), *figure_columns(*target_names(heatmap))]
    return Table(columns, rows + below, rules=[len(rows)])


def _plain(figure: str) -> str:
    """Return a figure of the terminal's heatmap without its padding, and with a proper minus sign."""
    return re.sub(r"-(?=\d)", "−", figure.strip().removeprefix("·"))


def _table(heatmap: Heatmap) -> pd.DataFrame:
    rows = []
    for (source, target), cell in heatmap.cells.items():
        value, column = cell.value, heatmap.columns[target]
        rank = "best" if source == column.best_source else "tied" if source in column.tied else None
        rows.append(
            {
                "source": dataset_label(heatmap, source),
                "target": dataset_label(heatmap, target),
                "state": str(cell.state),
                "ΔAcc": value and value.mean,
                "± 95%": value and phrases.half_width(value),
                "SD over seeds": value and value.seed_sd,
                "seeds": value.seeds if value else 0,
                "accuracy": cell.accuracy,
                "rank": rank,
            }
        )
    return pd.DataFrame(rows).dropna(axis="columns", how="all")
