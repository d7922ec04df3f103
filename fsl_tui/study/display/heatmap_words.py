"""A heatmap in plain sentences: what its figures are, what they show, and how a cell adds up."""

from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import Regime
from fsl_tui.study.display.phrases import dataset_label, listed, with_interval
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.run_table import Figure
from fsl_tui.study.results.summaries import HeatmapSummary, breakdown, summary

_BASELINES = {Figure.DELTA: "No-PT", Figure.UNTRAINED: "Untrained", Figure.IDA: "the same run without IDA"}


def introduction(heatmap: Heatmap) -> str:
    """Return what a cell is, for a reader who knows none of the paper's terms."""
    setting = heatmap.grid.setting
    then = "then trained on those examples (IDA)" if heatmap.grid.ida else "and not trained again (no IDA)"
    cell = {
        Figure.DELTA: (
            "ΔAcc is its accuracy minus that of No-PT, a network with no pre-training that is trained on "
            "the examples alone."
        ),
        Figure.UNTRAINED: "A cell is its accuracy minus that of Untrained, a network with random weights.",
        Figure.ACCURACY: "A cell is its accuracy.",
        Figure.IDA: "A cell is the accuracy that IDA adds.",
    }
    return (
        f"Each test episode gives {count(setting.k_shot, 'labelled example')} of each of {setting.n_way} "
        f"classes of the target. The network is pre-trained on the source, {then}. {cell[heatmap.figure]}"
    )


def sentence(heatmap: Heatmap, most: int | None = None) -> str:
    """Return what the heatmap shows. Accuracies are left out as needed to keep within `most` letters."""
    shown = summary(heatmap)
    if shown is None:
        return "No cell has a result yet." if heatmap.pending else "No cell has a result."
    if len(shown.sources) == 1 and shown.regime is Regime.OOD_PT:
        subject = f"pre-training on {dataset_label(heatmap, shown.sources[0])}"
    else:
        subject = "pre-training on another dataset" if shown.regime is Regime.OOD_PT else "ID-PT"
    if heatmap.figure is Figure.IDA:
        subject = f"IDA after {subject}"
    subject = subject[0].upper() + subject[1:] if shown.complete else f"So far, {subject}"
    if heatmap.figure is Figure.ACCURACY:
        opening, bare = subject, []
    else:
        baseline = "no IDA" if heatmap.figure is Figure.IDA else _BASELINES[heatmap.figure]
        tally = f"{subject} {_tally(shown, baseline)}"
        opening, bare = f"{tally}; it", [f"{tally}."]
    opening += f" {'averages' if shown.cells > 1 else 'reaches'} {shown.accuracy:.1f}% accuracy"
    others = _references(heatmap, shown)
    forms = [f"{opening}, against {listed(others[:n])}." for n in range(len(others), 0, -1)]
    forms += [f"{opening}.", *bare]
    return next((form for form in forms if most is None or len(form) <= most), forms[-1])


def _tally(shown: HeatmapSummary, baseline: str) -> str:
    """Return words such as "beats No-PT in 3 of 4 cells and is unclear in 1"."""
    close = shown.cells - shown.better - shown.worse
    kinds = [
        (shown.better, f"beats {baseline}", ""),
        (shown.worse, f"is worse than {baseline}", "is worse"),
        (close, f"isn't clearly different from {baseline}", "is unclear"),
    ]
    (number, verb, _), *rest = (kind for kind in kinds if kind[0])
    if shown.cells == 1:
        return verb
    if not rest:
        return f"{verb} in {'any' if close else 'every'} cell"
    others = (f"{short_verb} in {cells}" for cells, _, short_verb in rest)
    return listed([f"{verb} in {number} of {shown.cells} cells", *others])


def _references(heatmap: Heatmap, shown: HeatmapSummary) -> list[str]:
    named = _BASELINES.get(heatmap.figure)
    others = [f"{value:.1f}% for {name}" for name, value in shown.references.items() if name != named]
    if shown.published:
        name, value = shown.published
        rows = (column.published.get(name) for column in heatmap.columns.values())
        caveat = ", which may have seen the target" if any(row and row.overlap for row in rows) else ""
        others.append(f"{value:.1f}% for {name}{caveat}")
    return others


def cell_line(heatmap: Heatmap, source: str, target: str) -> str:
    """Return a cell as a sentence: its figure with the interval, or why it has none."""
    cell, no_pt = heatmap.cells.get((source, target)), heatmap.columns[target].no_pt
    words = f"{dataset_label(heatmap, source)} → {dataset_label(heatmap, target)}: "
    if cell is None:
        return f"{words}not run."
    if cell.value is None:
        return f"{words}{cell.state}. {cell.reason or ''}".rstrip()
    words += with_interval(cell.value, signed=heatmap.figure is not Figure.ACCURACY)
    fewer = no_pt and heatmap.figure is Figure.DELTA and no_pt.n < cell.value.n
    return f"{words} on {count(cell.value.n, 'episode')}{f', No-PT on {no_pt.n}' if no_pt and fewer else ''}."


def cell_sum(heatmap: Heatmap, source: str, target: str, in_full: bool = False) -> str:
    """Return a cell's gain as a difference of two accuracies. `in_full` adds where No-PT's comes from."""
    terms = breakdown(heatmap, source, target) if (source, target) in heatmap.cells else None
    if terms is None:
        return ""
    name = _BASELINES[terms.figure] + (" (no pre-training)" if terms.figure is Figure.DELTA else "")
    # Rounded one by one, the terms could miss their sum by a last digit. So some are derived from the others.
    accuracy, gain = round(terms.accuracy, 2), round(terms.gain, 2)
    words = f"{accuracy:.2f}% − {accuracy - gain:.2f}% for {name} = {gain:+z.2f}."
    if not (in_full and (no_pt := terms.estimate)):
        return words
    measured, untrained = round(no_pt.measured, 2), round(no_pt.untrained, 2)
    lead = accuracy - gain - untrained
    return (
        f"{words} No-PT ran only on the first {count(no_pt.episodes, 'episode')}, with {measured:.2f}% where "
        f"Untrained had {measured - lead:.2f}%. On all {heatmap.grid.setting.test_episodes:,} it is "
        f"estimated as Untrained's {untrained:.2f}% {'−' if lead < 0 else '+'} {abs(lead):.2f}."
    )
