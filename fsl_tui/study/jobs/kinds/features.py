"""The jobs that compute a published network's features, and the job that scores a head on them.

The two specifications of features differ only in how they name the network and the images. Their keys are
stored, so both stay. One function and one cache (core/networks/features.py) do the work of both.
"""

from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fsl_tui.core.datasets.larger import LARGER_FILE, open_view
from fsl_tui.core.errors import JobError
from fsl_tui.core.images.pixels import from_array
from fsl_tui.core.networks import hub
from fsl_tui.core.networks.feature_cache import FeatureCache
from fsl_tui.core.randomness import Indices
from fsl_tui.core.specs.jobs import EmbedSpec, JobSpec
from fsl_tui.core.specs.outcomes import Produced
from fsl_tui.core.specs.published import EmbedPublishedSpec, EvaluatePublishedSpec
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs import costs
from fsl_tui.study.jobs.kinds.base import Infos, JobKind

if TYPE_CHECKING:
    from torch import Tensor

    from fsl_tui.core.engine.baselines import Lookup
    from fsl_tui.study.jobs.context import JobContext

# The planner can't run the network, so it guesses from the weights' size. Much of a larger file is for text.
_LOADING, _IMAGE_PER_BYTE, _MOST_BYTES = 5.0, 1e-9, 350_000_000


class EmbedClassesJob(JobKind[EmbedPublishedSpec]):
    """A published network's features of some classes of a dataset, for a study or for `recommend`."""

    spec_type, makes = EmbedPublishedSpec, Files.array

    def datasets(self) -> Iterable[str]:
        return [self.spec.embedding.dataset]

    def other_files(self, files: Files) -> Iterable[Path]:
        embedding = self.spec.embedding
        weights = [files.weights / embedding.network.digest / file.name for file in embedding.network.files]
        return [*weights, files.dataset(embedding.dataset) / LARGER_FILE] if embedding.larger else weights

    def work(self, infos: Infos) -> float:
        embedding = self.spec.embedding
        images = sum(infos[embedding.dataset].class_sizes[number] for number in self.spec.classes)
        size = min(_MOST_BYTES, sum(file.size for file in embedding.network.weights))
        return costs.JOB + _LOADING + images * size * _IMAGE_PER_BYTE

    def run(self, context: "JobContext") -> Produced:
        from fsl_tui.core.networks.features import OutputExtractor, embed_all, require_sound
        from fsl_tui.core.networks.loading import load_network

        embedding, published, files = self.spec.embedding, self.spec.embedding.network, context.files
        context.use_float32()
        data, compute = context.dataset(embedding.dataset), context.compute
        numbers = np.flatnonzero(np.isin(data.labels, self.spec.classes))
        with (
            open_view(files.dataset(embedding.dataset), embedding.larger)
            if embedding.larger
            else nullcontext(lambda number: from_array(data.images[number]))
        ) as picture:
            folder = hub.fetch(published, files.weights)
            network = load_network(published, folder, compute.device, embedding.image_size, files.parts)
            require_sound(network, picture, numbers, compute.device)
            extractor = OutputExtractor(network, published.digest, compute)
            values = embed_all(extractor, picture, numbers, context.monitor, FeatureCache(files.embeddings))
        context.save_array(self.spec.key, values.numpy())
        return Produced()


class EmbedSampleJob(JobKind[EmbedSpec]):
    """DINOv2's features of a sample of images, for the descriptors."""

    spec_type, makes = EmbedSpec, Files.array

    def datasets(self) -> Iterable[str]:
        return [self.spec.images.content]

    def work(self, infos: Infos) -> float:
        sample = self.spec.images
        images = infos[sample.content].n_images if sample.whole else sample.size
        return costs.JOB + images * costs.DINO_IMAGE

    def run(self, context: "JobContext") -> Produced:
        from fsl_tui.core.networks.features import dino_features
        from fsl_tui.core.selection.describe import sampled

        data, cache = context.dataset(self.spec.images.content), FeatureCache(context.files.embeddings)
        values = dino_features(data.images, sampled(data, self.spec.images), context.compute, cache)
        context.save_array(self.spec.key, values)
        return Produced()


class EvaluatePublishedJob(JobKind[EvaluatePublishedSpec]):
    """A head on a published network's features, or on the pixels, over a target's test episodes."""

    spec_type = EvaluatePublishedSpec

    def datasets(self) -> Iterable[str]:
        return [self.spec.episodes.target]

    def needs(self) -> Iterable[JobSpec]:
        return self.spec.embed_jobs

    def work(self, infos: Infos) -> float:
        return costs.JOB + self.spec.episodes.count * costs.head(self.spec.head)

    def run(self, context: "JobContext") -> Produced:
        from fsl_tui.core.engine.baselines import evaluate
        from fsl_tui.core.episodes import target_episodes

        spec = self.spec
        context.use_float32()
        head = context.head(spec.head, spec.head_settings)
        episodes = target_episodes(context.dataset(spec.episodes.target), spec.episodes)
        features = self._pixels(context, spec.image_size) if spec.image_size else self._features(context)
        return Produced(scores=evaluate(features, episodes, head, context.compute, context.monitor))

    def _pixels(self, context: "JobContext", size: int) -> "Lookup":
        images = context.images(self.spec.episodes.target, size)
        return lambda numbers: images.take(context.compute.indices(numbers), context.compute.dtype)

    def _features(self, context: "JobContext") -> "Lookup":
        """Join the arrays of the embedding jobs, each of which holds some classes."""
        import torch

        labels, jobs = context.dataset(self.spec.episodes.target).labels, self.spec.embed_jobs
        values = np.concatenate([context.array(job.key) for job in jobs])
        held = np.concatenate([np.flatnonzero(np.isin(labels, job.classes)) for job in jobs])
        places = np.full(len(labels), -1)
        places[held] = np.arange(len(held))

        def look_up(numbers: Indices) -> "Tensor":
            if (places[numbers] < 0).any():
                raise JobError("The episodes have images that weren't embedded, so there is no result.")
            return torch.from_numpy(values[places[numbers]])

        return look_up
