"""Which images are most worth labelling: the most typical of what no label covers, or a head is unsure of.

It follows TypiClust (Hacohen et al. 2022) while there is no head, and DropQuery (Gupte et al. 2024) after.

It picks images so that every image is like one that is picked, which gives the middles of the clusters, and
never a near copy. With a model, the examples count as picked, and an image counts more the less sure the
model is of it. It compares features that are cut to a quarter of their length, and chooses among 3,000 images
of a larger folder.
"""

import heapq
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fsl_tui.core.classifier.estimate import USUAL_SHARPNESS
from fsl_tui.core.classifier.features import Features, FeatureSet, centred, rows
from fsl_tui.core.classifier.head import RidgeHead, prior_weights
from fsl_tui.core.datasets.versions import close_pairs

SKETCH_LENGTH = 192  # the most dimensions that are kept of a set of features
_SCORED_AT_ONCE = 2000
_LEAST_DOUBT = 0.05  # since a head can be sure of a class that it has never seen
_LEAST_WEIGHT = 0.003  # of a set of features that is worth the time to compare
# Two images are near copies if they are the same, or if both their features and their thumbnails are alike.
_SAME, _COPY_LIKENESS, _COPY_MISMATCH = 0.999, 0.5, 0.15
_SWAP_ROUNDS, _MOST_SWAP_STEPS = 2, 1e9  # the second limits the arithmetic of a round


class Sketches(NamedTuple):
    """Images as their sketched features and their thumbnails."""

    features: Features
    thumbnails: Tensor

    def only(self, numbers: Tensor) -> "Sketches":
        return Sketches(rows(self.features, numbers), self.thumbnails[numbers])


def sketch_features(features: Features) -> Features:
    """Shorten features by a random projection. It nearly keeps distances (Johnson-Lindenstrauss lemma)."""

    def sketch(values: Tensor) -> Tensor:
        length = values.shape[1]
        return values if length <= SKETCH_LENGTH else values.float() @ _projection(length)

    return {key: sketch(values).half() for key, values in features.items()}


@cache
def _projection(length: int) -> Tensor:
    # RandomState gives the same numbers in every version of numpy, so cached sketches stay valid.
    orthogonal = np.linalg.qr(np.random.RandomState(length).randn(length, SKETCH_LENGTH))[0]
    return torch.from_numpy(orthogonal * (length / SKETCH_LENGTH) ** 0.5).float()


class Pick(NamedTuple):
    number: int
    share: float  # of the pool, or of the head's doubt, that it stands for
    strange: bool  # it is farther from every example than three images in four


@dataclass(frozen=True)
class Picker:
    images: Sketches
    pool: Tensor  # the numbers of the images that may be picked
    known: Sketches  # images that have a label, or that the user has passed over
    head: RidgeHead | None

    @cached_property
    def probabilities(self) -> Tensor:
        """The head's probabilities, (pool, classes)."""
        assert self.head
        return (USUAL_SHARPNESS * _score_all(self.head, self.images)[self.pool]).softmax(1)

    @cached_property
    def doubts(self) -> Tensor:
        """For each image of the pool, 1 less the margin between its two likeliest classes."""
        if self.head is None:
            return torch.ones(len(self.pool))
        top = self.probabilities.topk(2).values
        return 1 - top[:, 0] + top[:, 1]

    def picks(self, count: int, sample: int) -> list[Pick]:
        """Return `count` picks, the most useful first, or fewer if the rest are near copies.

        A pool that is larger than `sample` is judged by that many of its images.
        """
        if not len(self.pool):
            return []
        numbers, weights = self._sample(max(sample, 2 * count))
        drawn = self.images.only(numbers)
        points, known_points = self._unit_points(drawn.features, self.known.features)
        candidates = len(points) if len(self.pool) <= sample // 2 else max(sample // 2, 2 * count)
        to_known = points @ known_points.T
        covered = to_known.amax(1) if len(known_points) else torch.full([len(points)], -1.0)
        cover = FacilityLocation(points[:candidates] @ points.T, covered, weights)

        def near_copies(chosen: list[int], checked: int) -> set[int]:
            """Return those after the first `checked` that repeat an earlier one, or a known image."""
            offset = len(known_points)  # of the chosen ones among the thumbnails
            thumbnails = torch.cat([self.known.thumbnails, drawn.thumbnails[chosen]]).numpy()
            copies = {image for image in chosen[checked:] if covered[image] > _SAME}
            copies |= {chosen[b] for b in cover.likeness[chosen][:, chosen].triu(1).gt(_SAME).nonzero()[:, 1]}
            for a, b in close_pairs(thumbnails, offset + checked, _COPY_MISMATCH).tolist():
                image = chosen[b - offset]
                likeness = to_known[image, a] if a < offset else cover.likeness[chosen[a - offset], image]
                if likeness > _COPY_LIKENESS:
                    copies.add(image)
            return copies

        kept: list[int] = []
        barred: set[int] = set()
        chosen = cover.improve(cover.extend([], count, barred))
        while len(chosen) > len(kept):
            copies = near_copies(chosen, len(kept))
            kept = [image for image in chosen if image not in copies]
            barred |= copies | set((cover.likeness[chosen] > _SAME).nonzero()[:, 1].tolist())
            chosen = cover.extend(kept, count, barred) if copies else kept
        usual = covered.quantile(0.25)
        picks = [
            Pick(int(numbers[image]), share, bool(covered[image] < usual))
            for image, share in zip(kept, cover.shares(kept).tolist(), strict=True)
        ]
        return sorted(picks, key=lambda pick: -pick.share)

    def _sample(self, most: int) -> tuple[Tensor, Tensor]:
        """Draw images by priority sampling (Duffield et al. 2007), with weights that keep sums unbiased."""
        weights = self.doubts + _LEAST_DOUBT
        random = torch.Generator().manual_seed(len(self.known.thumbnails))
        priorities, order = (weights / (1 - torch.rand(len(weights), generator=random))).sort(descending=True)
        least = priorities[most] if len(order) > most else 0.0
        return self.pool[order[:most]], weights[order[:most]].clamp(min=least)

    def _unit_points(self, drawn: Features, known: Features) -> tuple[Tensor, Tensor]:
        """Return both as points whose dot product is their likeness, which is 1 for equal images."""
        weights = {key: weight for key, weight in self._set_weights(drawn).items() if weight >= _LEAST_WEIGHT}
        centres = {key: torch.cat([drawn[key], known[key]]).float().mean(0) for key in weights}
        total = sum(weights.values())

        def points(features: Features) -> Tensor:
            parts = [centred(features[key], centres[key]) * (weights[key] / total) ** 0.5 for key in weights]
            return torch.cat(parts, 1)

        return points(drawn), points(known)

    def _set_weights(self, drawn: Features) -> dict[FeatureSet, float]:
        if self.head:
            return {key: term.weight for key, term in self.head.terms.items()}
        # Each image stands for a class. It is taken twice, since a single image would have no pair.
        numbers = torch.arange(len(next(iter(drawn.values()))))[:200].repeat(2)
        weights = prior_weights(rows(drawn, numbers), torch.arange(len(numbers)))
        return dict(zip(drawn, weights.tolist(), strict=True))


