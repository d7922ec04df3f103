"""Published networks as candidates: which are at hand, and what the probe makes of them."""

import io
import os
from collections.abc import Sequence
from dataclasses import replace

from PIL import Image

from fsl_tui.core.datasets.assemble import Sample
from fsl_tui.core.datasets.larger import view_hash
from fsl_tui.core.errors import InputError
from fsl_tui.core.extras import DINO_MODEL, DINO_VARIABLE, why_no_published
from fsl_tui.core.feedback import Feedback, Notify
from fsl_tui.core.networks import hub
from fsl_tui.core.networks.finding import find
from fsl_tui.core.networks.training_data import training_overlap
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.core.specs.published import Embedding, EmbedPublishedSpec
from fsl_tui.core.specs.published_names import PIXELS, REPOSITORIES, OnHub, parse_published, typed_as
from fsl_tui.storage import datasets, weights
from fsl_tui.study.advice.ranking import RankedNetwork
from fsl_tui.study.advice.target import Target
from fsl_tui.study.jobs.graph import Graph
from fsl_tui.study.jobs.published_rows import PublishedRows
from fsl_tui.study.lab import Lab

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")


def has_weights(repository: str) -> bool:
    """In the hub's cache on this machine. It asks no server."""
    if why_no_published("huggingface_hub"):
        return False
    return any(hub.cached(repository, name) for name in _WEIGHTS)


def has_dino() -> bool:
    """For the descriptors."""
    return bool(os.environ.get(DINO_VARIABLE)) or has_weights(DINO_MODEL)


def at_hand(lab: Lab, notify: Notify) -> list[str]:
    """The networks that have a short name or have run in this workspace, if their weights are here."""
    used = (typed_as(str(state.key.learner.backbone)) for state in lab.published_runs())
    ready = []
    for typed in dict.fromkeys([*REPOSITORIES, *filter(None, used)]):
        try:
            named = parse_published(typed)
            if isinstance(named, OnHub) and has_weights(named.repository):
                ready += [] if find(named, str).bytes_to_download else [typed]
        except InputError as error:
            notify(f"{typed} can't be ranked. {error}")
    return ready


class Networks:
    """`names` are as for --published. Each is found at once, so that a wrong one wastes no work."""

    def __init__(self, lab: Lab, names: Sequence[str]) -> None:
        self._lab, self._rows = lab, PublishedRows(lab.files, lab.parts, ())
        if None in self._rows.networks(names):
            raise InputError(f"{PIXELS} isn't a network, so it can't be recommended. `enqueue` measures it.")
        # Two spellings of one network are one candidate, under the first.
        self._typed = {found.network.digest: typed for typed, found in reversed(self._rows.found.items())}

    def __bool__(self) -> bool:
        return bool(self._typed)

    def ranked(self, target: Target, device: DeviceChoice, feedback: Feedback) -> list[RankedNetwork]:
        """Every class of the target has two images or more. The features are kept for the next time."""
        lab, files, graph = self._lab, self._lab.files, Graph()
        for note in self._rows.notes:
            feedback.notify(note)
        dataset, stored = target.dataset, target.dataset.info.image_size
        if (
            not target.path
            and dataset.original_size > stored
            and not view_hash(files.dataset(dataset.info.content))
        ):
            feedback.notify(
                f"This workspace has {dataset.name} only at {stored} pixels, which makes published networks "
                "less accurate. Repeat its `fsl-tui data add` command, or `data get` with --replace."
            )
        lab.parts.keep(self._rows.snapshots)
        weights.keep(files, self._rows.found.values())
        support = datasets.write_content(files, _samples(target), DEFAULT_IMAGE_SIZE, None).info
        graph.infos[support.content] = support
        networks, keys = {typed: self._rows.found[typed].network for typed in self._typed.values()}, {}
        for typed, network in networks.items():
            embedding = Embedding(
                network=network,
                dataset=support.content,
                larger=view_hash(files.dataset(support.content)),
                image_size=DEFAULT_IMAGE_SIZE if network.backbone else None,
            )
            spec = EmbedPublishedSpec(embedding=embedding, classes=tuple(range(len(support.class_names))))
            keys[typed] = graph.add_job(
                spec, f"{network.name} embeds {support.n_images} images of {dataset.shown}"
            )
        lab.run(graph, device, feedback.wait)

        from fsl_tui.study.advice.probing import probe_kept  # torch

        ranking = []
        for typed, key in keys.items():
            found = probe_kept(files, key, support.content)
            ranking.append(RankedNetwork(typed, found.score, f"it {found.in_words()}"))
        ranking.sort(key=lambda ranked: (-ranked.probe, ranked.name))
        if caution := training_overlap(networks[ranking[0].name], dataset):
            feedback.notify(caution)
        return ranking


def _samples(target: Target) -> list[Sample]:
    """Under labels of their own, so that they are never stored over a dataset that has just these images."""

    def with_view(sample: Sample, image: Image.Image) -> Sample:
        image.save(file := io.BytesIO(), "PNG", compress_level=1)
        picture = replace(sample.picture, original_size=max(image.size), larger=file.getvalue())
        return replace(sample, picture=picture, label=f"support of {sample.label}")

    return [
        with_view(*pair)
        for samples, images in zip(target.support, target.larger, strict=True)
        for pair in zip(samples, images, strict=True)
    ]
