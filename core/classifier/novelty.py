"""How unlike every example an image is. The constants were chosen on the tuning domains.

`novelty` rises when no class scores well, and with the distances to the nearest example and to the mean of
the predicted class. It is around 0 for a new image of a known class, and negative for a very typical one.
"""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from fsl_tui.core.classifier.features import Features, FeatureSet, joined, rows
from fsl_tui.core.classifier.head import RidgeHead, SupportSet, balanced_sample

_DISTANCE_WEIGHT, _OTHERNESS_WEIGHT = 0.7, 2.0  # the top score has the weight 1
_RADIUS_PRIOR = 1.0  # in examples: a class with few is taken to be about as wide as the rest
_RIDGE, _MOST_KNOWN = 0.3, 400  # of the regression that tells "none of these" from the examples


class NoveltyScorer:
    """Measures distances to the examples, with each set of features counting as much as in the head."""

    def __init__(self, head: RidgeHead, support: SupportSet) -> None:
        self._support, self._head = support, head
        membership = F.one_hot(support.labels).float() * support.counts[:, None]
        self._sizes = membership.sum(0)
        self._averaging = (membership / self._sizes).T  # (classes, examples): it gives the mean of each class
        self._factors: dict[FeatureSet, float] = {}
        # The squared lengths of the examples, and of the classes' means.
        self._squares, self._mean_squares = torch.zeros(len(membership)), torch.zeros(len(self._sizes))
        for key, term in head.terms.items():
            points = support.features[key] - term.centre
            squares = points.square().sum(1)
            factor = self._factors[key] = term.weight / max(float((self._averaging @ squares).mean()), 1e-8)
            self._squares += factor * squares
            self._mean_squares += factor * (self._averaging @ points).square().sum(1)

    def measure(self, features: Features, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return each image's novelty, and its distances to the examples, (images, examples)."""
        top, products = scores.max(1), self._dot_products(features, self._support.features)
        squares = self._squared_lengths(features)[:, None]
        distances = (squares - 2 * products + self._squares).relu().sqrt()
        to_means = (squares - 2 * products @ self._averaging.T + self._mean_squares).relu().sqrt()
        beyond_radius = (to_means - self._radii).gather(1, top.indices[:, None])[:, 0]
        novelty = _DISTANCE_WEIGHT * (distances.amin(1) + beyond_radius) - (top.values + 1 / scores.shape[1])
        if self._support.others:
            points, duals = self._otherness
            novelty += _OTHERNESS_WEIGHT * ((self._dot_products(features, points) + 1) @ duals).relu()
        return novelty, distances

    @cached_property
    def _radii(self) -> Tensor:
        """How far from each class's mean a new image of that class would lie."""
        scatter = self._sizes * (self._averaging @ self._squares - self._mean_squares).relu()
        freedom = (self._sizes - 1).relu()
        pooled = scatter.sum() / freedom.sum().clamp(min=1)
        return ((scatter + _RADIUS_PRIOR * pooled) / (freedom + _RADIUS_PRIOR) * (1 + 1 / self._sizes)).sqrt()

    @cached_property
    def _otherness(self) -> tuple[Features, Tensor]:
        """The points and duals of a regression that gives the examples 0, and those of "none of these" 1."""
        assert self._support.others
        known = balanced_sample(self._support.labels, _MOST_KNOWN)
        points = joined(rows(self._support.features, known), self._support.others)
        kernel = self._dot_products(points, points) + 1
        kernel.diagonal().add_(_RIDGE)
        return points, torch.linalg.solve(kernel, (torch.arange(len(kernel)) >= len(known)).float())

    def _dot_products(self, first: Features, second: Features) -> Tensor:
        total = torch.zeros(())
        for key, term in self._head.terms.items():
            total = total + self._factors[key] * (first[key] - term.centre) @ (second[key] - term.centre).T
        return total

    def _squared_lengths(self, features: Features) -> Tensor:
        parts = [
            self._factors[key] * (features[key] - term.centre).square().sum(1)
            for key, term in self._head.terms.items()
        ]
        return torch.stack(parts).sum(0)
