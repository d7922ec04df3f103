"""What a job works with: a device, a monitor, and the workspace's images, weights, arrays and parts."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fsl_tui.core.datasets.dataset import ImageSet
from fsl_tui.core.engine.device_images import DeviceImages
from fsl_tui.core.engine.devices import Compute
from fsl_tui.core.engine.monitor import Monitor
from fsl_tui.core.errors import JobError
from fsl_tui.core.learners.heads.asking import Head
from fsl_tui.core.learners.learner import Learner, build
from fsl_tui.core.learners.strategies.strategies import Source
from fsl_tui.core.networks.plain import PlainBackbone
from fsl_tui.core.parts.watching import watched
from fsl_tui.core.specs.jobs import Network, PretrainSpec
from fsl_tui.core.specs.parts import Part, PartSettings
from fsl_tui.core.specs.revised import from_spec
from fsl_tui.storage import artifacts
from fsl_tui.storage.files import Files


class LostFile(JobError):
    """What the job with this key made can't be read, and running that job again would mend it."""

    def __init__(self, key: str, path: Path) -> None:
        super().__init__(f"The file {path} is missing or unreadable.")
        self.key = key


@dataclass
class Workbench:
    files: Files
    compute: Compute
    monitor: Monitor = field(default_factory=Monitor)
    awaited: bool = False  # whether another job needs this one

    def dataset(self, content: str) -> ImageSet:
        return _dataset(self.files.dataset(content))

    def images(self, content: str, size: int) -> DeviceImages:
        return _images(
            self.files.dataset(content), size, self.compute.device, self.dataset(content).info.versions_digest
        )

    def sources(self, spec: PretrainSpec) -> list[Source]:
        found = {clustering.source: self.array(clustering.key) for clustering in spec.clusterings or ()}
        return [Source(self.images(own, spec.network.image_size), found.get(own)) for own in spec.sources]

    def learner(self, network: Network, pretrain: PretrainSpec | None = None) -> Learner:
        """With the weights that `pretrain` made, or else with its initial ones. It may change `compute`."""
        model = build(network, self.compute.device, self.files.parts)
        if self.compute.dtype is not torch.float32 and not model.runs_in(self.compute.dtype):
            self.monitor.log(f"the backbone fails in {self.compute.precision}, so this job runs in float32")
            self.use_float32()
        if pretrain:
            self.load_weights(pretrain.key, model)
        if isinstance(own := model.encoder, PlainBackbone) and (fault := own.why_unsound(model.device)):
            raise own.part.fault(fault)
        return model

    def use_float32(self) -> None:
        self.compute = replace(self.compute, dtype=torch.float32)

    def head(self, name: Part, settings: PartSettings | None) -> Head:
        return Head.load(name, self.files.parts, from_spec(name, settings))

    def save_array(self, key: str, values: NDArray[Any]) -> None:
        artifacts.write(self.files.array(key), {"values": values})

    def array(self, key: str) -> NDArray[Any]:
        return _made(key, self.files.array(key))["values"]

    def kept_tensor(self, key: str) -> Tensor | None:
        """An array that a job may or may not have left."""
        arrays = artifacts.read(self.files.array(key))
        return torch.from_numpy(arrays["values"]) if arrays else None

    def save_weights(self, key: str, module: nn.Module) -> None:
        with watched(*getattr(module, "parts", ())):
            arrays = {name: tensor.cpu().numpy() for name, tensor in module.state_dict().items()}
        artifacts.write(self.files.checkpoint(key), arrays)

    def load_weights(self, key: str, module: nn.Module) -> None:
        tensors = {name: torch.from_numpy(a) for name, a in _made(key, self.files.checkpoint(key)).items()}
        with watched(*getattr(module, "parts", ())):
            module.load_state_dict(tensors)


def _dataset(folder: Path) -> ImageSet:
    try:
        return ImageSet.open(folder)
    except (OSError, ValueError, EOFError) as error:
        raise JobError(
            f"The dataset's files in {folder} are missing or unreadable ({error}). Add the "
            "dataset again with `fsl-tui data add` or, for a built-in one, repeat the `enqueue` command."
        ) from None


@lru_cache(maxsize=2)  # a target's jobs come in a row, with a pre-training between them
def _images(folder: Path, size: int, device: torch.device, _versions: str | None) -> DeviceImages:
    """`_versions` renews the cache once a dataset's versions have been found."""
    return DeviceImages.load(_dataset(folder), size, device)


def _made(key: str, path: Path) -> artifacts.Arrays:
    if (arrays := artifacts.read(path)) is None:
        raise LostFile(key, path)
    return arrays
