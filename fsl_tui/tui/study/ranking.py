"""One column of a heatmap as bars, best first."""

from rich.cells import cell_len
from rich.text import Text
from textual.widget import Widget

from fsl_tui.study.display import display
from fsl_tui.study.display.display import Scale
from fsl_tui.study.results.heatmap import Heatmap

_FEWEST_LINES, _MOST_LABEL_WIDTH, _MOST_BAR_WIDTH, _FIGURE_WIDTH = 6, 28, 72, 16
_LOSS, _GAIN = "#d9822b", "#4393c3"  # the scale's hues, at a lightness that shows on light and on dark


class Ranking(Widget):
    """It takes the lines that the heatmap leaves over, and stays blank in too few."""

    DEFAULT_CSS = "Ranking { height: 1fr; min-height: 0; }"
    _shown: tuple[Heatmap, str, str | None] | None = None

    def show(self, heatmap: Heatmap, target: str | None, source: str | None) -> None:
        self._shown = (heatmap, target, source) if target else None
        self.refresh()

    def render(self) -> Text:
        if self._shown is None or self.size.height < _FEWEST_LINES:
            return Text()
        heatmap, target, chosen = self._shown
        cells = ((source, heatmap.cells.get((source, target))) for source in heatmap.sources)
        values = {source: cell.value for source, cell in cells if cell and cell.value}
        if len(values) < 2:
            return Text()
        labels = {s: display.dataset_label(heatmap, s) + " (ID-PT)" * (s == target) for s in values}
        label_width = min(_MOST_LABEL_WIDTH, max(map(cell_len, labels.values())))
        scale = Scale.of(heatmap)
        spans = [0, *(value.mean - scale.centre for value in values.values())]
        room = min(_MOST_BAR_WIDTH, self.size.width - label_width - _FIGURE_WIDTH - 5)
        per_point = room / (max(spans) - min(spans) or 1)
        left = round(-min(spans) * per_point)

        ranked = sorted(values, key=lambda source: -values[source].mean)[: self.size.height - 2]
        title = f"Sources for {display.dataset_label(heatmap, target)}"
        rest = f", the best {len(ranked)} of {len(values)}" * (len(ranked) < len(values))
        lines = [Text(), Text.assemble((title, "bold"), (rest, "dim"))]
        for source in ranked:
            value = values[source]
            length = round((value.mean - scale.centre) * per_point)
            label = display.cut(labels[source], label_width)
            label.align("left", label_width)
            unsure = heatmap.may_be_zero(source, target)
            figure = display.UNSURE * unsure + display.figure_text(heatmap, value.mean)
            interval = "" if value.ci95 is None else f" ± {value.ci95:.1f}"
            lines.append(
                Text.assemble(
                    "▸ " if source == chosen else "  ",
                    label,
                    f"{figure:>7}{interval}".ljust(_FIGURE_WIDTH),
                    (("■" * -length).rjust(left), "dim" if unsure else _LOSS),
                    ("│", "dim"),
                    ("■" * length, "dim" if unsure else _GAIN),
                    style="bold" if source == chosen else "",
                )
            )
        return Text("\n", no_wrap=True, overflow="crop").join(lines)
