"""Which images are most worth labelling: the most typical of what no label covers, or a head is unsure of.

It follows TypiClust (Hacohen et al. 2022) while there is no head, and DropQuery (Gupte et al. 2024) after.

It picks images so that every image is like one that is picked, which gives the middles of the clusters, and
never a near copy. With a model, the examples count as picked, and an image counts more the less sure the
model is of it. It compares features that are cut to a quarter of their length, and chooses among 3,000 images
of a larger folder.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from fsl_tui.core.classifier.covering import Cover
from fsl_tui.core.classifier.estimate import USUAL_SHARPNESS
from fsl_tui.core.classifier.features import Features, FeatureSet, centred, rows
from fsl_tui.core.classifier.head import Head
from fsl_tui.core.classifier.weighting import Weighting, shares
from fsl_tui.core.datasets.versions import close_pairs

_AT_ONCE = 2000
_LEAST_DOUBT = 0.05  # a head can be sure of a class that it has never seen
_LEAST_WEIGHT = 0.003  # of a set of features that is worth its time
# Below the first, two images are no near copies, and above the second they are.
_COPY_LIKENESS, _SAME = 0.5, 0.999
_COPY_MISMATCH = 0.15


class Seen(NamedTuple):
    features: Features
    thumbnails: Tensor

    def only(self, numbers: Tensor) -> "Seen":
        return Seen(rows(self.features, numbers), self.thumbnails[numbers])


class Pick(NamedTuple):
    number: int
    share: float  # of the pool, or of the head's doubt, that it stands for
    strange: bool  # it is farther from every example than three images in four


@dataclass(frozen=True)
class Picker:
    images: Seen
    pool: Tensor  # the numbers of those that may be picked
    known: Seen  # images that have a label, or that the user has passed over
    head: Head | None

    @cached_property
    def probabilities(self) -> Tensor:
        """(pool, classes)"""
        assert self.head
        return (USUAL_SHARPNESS * _all_scores(self.head, self.images)[self.pool]).softmax(1)

    @cached_property
    def doubts(self) -> Tensor:
        if self.head is None:
            return torch.ones(len(self.pool))
        top = self.probabilities.topk(2).values
        return 1 - top[:, 0] + top[:, 1]

    def picks(self, count: int, sample: int) -> list[Pick]:
        """The most useful first, and fewer than `count` if the rest are near copies.

        A pool that is larger than `sample` is judged by so many of its images.
        """
        if not len(self.pool):
            return []
        numbers, weights = self._sampled(max(sample, 2 * count))
        drawn = self.images.only(numbers)
        points, known = self._points(drawn.features, self.known.features)
        candidates = len(points) if len(self.pool) <= sample // 2 else max(sample // 2, 2 * count)
        to_known = points @ known.T
        covered = to_known.amax(1) if len(known) else torch.full([len(points)], -1.0)
        cover = Cover(points[:candidates] @ points.T, covered, weights)

        def copies(chosen: list[int], checked: int) -> set[int]:
            """Those after the first `checked` that repeat an earlier one, or a known image."""
            new, first = chosen[checked:], len(known)
            every = torch.cat([self.known.thumbnails, drawn.thumbnails[chosen]]).numpy()
            pairs = close_pairs(every, first + checked, _COPY_MISMATCH).tolist()
            among = [(chosen[a - first], chosen[b - first]) for a, b in pairs if a >= first]
            before = [(chosen[b - first], a) for a, b in pairs if a < first]
            return (
                {b for a, b in among if cover.likeness[a, b] > _COPY_LIKENESS}
                | {a for a, b in before if to_known[a, b] > _COPY_LIKENESS}
                | {chosen[b] for b in cover.likeness[chosen][:, chosen].triu(1).gt(_SAME).nonzero()[:, 1]}
                | {own for own in new if covered[own] > _SAME}
            )

        kept: list[int] = []
        barred: set[int] = set()
        chosen = cover.improved(cover.extended([], count, barred))
        while len(chosen) > len(kept):
            repeats = copies(chosen, len(kept))
            kept = [own for own in chosen if own not in repeats]
            barred |= repeats | set((cover.likeness[chosen] > _SAME).nonzero()[:, 1].tolist())
            chosen = cover.extended(kept, count, barred) if repeats else kept
        usual = covered.quantile(0.25)
        found = [
            Pick(int(numbers[own]), share, bool(covered[own] < usual))
            for own, share in zip(kept, cover.shares(kept).tolist(), strict=True)
        ]
        return sorted(found, key=lambda pick: -pick.share)

    def _sampled(self, most: int) -> tuple[Tensor, Tensor]:
        """By priority sampling (Duffield et al. 2007), with weights under which sums stay right."""
        weights = self.doubts + _LEAST_DOUBT
        random = torch.Generator().manual_seed(len(self.known.thumbnails))
        priorities, order = (weights / (1 - torch.rand(len(weights), generator=random))).sort(descending=True)
        least = priorities[most] if len(order) > most else 0.0
        return self.pool[order[:most]], weights[order[:most]].clamp(min=least)

    def _points(self, drawn: Features, known: Features) -> tuple[Tensor, Tensor]:
        """Their products are their likeness, which is 1 for equal images."""
        weights = {key: weight for key, weight in self._weights(drawn).items() if weight >= _LEAST_WEIGHT}
        centres = {key: torch.cat([drawn[key], known[key]]).float().mean(0) for key in weights}
        total = sum(weights.values())
        first, second = (
            torch.cat([centred(own[key], centres[key]) * (w / total) ** 0.5 for key, w in weights.items()], 1)
            for own in (drawn, known)
        )
        return first, second

    def _weights(self, drawn: Features) -> dict[FeatureSet, float]:
        if self.head:
            return {key: term.weight for key, term in self.head.terms.items()}
        some = torch.arange(len(next(iter(drawn.values()))))[:200].repeat(2)  # one image has no pairs
        found = shares(rows(drawn, some), torch.arange(len(some)), Weighting())
        return dict(zip(drawn, found.tolist(), strict=True))


def _all_scores(head: Head, images: Seen) -> Tensor:
    """As `Head.scores` without names, but quicker: it divides scores, not features, and gathers no rows."""
    classes = next(iter(head.terms.values())).matrix.shape[1]
    scores = torch.zeros(classes, len(images.thumbnails))
    for key, term in head.terms.items():
        for total, values in zip(
            scores.split(_AT_ONCE, 1), images.features[key].split(_AT_ONCE), strict=True
        ):
            points = values.to(torch.float32, copy=True).sub_(term.centre)
            total.addcdiv_(term.matrix.T @ points.T, points.norm(dim=1).clamp(min=1e-12))
    return scores.T
