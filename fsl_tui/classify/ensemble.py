"""Build the members of a classifier's ensemble from a user's options, and download what they need."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import torch
from torch import Tensor

from fsl_tui.classify.class_names import NameReader
from fsl_tui.classify.embeddings import Embeddings
from fsl_tui.core.classifier import classical
from fsl_tui.core.classifier.features import CLASSICAL, DINO, PIXELS, SIGLIP
from fsl_tui.core.classifier.members import LEAST_SIZE, MOST_SIZE, Ensemble, Kind, Member, MemberSpec
from fsl_tui.core.classifier.networks import Library
from fsl_tui.core.devices import Compute, compute_for
from fsl_tui.core.errors import InputError
from fsl_tui.core.extras import DINO_MODEL
from fsl_tui.core.feedback import DOWNLOADING, Feedback
from fsl_tui.core.networks import dinov2, hub, siglip2
from fsl_tui.core.networks.finding import FoundNetwork, find
from fsl_tui.core.networks.layers import USUAL_SIZE
from fsl_tui.core.networks.libraries import fetch
from fsl_tui.core.networks.loading import use_dino
from fsl_tui.core.networks.transformer import Weights
from fsl_tui.core.parts.snapshots import Snapshot
from fsl_tui.core.quantities import size as in_bytes
from fsl_tui.core.specs import published_names
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.choices import Arch, DeviceChoice, Quality
from fsl_tui.core.specs.parts import Part, PartKind
from fsl_tui.core.specs.study import Study
from fsl_tui.storage.parts import PartStore, as_part
from fsl_tui.storage.workspace import Files


@dataclass(frozen=True)
class MemberChoice:
    """The options that choose a model's members. Nothing else in the workspace takes part in a model."""

    dino: bool | None = None  # None takes it if it can be had
    quality: Quality = Quality.FAST
    published: Sequence[str] = ()
    size: int | None = None  # at which published networks see an image
    sources: Sequence[str] = ()  # datasets to pre-train an encoder on
    cached_encoders: bool = False
    excluded: Sequence[str] = ()  # datasets whose cached encoders are left out
    pretrain_episodes: int | None = None
    device: DeviceChoice = DeviceChoice.AUTO

    def __post_init__(self) -> None:
        size: object = self.size  # Python programs may give anything
        if size is not None and not (isinstance(size, Integral) and LEAST_SIZE <= int(size) <= MOST_SIZE):
            raise InputError(f"--size must be from {LEAST_SIZE} to {MOST_SIZE:,} pixels, not {size!r}.")


def build_ensemble(files: Files, choice: MemberChoice, feedback: Feedback) -> Ensemble:
    """Build the chosen members. Every name is checked before anything is downloaded or pre-trained."""
    compute = compute_for(choice.device, feedback.notify)
    encoder_members = _plan_encoders(files, choice, feedback)
    builder = _MemberBuilder(files, compute, choice.size and int(choice.size), feedback)
    typed = [*choice.published, *[published_names.SIGLIP2] * (choice.quality is Quality.BEST)]
    names = dict.fromkeys(map(published_names.parse_published, typed))  # None stands for `pixels`
    dino = published_names.parse_published(published_names.DINOV2)
    if dino in names and choice.dino is False:
        raise InputError(f"--published {published_names.DINOV2} and --no-dino disagree. Drop one.")
    networks = [find(name, builder.find_backbone) for name in names if name and name != dino]

    untrained = [MemberSpec(name=CLASSICAL, kind=Kind.CLASSICAL, size=classical.SIDE)]
    if None in names:
        untrained.append(MemberSpec(name=PIXELS, kind=Kind.PIXELS, size=DEFAULT_IMAGE_SIZE))
    published = builder.dino(dino in names or choice.dino)
    published += map(builder.published, {found.network.digest: found for found in networks}.values())
    if choice.size and not published:
        feedback.notify("--size has no effect, since no published network is used.")
    members = [Member(spec, {}, compute) for spec in untrained]
    return Ensemble(members + published + encoder_members(compute))


