"""A heatmap in plain sentences: what its figures are, what they show, and how a cell adds up."""

from collections.abc import Sequence

from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.published_names import PIXELS
from fsl_tui.study.display.display import dataset_label, with_interval
from fsl_tui.study.results.breakdown import breakdown
from fsl_tui.study.results.heatmap import Figure, Heatmap
from fsl_tui.study.results.heatmap_summary import Summary, summary

MEANINGS = {
    "OOD-PT": "pre-trained on another dataset",
    "ID-PT": "pre-trained on other target classes",
    "No-PT": "trained only on an episode's examples",
    "Untrained": "random weights, never trained",
    "Optimistic bias": "ID-PT minus mean OOD-PT, in points",
}
_BASELINES = {Figure.DELTA: "No-PT", Figure.UNTRAINED: "Untrained", Figure.IDA: "the same run without IDA"}


def published_meaning(name: str, regime: Regime) -> str:
    if regime is Regime.OUTSIDE:
        return "a model from other code"
    return "the raw pixels, with no network" if name == PIXELS else "a published network"


def introduction(heatmap: Heatmap) -> str:
    """What a cell is, for a reader who knows none of the paper's words."""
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
    """What the heatmap shows. To keep within `most` letters, it leaves accuracies out."""
    found = summary(heatmap)
    if found is None:
        return "No cell has a result yet." if heatmap.pending else "No cell has a result."
    if len(found.sources) == 1 and found.regime is Regime.OOD_PT:
        subject = f"pre-training on {dataset_label(heatmap, found.sources[0])}"
    else:
        subject = "pre-training on another dataset" if found.regime is Regime.OOD_PT else "ID-PT"
    if heatmap.figure is Figure.IDA:
        subject = f"IDA after {subject}"
    subject = subject[0].upper() + subject[1:] if found.complete else f"So far, {subject}"
    if heatmap.figure is Figure.ACCURACY:
        opening, bare = subject, []
    else:
        baseline = "no IDA" if heatmap.figure is Figure.IDA else _BASELINES[heatmap.figure]
        tally = f"{subject} {_tally(found, baseline)}"
        opening, bare = f"{tally}; it", [f"{tally}."]
    opening += f" {'averages' if found.cells > 1 else 'reaches'} {found.accuracy:.1f}% accuracy"
    others = _references(heatmap, found)
    forms = [f"{opening}, against {_listed(others[:n])}." for n in range(len(others), 0, -1)]
    forms += [f"{opening}.", *bare]
    return next((form for form in forms if most is None or len(form) <= most), forms[-1])


def _tally(found: Summary, baseline: str) -> str:
    close = found.cells - found.better - found.worse
    kinds = [
        (found.better, f"beats {baseline}", ""),
        (found.worse, f"is worse than {baseline}", "is worse"),
        (close, f"isn't clearly different from {baseline}", "is unclear"),
    ]
    (number, verb, _), *rest = (kind for kind in kinds if kind[0])
    if found.cells == 1:
        return verb
    if not rest:
        return f"{verb} in {'any' if close else 'every'} cell"
    return _listed([f"{verb} in {number} of {found.cells} cells", *(f"{v} in {n}" for n, _, v in rest)])


def _references(heatmap: Heatmap, found: Summary) -> list[str]:
    named = _BASELINES.get(heatmap.figure)
    others = [f"{value:.1f}% for {name}" for name, value in found.references.items() if name != named]
    if found.published:
        name, value = found.published
        seen = any(own.published[name].overlap for own in heatmap.columns.values() if name in own.published)
        others.append(f"{value:.1f}% for {name}{', which may have seen the target' * seen}")
    return others


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def cell_line(heatmap: Heatmap, source: str, target: str) -> str:
    """A cell in a sentence: its figure with the interval, or why it has none."""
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
    """The cell's gain as a difference of two accuracies. `in_full` adds where No-PT's comes from."""
    found = breakdown(heatmap, source, target) if (source, target) in heatmap.cells else None
    if found is None:
        return ""
    name = _BASELINES[found.figure] + " (no pre-training)" * (found.figure is Figure.DELTA)
    # Rounded one by one, the terms could miss their sum by a last digit. So some are found from the others.
    accuracy, gain = round(found.accuracy, 2), round(found.gain, 2)
    words = f"{accuracy:.2f}% − {accuracy - gain:.2f}% for {name} = {gain:+z.2f}."
    if not (in_full and (own := found.estimate)):
        return words
    measured, untrained = round(own.measured, 2), round(own.untrained, 2)
    lead = accuracy - gain - untrained
    return (
        f"{words} No-PT ran only on the first {count(own.episodes, 'episode')}, with {measured:.2f}% where "
        f"Untrained had {measured - lead:.2f}%. On all {heatmap.grid.setting.test_episodes:,} it is "
        f"estimated as Untrained's {untrained:.2f}% {'−' if lead < 0 else '+'} {abs(lead):.2f}."
    )
