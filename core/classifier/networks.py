"""Networks as members: which of their layers are read, and through which windows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fsl_tui.core.classifier.features import OUTPUT
from fsl_tui.core.classifier.pooling import pooled
from fsl_tui.core.engine.devices import Compute
from fsl_tui.core.errors import InputError
from fsl_tui.core.networks import dinov2, siglip2
from fsl_tui.core.networks.conv4 import conv4
from fsl_tui.core.networks.layers import load_layers, processor_colours
from fsl_tui.core.networks.libraries import explained
from fsl_tui.core.networks.soundness import trial_images, why_unsound
from fsl_tui.core.networks.transformer import Weights
from fsl_tui.core.parts.snapshots import Snapshot
from fsl_tui.core.specs.parts import Outside
from fsl_tui.core.specs.published import Colours, PublishedNetwork

_Layers = dict[str, Tensor]


class Encoder:
    """A Conv-4. Its last block is the most abstract, and the one before it transfers as well."""

    def __init__(self, state: Weights, device: torch.device) -> None:
        self._network = conv4().to(device).eval()
        self._network.load_state_dict(state)

    def __call__(self, pixels: Tensor) -> _Layers:
        third = self._network[:3](pixels)
        return {"block 3": _unit(third), "block 4": _unit(self._network[3](third))}


@dataclass(frozen=True)
class Patches:
    """A transformer that needs no library. Its inner layers transfer better than its output."""

    tower: dinov2.Tower | siglip2.ImageTower
    wanted: Sequence[int]

    def __call__(self, pixels: Tensor) -> _Layers:
        output, patches = self.tower(pixels, self.wanted)
        maps = (own.unflatten(1, (round(own.shape[1] ** 0.5), -1)) for own in patches)
        return _summaries(output, dict(zip(self.wanted, maps, strict=True)))


class Library:
    """A network that its own library runs, from the bytes of its files. Without `size`, at its own."""

    def __init__(
        self,
        network: PublishedNetwork,
        files: Weights,
        compute: Compute,
        size: int | None,
        code: Snapshot | None,
        colours_of: Callable[[Any], Colours | None] = processor_colours,
    ) -> None:
        self._scratch = TemporaryDirectory(ignore_cleanup_errors=True)  # lives as long as the network
        folder, self._compute = Path(self._scratch.name), compute
        if isinstance(backbone := network.backbone, Outside):
            if code is None or code.manifest.part.digest != backbone.digest:
                raise InputError(
                    f"it needs the code of the backbone {backbone}, as it was when the model was fitted, and "
                    f"code runs only when you name it. Give --backbone FILE.py:{backbone.name}"
                )
            code.write(folder)
        for file in network.files:
            files[file.name].numpy().tofile(folder / file.name)
        self.layers = load_layers(network, folder, compute.device, size, folder, colours_of)

    def __call__(self, pixels: Tensor) -> _Layers:
        return _chosen_layers(*self.layers.run(pixels))

    def why_unsound(self) -> str | None:
        """Return why an image alone doesn't decide its features, or None."""

        def embed(images: list[Tensor]) -> Tensor:
            output, maps = self.layers.run(torch.stack(images).to(self._compute.device).movedim(-1, 1))
            with explained("The network's layers can't be read"):
                return torch.cat([output.flatten(1), *_chosen_layers(output, maps).values()], dim=1)

        with self._compute.in_force():
            return why_unsound(embed, list(trial_images(self.layers.size)))


def _chosen_layers(output: Tensor, maps: Sequence[Tensor]) -> _Layers:
    """Of a deep stack of layers, those at a half, at two thirds and at the end. Else the last three."""
    depth = len(maps)
    wanted = (depth // 2, depth * 2 // 3, depth) if depth > 6 else range(1, depth + 1)[-3:]
    return _summaries(output, {number: maps[number - 1] for number in wanted})


def _summaries(output: Tensor, maps: Mapping[int, Tensor]) -> _Layers:
    """Each map through three windows about its centre, and the middle one through a grid as well."""
    found, middle = {OUTPUT: _unit(output)}, list(maps)[len(maps) // 2 :][:1]
    for number, own in maps.items():
        windows = ("whole", "middle", "centre", *["grid"] * (number in middle))
        for name, values in pooled(F.layer_norm(own, own.shape[-1:]), windows).items():
            found[f"layer {number}, {name}"] = _unit(values)
    return found


def _unit(values: Tensor) -> Tensor:
    return F.normalize(values.flatten(1), dim=1)
