"""Run the probe on cached encoders and features. It takes milliseconds for each, so it needs no job."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsl_tui.core.devices import CPU_FLOAT32
from fsl_tui.core.selection.probe import held_out_accuracy, probe, with_views_of_lone_images
from fsl_tui.core.specs.jobs import PretrainSpec
from fsl_tui.storage.workspace import Files
from fsl_tui.study.advice.target import Target
from fsl_tui.study.jobs.context import JobContext


@dataclass(frozen=True)
class ProbeResult:
    score: float
    accuracy: float  # leave-one-out

    @classmethod
    def of(
        cls, features: Tensor | NDArray[np.float32], labels: Tensor | NDArray[np.integer]
    ) -> "ProbeResult":
        features, labels = torch.as_tensor(features).flatten(1), torch.as_tensor(labels).long()
        return cls(probe(features, labels), held_out_accuracy(features, labels))

    def in_words(self, images: str = "your examples") -> str:
        return f"leave-one-out accuracy on {images}: {self.accuracy:.0%}"


def probe_features(files: Files, key: str, content: str) -> ProbeResult:
    """Probe the features that the job with this key made of all images of a dataset."""
    context = JobContext(files, CPU_FLOAT32)
    return ProbeResult.of(context.array(key), np.array(context.dataset(content).labels))


@torch.no_grad()
def probe_encoders(files: Files, target: Target, encoders: Sequence[PretrainSpec]) -> ProbeResult:
    """Probe one source's pre-trained encoders on the target's support set, and return their mean."""
    pixels = [sample.picture.pixels for samples in target.support for sample in samples]
    images, labels = with_views_of_lone_images(
        torch.from_numpy(np.stack(np.broadcast_arrays(*pixels))) / 255,
        torch.from_numpy(np.repeat(np.arange(len(target.support)), list(map(len, target.support)))),
    )
    context = JobContext(files, CPU_FLOAT32)
    models = (context.learner(spec.network, spec).eval() for spec in encoders)
    results = [ProbeResult.of(model.embed(images), labels) for model in models]
    return ProbeResult(
        fmean(result.score for result in results), fmean(result.accuracy for result in results)
    )
