"""Run the jobs of source selection."""

import math

import numpy as np

from core.datasets.pixels import from_array
from core.device import Compute
from core.dino import Dino
from core.errors import JobError
from core.monitor import Monitor
from core.selection.describe import Profile, describe, describe_with_dino, sampled, train_profile
from core.spec import DEFAULT_IMAGE_SIZE, DescribeSpec, EmbedSpec, ProfileSpec, SelectionSpec
from core.strategies import TrainingEpisodes
from fsl_tui.jobs import inputs
from storage.files import Files


def run(spec: SelectionSpec, files: Files, compute: Compute, monitor: Monitor) -> dict[str, float]:
    """The descriptors, if the job is of a kind that gives any."""
    if isinstance(spec, ProfileSpec):
        target = inputs.images(files, spec.support, DEFAULT_IMAGE_SIZE, compute)
        inputs.save_weights(files, spec.key, train_profile(spec, target, compute, monitor))
        return {}
    if isinstance(spec, EmbedSpec):
        data = inputs.dataset(files, spec.images.content)
        pictures = (from_array(data.images[number]) for number in sampled(data, spec.images))
        inputs.save_array(files, spec.key, Dino(compute).embed(pictures))
        return {}
    if isinstance(spec, DescribeSpec):
        values = _describe(spec, files, compute)
    else:
        source, support = (
            inputs.array(files, part.key).astype(np.float64) for part in (spec.source, spec.support)
        )
        values = describe_with_dino(source, support)
    if broken := [name for name, value in values.items() if not math.isfinite(value)]:
        raise JobError(f"The descriptor {broken[0]} isn't a finite number, so there is no result.")
    return values


def _describe(spec: DescribeSpec, files: Files, compute: Compute) -> dict[str, float]:
    profile = Profile(spec.profile, compute.device)
    inputs.load_weights(files, spec.profile.key, profile)
    source, target = (
        inputs.images(files, content, DEFAULT_IMAGE_SIZE, compute)
        for content in (spec.source.content, spec.profile.support)
    )
    episodes = [TrainingEpisodes(s, inputs.sources(files, s, compute), compute) for s in spec.strategies]
    return describe(spec, profile, source, target, episodes, compute)