def _score_all(head: RidgeHead, images: Sketches) -> Tensor:
    """Return `head.scores` without names, faster: it divides scores, not features, and gathers no rows."""
    classes = next(iter(head.terms.values())).matrix.shape[1]
    scores = torch.zeros(classes, len(images.thumbnails))
    for key, term in head.terms.items():
        chunks = zip(
            scores.split(_SCORED_AT_ONCE, 1), images.features[key].split(_SCORED_AT_ONCE), strict=True
        )
        for total, values in chunks:
            points = values.to(torch.float32, copy=True).sub_(term.centre)
            total.addcdiv_(term.matrix.T @ points.T, points.norm(dim=1).clamp(min=1e-12))
    return scores.T


@dataclass(frozen=True)
class FacilityLocation:
    """The problem of choosing a few candidates so that every point is like one of them."""

    likeness: Tensor  # (candidates, points)
    covered: Tensor  # (points,): the likeness that each has before any choice
    weights: Tensor  # (points,)

    def extend(self, chosen: Sequence[int], count: int, barred: Collection[int]) -> list[int]:
        """Add greedily, up to `count`. Gains only shrink, so an old one is a bound (Minoux 1978)."""
        chosen, covered = list(chosen), self._covered_by(chosen)
        heap = [(-gain, n) for n, gain in enumerate(self._gains(covered).tolist())]
        heap = sorted(entry for entry in heap if entry[1] not in barred and entry[1] not in chosen)
        while heap and len(chosen) < count:
            number = heapq.heappop(heap)[1]
            gain = float((self.likeness[number] - covered).relu() @ self.weights)
            if heap and gain < -heap[0][0]:
                heapq.heappush(heap, (-gain, number))
            else:
                chosen.append(number)
                covered = covered.maximum(self.likeness[number])
        return chosen

    def improve(self, chosen: Sequence[int]) -> list[int]:
        """Swap each for the best one given the rest. The greedy first pick tends to lie between clusters."""
        chosen = list(chosen)
        for _ in range(_SWAP_ROUNDS if len(chosen) * self.likeness.numel() <= _MOST_SWAP_STEPS else 0):
            for place in range(len(chosen)):
                rest = chosen[:place] + chosen[place + 1 :]
                gains = self._gains(self._covered_by(rest))
                gains[rest] = -1
                chosen[place] = int(gains.argmax())
        return chosen

    def shares(self, chosen: Sequence[int]) -> Tensor:
        """Return each candidate's share of the weight: that of the points which are most like it."""
        nearest = torch.cat([self.covered[None], self.likeness[list(chosen)]]).argmax(0)
        return nearest.bincount(self.weights, minlength=len(chosen) + 1)[1:] / self.weights.sum()

    def _covered_by(self, chosen: Sequence[int]) -> Tensor:
        return torch.cat([self.covered[None], self.likeness[list(chosen)]]).amax(0)

    def _gains(self, covered: Tensor) -> Tensor:
        return (self.likeness - covered).relu_() @ self.weights
