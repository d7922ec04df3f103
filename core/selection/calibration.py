"""A calibration: what was learnt from measured gains about choosing a source. It is a small JSON file.

`calibrate` takes the setting with the most pairs, and describes every pair from `--draws` support sets of the
target, which take the seeds in turn. It fits on the gain over Untrained, without IDA. That ranks a target's
sources as ΔAcc does, without the noise of No-PT.

Descriptors shift with the size of the sample, so a calibration holds for one number of target images and one
set of descriptors. `calibrate` saves a fit with and without DINOv2 and the category. `recommend` takes the
largest size that the target can fill, and prefers the workspace's fits to those that ship. Of the fits that
it can compute, it uses the one that did best on held-out targets.

A reason "for" or "against" compares a dataset with the other candidates. A calibration can also weigh a
descriptor against its plain sense. Where that moves a score most, the reason says so.
"""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel

from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import Arch, Strategy
from fsl_tui.core.specs.runs import Setting

FACTOR, PROBE, RANDOM, USUAL = "factor", "probe", "random", "best_on_average"
FAMILY = "family"
SIMILARITY, BRIGHTNESS = "similarity", "brightness"

# A published backbone has no calibration. These figures are from benchmarks/backbone_selection.py.
DINO_GAPS = {PROBE: (0.1, 0.8), SIMILARITY: (1.9, 3.6), BRIGHTNESS: (2.4, 4.7)}  # the median and the mean
CEILING = 0.89  # above this probe, the frozen network leaves a source no point to gain


def frozen_suffices(frozen: float, best_source: float, ceiling: float = CEILING) -> bool:
    """Return whether no source is likely to beat the frozen network by a point, given their probes."""
    return frozen > min(best_source, ceiling)


class FactorTerm(BaseModel):
    """How one descriptor is standardised, and how much it counts in a factor."""

    mean: float
    deviation: float
    weight: float
    loading: float


class Factor(BaseModel):
    """The factor that scores a source: a weighted sum of standardised descriptors."""

    terms: dict[str, FactorTerm]
    rotation: str
    correlations: tuple[float, ...]  # of each factor of that rotation with the gain, the chosen one first
    others: tuple[tuple[float, ...], ...]  # the weights of the other factors, in that order and the terms'
    dropped: dict[str, str]  # the reason, by descriptor

    def contributions(self, values: Mapping[str, float]) -> dict[str, float]:
        """Return what each descriptor adds to the score."""
        terms = self.terms.items()
        return {name: term.weight * (values[name] - term.mean) / term.deviation for name, term in terms}


class Gaps(BaseModel):
    """Points lost against the best source: one figure for each target and draw of its support set."""

    in_sample: list[float]
    held_out: list[float]


class Calibration(BaseModel):
    """A fit for targets of `target_images` images. It holds only for the descriptors that it used."""

    format: Literal[1] = 1
    target_images: int
    dino: bool
    category: bool
    arch: Arch
    setting: Setting
    strategies: tuple[Strategy, ...]
    datasets: tuple[str, ...]
    pairs: int
    draws: int
    correlations: dict[str, float]  # Eq. 9, by descriptor
    factor: Factor
    gaps: dict[str, Gaps]  # by method: those above, "factor 2" and so on, "family NAME", or a descriptor
    picks: dict[str, list[str]]  # by held-out target: the source that the factor chose, for each draw

    @property
    def case(self) -> str:
        """What it was fitted on, in words."""
        task = f"{self.setting.n_way}-way {self.setting.k_shot}-shot, {' + '.join(self.strategies)}"
        data = f"{count(self.pairs, 'pair')} of {count(len(self.datasets), 'dataset')}"
        return f"{data}: {self.arch}, {task}, targets of {self.target_images} images"
