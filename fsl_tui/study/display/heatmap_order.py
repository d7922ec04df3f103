"""The order of a heatmap's rows and columns. In each order, ID-PT is the diagonal."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from fsl_tui.storage.db.tables import PENDING
from fsl_tui.study.results.heatmap import Heatmap


def arranged(heatmap: Heatmap, order: Sequence[str] | None = None) -> Heatmap:
    """Return the heatmap with its datasets in this order, or else by similarity, or else by name."""
    places = {name: place for place, name in enumerate(order or by_similarity(heatmap) or ())}

    def place(name: str) -> int:
        return places.get(name, len(places))

    def row(name: str) -> tuple[bool, bool, bool, int]:
        is_own_images, is_pool = name == heatmap.own_images, heatmap.data[name].is_pool
        return is_own_images, is_pool, name not in heatmap.columns, place(name)

    targets = sorted(heatmap.targets, key=place)
    # In a grid with fewer sources than targets, the diagonal still runs from the corner.
    targets.sort(key=lambda name: name not in heatmap.sources)
    return replace(heatmap, sources=sorted(heatmap.sources, key=row), targets=targets)


def by_gain(heatmap: Heatmap) -> list[str]:
    """Return the sources by their mean over the other targets, the best first."""
    means = {s: heatmap.mean_out_of_domain((s, t) for t in heatmap.targets) for s in heatmap.sources}
    gains = {source: mean.value for source, mean in means.items() if mean}
    return sorted(gains, key=lambda source: -gains[source])


def by_similarity(heatmap: Heatmap) -> list[str] | None:
    """Return the datasets so that neighbours have similar results, or None until the first seed has ended.

    Two datasets are similar if they help the same targets, and the same sources help them. That needs no
    domain and no images. While jobs run, only the first seed counts, so that their results move nothing.
    """
    sources, targets = sorted(heatmap.single_sources), sorted(heatmap.targets)
    results = {place: cell.accuracy for place, cell in heatmap.cells.items() if cell.accuracy is not None}
    if heatmap.pending:
        seed = min(run.key.seed for cell in heatmap.cells.values() for run in cell.runs)
        first = {at: run for at, cell in heatmap.cells.items() for run in cell.runs if run.key.seed == seed}
        if any(run.state in PENDING for run in first.values()):
            return None
        results = {place: run.score.accuracy for place, run in first.items() if run.score}
    scores = np.zeros((len(sources), len(targets)))
    for column, target in enumerate(targets):
        known = {
            n: results[s, target] for n, s in enumerate(sources) if s != target and (s, target) in results
        }
        if known:
            accuracies = np.array(list(known.values()))
            scores[list(known), column] = (accuracies - accuracies.mean()) / (accuracies.std() or 1)
        if target in sources:  # ID-PT's lead would make each dataset unlike all others
            scores[sources.index(target), column] = scores[:, column].max()
    rows, columns = dict(zip(sources, scores, strict=True)), dict(zip(targets, scores.T, strict=True))
    both = {name: np.concatenate([rows[name], columns[name]]) for name in targets if name in rows}
    only_rows = {name: row for name, row in rows.items() if name not in both}
    only_columns = {name: column for name, column in columns.items() if name not in both}
    return [*_line_up(both), *_line_up(only_rows), *_line_up(only_columns)]


def _line_up(profiles: dict[str, NDArray[np.float64]]) -> list[str]:
    """Put the names in a line, by joining the two nearest loose ends again and again."""

    def distance(pair: tuple[str, str]) -> float:
        return round(float(np.linalg.norm(profiles[pair[0]] - profiles[pair[1]])), 9)

    if len(profiles) < 3:
        return list(profiles)
    chains = {name: [name] for name in profiles}  # by each of their ends
    for one, other in sorted(combinations(profiles, 2), key=distance):
        if one in chains and other in chains and chains[one] is not chains[other]:
            left, right = chains.pop(one), chains.pop(other)
            joined = left[:: 1 if left[-1] == one else -1] + right[:: 1 if right[0] == other else -1]
            chains[joined[0]] = chains[joined[-1]] = joined
    return min(joined, joined[::-1])
