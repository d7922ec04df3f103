"""What a heatmap shows, in the few numbers that one sentence can hold."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from fsl_tui.core.specs.choices import Regime
from fsl_tui.storage.tables import State
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.means import grouped


@dataclass(frozen=True)
class Summary:
    """Of the finished cells of single other sources; without any, of the pools; without those, of ID-PT."""

    regime: Regime
    sources: list[str]
    cells: int
    better: int  # the cells whose whole interval is above zero
    worse: int
    accuracy: float  # over sources, then over targets
    references: dict[str, float]  # those that are known on all of the same targets
    published: tuple[str, float] | None  # the most accurate of those
    complete: bool


def summary(heatmap: Heatmap) -> Summary | None:
    """None before any cell has a figure."""
    finished = {place: cell for place, cell in heatmap.cells.items() if cell.value}
    if not finished:
        return None
    kinds = grouped(finished, lambda place: (finished[place].in_domain, heatmap.data[place[0]].is_pool))
    (in_domain, _), places = min(kinds.items())
    targets = grouped(places, lambda place: place[1])
    gains = [value.mean for p in places if (value := finished[p].value) and not heatmap.may_be_zero(*p)]

    def mean(figure: Callable[[str], float | None]) -> float | None:
        known = [value for value in map(figure, targets) if value is not None]
        return fmean(known) if len(known) == len(targets) else None

    def reference(name: str) -> float | None:
        return mean(lambda t: own.accuracy if (own := heatmap.columns[t].published.get(name)) else None)

    references = {
        "ID-PT": None
        if in_domain
        else mean(lambda t: cell.accuracy if (cell := finished.get((t, t))) else None),
        "No-PT": mean(lambda t: own.mean if (own := heatmap.columns[t].no_pt) else None),
        "Untrained": mean(lambda t: heatmap.columns[t].floor),
    }
    published = {
        name: accuracy
        for name in heatmap.published
        if (accuracy := reference(name)) is not None
        and all(heatmap.columns[t].published[name].complete for t in targets)
    }
    return Summary(
        regime=Regime.ID_PT if in_domain else Regime.OOD_PT,
        sources=list(dict.fromkeys(source for source, _ in places)),
        cells=len(places),
        better=sum(gain > 0 for gain in gains),
        worse=sum(gain < 0 for gain in gains),
        accuracy=fmean(fmean(finished[p].accuracy or 0 for p in own) for own in targets.values()),
        references={name: value for name, value in references.items() if value is not None},
        published=max(published.items(), key=lambda pair: pair[1], default=None),
        complete=all(cell.state in (State.DONE, State.INFEASIBLE) for cell in heatmap.cells.values())
        and not any(heatmap.lacks_seeds(*place) for place in finished),
    )
