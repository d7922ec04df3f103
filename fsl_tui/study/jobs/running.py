"""Compute each kind of job. Modules that import scikit-learn or SciPy wait for a job that needs them."""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from functools import singledispatch

import numpy as np
import torch
from torch import Tensor

from fsl_tui.core.answers import score
from fsl_tui.core.datasets.larger import open_view
from fsl_tui.core.engine import baselines
from fsl_tui.core.engine.adaptation import evaluate_adapted, recipe_for
from fsl_tui.core.engine.evaluation import by_head, scored
from fsl_tui.core.engine.features import EpisodeFeatures, read
from fsl_tui.core.engine.pretraining import pretrained
from fsl_tui.core.episodes import target_episodes
from fsl_tui.core.errors import JobError
from fsl_tui.core.images.pixels import from_array
from fsl_tui.core.learners.strategies.sampling import TrainingEpisodes
from fsl_tui.core.networks import hub
from fsl_tui.core.networks.feature_cache import FeatureCache
from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.specs import jobs
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.jobs import Produced, Scores
from fsl_tui.core.specs.published import EmbedPublishedSpec, EvaluatePublishedSpec
from fsl_tui.study.jobs.context import JobContext

# Adapted features that no head waits for are kept up to this size. A quick Conv-4 job has 1 MB of them.
MOST_BYTES_UNASKED = 4_000_000

# The features of this worker's last frozen job. The planner puts the jobs of one network's heads in a row.
_latest_features: dict[object, list[EpisodeFeatures]] = {}


@singledispatch
def run(spec: jobs.JobSpec, context: JobContext) -> Produced:
    """Compute a job, write its file if it has one, and return what the database is to store."""
    raise JobError("This job ran in other code. `fsl-tui episodes score` stores its answers.")


# Learning from a source


@run.register
def _cluster(spec: jobs.ClusterSpec, context: JobContext) -> Produced:
    from fsl_tui.core.learners.strategies.uckm import cluster_labels

    labels = cluster_labels(context.dataset(spec.source), spec, context.compute, context.monitor)
    context.save_array(spec.key, labels)
    return Produced()


@run.register
def _pretrain(spec: jobs.PretrainSpec, context: JobContext) -> Produced:
    result = pretrained(spec, context.sources(spec), context.compute, context.monitor, context.files.parts)
    context.compute = result.compute
    context.save_weights(spec.key, result.model)
    return Produced(curve=result.curve)


# Scoring on a target's episodes


@run.register
def _evaluate(spec: jobs.EvaluateSpec, context: JobContext) -> Produced:
    head = context.head(spec.head, spec.head_settings) if spec.head else None
    model = context.learner(spec.network, spec.pretrain)
    target = context.images(spec.episodes.target, spec.network.image_size)
    episodes = target_episodes(target.data, spec.episodes)
    features: Iterable[EpisodeFeatures] = read(
        model, target, episodes, context.compute, context.monitor, spec.reading
    )
    if spec.embeds_once:
        key = context.files, context.compute, spec.model_copy(update={"head": None, "head_settings": None})
        if key not in _latest_features or head is None:
            _latest_features.clear()
            _latest_features[key] = list(features)
        features = _latest_features[key]
    return Produced(scores=scored(head or model, episodes, features, context.monitor))


@run.register
def _adapt(spec: jobs.AdaptSpec, context: JobContext) -> Produced:
    """The job without a head trains, and keeps the adapted networks' features. One with a head reads them."""
    if spec.head is None:
        return Produced(scores=_adapted(spec, context, features_needed=context.awaited)[0])
    head = context.head(spec.head, spec.head_settings)
    slots = context.kept_tensor(spec.without_head.key)
    if slots is None:
        context.monitor.log("the adapted networks' features weren't kept: adapting again")
        _, slots = _adapted(spec, context, features_needed=True)
        assert slots is not None
    episodes = target_episodes(context.dataset(spec.episodes.target), spec.episodes)
    features = EpisodeFeatures.from_slots(episodes, slots.to(context.compute.device))
    return Produced(scores=score(episodes, [by_head(head, features, context.monitor)], head.transductive))


def _adapted(
    spec: jobs.AdaptSpec, context: JobContext, features_needed: bool
) -> tuple[Scores, Tensor | None]:
    """Return the scores of the method's own head, and the features if they are needed or small."""
    recipe = recipe_for(spec.adaptation, context.files.parts)
    model = context.learner(spec.network, spec.pretrain)
    target = context.images(spec.episodes.target, spec.network.image_size)
    episodes = target_episodes(target.data, spec.episodes)
    stream = Stream.named("adapt", spec.episodes.seed)
    feature_bytes = 4 * (episodes.support.size + episodes.query.size) * math.prod(model.shape)
    keep = features_needed or feature_bytes <= MOST_BYTES_UNASKED
    adapted = evaluate_adapted(
        model, target, episodes, recipe, stream, context.compute, context.monitor, keep, spec.reading
    )
    if adapted.features is not None:
        context.save_array(spec.without_head.key, adapted.features.numpy())
    return adapted.scores, adapted.features


