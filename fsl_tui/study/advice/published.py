"""Published networks as candidates: find those on this machine, and rank them by the probe."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

from fsl_tui.core.datasets.assemble import Sample
from fsl_tui.core.datasets.larger import view_hash
from fsl_tui.core.errors import InputError
from fsl_tui.core.extras import DINO_MODEL, DINO_VARIABLE, why_no_published
from fsl_tui.core.feedback import Notify
from fsl_tui.core.networks import hub
from fsl_tui.core.networks.finding import find, training_overlap
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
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
from fsl_tui.storage.workspace import Files
from fsl_tui.study.advice.describing import RunJobs
from fsl_tui.study.advice.target import Target
from fsl_tui.study.lab import Lab
from fsl_tui.study.planning.graph import JobGraph
from fsl_tui.study.planning.published_rows import PublishedRows


@dataclass(frozen=True)
class RankedNetwork:
    """A published network in a ranking."""

    name: str  # as --published takes it
    probe: float
    reasons: str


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


def find_networks(lab: Lab, names: Sequence[str]) -> PublishedRows:
    """Find the networks to rank, named as for --published. A wrong name is refused before any work."""
    rows = PublishedRows(lab.files, lab.parts, ())
    if None in rows.networks(names):
        raise InputError(f"{PIXELS} isn't a network, so it can't be recommended. `enqueue` measures it.")
    return rows


def rank_networks(
    lab: Lab, rows: PublishedRows, target: Target, run: RunJobs, notify: Notify
) -> list[RankedNetwork]:
    """Rank the networks, the best first. Every class of the target must have two images or more."""
    files, dataset, stored = lab.files, target.dataset, target.dataset.info.image_size
    for note in rows.notes:
        notify(note)
    reduced = not target.path and dataset.original_size > stored
    if reduced and not view_hash(files.dataset(dataset.info.content)):
        notify(
            f"This workspace has {dataset.name} only at {stored} pixels, which makes published networks "
            "less accurate. Repeat its `fsl-tui data add` command, or `data get` with --replace."
        )
    lab.parts.keep(rows.snapshots)
    weights.keep(files, rows.found.values())
    support = dataset_files.write_content(files, _samples(target), DEFAULT_IMAGE_SIZE, None).info
    graph, keys = JobGraph(), {}
    graph.infos[support.content] = support
    # Two spellings of one network are one candidate, under the first.
    for typed in {found.network.digest: typed for typed, found in reversed(rows.found.items())}.values():
        network = rows.found[typed].network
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
    run(graph)
    ranking = [_probed(typed, files, key, support.content) for typed, key in keys.items()]
    ranking.sort(key=lambda ranked: (-ranked.probe, ranked.name))
    if caution := training_overlap(rows.found[ranking[0].name].network, dataset):
        notify(caution)
    return ranking


def _probed(name: str, files: Files, key: str, content: str) -> RankedNetwork:
    """Probe the features that the job with this key made of all images of a dataset."""
    import torch

    from fsl_tui.core.devices import CPU_FLOAT32
    from fsl_tui.core.selection.probe import explained_probe
    from fsl_tui.study.jobs.context import JobContext

    context = JobContext(files, CPU_FLOAT32)
    labels = torch.tensor(context.dataset(content).labels).long()
    score, accuracy = explained_probe([torch.as_tensor(context.array(key)).flatten(1)], labels)
    return RankedNetwork(name, score, f"leave-one-out accuracy on your examples: {accuracy}")


def _samples(target: Target) -> list[Sample]:
    """Return the support set with its larger view.

    Its labels are changed, so that it is never stored over a dataset that has just these images.
    """
    samples = []
    for sample, image in zip(chain(*target.support), chain(*target.larger), strict=True):
        image.save(file := io.BytesIO(), "PNG", compress_level=1)
        picture = replace(sample.picture, original_size=max(image.size), larger=file.getvalue())
        samples.append(replace(sample, picture=picture, label=f"support of {sample.label}"))
    return samples
