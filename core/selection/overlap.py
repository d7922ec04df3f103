"""Appendix A.2: how a source lies against the target in a feature space. The target is the reference."""

import warnings

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

Points = NDArray[np.float64]  # (points, dimensions)

NEIGHBOURS = 5
COMPONENTS = 7
DIMENSIONS = 8  # a mixture can't be fitted to 25 points in hundreds of dimensions
_VARIANCE_FLOOR = 0.05  # of the target's variance; it keeps a component on one point finite


def radii(points: Points, neighbours: int) -> Points:
    """Return each point's distance to its nth nearest other point, or to the farthest in a smaller set."""
    return np.asarray(np.sort(cdist(points, points), axis=1)[:, min(neighbours, len(points) - 1)])


def neighbourhoods(source: Points, target: Points, neighbours: int = NEIGHBOURS) -> dict[str, float]:
    """Return the measures of Kynkäänniemi et al. 2019, Naeem et al. 2020 and Alaa et al. 2022.

    A ball includes its boundary.
    """
    distances = cdist(source, target)
    in_target_ball = distances <= radii(target, neighbours)
    return {
        "precision": float(in_target_ball.any(1).mean()),
        "recall": float((distances <= radii(source, neighbours)[:, None]).any(0).mean()),
        "density": float(in_target_ball.sum(1).mean() / min(neighbours, len(target) - 1)),
        "coverage": float(in_target_ball.any(0).mean()),
        "authenticity": float((distances > radii(target, 1)).all(1).mean()),
    }


def log_likelihood(fitted_to: Points, scored: Points, floor: float, components: int = COMPONENTS) -> float:
    """Return GIQA (Gu et al. 2020). It isn't rescaled within the set, which would discard the distance."""
    mixture = GaussianMixture(min(components, len(fitted_to)), reg_covar=floor, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # on repeated points
        return float(mixture.fit(fitted_to).score(scored))


def overlap(source: Points, target: Points) -> dict[str, float]:
    """Return all the descriptors of overlap."""
    # The reduction gives both sets equal weight, so it keeps the direction in which they differ. The unit
    # is the target's spread, so that all sources of one target are measured on one scale.
    unit = float(np.sqrt(target.var(0).sum())) or 1.0
    both = np.vstack([source, np.repeat(target, max(1, len(source) // len(target)), axis=0)]) / unit
    pca = PCA(min(DIMENSIONS, *both.shape), random_state=0).fit(both)
    reduced_target, reduced_source = pca.transform(target / unit), pca.transform(source / unit)
    floor = _VARIANCE_FLOOR / DIMENSIONS
    return neighbourhoods(source, target) | {
        "giqa_qs": log_likelihood(reduced_target, reduced_source, floor),
        "giqa_ds": log_likelihood(reduced_source, reduced_target, floor),
    }
