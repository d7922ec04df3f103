"""Measure sources against a target: descriptors through the queue, and the probe on cached encoders."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.datasets.sources import SourcePool
from fsl_tui.core.learners import recipes
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.jobs import (
    DescribeDinoSpec,
    DescribeSpec,
    EmbedSpec,
    ImageSample,
    Network,
    PretrainSpec,
    ProfileSpec,
)
from fsl_tui.storage import dataset_files
from fsl_tui.storage.db.runs import NewDescription
from fsl_tui.storage.workspace import Files
from fsl_tui.study.advice.target import Pretraining, Target
from fsl_tui.study.lab import Lab
from fsl_tui.study.planning.graph import JobGraph

EPISODES = 8  # of each strategy, for class compactness

RunJobs = Callable[[JobGraph], Mapping[str, int]]  # `Lab.run` on the user's device


def describe(
    lab: Lab,
    draws: Iterable[tuple[Target, Sequence[Dataset], int, int]],
    training: Pretraining,
    images: int,
    dino: bool,
    run: RunJobs,
) -> list[dict[str, float]]:
    """Return each source's descriptors against `images` images of its target, in order.

    Each of `draws` is a target, its sources, their seed and the draw's number.
    """
    graph, pairs = JobGraph(), []

    def embed(sample: ImageSample, name: str) -> EmbedSpec:
        graph.add_job(spec := EmbedSpec(images=sample), f"DINOv2's features of {name}")
        return spec

    for target, sources, seed, draw in draws:
        samples, name = target.samples(images, training.setting.n_way), target.dataset.shown
        support = dataset_files.write_content(lab.files, samples, DEFAULT_IMAGE_SIZE, None).info
        profile = ProfileSpec(support=support.content, network=Network(arch=training.arch, seed=seed))
        graph.infos[support.content] = support
        graph.add_job(profile, f"models of {len(samples)} images of {name}")
        for source in sources:
            sample = ImageSample(content=source.info.content, seed=seed)
            ours, theirs = source.provenance.domain, target.dataset.provenance.domain
            spec = DescribeSpec(
                profile=profile,
                source=sample,
                same_domain=ours.casefold() == theirs.casefold() if ours and theirs else None,
                # The budget has no effect on the first episodes, so it is kept out of the cache key.
                strategies=tuple(map(recipes.without_budget, training.specs(source, seed))),
                episodes=EPISODES,
            )
            for strategy in spec.strategies:
                graph.add_clusterings(strategy, SourcePool((source,)))
            label = f"{source.shown} against {len(samples)} images of {name}"
            keys = [graph.add_job(spec, label)]
            if dino:
                embedded = embed(ImageSample(content=support.content, whole=True), name)
                by_dino = DescribeDinoSpec(support=embedded, source=embed(sample, source.shown))
                keys.append(graph.add_job(by_dino, f"{label}, by DINOv2"))
            pairs.append(keys)
            for key in keys:
                graph.descriptions.append(NewDescription(key, target.dataset, source, support, seed, draw))
    ids = run(graph)
    values = lab.reader.descriptors(ids[key] for keys in pairs for key in keys)
    return [{name: value for key in keys for name, value in values[ids[key]].items()} for keys in pairs]


def probe_encoders(files: Files, target: Target, encoders: Sequence[PretrainSpec]) -> tuple[float, str]:
    """Return the `explained_probe` of one source's encoders. It takes milliseconds, so it needs no job."""
    import torch  # the other methods leave it to the workers

    from fsl_tui.core.devices import CPU_FLOAT32
    from fsl_tui.core.selection.probe import explained_probe, with_views_of_lone_images
    from fsl_tui.study.jobs.context import JobContext

    pixels = [sample.picture.pixels for samples in target.support for sample in samples]
    images, labels = with_views_of_lone_images(
        torch.from_numpy(np.stack(np.broadcast_arrays(*pixels))) / 255,
        torch.from_numpy(np.repeat(np.arange(len(target.support)), list(map(len, target.support)))),
    )
    models = (JobContext(files, CPU_FLOAT32).learner(spec.network, spec).eval() for spec in encoders)
    with torch.no_grad():
        return explained_probe([model.embed(images).flatten(1) for model in models], labels)
