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
from fsl_tui.study.display import heatmap_table, phrases
from fsl_tui.study.display.heatmap_figure import draw_heatmap, draw_networks, target_names
from fsl_tui.study.display.network_heatmap import network_table
from fsl_tui.study.display.phrases import dataset_label, heatmap_title, state_text
from fsl_tui.study.report.items import ReportItem
from fsl_tui.study.results.accuracy_table import AccuracyTable, wide_records
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.labels import BEST, TIED, dataset_name, interval_meaning, machine_notes
from fsl_tui.study.results.short_names import network_name
from fsl_tui.tables.table import Cell, Column, Table, figure_columns

_MOST_NAME_LENGTH = 200


def items(heatmaps: Iterable[Heatmap]) -> Iterator[ReportItem]:
    taken: Counter[str] = Counter()
    for heatmap in heatmaps:
        taken[name := _file_name(heatmap.grid)] += 1
        yield _item(heatmap, name if taken[name] == 1 else f"{name}-{taken[name]}")


def network_items(results: Iterable[AccuracyTable]) -> Iterator[ReportItem]:
    """Yield the heatmaps of networks by targets."""
    taken: Counter[str] = Counter()
    for result in results:
        task, table = result.columns[0], network_table(result, for_print=True, intervals=True)
        taken[name := f"networks-{task.way}way{task.shot}shot"] += 1
        name += f"-{taken[name]}" * (taken[name] > 1)
        numbers = pd.DataFrame(wide_records(result, {}))
        draw = partial(draw_networks, result)
        drawn = network_table(result, for_print=True)  # the picture has no intervals, and marks for bold
        caption = " ".join(drawn.notes).replace(
            "Bold marks the best of a column, and", f"{BEST} marks the best, and {TIED}"
        )
        yield ReportItem(name, drawn.title, caption, numbers, draw, latex=table)


def _file_name(grid: Grid) -> str:
    """Return a name that is safe on every file system. Two grids may get the same name."""
    variant, ida = str(grid.variant).replace("=", ""), f"ida {grid.ida_recipe}" * grid.ida
    words = f"heatmap {grid.arch} {grid.setting.n_way}way{grid.setting.k_shot}shot {variant} {ida}"
    return "-".join(re.findall("[a-z0-9_]+", words.lower()))[:_MOST_NAME_LENGTH]


def _item(heatmap: Heatmap, name: str) -> ReportItem:
    grid, setting = heatmap.grid, heatmap.grid.setting
    seeds = max(column.seeds for column in heatmap.columns.values())
    episodes = setting.adapt_episodes if grid.ida else setting.test_episodes
    caption = (
        f"{phrases.sentence(heatmap)} A cell is ΔAcc, the mean over {count(episodes, 'episode')} and "
        f"{count(seeds, 'seed')}, with No-PT on {count(setting.adapt_episodes, 'episode')}. It is grey if "
        "its 95% interval, which the table has, includes zero. A tied source isn't clearly worse than the "
        "best. In LaTeX, the best and its ties are bold and ID-PT is in brackets. Numbers with % are "
        f"accuracies on the same episodes. {interval_meaning([seeds])}"
    )
    margin = list(heatmap_table.margin_rows(heatmap, paired=False))
    if grid.learner.starts_published or heatmap.own_images:
        meanings = (f"{network_name(row.label)}: {row.meaning}." for row in margin if row.overlaps)
        sizes = f"Its images have {setting.image_size} pixels."
        caption = " ".join([caption, phrases.introduction(heatmap), sizes, *meanings])
    overlaps = dict.fromkeys(overlap for row in margin for overlap in row.overlaps if overlap)
    caption = " ".join([caption, *overlaps, *machine_notes(heatmap.machines)])
    lacking = [
        place
        for place, cell in heatmap.cells.items()
        if cell.state is not State.INFEASIBLE and (cell.value is None or heatmap.lacks_seeds(*place))
    ]
    sources, targets = (list(dict.fromkeys(place[n] for place in lacking)) for n in (0, 1))
    seed_numbers = {run.key.seed for cell in heatmap.cells.values() for run in cell.runs}
    commands = [command(grid.study(targets, sources, seed_numbers))] if lacking else []
    title, draw = heatmap_title(heatmap), partial(draw_heatmap, heatmap)
    return ReportItem(name, title, caption, _table(heatmap), draw, commands, _latex_grid(heatmap))


def _latex_grid(heatmap: Heatmap) -> Table:
    """Return a table of sources by targets, followed by the rows that are under the picture."""

    def latex_cell(source: str, target: str) -> Cell:
        cell, column = heatmap.cells.get((source, target)), heatmap.columns[target]
        if cell is None or cell.value is None:
            return Cell("" if cell is None else state_text(cell.state, 20).plain.strip())
        text = heatmap_table.figure_text(heatmap, cell.value.mean).replace("-", "−")
        text += "" if cell.value.ci95 is None else f" ± {cell.value.ci95:.1f}"
        text = "~" * heatmap.lacks_seeds(source, target) + (f"[{text}]" if cell.in_domain else text)
        return Cell(text, bold=source in (column.best_source, *column.tied))

    targets = heatmap.targets
    rows = [
        [Cell(dataset_name(row.label)), *(latex_cell(row.sources[target], target) for target in targets)]
        for row in heatmap_table.source_rows(heatmap)
    ]
    below = [
        [Cell(network_name(row.label.strip())), *(Cell(_plain(cell.plain)) for cell in row.cells)]
        for row in heatmap_table.margin_rows(heatmap)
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
                "± 95%": value and value.ci95,
                "SD over seeds": value and value.seed_sd,
                "seeds": value.seeds if value else 0,
                "accuracy": cell.accuracy,
                "rank": rank,
            }
        )
    return pd.DataFrame(rows).dropna(axis="columns", how="all")
