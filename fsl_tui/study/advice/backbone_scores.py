"""Score the sources of a published backbone: by the probe, by similarity, or by brightness.

The network runs in this process, on the CPU. It shares the workspace's cache with the jobs of studies.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from fsl_tui.core.datasets.larger import view_hash
from fsl_tui.core.devices import Compute, reproducibly
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Monitor
from fsl_tui.core.learners.learner import Learner
from fsl_tui.core.networks.prepared import PreparedImages
from fsl_tui.core.randomness import Indices
from fsl_tui.core.selection import describe
from fsl_tui.core.selection.probe import explained_probe, with_views_of_lone_images
from fsl_tui.core.specs.jobs import ImageSample, Network, PretrainSpec
from fsl_tui.core.specs.parts import outside_parts
from fsl_tui.storage import artifacts, dataset_files
from fsl_tui.storage.parts import why_not_allowed
from fsl_tui.storage.workspace import Files
from fsl_tui.study.advice.target import Target
from fsl_tui.study.jobs.running import JobContext

SOURCE_IMAGES = 100  # that stand for a source. They are drawn from seed 0's training classes


@dataclass(frozen=True)
class StoredImages:
    """Some images of a dataset in the workspace's files."""

    content: str
    numbers: tuple[int, ...]

    @classmethod
    def support(cls, files: Files, target: Target) -> "StoredImages":
        """Return a target's support set. A folder's is stored first, so it needs its larger view."""
        if not target.path:
            return cls(target.dataset.info.content, tuple(chain(*target.numbers)))
        info = dataset_files.write_content(files, chain(*target.for_networks)).info
        return cls(info.content, tuple(range(info.n_images)))


class BackboneScores:
    """Scores sources for one published network. A higher score is better, and sources are content hashes."""

    def __init__(self, files: Files, network: Network) -> None:
        if refusal := next(filter(None, map(why_not_allowed, outside_parts(network))), None):
            raise InputError(refusal)  # the network may come from someone else's workspace
        self._context, self._network = JobContext(files, Compute.on("cpu")), network
        self._frozen = cache(lambda: self._context.learner(network).eval())
        self._frozen_features = cache(lambda images: self._features(self._frozen(), [images])[0][0])

    @reproducibly()  # as in a job, since jobs read the same cached activations
    def probes(
        self, pretrain: PretrainSpec | None, supports: Sequence[StoredImages]
    ) -> list[tuple[float, str]]:
        """Return each support set's `explained_probe`, for a pre-trained network or else the frozen one."""
        model = self._frozen()
        if pretrain:
            self._context.load_weights(pretrain.key, model := model.copy())
        features = self._features(model, supports, lone_views=True)
        return [explained_probe([values], labels) for values, labels in features]

    @reproducibly()
    def similarity(self, source: str, support: StoredImages) -> float:
        """Return how near a source's images are to the support set, in the frozen network's features."""
        ours, theirs = (self._frozen_features(it).double().numpy() for it in (self._sample(source), support))
        return describe.similarity(ours, theirs)

    def brightness(self, source: str, support: StoredImages) -> float:
        """Return minus the difference in brightness (Eq. 13)."""
        ours, theirs = (
            describe.brightness(
                torch.tensor(self._context.dataset(it.content).images[list(it.numbers)]) / 255
            )
            for it in (self._sample(source), support)
        )
        return -abs(ours - theirs)

    def _sample(self, source: str) -> StoredImages:
        sample = ImageSample(content=source, size=SOURCE_IMAGES)
        return StoredImages(source, tuple(describe.sampled(self._context.dataset(source), sample).tolist()))

    @torch.no_grad()
    def _features(
        self, model: Learner, sets: Sequence[StoredImages], lone_views: bool = False
    ) -> list[tuple[Tensor, Tensor]]:
        """Return each set's features and labels. `lone_views` adds views of an image alone in its class."""
        context, dtype = self._context, self._context.compute.dtype
        weights = artifacts.checksum({name: value.numpy() for name, value in model.state_dict().items()})

        def of(stored: StoredImages) -> tuple[Tensor, Tensor]:
            view, numbers = view_hash(context.files.dataset(stored.content)), np.array(stored.numbers)
            images = context.images_for(model, self._network, stored.content, view)
            assert isinstance(images, PreparedImages)

            def embed(given: Tensor) -> Tensor:
                batches = given.tensor_split(-(-len(given) // images.per_call))
                return torch.cat([model.embed(batch.to(dtype)) for batch in batches]).flatten(1).float()

            def by_number(piece: Indices) -> Tensor:
                return embed(images.take(torch.from_numpy(piece), dtype))

            labels = torch.from_numpy(np.unique(images.data.labels[numbers], return_inverse=True)[1])
            if lone_views and labels.bincount().min() == 1:
                pixels = images.as_pixels().take(torch.from_numpy(numbers), torch.float32)
                pixels, labels = with_views_of_lone_images(pixels, labels)
                return embed(pixels), labels
            with images.embedded(by_number, np.sort(numbers), f"{weights} for advice", Monitor()) as features:
                return features(numbers), labels

        return list(map(of, sets))
