"""K-means in which every cluster has at least a given size (Bradley, Bennett and Demiriz 2000).

scikit-learn's k-means has no minimum size. scipy's linear_sum_assignment could enforce one, but it needs a
table of points by points: 7 GB for 30,000 images.
"""

import numpy as np
from numpy.typing import NDArray

from fsl_tui.core.monitor import Monitor
from fsl_tui.core.randomness import Indices, Stream

Points = NDArray[np.float64]  # (points, dimensions)

_POINTS_PER_BLOCK = 4096


def constrained_kmeans(
    points: Points, clusters: int, min_size: int, rounds: int, stream: Stream, monitor: Monitor
) -> Indices:
    """Each point's cluster, after `rounds` assignments or once nothing moves."""
    # Random points, not k-means++: that favours outliers, whose clusters would have to be filled by force.
    centres = points[np.argsort(stream.bits([0], (len(points),))[0])[:clusters]]
    labels = assign(points, centres, min_size)
    for done in range(1, rounds):
        monitor.advance(done, rounds)
        centres = np.zeros_like(centres)
        np.add.at(centres, labels, points)
        centres /= np.bincount(labels)[:, None]
        before, labels = labels, assign(points, centres, min_size)
        if (before == labels).all():
            break
    return labels


def assign(points: Points, centres: Points, min_size: int) -> Indices:
    """The assignment of least squared distance that gives every centre `min_size` points. It is exact.

    This is a minimum-cost flow, solved by successive shortest paths between clusters. Every point starts
    at its nearest centre. Then a short cluster takes a point from a second, which takes one from a third,
    and so on to a cluster that has one to spare, along the cheapest such chain.
    """
    if len(centres) * min_size > len(points):
        raise ValueError(f"{len(points)} points can't fill {len(centres)} clusters of {min_size}")
    flow = _Flow(points, centres)
    for short in np.flatnonzero(flow.sizes < min_size):
        while flow.sizes[short] < min_size:
            flow.grow(int(short), min_size)
    return flow.labels


class _Flow:
    """Its invariant: each point is at the centre where distance less that centre's `_subsidy` is least."""

    def __init__(self, points: Points, centres: Points) -> None:
        self._points, self._centres = points, centres
        self._lengths = (centres**2).sum(1)
        blocks = np.array_split(np.arange(len(points)), len(points) // _POINTS_PER_BLOCK + 1)
        self.labels: Indices = np.concatenate([self._distances(block).argmin(1) for block in blocks])
        self.sizes = np.bincount(self.labels, minlength=len(centres))
        self._subsidy = np.zeros(len(centres))
        # [taker, giver]: the least that moving a point between the two adds, and which point that is.
        self._extra = np.full((len(centres), len(centres)), np.inf)
        self._mover = np.zeros(self._extra.shape, dtype=np.int64)
        for cluster in range(len(centres)):
            self._price(cluster)

    def grow(self, short: int, min_size: int) -> None:
        """Dijkstra's search, for which the subsidies keep every step's cost from being negative."""
        reach, taker_of = np.full(len(self.sizes), np.inf), np.zeros(len(self.sizes), dtype=np.int64)
        settled: dict[int, float] = {}
        toll = self._subsidy.copy()  # infinite for a settled cluster, which is never reached again
        cluster, cost = short, 0.0
        while self.sizes[cluster] <= min_size:
            settled[cluster] = cost
            reach[cluster] = toll[cluster] = np.inf
            onward = self._extra[cluster] + toll + (cost - self._subsidy[cluster])
            taker_of[onward < reach] = cluster
            np.minimum(reach, onward, out=reach)
            cluster = int(reach.argmin())
            cost = reach[cluster]
        self._subsidy[list(settled)] += cost - np.array(list(settled.values()))

        self.sizes[cluster] -= 1
        self.sizes[short] += 1
        chain = [cluster]
        while cluster != short:
            taker = int(taker_of[cluster])
            self.labels[self._mover[taker, cluster]] = cluster = taker
            chain.append(taker)
        for changed in chain:
            self._price(changed)

    def _distances(self, numbers: Indices) -> Points:
        """Squared, less each point's own length, which no choice of centre changes."""
        return np.asarray(self._lengths - 2 * self._points[numbers] @ self._centres.T)

    def _price(self, giver: int) -> None:
        members = np.flatnonzero(self.labels == giver)
        if len(members):
            distances = self._distances(members)
            extra = distances - distances[:, giver, None]
            self._extra[:, giver], self._mover[:, giver] = extra.min(0), members[extra.argmin(0)]
