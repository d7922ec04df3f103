"""Load any published network as a backbone.

No code from the network's folder is run, and no pickle is read with more than tensors in it. A model that
needs its own code (`auto_map`) is refused. Folders and models from the hub must have safetensors weights.

Each network prepares the images as its publisher does, with its own size, crop and normalisation. It runs in
float32. The features of a transformers model are its pooled output, or that of its vision tower if it also
reads text. If the weights have no pooler, they are the class token. If the model has none, they are the mean
of its last layer.

A user's backbone gets square images from 0 to 1, and normalises them itself. Their side is the
attribute `image_size` of its class or module, or else the study's. Its output is stored as it is, so it
should pool large maps. Its weights may have been saved from `DataParallel` or `torch.compile`.
"""

from collections.abc import Callable
from pathlib import Path

import torch

from fsl_tui.core.device_errors import raise_if_out_of_memory
from fsl_tui.core.devices import Compute
from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.extras import why_no_published
from fsl_tui.core.networks import dinov2, siglip2
from fsl_tui.core.networks.base import Backbone
from fsl_tui.core.networks.libraries import TimmBackbone, TransformersBackbone, explained
from fsl_tui.core.networks.module_backbone import load_with_weights
from fsl_tui.core.parts.loading import load
from fsl_tui.core.specs.parts import PartKind
from fsl_tui.core.specs.published import DINOV2, SIGLIP2, USUAL_SIZE, Library, PublishedNetwork


def load_network(
    network: PublishedNetwork,
    folder: Path,
    device: torch.device,
    size: int | None = None,
    parts: Path | None = None,
    trained: bool = True,
) -> Backbone:
    """Return the network whose files are in `folder`, on `device`, in float32 and in evaluation mode.

    Without `size`, it sees images at its own size. `parts` is the folder that has the code of a user's
    backbone. Without `trained`, a library's model gets random weights, so it can be tried before a download.
    """
    compute = Compute(device, torch.float32)
    if trained and network.name == DINOV2:
        return dinov2.Dinov2(dinov2.load_weights(size or USUAL_SIZE, folder), compute)
    if trained and network.name == SIGLIP2:
        return siglip2.Siglip2(siglip2.load_weights(size or USUAL_SIZE, folder), compute)
    return load_with_library(network, folder, size, parts, trained).to(device)


def load_with_library(
    network: PublishedNetwork, folder: Path, size: int | None, parts: Path | None, trained: bool = True
) -> Backbone:
    """Load a network on the CPU with the library that it was saved by, even if we have our own form of it."""
    if network.backbone:
        part = load(PartKind.BACKBONE, network.backbone, parts)
        return load_with_weights(part, network, folder, size or USUAL_SIZE).eval()
    if reason := why_no_published(network.library):
        raise JobError(reason)
    backbone_type = TimmBackbone if network.library is Library.TIMM else TransformersBackbone
    with explained(f"{network.library} can't load {network.name}"):
        return backbone_type(network.name, folder, size, trained).eval()


def use_dino(wanted: bool | None, notify: Callable[[str], None]) -> bool:
    """Return whether DINOv2 takes part. True insists, False declines, and None takes it if its weights load.

    It is never left out silently.
    """
    if wanted is False:
        return False
    try:
        dinov2.load_weights()
    except JobError as error:
        raise_if_out_of_memory(error)
        if wanted:
            raise InputError(str(error)) from None
        notify(f"Continuing without DINOv2, which is much better on photographs. {error}")
        return False
    return True
