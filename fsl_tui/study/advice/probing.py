"""Run the probe on cached encoders. It takes milliseconds an encoder, so it needs no job."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsl_tui.core.engine.devices import Compute
from fsl_tui.core.selection.probe import held_out_distances, probe
from fsl_tui.core.selection.support import Support
from fsl_tui.core.specs.jobs import PretrainSpec
from fsl_tui.storage.files import Files
from fsl_tui.study.advice.target import Target
from fsl_tui.study.jobs.workbench import Workbench

_CPU = Compute(torch.device("cpu"), torch.float32)


@dataclass(frozen=True)
class Probed:
    score: float
    accuracy: float  # leave-one-out

    @classmethod
    def of(cls, features: Tensor | NDArray[np.float32], labels: Tensor | NDArray[np.integer]) -> "Probed":
        features, labels = torch.as_tensor(features).flatten(1), torch.as_tensor(labels).long()
        right = held_out_distances(features, labels).argmin(1) == labels
        return cls(probe(features, labels), right.float().mean().item())

    def in_words(self, images: str = "the examples") -> str:
        return f"gets {self.accuracy:.0%} of {images} right, each left out"


def probe_kept(files: Files, key: str, content: str) -> Probed:
    """On the features that a job made of all images of a dataset."""
    bench = Workbench(files, _CPU)
    return Probed.of(bench.array(key), np.array(bench.dataset(content).labels))


class Prober:
    def __init__(self, files: Files, target: Target) -> None:
        pictures = [sample.picture.pixels for own in target.support for sample in own]
        labels = np.repeat(np.arange(len(target.support)), list(map(len, target.support)))
        images = torch.from_numpy(np.stack(np.broadcast_arrays(*pictures))) / 255
        self._support = Support(images, torch.from_numpy(labels)).with_company()
        self._bench = Workbench(files, _CPU)

    @torch.no_grad()
    def __call__(self, encoders: Sequence[PretrainSpec]) -> Probed:
        """The mean over one source's encoders."""
        models = (self._bench.learner(spec.network, spec).eval() for spec in encoders)
        each = [Probed.of(model.embed(self._support.images), self._support.labels) for model in models]
        return Probed(fmean(one.score for one in each), fmean(one.accuracy for one in each))
