"""Compute descriptors through the queue."""

from collections.abc import Sequence

from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.datasets.sources import SourcePool
from fsl_tui.core.learners import recipes
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.core.specs.jobs import (
    DescribeDinoSpec,
    DescribeSpec,
    EmbedSpec,
    ImageSample,
    Network,
    ProfileSpec,
)
from fsl_tui.storage import dataset_files
from fsl_tui.storage.db.runs import NewDescription
from fsl_tui.study.advice.target import Target
from fsl_tui.study.advice.wishes import Pretraining
from fsl_tui.study.lab import Lab
from fsl_tui.study.planning.graph import JobGraph
from fsl_tui.study.queue_control import Wait

EPISODES = 8  # of each strategy, for class compactness


class Describer:
    """Collects pairs of a target and a source, and then runs the jobs that describe them all."""

    def __init__(self, lab: Lab, training: Pretraining, target_images: int, dino: bool) -> None:
        self._lab, self._training, self._target_images, self._dino = lab, training, target_images, dino
        self._graph = JobGraph()
        self._keys: list[list[str]] = []  # of each pair's jobs

    def add(self, target: Target, sources: Sequence[Dataset], seed: int = 0, draw: int = 0) -> None:
        """Add the jobs that describe each source against the target."""
        graph, name = self._graph, target.dataset.shown
        samples = target.samples(self._target_images, self._training.setting.n_way)
        support = dataset_files.write_content(self._lab.files, samples, DEFAULT_IMAGE_SIZE, None).info
        profile = ProfileSpec(support=support.content, network=Network(arch=self._training.arch, seed=seed))
        graph.infos[support.content] = support
        graph.add_job(profile, f"models of {len(samples)} images of {name}")
        for source in sources:
            sample = ImageSample(content=source.info.content, seed=seed)
            domains = [dataset.provenance.domain for dataset in (source, target.dataset)]
            spec = DescribeSpec(
                profile=profile,
                source=sample,
                same_domain=len({str(domain).casefold() for domain in domains}) == 1
                if all(domains)
                else None,
                # The budget has no effect on the first episodes, so it is kept out of the cache key.
                strategies=tuple(map(recipes.without_budget, self._training.specs(source, seed))),
                episodes=EPISODES,
            )
            for strategy in spec.strategies:
                graph.add_clusterings(strategy, SourcePool((source,)))
            label = f"{source.shown} against {len(samples)} images of {name}"
            keys = [graph.add_job(spec, label)]
            if self._dino:
                embedded = self._embed(ImageSample(content=support.content, whole=True), name)
                dino = DescribeDinoSpec(support=embedded, source=self._embed(sample, source.shown))
                keys += [graph.add_job(dino, f"{label}, by DINOv2")]
            self._keys.append(keys)
            graph.descriptions += [
                NewDescription(key, target.dataset, source, support, seed, draw) for key in keys
            ]

    def run(self, device: DeviceChoice, wait: Wait) -> list[dict[str, float]]:
        """Run the jobs. Return each pair's descriptors, in the order in which the pairs were added."""
        ids = self._lab.run(self._graph, device, wait)
        values = self._lab.reader.descriptors(ids[key] for keys in self._keys for key in keys)
        return [
            {name: value for key in keys for name, value in values[ids[key]].items()} for keys in self._keys
        ]

    def _embed(self, sample: ImageSample, name: str) -> EmbedSpec:
        spec = EmbedSpec(images=sample)
        self._graph.add_job(spec, f"DINOv2's features of {name}")
        return spec