def _plan_encoders(
    files: Files, choice: MemberChoice, feedback: Feedback
) -> Callable[[Compute], list[Member]]:
    """Check the options for encoders of sources, and return the function that loads or trains them."""
    study = Study(
        all_targets=True, all_sources=True, archs=Arch.PROTO, pretrain_episodes=choice.pretrain_episodes
    )
    if (choice.excluded or choice.pretrain_episodes) and not (choice.sources or choice.cached_encoders):
        feedback.notify("No encoder of a source is used. --source NAME or --cached-encoders adds some.")
    elif choice.excluded and not choice.cached_encoders:
        feedback.notify("--exclude-source has no effect without --cached-encoders.")
    if not (choice.sources or choice.excluded or choice.cached_encoders):
        return lambda _: []
    from fsl_tui.classify.encoders import SourceEncoders  # it brings the database, which nothing else needs

    setting = study.settings()[0]
    return SourceEncoders(
        files, setting, choice.sources, choice.excluded, choice.cached_encoders, feedback
    ).members


def embed_class_names(
    files: Files, ensemble: Ensemble, classes: Sequence[object], feedback: Feedback
) -> Tensor | None:
    """Return the classes' names as SigLIP 2 reads them, or None if it is no member."""
    member = next((member for member in ensemble.members if member.spec.kind is Kind.SIGLIP2), None)
    if member is None or (network := member.spec.network) is None:
        return None
    reader = NameReader(member, lambda: fetch(network, files.weights))
    return reader.read(classes, Embeddings(files.embeddings), feedback.notify)


class _MemberBuilder:
    def __init__(self, files: Files, compute: Compute, size: int | None, feedback: Feedback) -> None:
        self._files, self._compute, self._size, self._feedback = files, compute, size, feedback
        self._code: dict[Part | None, Snapshot] = {}

    def find_backbone(self, typed: str) -> Part | Snapshot:
        backbone = PartStore(self._files).find(PartKind.BACKBONE, typed)
        if isinstance(backbone, Snapshot):
            self._code[as_part(backbone)] = backbone
            return backbone
        return backbone.name

    def dino(self, wanted: bool | None) -> list[Member]:
        missing = dinov2.DOWNLOAD_BYTES if wanted is not False and dinov2.must_download() else 0
        with _downloading(DINO_MODEL, missing, self._feedback):
            if not use_dino(wanted, self._feedback.notify):
                return []
        spec = MemberSpec(name=DINO, kind=Kind.DINOV2, size=self._whole_patches(dinov2.PATCH))
        return [Member(spec, _halved(dinov2.load_weights(spec.size)), self._compute)]

    def published(self, found: FoundNetwork) -> Member:
        network, paths = found.network, found.paths
        if network.repository:
            with _downloading(network.repository, found.bytes_to_download, self._feedback):
                home = fetch(network, self._files.weights)
            paths = {name: home / name for name in paths}
        if network.name == published_names.SIGLIP2:
            size, folder = self._whole_patches(siglip2.PATCH), paths[network.files[0].name].parent
            spec = MemberSpec(name=SIGLIP, kind=Kind.SIGLIP2, size=size, network=network)
            return Member(spec, _halved(siglip2.image_weights(folder, size)), self._compute)
        files = {name: torch.from_numpy(np.fromfile(path, np.uint8)) for name, path in paths.items()}
        code = self._code.get(network.backbone)
        loaded = Library(network, files, self._compute, self._size, code)
        if fault := loaded.why_unsound():
            raise InputError(f"The network {network.name} {fault}.")
        size, colours = loaded.layers.size, loaded.layers.colours
        if self._size not in (None, size):
            self._feedback.notify(f"{network.name} sees images at its own image_size, {size}, not at --size.")
        spec = MemberSpec(name=network.name, kind=Kind.LIBRARY, size=size, network=network, colours=colours)
        return Member(spec, files, self._compute, code)

    def _whole_patches(self, patch: int) -> int:
        return round((self._size or USUAL_SIZE) / patch) * patch


def _downloading(repository: str, missing: int, feedback: Feedback) -> AbstractContextManager[None]:
    if not missing:
        return nullcontext()
    feedback.notify(f"{repository} is a download of {in_bytes(missing)}, which is needed once.")
    step = f"{DOWNLOADING} {repository}"
    return hub.watching_downloads(lambda done: feedback.progress(step, min(done, missing), missing))


def _halved(weights: Weights) -> Weights:
    """Convert to float16. It halves the model file, and is finer than the bfloat16 that they often run in."""
    return {name: values.half().contiguous() for name, values in weights.items()}


Choice = MemberChoice  # forward
