"""Published networks as candidates: find those on this machine, and rank them by the probe."""

import io
import os
from collections.abc import Sequence
from dataclasses import replace

from PIL import Image

from fsl_tui.core.datasets.assemble import Sample
from fsl_tui.core.datasets.larger import view_hash
from fsl_tui.core.errors import InputError
from fsl_tui.core.extras import DINO_MODEL, DINO_VARIABLE, why_no_published
from fsl_tui.core.feedback import Notify
from fsl_tui.core.networks import hub
from fsl_tui.core.networks.finding import find, training_overlap
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.core.specs.published import (
    PIXELS,
    REPOSITORIES,
    Embedding,
    EmbedPublishedSpec,
    OnHub,
    parse_published,
    typed_as,
)
from fsl_tui.storage import dataset_files, weights
from fsl_tui.study.advice.ranking import RankedNetwork
from fsl_tui.study.advice.target import Target
from fsl_tui.study.lab import Lab
from fsl_tui.study.planning.graph import JobGraph
from fsl_tui.study.planning.published_rows import PublishedRows
from fsl_tui.study.queue_control import Wait


def has_dino() -> bool:
    """Return whether DINOv2's weights are on this machine."""
    return bool(os.environ.get(DINO_VARIABLE)) or _has_weights(DINO_MODEL)


def networks_on_this_machine(lab: Lab, notify: Notify) -> list[str]:
    """Return the networks that have a short name or have run in this workspace, and need no download."""
    used = (typed_as(str(state.key.learner.backbone)) for state in lab.reader.published_runs())
    ready = []
    for typed in dict.fromkeys([*REPOSITORIES, *filter(None, used)]):
        try:
            named = parse_published(typed)
            if isinstance(named, OnHub) and _has_weights(named.repository):
                ready += [] if find(named, str).bytes_to_download else [typed]
        except InputError as error:
            notify(f"{typed} can't be ranked. {error}")
    return ready


def _has_weights(repository: str) -> bool:
    """Look in the hub's cache on this machine. No server is asked."""
    if why_no_published("huggingface_hub"):
        return False
    return any(hub.cached(repository, name) for name in (hub.WEIGHTS, hub.WEIGHTS_INDEX))


class NetworkCandidates:
    """The networks to rank, named as for --published. A wrong name is refused before any work."""

    def __init__(self, lab: Lab, names: Sequence[str]) -> None:
        self._lab, self._rows = lab, PublishedRows(lab.files, lab.parts, ())
        if None in self._rows.networks(names):
            raise InputError(f"{PIXELS} isn't a network, so it can't be recommended. `enqueue` measures it.")
        # Two spellings of one network are one candidate, under the first.
        spellings = {found.network.digest: typed for typed, found in reversed(self._rows.found.items())}
        self._networks = {typed: self._rows.found[typed].network for typed in spellings.values()}

    def __bool__(self) -> bool:
        return bool(self._networks)

    def rank(self, target: Target, device: DeviceChoice, wait: Wait, notify: Notify) -> list[RankedNetwork]:
        """Rank the networks, the best first. Every class of the target must have two images or more."""
        files, dataset, stored = self._lab.files, target.dataset, target.dataset.info.image_size
        for note in self._rows.notes:
            notify(note)
        reduced = not target.path and dataset.original_size > stored
        if reduced and not view_hash(files.dataset(dataset.info.content)):
            notify(
                f"This workspace has {dataset.name} only at {stored} pixels, which makes published networks "
                "less accurate. Repeat its `fsl-tui data add` command, or `data get` with --replace."
            )
        support, keys = self._embed(target, device, wait)

        from fsl_tui.study.advice.probing import probe_features  # it imports torch

        results = {typed: probe_features(files, key, support) for typed, key in keys.items()}
        ranking = [RankedNetwork(typed, result.score, result.in_words()) for typed, result in results.items()]
        ranking.sort(key=lambda ranked: (-ranked.probe, ranked.name))
        if caution := training_overlap(self._networks[ranking[0].name], dataset):
            notify(caution)
        return ranking

    def _embed(self, target: Target, device: DeviceChoice, wait: Wait) -> tuple[str, dict[str, str]]:
        """Store the support set and embed it. Return its content hash, and the key of each network's job."""
        lab, files, graph, keys = self._lab, self._lab.files, JobGraph(), {}
        lab.parts.keep(self._rows.snapshots)
        weights.keep(files, self._rows.found.values())
        support = dataset_files.write_content(files, _samples(target), DEFAULT_IMAGE_SIZE, None).info
        graph.infos[support.content] = support
        for typed, network in self._networks.items():
            embedding = Embedding(
                network=network,
                dataset=support.content,
                larger=view_hash(files.dataset(support.content)),
                image_size=DEFAULT_IMAGE_SIZE if network.backbone else None,
            )
            spec = EmbedPublishedSpec(embedding=embedding, classes=tuple(range(len(support.class_names))))
            label = f"{network.name} embeds {support.n_images} images of {target.dataset.shown}"
            keys[typed] = graph.add_job(spec, label)
        lab.run(graph, device, wait)
        return support.content, keys


def _samples(target: Target) -> list[Sample]:
    """Return the support set with its larger view.

    Its labels are changed, so that it is never stored over a dataset that has just these images.
    """

    def with_view(sample: Sample, image: Image.Image) -> Sample:
        image.save(file := io.BytesIO(), "PNG", compress_level=1)
        picture = replace(sample.picture, original_size=max(image.size), larger=file.getvalue())
        return replace(sample, picture=picture, label=f"support of {sample.label}")

    return [
        with_view(sample, image)
        for samples, images in zip(target.support, target.larger, strict=True)
        for sample, image in zip(samples, images, strict=True)
    ]
