"""Load a published network with its own library, as a function from pictures to features.

No code from the network's folder is run, and no pickle is read with more than tensors in it.

A model that needs its own code (`auto_map`) is refused. Folders and models from the hub must have safetensors
weights.

Each library prepares the images itself, so a network gets its own size, crop and normalisation. It runs in
float32. The features of a transformers model are its pooled output, or that of its vision tower if it also
reads text. If the weights have no pooler, they are the class token. If the model has none, they are the mean
of its last layer.

A user's backbone gets square images from 0 to 1, and normalises them itself. Their side is the
attribute `image_size` of its class or module, or else the study's. Its output is stored as it is, so it
should pool large maps. Its weights may have been saved from `DataParallel` or `torch.compile`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fsl_tui.core.engine.memory import raise_if_out_of_memory
from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.extras import why_no_published
from fsl_tui.core.images.pixels import resized
from fsl_tui.core.networks import hub
from fsl_tui.core.networks.base import Backbone
from fsl_tui.core.networks.folder import is_whole
from fsl_tui.core.networks.module_backbone import load_with_weights
from fsl_tui.core.parts.loading import load
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.parts import PartKind
from fsl_tui.core.specs.published import Library, PublishedNetwork

# Gives float32 features of (pictures, height, width, channels), on the CPU. A vector is a map of 1 x 1.
Encoder = Callable[[Sequence[Image.Image]], Tensor]
_WRAPPERS = ("module", "_orig_mod")  # what DataParallel and torch.compile put in the names of weights


def fetch(network: PublishedNetwork, copies: Path) -> Path:
    """Return the folder that has the network's very files: below `copies`, or else in the hub's cache."""
    folder = copies / network.digest
    if network.repository and not folder.exists():
        try:
            paths = [
                hub.download_whole(network.repository, f.name, network.revision, f) for f in network.files
            ]
        except InputError as error:
            raise JobError(str(error)) from None
        except ImportError:
            raise JobError(why_no_published("huggingface_hub")) from None
        return paths[0].parent
    for file in network.files:
        if not is_whole(folder, file):
            raise JobError(
                f"The file {folder / file.name} of {network.name} is missing or damaged. Queue the study "
                "again, naming the original."
            )
    return folder


def load_encoder(
    network: PublishedNetwork,
    folder: Path,
    device: torch.device,
    parts: Path | None = None,
    image_size: int | None = None,
    trained: bool = True,
) -> Encoder:
    """`parts` and `image_size` are for a backbone: where its code is, and its size if it names none.

    Without `trained`, a library's network gets random weights, so it can be tried before they are downloaded.
    """
    if network.library is Library.TORCH:
        return _backbone(network, folder, device, parts, image_size or DEFAULT_IMAGE_SIZE)
    if reason := why_no_published(network.library):
        raise JobError(reason)
    with explained(f"{network.library} can't load {network.name}"):
        forward = (_timm if network.library is Library.TIMM else _transformers)(folder, device, trained)

    @torch.no_grad()
    def encode(pictures: Sequence[Image.Image]) -> Tensor:
        with explained(f"{network.name} can't turn images into features"):
            return forward([picture.convert("RGB") for picture in pictures]).cpu()[:, None, None]

    return encode


def transformers_model(
    folder: Path, device: torch.device, trained: bool = True
) -> tuple[Any, Any, Callable[[Any], Tensor]]:
    """The model, its image processor, and what reads the features from its output."""
    from transformers import AutoConfig, AutoImageProcessor, AutoModel
    from transformers.utils import logging

    logging.set_verbosity_error()  # it lists the weights that aren't used, such as a classifier's
    logging.disable_progress_bar()
    local = {"trust_remote_code": False, "local_files_only": True}
    config = AutoConfig.from_pretrained(folder, **local)
    processor = AutoImageProcessor.from_pretrained(folder, **local)
    config = getattr(config, "vision_config", config)  # of a model for images and text, its vision tower
    eager = {"attn_implementation": "eager"}  # a configuration could name a kernel on the hub, which is code
    if trained:
        model, loading = AutoModel.from_pretrained(
            folder, config=config, use_safetensors=True, output_loading_info=True, **eager, **local
        )
    else:
        model, loading = AutoModel.from_config(config, trust_remote_code=False, **eager), {"missing_keys": ()}
    # A classifier's checkpoint may have no pooler, and the library then makes a random one.
    missing = sorted(loading["missing_keys"])
    if needed := [name for name in missing if not name.startswith("pooler.")]:
        raise ValueError(f"its weights lack {needed[0]}")

    def features(output: Any) -> Tensor:
        pooled: Tensor | None = output.get("pooler_output")
        if pooled is not None and not missing:
            return pooled.flatten(1)
        last: Tensor = output.last_hidden_state
        return last.mean((2, 3)) if last.ndim == 4 else last[:, 0] if missing else last.mean(1)

    return model.to(device, torch.float32).eval(), processor, features


def _transformers(folder: Path, device: torch.device, trained: bool) -> Encoder:
    model, processor, features = transformers_model(folder, device, trained)
    return lambda pictures: features(model(**processor(images=pictures, return_tensors="pt").to(device)))


def _timm(folder: Path, device: torch.device, trained: bool) -> Encoder:
    import timm

    model = timm.create_model(f"local-dir:{folder}", pretrained=trained, num_classes=0).to(device).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda pictures: model(torch.stack([transform(picture) for picture in pictures]).to(device))


def load_backbone(
    network: PublishedNetwork, folder: Path, device: torch.device, parts: Path | None, default_size: int
) -> tuple[Backbone, int]:
    assert network.backbone
    backbone = load_with_weights(
        load(PartKind.BACKBONE, network.backbone, parts), network, folder, default_size
    )
    return backbone.to(device).eval(), backbone.image_size


def _backbone(
    network: PublishedNetwork, folder: Path, device: torch.device, parts: Path | None, default_size: int
) -> Encoder:
    backbone, size = load_backbone(network, folder, device, parts, default_size)

    @torch.no_grad()
    def encode(pictures: Sequence[Image.Image]) -> Tensor:
        squares = [np.broadcast_to(resized(picture, size), (size, size, 3)) for picture in pictures]
        return backbone.embed(torch.from_numpy(np.stack(squares)).to(device) / 255).cpu()

    return encode


@contextmanager
def explained(what: str) -> Iterator[None]:
    try:
        yield
    except JobError:
        raise
    except Exception as error:  # each library has its own kinds
        raise_if_out_of_memory(error)
        cause = str(error).strip().partition("\n")[0].removesuffix(".")
        raise JobError(f"{what}: {cause or type(error).__name__}.") from error
