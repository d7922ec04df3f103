"""From a user's choice to the members of the ensemble."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from fsl_tui.classify.choice import Choice
from fsl_tui.classify.class_names import NameReader
from fsl_tui.classify.embeddings import Embeddings
from fsl_tui.classify.encoders import Encoders
from fsl_tui.core.classifier import classical
from fsl_tui.core.classifier.features import CLASSICAL, DINO, PIXELS, SIGLIP
from fsl_tui.core.classifier.members import Ensemble, Kind, Member, MemberSpec
from fsl_tui.core.classifier.networks import Library
from fsl_tui.core.engine.devices import compute_for
from fsl_tui.core.errors import InputError
from fsl_tui.core.extras import DINO_MODEL
from fsl_tui.core.feedback import Feedback
from fsl_tui.core.networks import dinov2, hub, siglip2
from fsl_tui.core.networks.finding import FoundNetwork, find
from fsl_tui.core.networks.layers import USUAL_SIZE
from fsl_tui.core.networks.libraries import fetch
from fsl_tui.core.networks.transformer import Weights
from fsl_tui.core.parts.snapshots import Snapshot
from fsl_tui.core.quantities import size as in_bytes
from fsl_tui.core.specs import published_names
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.choices import Quality
from fsl_tui.core.specs.parts import Part, PartKind
from fsl_tui.storage.downloads import DOWNLOADING
from fsl_tui.storage.parts import as_part
from fsl_tui.study.advice.optional_dino import use_dino
from fsl_tui.study.lab import Lab


class Chosen:
    """Every name is checked before anything is downloaded or pre-trained."""

    def __init__(self, lab: Lab, choice: Choice, feedback: Feedback) -> None:
        self._lab, self._feedback, self._size = lab, feedback, choice.size and int(choice.size)
        self._compute, self._code = compute_for(choice.device, feedback.notify), dict[Part | None, Snapshot]()
        encoders = Encoders(lab, choice, feedback)
        typed = [*choice.published, *[published_names.SIGLIP2] * (choice.quality is Quality.BEST)]
        named = dict.fromkeys(map(published_names.parse_published, typed))
        dino = published_names.parse_published(published_names.DINOV2)
        if dino in named and choice.dino is False:
            raise InputError(f"--published {published_names.DINOV2} and --no-dino disagree. Drop one.")
        found = [find(own, self._backbone) for own in named if own and own != dino]

        plain = [MemberSpec(name=CLASSICAL, kind=Kind.CLASSICAL, size=classical.SIDE)]
        if None in named:
            plain.append(MemberSpec(name=PIXELS, kind=Kind.PIXELS, size=DEFAULT_IMAGE_SIZE))
        published = self._dino(dino in named or choice.dino)
        published += map(self._published, {own.network.digest: own for own in found}.values())
        if choice.size and not published:
            feedback.notify("--size has no effect, since no published network is used.")
        members = [Member(spec, {}, self._compute) for spec in plain]
        self.ensemble = Ensemble(members + published + encoders.members(self._compute))

    def _dino(self, wanted: bool | None) -> list[Member]:
        missing = dinov2.DOWNLOAD_BYTES if wanted is not False and dinov2.must_download() else 0
        with _downloading(DINO_MODEL, missing, self._feedback):
            if not use_dino(wanted, self._feedback.notify):
                return []
        spec = MemberSpec(name=DINO, kind=Kind.DINOV2, size=self._whole_patches(dinov2.PATCH))
        return [Member(spec, _halved(dinov2.load_weights(spec.size)), self._compute)]

    def _published(self, found: FoundNetwork) -> Member:
        network, paths = found.network, found.paths
        if network.repository:
            with _downloading(network.repository, found.bytes_to_download, self._feedback):
                home = fetch(network, self._lab.files.weights)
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

    def _backbone(self, typed: str) -> Part | Snapshot:
        found = self._lab.parts.find(PartKind.BACKBONE, typed)
        if isinstance(found, Snapshot):
            self._code[as_part(found)] = found
            return found
        return found.name


def class_names(lab: Lab, ensemble: Ensemble, classes: Sequence[object], feedback: Feedback) -> Tensor | None:
    """As SigLIP 2 reads them, if it is a member."""
    member = next((own for own in ensemble.members if own.spec.kind is Kind.SIGLIP2), None)
    if member is None or (network := member.spec.network) is None:
        return None
    reader = NameReader(member, lambda: fetch(network, lab.files.weights))
    return reader.read(classes, Embeddings(lab.files.embeddings), feedback.notify)


def _downloading(repository: str, missing: int, feedback: Feedback) -> AbstractContextManager[None]:
    if not missing:
        return nullcontext()
    feedback.notify(f"{repository} is a download of {in_bytes(missing)}, which is needed once.")
    step = f"{DOWNLOADING} {repository}"
    return hub.watching_downloads(lambda done: feedback.progress(step, min(done, missing), missing))


def _halved(weights: Weights) -> Weights:
    """Float16 halves the model file, and is finer than the bfloat16 that they often run in."""
    return {name: values.half().contiguous() for name, values in weights.items()}
