"""What an image costs in a published network: timed once on this machine, and until then guessed.

The times are remembered outside the workspace, in seconds of the reference core (estimate.py).
"""

import platform
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from platformdirs import user_state_path

from fsl_tui.core.specs.base import Spec
from fsl_tui.core.specs.choices import Arch
from fsl_tui.core.specs.jobs import (
    AdaptSpec,
    EmbedPublishedSpec,
    EvaluateSpec,
    JobSpec,
    Network,
    PretrainSpec,
)
from fsl_tui.core.specs.published import USUAL_SIZE, PublishedNetwork
from fsl_tui.core.specs.tuning import tune_parts

# The guess goes by the weights' size and the number of pixels. Much of a larger file is for text.
_IMAGE_PER_BYTE, _MOST_BYTES = 1.3e-9, 350_000_000
_IMAGES = 8


class NetworkCost(Spec):
    """Seconds for one image. A network that is only tested has no frozen part."""

    frozen: float  # in the frozen part
    rest: float  # after it
    training: float  # after it, forwards and backwards


class NetworkUse(Spec):
    """A network as a job runs it."""

    network: PublishedNetwork
    image_size: int | None  # None for its own
    trained: bool  # whether it is a backbone. Otherwise it runs in float32
    tune: str | None = None

    @classmethod
    def of(cls, spec: JobSpec) -> "NetworkUse | None":
        if isinstance(spec, EmbedPublishedSpec):
            return cls(network=spec.embedding.network, image_size=spec.embedding.image_size, trained=False)
        return (
            cls.to_train(spec.network) if isinstance(spec, PretrainSpec | EvaluateSpec | AdaptSpec) else None
        )

    @classmethod
    def to_train(cls, network: Network) -> "NetworkUse | None":
        if not network.published:
            return None
        return cls(network=network.published, image_size=network.image_size, trained=True, tune=network.tune)

    @property
    def _note(self) -> Path:
        return user_state_path("fsl-tui") / "network-costs" / f"{platform.node()}-{self.key}"

    @property
    def timed(self) -> NetworkCost | None:
        with suppress(OSError, ValueError):
            return _read(self._note)
        return None

    @property
    def cost(self) -> NetworkCost:
        if timed := self.timed:
            return timed
        size = min(_MOST_BYTES, sum(file.size for file in self.network.weights))
        whole = size * _IMAGE_PER_BYTE * ((self.image_size or USUAL_SIZE) / USUAL_SIZE) ** 2
        rest = whole / 3 if self.trained and tune_parts(self.tune)[0] == "last" else whole
        return NetworkCost(frozen=whole - rest, rest=rest, training=3 * rest)

    def measure(self, paths: Mapping[str, Path], scratch: Path, slowness: float) -> None:
        """Time the network on this CPU, and remember its cost. `paths` are its files.

        `scratch` has the code of users' parts. `slowness` is this CPU's seconds for one of the reference's.
        """
        import torch

        from fsl_tui.core.devices import CPU_FLOAT32, Compute
        from fsl_tui.core.learners.learner import build
        from fsl_tui.core.networks.loading import load_network
        from fsl_tui.core.networks.tunable import TunableBackbone

        def seconds(call: Callable[[], object]) -> float:
            call()  # the first call chooses kernels
            start = time.perf_counter()
            call()
            return (time.perf_counter() - start) / _IMAGES / slowness

        (folder := scratch / self.key).mkdir()
        for name, path in paths.items():
            (folder / name).symlink_to(path)
        compute, frozen, training = Compute.on("cpu") if self.trained else CPU_FLOAT32, 0.0, 0.0
        if self.trained and self.image_size:
            spec = Network(
                arch=Arch.PROTO, seed=0, image_size=self.image_size, published=self.network, tune=self.tune
            )
            network = build(spec, compute.device, scratch, folder).encoder
        else:
            network = load_network(self.network, folder, compute.device, self.image_size, scratch)
        images = given = torch.rand(_IMAGES, network.image_size, network.image_size, 3, dtype=compute.dtype)
        if isinstance(network, TunableBackbone):
            if network.activation_size:
                frozen, given = seconds(lambda: network.activations(images)), network.activations(images)
            training = seconds(lambda: network.embed(given).sum().backward())
        with torch.no_grad():
            cost = NetworkCost(frozen=frozen, rest=seconds(lambda: network.embed(given)), training=training)
        self._note.parent.mkdir(parents=True, exist_ok=True)
        self._note.write_text(cost.to_json(), encoding="utf-8")


@lru_cache  # a plan asks for each of its jobs. A failure isn't cached
def _read(note: Path) -> NetworkCost:
    return NetworkCost.model_validate_json(note.read_bytes())