# Published networks


@run.register
def _embed(spec: jobs.EmbedSpec | EmbedPublishedSpec, context: JobContext) -> Produced:
    """The one feature job. Its two specifications name the network and the images in different ways."""
    from fsl_tui.core.networks.features import OutputExtractor, dino_features, embed_all, require_sound
    from fsl_tui.core.networks.loading import load_network

    files, cache = context.files, FeatureCache(context.files.embeddings)
    if isinstance(spec, jobs.EmbedSpec):
        from fsl_tui.core.selection.describe import sampled

        data = context.dataset(spec.images.content)
        values = dino_features(data.images, sampled(data, spec.images), context.compute, cache)
    else:
        context.use_float32()
        embedding, published, compute = spec.embedding, spec.embedding.network, context.compute
        data = context.dataset(embedding.dataset)
        numbers = np.flatnonzero(np.isin(data.labels, spec.classes))
        with (
            open_view(files.dataset(embedding.dataset), embedding.larger)
            if embedding.larger
            else nullcontext(lambda number: from_array(data.images[number]))
        ) as picture:
            folder = hub.fetch(published, files.weights)
            network = load_network(published, folder, compute.device, embedding.image_size, files.parts)
            require_sound(network, picture, numbers, compute.device)
            extractor = OutputExtractor(network, published.digest, compute)
            values = embed_all(extractor, picture, numbers, context.monitor, cache).numpy()
    context.save_array(spec.key, values)
    return Produced()


@run.register
def _evaluate_published(spec: EvaluatePublishedSpec, context: JobContext) -> Produced:
    context.use_float32()
    head, compute = context.head(spec.head, spec.head_settings), context.compute
    episodes = target_episodes(context.dataset(spec.episodes.target), spec.episodes)
    return Produced(
        scores=baselines.evaluate(_lookup(spec, context), episodes, head, compute, context.monitor)
    )


def _lookup(spec: EvaluatePublishedSpec, context: JobContext) -> baselines.Lookup:
    """Return the pixels or else the features by image number. Each embedding job holds some classes."""
    if spec.image_size:
        images = context.images(spec.episodes.target, spec.image_size)
        return lambda numbers: images.take(context.compute.indices(numbers), context.compute.dtype)
    labels = context.dataset(spec.episodes.target).labels
    values = np.concatenate([context.array(job.key) for job in spec.embed_jobs])
    held = np.concatenate([np.flatnonzero(np.isin(labels, classes)) for classes in spec.shards])
    places = np.full(len(labels), -1)
    places[held] = np.arange(len(held))

    def look_up(numbers: Indices) -> Tensor:
        if (places[numbers] < 0).any():
            raise JobError("The episodes have images that weren't embedded, so there is no result.")
        return torch.from_numpy(values[places[numbers]])

    return look_up


# Choosing a source


@run.register
def _profile(spec: jobs.ProfileSpec, context: JobContext) -> Produced:
    from fsl_tui.core.selection.describe import train_profile

    target = context.images(spec.support, DEFAULT_IMAGE_SIZE)
    context.save_weights(spec.key, train_profile(spec, target, context.compute, context.monitor))
    return Produced()


@run.register
def _describe(spec: jobs.DescribeSpec, context: JobContext) -> Produced:
    from fsl_tui.core.selection.describe import TargetProfile, describe

    compute = context.compute
    profile = TargetProfile(spec.profile, compute.device)
    context.load_weights(spec.profile.key, profile)
    source = context.images(spec.source.content, DEFAULT_IMAGE_SIZE)
    target = context.images(spec.profile.support, DEFAULT_IMAGE_SIZE)
    episodes = [TrainingEpisodes(each, context.sources(each), compute) for each in spec.strategies]
    return _finite(describe(spec, profile, source, target, episodes, compute))


@run.register
def _describe_by_dino(spec: jobs.DescribeDinoSpec, context: JobContext) -> Produced:
    from fsl_tui.core.selection.describe import overlap

    source, support = (context.array(job.key).astype(np.float64) for job in (spec.source, spec.support))
    return _finite({f"dino_{name}": value for name, value in overlap(source, support).items()})


def _finite(descriptors: dict[str, float]) -> Produced:
    for name, value in descriptors.items():
        if not math.isfinite(value):
            raise JobError(f"The descriptor {name} isn't a finite number, so there is no result.")
    return Produced(descriptors=descriptors)
