"""A heatmap in a terminal: its cells, the margin of accuracies under them, and the legend.

The commands print it whole with `heatmap_table`. The dashboard and the report arrange the pieces themselves.
"""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rich.cells import cell_len, chop_cells
from rich.console import Group, RenderableType
from rich.style import Style
from rich.table import Table as RichTable
from rich.text import Text

from fsl_tui.core.quantities import count
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.published import FIT, PIXELS, typed_as
from fsl_tui.core.specs.runs import JOIN, RunKey, Setting
from fsl_tui.core.statistics import Estimate
from fsl_tui.storage.db.tables import State
from fsl_tui.study.display import phrases
from fsl_tui.study.display.phrases import budget_words, dataset_label, heatmap_title, state_text
from fsl_tui.study.results.heatmap import CellMean, Heatmap, Reference
from fsl_tui.study.results.labels import (
    BEST,
    GENERATED,
    INCOMPLETE,
    SEEN,
    SEEN_MARK,
    TIED,
    UNSURE,
    first_weights,
    machine_names,
    untrained_label,
)
from fsl_tui.study.results.run_table import Figure
from fsl_tui.study.results.short_names import shortest
from fsl_tui.tables.terminal import PAGE_WIDTH, ColourScale, paragraph

_NO_RESULT = "· "  # a cell ends with a place for a mark
_CORNER = "source \\ target"

_POOLED = "all the others"
_NARROWEST_CELL = len("[+10.0]")
_WIDEST_LABEL = 22
_NARROWEST_MEANING = 30
_NARROWEST_LEGEND = 40  # this holds any mark except the list of devices
_PIPE_WIDTH = 200  # output that is this wide goes to a pipe or a file


def heatmap_table(
    heatmap: Heatmap, screen_width: int, intervals: bool = False, explain: bool = True
) -> Group:
    """Return a whole heatmap. With `explain`, each of the paper's terms gets its meaning."""
    page = min(screen_width, PAGE_WIDTH)
    introduction = [Text(), paragraph(phrases.introduction(heatmap), page)] if explain else []
    margin = [MarginRow("", [Text()] * len(heatmap.targets)), *margin_rows(heatmap)]
    return Group(
        _title(heatmap),
        Text(_budget_line(heatmap), "dim"),
        *introduction,
        *_blocks(heatmap, screen_width, margin, intervals, explain),
        Text(),
        *legend(heatmap, page),
        Text(),
        paragraph(phrases.sentence(heatmap), page, "bold"),
    )


def brief_table(heatmap: Heatmap, screen_width: int) -> Group:
    """Return a heatmap that is short enough to stand above the progress bars on a small screen."""
    margin = [row for row in margin_rows(heatmap) if not row.minor]
    return Group(
        _title(heatmap),
        *_blocks(heatmap, screen_width, margin),
        *legend(heatmap, min(screen_width, PAGE_WIDTH)),
    )


@dataclass(frozen=True)
class SourceRow:
    label: str
    sources: dict[str, str]  # by target, in the heatmap's order

    @property
    def places(self) -> list[tuple[str, str]]:
        """The source and the target of each cell."""
        return [(source, target) for target, source in self.sources.items()]


def source_rows(heatmap: Heatmap) -> list[SourceRow]:
    """Return a row for each source.

    A pool of every dataset except its target has only one cell. Such pools would make a diagonal, so they
    share one row.
    """
    datasets = (heatmap.data[source] for source in heatmap.sources if source != heatmap.own_images)
    singles = sorted({name for data in datasets for name in data.names}, key=str.casefold)
    all_but = {target: JOIN.join(name for name in singles if name != target) for target in heatmap.targets}
    pools = {source for source in heatmap.sources if heatmap.data[source].is_pool}
    used_elsewhere = {source for source, target in heatmap.cells if source != all_but[target]}
    diagonal = pools.intersection(all_but.values()) - used_elsewhere
    merged = diagonal if len(diagonal) > 1 else set()
    rows = [
        SourceRow(dataset_label(heatmap, source), dict.fromkeys(heatmap.targets, source))
        for source in heatmap.sources
        if source not in merged
    ]
    if merged:
        pooled = SourceRow(_POOLED + (GENERATED if merged & heatmap.generated else ""), all_but)
        rows.insert(len(rows) - bool(heatmap.own_images), pooled)
    return rows


