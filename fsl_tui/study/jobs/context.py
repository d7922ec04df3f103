"""What a job works with: a device, a monitor, and the workspace's images, weights, arrays and parts."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fsl_tui.core.datasets.dataset import ImageSet
from fsl_tui.core.device_images import DeviceImages
from fsl_tui.core.devices import Compute
from fsl_tui.core.errors import JobError
from fsl_tui.core.learners.heads.calling import Head
from fsl_tui.core.learners.learner import Learner, prepare
from fsl_tui.core.learners.strategies.sampling import Source
from fsl_tui.core.monitor import Monitor
from fsl_tui.core.parts.watching import watched
from fsl_tui.core.specs.jobs import Network, PretrainSpec
from fsl_tui.core.specs.parts import Part, PartSettings
from fsl_tui.core.specs.tuning import from_spec
from fsl_tui.storage import artifacts
from fsl_tui.storage.workspace import Files


class LostFile(JobError):
    """The file that the job with this key made can't be read. Running that job again would mend it."""

    def __init__(self, key: str, path: Path) -> None:
        super().__init__(f"The file {path} is missing or unreadable.")
        self.key = key


@dataclass
class JobContext:
    """Datasets are named by their content hash, and a job's files by its key."""

    files: Files
    compute: Compute
    monitor: Monitor = field(default_factory=Monitor)
    awaited: bool = False  # whether another job needs this one

    def dataset(self, content: str) -> ImageSet:
        return _open_dataset(self.files.dataset(content))

    def images(self, content: str, size: int) -> DeviceImages:
        """Return a dataset's images on the device, at this size."""
        versions = self.dataset(content).info.versions_digest
        return _load_images(self.files.dataset(content), size, self.compute.device, versions)

    def sources(self, spec: PretrainSpec) -> list[Source]:
        """Return the images to pre-train on, with their clusters if the strategy has any."""
        clusters = {clustering.source: self.array(clustering.key) for clustering in spec.clusterings or ()}
        size = spec.network.image_size
        return [Source(self.images(content, size), clusters.get(content)) for content in spec.sources]

    def learner(self, network: Network, pretrain: PretrainSpec | None = None) -> Learner:
        """Return a learner with the weights that `pretrain` made, or else with its initial ones.

        If its backbone fails in bfloat16, `compute` changes to float32.
        """
        weights = self._weights(pretrain.key) if pretrain else None
        model, self.compute = prepare(network, self.compute, self.monitor, self.files.parts, weights)
        return model

    def use_float32(self) -> None:
        self.compute = replace(self.compute, dtype=torch.float32)

    def head(self, name: Part, settings: PartSettings | None) -> Head:
        return Head.load(name, self.files.parts, from_spec(name, settings))

    def save_array(self, key: str, values: NDArray[Any]) -> None:
        artifacts.write(self.files.array(key), {"values": values})

    def array(self, key: str) -> NDArray[Any]:
        return _read_output(key, self.files.array(key))["values"]

    def kept_tensor(self, key: str) -> Tensor | None:
        """Return an array that a job need not have left, or None if it isn't there."""
        arrays = artifacts.read(self.files.array(key))
        return torch.from_numpy(arrays["values"]) if arrays else None

    def save_weights(self, key: str, module: nn.Module) -> None:
        with watched(*getattr(module, "parts", ())):
            arrays = {name: tensor.cpu().numpy() for name, tensor in module.state_dict().items()}
        artifacts.write(self.files.checkpoint(key), arrays)

    def load_weights(self, key: str, module: nn.Module) -> None:
        weights = self._weights(key)
        with watched(*getattr(module, "parts", ())):
            module.load_state_dict(weights)

    def _weights(self, key: str) -> dict[str, Tensor]:
        arrays = _read_output(key, self.files.checkpoint(key))
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _open_dataset(folder: Path) -> ImageSet:
    try:
        return ImageSet.open(folder)
    except (OSError, ValueError, EOFError) as error:
        raise JobError(
            f"The dataset's files in {folder} are missing or unreadable ({error}). Add the "
            "dataset again with `fsl-tui data add` or, for a built-in one, repeat the `enqueue` command."
        ) from None


@lru_cache(maxsize=2)  # a target's jobs come in a row, with a pre-training between them
def _load_images(folder: Path, size: int, device: torch.device, _versions: str | None) -> DeviceImages:
    """Load a dataset on to a device. `_versions` renews the cache once its versions have been found."""
    return DeviceImages.load(_open_dataset(folder), size, device)


def _read_output(key: str, path: Path) -> artifacts.Arrays:
    if (arrays := artifacts.read(path)) is None:
        raise LostFile(key, path)
    return arrays
