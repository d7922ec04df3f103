"""Any published network as a function from a batch of pixels to its output and its inner maps."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from fsl_tui.core.errors import JobError
from fsl_tui.core.extras import why_no_published
from fsl_tui.core.networks.libraries import explained, load_backbone, transformers_model
from fsl_tui.core.specs.published import Colours, Library, PublishedNetwork

USUAL_SIZE = 224
_TRIAL_COLOURS = (0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), (60, 200, 130)  # the last is a check


@dataclass(frozen=True)
class Layers:
    """`run` takes (images, 3, size, size) from 0 to 1. It gives a vector for each image, and each layer's
    map of (images, height, width, channels), as far as the network shows them."""

    size: int
    run: Callable[[Tensor], tuple[Tensor, list[Tensor]]]
    colours: Colours | None = None  # as `run` prepares them for a model of transformers


def load_layers(
    network: PublishedNetwork,
    folder: Path,
    device: torch.device,
    size: int | None,
    parts: Path | None,
    colours_of: Callable[[Any], Colours | None],
) -> Layers:
    """Without `size`, at the network's own. `parts` is where a backbone's code is.

    `colours_of` gets the image processor of a model of transformers. Where it gives None, the pixels are only
    normalised, as they were for model files that record no colours.
    """
    if network.library is Library.TORCH:
        backbone, own_size = load_backbone(network, folder, device, parts, size or USUAL_SIZE)

        def embed(pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
            maps = backbone.embed(pixels.permute(0, 2, 3, 1))
            return maps.mean((1, 2)), [maps] if maps.shape[1] > 1 else []

        return Layers(own_size, embed)
    if reason := why_no_published(network.library):
        raise JobError(reason)
    with explained(f"{network.library} can't load {network.name}"):
        if network.library is Library.TIMM:
            loaded = _timm(folder, device, size)
        else:
            loaded = _transformers(folder, device, size, colours_of)

    def run(pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        with explained(f"{network.name} can't turn images of {loaded.size} pixels into features"):
            return loaded.run(pixels)

    return replace(loaded, run=run)


def processor_colours(processor: Any) -> Colours:
    """Measure what an image processor does to colours, by giving it images of one colour each."""
    flat = [Image.new("RGB", (USUAL_SIZE, USUAL_SIZE), colour) for colour in _TRIAL_COLOURS]
    pixels = processor(images=flat, return_tensors="pt")["pixel_values"].double()
    if pixels.ndim == 4:
        black, *primaries, mixed = pixels[:, :, pixels.shape[2] // 2, pixels.shape[3] // 2]
        matrix = torch.stack(primaries) - black
        expected = matrix.new_tensor(_TRIAL_COLOURS[-1]) / 255 @ matrix + black
        if (mixed - expected).abs().max() < matrix.abs().max() / 100:
            return Colours(matrix=matrix.tolist(), offset=black.tolist())
    raise ValueError("its image processor does more to pixels than scale and reorder them, which `fit` can't")


def _timm(folder: Path, device: torch.device, size: int | None) -> Layers:
    import timm

    model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    config = timm.data.resolve_model_data_config(model)
    if size and hasattr(model, "set_input_size"):
        model.set_input_size(img_size=(size, size))
    model.to(device).eval()

    def run(pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        given = _normalised(pixels, config["mean"], config["std"])
        if not hasattr(model, "forward_intermediates"):
            return model(given), []
        last, maps = model.forward_intermediates(given)
        return model.forward_head(last), [own.permute(0, 2, 3, 1) for own in maps]

    return Layers(size or config["input_size"][-1], run)


def _transformers(
    folder: Path, device: torch.device, size: int | None, colours_of: Callable[[Any], Colours | None]
) -> Layers:
    model, processor, features = transformers_model(folder, device)
    settings, colours = processor.to_dict(), colours_of(processor)
    sides = dict((settings.get("do_center_crop") and settings.get("crop_size")) or settings.get("size") or {})
    own_size = sides.get("height") or sides.get("shortest_edge") or USUAL_SIZE
    stretches = size and "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    options = {"interpolate_pos_encoding": True} if stretches and size != own_size else {}

    def run(pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        if colours:
            mixed = pixels.movedim(1, -1) @ pixels.new_tensor(colours.matrix)
            pixels = (mixed + pixels.new_tensor(colours.offset)).movedim(-1, 1)
        elif settings.get("do_normalize"):
            pixels = _normalised(pixels, settings["image_mean"], settings["image_std"])
        output = model(pixel_values=pixels, output_hidden_states=True, **options)
        return features(output), [_as_map(own) for own in (output.get("hidden_states") or ())[1:]]

    return Layers(size or own_size, run, colours)


def _normalised(pixels: Tensor, mean: list[float], deviation: list[float]) -> Tensor:
    return (pixels - pixels.new_tensor(mean).view(-1, 1, 1)) / pixels.new_tensor(deviation).view(-1, 1, 1)


def _as_map(hidden: Tensor) -> Tensor:
    """A transformer's few tokens that are no patches come first."""
    if hidden.ndim == 4:
        return hidden.permute(0, 2, 3, 1)
    side = math.isqrt(hidden.shape[1])
    return torch.unflatten(hidden[:, -(side**2) :], 1, (side, side))