def colour_scale(heatmap: Heatmap) -> ColourScale:
    """Return a scale around zero for gains, and from chance upwards for accuracy."""
    if heatmap.figure is Figure.ACCURACY:
        chance = 100 / heatmap.grid.setting.n_way
        return ColourScale(chance, 100 - chance)
    values = (cell.value for cell in heatmap.cells.values())
    clear_gains = (abs(value.mean) for value in values if value and not value.holds_zero)
    return ColourScale(0, max([1.0, *clear_gains]))


def cell_width(heatmap: Heatmap, room: int) -> int:
    """Return a width that holds any figure, and the targets' names as far as `room` allows."""
    figures = (_marked(heatmap, *place, TIED) for place, cell in heatmap.cells.items() if cell.value)
    least = max([_NARROWEST_CELL, *(len(figure) + (not figure.startswith("[")) for figure in figures)])
    longest_name = max(cell_len(dataset_label(heatmap, target)) for target in heatmap.targets)
    return max(least, min(room // len(heatmap.targets), longest_name + 1))


def cell_text(
    heatmap: Heatmap, source: str, target: str, scale: ColourScale, width: int, paired: bool = True
) -> Text:
    """Return a coloured cell. Without `paired`, ties are left unmarked, since finding them imports scipy."""
    cell = heatmap.cells.get((source, target))
    if cell is None:
        return Text(_NO_RESULT.rjust(width), "dim")
    if cell.value is None:
        return padded(state_text(cell.state, width), width)
    column = heatmap.columns[target]
    best = column.best_source == source
    rank = BEST if best else TIED if paired and source in column.tied else ""
    style = scale.style(scale.centre if heatmap.may_be_zero(source, target) else cell.value.mean)
    return Text(_marked(heatmap, source, target, rank).rjust(width), style + Style(bold=best))


def _marked(heatmap: Heatmap, source: str, target: str, rank: str) -> str:
    """Return a cell's figure with its marks."""
    cell = heatmap.cells[source, target]
    assert cell.value
    number = (UNSURE if heatmap.may_be_zero(source, target) else "") + figure_text(heatmap, cell.value.mean)
    incomplete = INCOMPLETE if heatmap.lacks_seeds(source, target) else ""
    return f"[{number}]{incomplete}" if cell.in_domain else number + (rank + incomplete or " ")


def figure_text(heatmap: Heatmap, value: float) -> str:
    return f"{value:.1f}" if heatmap.figure is Figure.ACCURACY else f"{value:+z.1f}"


def mean_text(heatmap: Heatmap, mean: CellMean | None, width: int) -> Text:
    if mean is None:
        return Text(_NO_RESULT.rjust(width), "bold")
    words = figure_text(heatmap, mean.value) + (" " if mean.complete else INCOMPLETE)
    return Text(words.rjust(width), "bold")


def padded(text: Text, width: int) -> Text:
    """Return the text aligned right."""
    return Text(text.plain.rjust(width), text.style)


@dataclass(frozen=True)
class MarginRow:
    label: str
    cells: list[Text]  # one for each target
    meaning: str = ""
    minor: bool = False  # it is left out on a small screen
    overlaps: Sequence[str | None] = ()  # for each target, why the network may have been trained on it


def margin_rows(heatmap: Heatmap, paired: bool = True) -> Iterator[MarginRow]:
    """Yield the rows under the cells. Accuracies end in %, and everything else is in points.

    Without `paired`, the optimistic bias is left blank, since it is slow to compute.
    """
    targets, setting, learner = heatmap.targets, heatmap.grid.setting, heatmap.grid.learner
    columns = [heatmap.columns[target] for target in targets]
    feasible = [(s, cell) for (s, _), cell in heatmap.cells.items() if cell.state is not State.INFEASIBLE]
    has_id_pt = any(cell.in_domain for _, cell in feasible)
    has_ood_pt = any(not cell.in_domain and source in heatmap.single_sources for source, cell in feasible)

    if has_ood_pt:
        means = [mean_text(heatmap, heatmap.column_mean(target), 0) for target in targets]
        yield MarginRow("Mean OOD-PT", means, "pre-trained on another dataset")
    if has_ood_pt and heatmap.figure is not Figure.ACCURACY:
        yield MarginRow("  as accuracy", _percents(map(heatmap.column_accuracy, targets)), minor=True)
    if has_id_pt:
        id_pt = (cell.accuracy if (cell := heatmap.cells.get((name, name))) else None for name in targets)
        yield MarginRow("ID-PT", _percents(id_pt), "pre-trained on other target classes", minor=True)

    no_pt, overlaps = [column.no_pt for column in columns], [column.overlap for column in columns]
    accuracies = _percents((estimate.mean if estimate else None for estimate in no_pt), overlaps)
    meaning = "trained only on an episode's examples"
    meaning = (
        "the published weights adapted to the support set alone" if learner.starts_published else meaning
    )
    yield MarginRow("No-PT", accuracies, meaning, overlaps=overlaps)
    estimated = setting.adapt_episodes < setting.test_episodes and not heatmap.grid.ida
    meaning = "an estimate for all test episodes" if estimated else ""
    yield MarginRow(f"  {count(setting.adapt_episodes, 'episode')}", _intervals(no_pt), meaning, minor=True)
    untrained = _percents((column.floor for column in columns), overlaps)
    meaning = f"{first_weights(learner)}, {'unchanged' if learner.starts_published else 'never trained'}"
    yield MarginRow(untrained_label(learner), untrained, meaning, overlaps=overlaps)

    for name, label in shortest(heatmap.published).items():
        rows = [column.published.get(name) for column in columns]
        meaning = _reference_meaning(next(filter(None, rows)).key, setting)
        yield MarginRow(
            label,
            list(map(_reference_text, rows)),
            meaning,
            overlaps=[row.overlap if row else None for row in rows],
        )
    if has_id_pt and has_ood_pt:
        biases = [column.bias if paired else None for column in columns]
        cells = [Text(f"{bias.mean:+z.1f} " if bias else _NO_RESULT) for bias in biases]
        yield MarginRow("Optimistic bias", cells, "ID-PT minus mean OOD-PT, in points")
        yield MarginRow("", _intervals(biases), minor=True)


def _reference_meaning(key: RunKey, setting: Setting) -> str:
    """Say what a row beside a heatmap of this `setting` is, with its image size where that is another."""
    size = "" if key.setting.image_size == setting.image_size else f", at {key.setting.image_size} px"
    if key.regime is Regime.OUTSIDE:
        return "a model from other code"
    if key.learner.starts_published:
        return f"a published network{size}"
    own = {PIXELS: f"the raw pixels, with no network{size}", FIT: "the classifier of `fsl-tui fit`"}
    usual = (
        setting.image_size == DEFAULT_IMAGE_SIZE
        or "~" in key.learner.backbone
        or not typed_as(key.learner.backbone)
    )
    return own.get(key.learner.backbone, "a published network" + ("" if usual else ", at its own size"))


def _percents(values: Iterable[float | None], overlaps: Iterable[str | None] = ()) -> list[Text]:
    return [
        Text(_NO_RESULT if value is None else f"{SEEN if overlap else ''}{value:.1f}%")
        for value, overlap in zip_longest(values, overlaps)
    ]


def _intervals(estimates: Iterable[Estimate | None], missing: str = _NO_RESULT) -> list[Text]:
    widths = (estimate.ci95 if estimate else None for estimate in estimates)
    return [Text(missing if width is None else f"±{width:.1f} ", "dim") for width in widths]


def _reference_text(reference: Reference | None) -> Text:
    if reference is None:
        return Text(_NO_RESULT, "dim")
    if reference.accuracy is None:
        return state_text(reference.state, _NARROWEST_CELL)
    before, after = SEEN if reference.overlap else "", "%" if reference.complete else INCOMPLETE
    return Text(f"{before}{reference.accuracy:.1f}{after}")


def marks(heatmap: Heatmap) -> list[str]:
    """Return the marks that this heatmap uses, each with its meaning."""
    cells, columns = heatmap.cells.values(), heatmap.columns.values()
    means = [heatmap.mean_out_of_domain(row.places) for row in source_rows(heatmap)]
    means += map(heatmap.column_mean, heatmap.targets)
    published = [row for column in columns for row in column.published.values() if row.accuracy is not None]
    mixed = machine_names(heatmap.machines)
    is_used = {
        f"{UNSURE} may be zero": any(heatmap.may_be_zero(*place) for place in heatmap.cells),
        f"{BEST} best source  {TIED} tied with it": any(column.best_source for column in columns),
        "[ ] ID-PT (same dataset)": any(cell.in_domain and cell.value for cell in cells),
        f"{GENERATED} generated data": bool(heatmap.generated),
        f"{INCOMPLETE} incomplete": any(heatmap.lacks_seeds(*place) for place in heatmap.cells)
        or any(mean and not mean.complete for mean in means)
        or any(not row.complete for row in published),
        "n/a can't be run": any(cell.state is State.INFEASIBLE for cell in cells),
        SEEN_MARK: any(row.overlap for row in published) or any(column.overlap for column in columns),
        f"mixed devices or number formats: {', '.join(mixed)}": bool(mixed),
    }
    return [mark for mark, used in is_used.items() if used]


def legend(heatmap: Heatmap, width: int) -> list[Text]:
    """Return the lines of the legend. A mark is never parted from its meaning."""
    coloured = any(cell.value and not heatmap.may_be_zero(*place) for place, cell in heatmap.cells.items())
    lines = [colour_scale(heatmap).legend()] if coloured else []
    for mark in marks(heatmap):
        if lines and lines[-1].cell_len + 2 + cell_len(mark) <= width:
            lines[-1] = Text.assemble(lines[-1], "  ", (mark, "dim"))
        else:
            lines += (Text(line, "dim") for line in textwrap.wrap(mark, max(width, _NARROWEST_LEGEND)))
    return lines


def _title(heatmap: Heatmap) -> Text:
    return Text.assemble((heatmap.caption, "bold"), f": {heatmap_title(heatmap)}")


def _budget_line(heatmap: Heatmap) -> str:
    ids = sorted({cell.runs[0].run.setting_id for cell in heatmap.cells.values()})
    settings = f"{'Settings' if len(ids) > 1 else 'Setting'} {' and '.join(map(str, ids))}"
    line = f"{settings}: {budget_words(heatmap.grid.setting)}"
    if heatmap.versions_apart:
        line += f", versions of one image kept apart (in {', '.join(heatmap.versions_apart)})"
    return f"{line}, {count(max(column.seeds for column in heatmap.columns.values()), 'seed')}"


def _blocks(
    heatmap: Heatmap,
    screen_width: int,
    margin: Sequence[MarginRow],
    intervals: bool = False,
    explain: bool = False,
) -> Iterator[RenderableType]:
    """Yield the cells and the margin. Targets that don't fit go into a further block, so no number is cut.

    With `explain`, the margin's meanings stand beside it if there is room, and under it if there isn't.
    """
    sources, scale = source_rows(heatmap), colour_scale(heatmap)
    headers = [dataset_label(heatmap, target) for target in heatmap.targets]
    label_width = max(map(cell_len, [_CORNER, *(row.label for row in sources), *(r.label for r in margin)]))
    is_piped = screen_width >= _PIPE_WIDTH
    if not is_piped:
        label_width = min(label_width, _WIDEST_LABEL)
    width = cell_width(heatmap, screen_width - label_width)
    per_block = max(1, (screen_width - label_width) // width)
    spare = (PAGE_WIDTH if is_piped else screen_width) - label_width - width * len(headers) - 2
    meanings_beside = explain and spare >= _NARROWEST_MEANING

    rows: list[MarginRow] = []
    for source in sources:
        rows.append(MarginRow(source.label, [cell_text(heatmap, *at, scale, width) for at in source.places]))
        if intervals:
            values = (cell.value if cell else None for cell in map(heatmap.cells.get, source.places))
            rows.append(MarginRow("", _intervals(values, missing="")))
    rows += margin

    for start in range(0, len(headers), per_block):
        block = slice(start, start + per_block)
        table = RichTable(box=None, padding=0)
        table.add_column(Text(_CORNER, "dim not bold"), width=label_width, overflow="fold")
        for header in headers[block]:
            lines = (" " * (width - cell_len(line)) + line for line in chop_cells(header, width - 1))
            table.add_column(Text("\n".join(lines)), width=width, no_wrap=True)
        if meanings_beside:
            table.add_column(width=2)
            table.add_column(max_width=spare, style="dim")
        for row in rows:
            meaning = [Text(), Text(row.meaning)] if meanings_beside else []
            table.add_row(Text(row.label), *(padded(cell, width) for cell in row.cells[block]), *meaning)
        yield from (Text(), table)
    if explain and not meanings_beside:
        meanings = " ".join(f"{row.label.strip()}: {row.meaning}." for row in margin if row.meaning)
        yield from (Text(), paragraph(meanings, screen_width, "dim"))
