"""From what a user typed to the very files of a network. It runs no code, and downloads no weights.

`dinov2-small` and `siglip2-base` each stand for one exact set of files. Every other network's name ends in
eight digits of a hash of its weights, configuration and code, as in `timm:resnet18.a1_in1k-6a88e537`. So
other weights always make another row.

Those two are pinned to a commit. Any other model from the hub is used at the revision in this machine's
cache, or else at the latest. A cached model contacts nobody. Each use checks its files against their pinned
hashes, else against those that the hub listed, else against those that they had when first used here. On a
cluster, each worker downloads the weights. Folders and weights files are copied into the workspace, and from
there to a cluster's workers.
"""

import ast
import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.core.extras import why_no_published
from fsl_tui.core.networks.folder import CONFIG, Folder, described
from fsl_tui.core.networks.hub import Repository
from fsl_tui.core.parts.snapshots import Snapshot
from fsl_tui.core.specs.parts import SHOWN_DIGITS, Outside, Part
from fsl_tui.core.specs.published import FILE_NAME, Library, ModelFile, PublishedNetwork
from fsl_tui.core.specs.published_names import (
    DINOV2,
    FORMS,
    PIXELS,
    REPOSITORIES,
    SIGLIP2,
    InFolder,
    OnHub,
    WithWeights,
)

# Only these very files go by the short names. Any others get a part of their digest in their name.
_SHORT_NAMES = {"db024f7a07bea230204e292ebfc0937f": DINOV2, "83bcae4e5f70c1f11a55ea65ae7d7704": SIGLIP2}
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")


@dataclass(frozen=True)
class FoundNetwork:
    network: PublishedNetwork
    paths: Mapping[str, Path]  # where each of its files is now, or will be once it is downloaded

    @property
    def bytes_to_download(self) -> int:
        return sum(file.size for file in self.network.files if not self.paths[file.name].exists())


def find(
    named: OnHub | InFolder | WithWeights, backbone_of: Callable[[str], Part | Snapshot]
) -> FoundNetwork:
    match named:
        case OnHub():
            _require("huggingface_hub")
            hub = Repository(named.repository)
            return _in_folder(named.name, hub, repository=hub.name, revision=hub.revision)
        case InFolder():
            if not (path := _expanded(named.path)).is_dir():
                near = suggestion(str(named.path), [PIXELS, *REPOSITORIES])
                raise InputError(f"There is no published network or folder {str(path)!r}.{near} Use {FORMS}.")
            return _in_folder(re.sub(r"[^\w.-]+", "_", path.resolve().name), Folder(path))
        case WithWeights():
            backbone, path = backbone_of(named.backbone), _expanded(named.weights)
            file = described(path, "weights.safetensors" if _is_safetensors(path) else "weights.pt")
            sized = isinstance(backbone, Snapshot) and _sizes_its_module(backbone)
            backbone = backbone.manifest.part if isinstance(backbone, Snapshot) else backbone
            name = backbone.name if isinstance(backbone, Outside) else backbone
            network = _network(name, Library.TORCH, [file], backbone, sized_by_module=sized or None)
            return FoundNetwork(network, {file.name: path})


def _sizes_its_module(code: Snapshot) -> bool:
    """Whether the code sets an `image_size` on anything but the part's own class or function."""
    for path, content in code.contents.items():
        for node in ast.walk(ast.parse(content)) if path.endswith(".py") and b"image_size" in content else ():
            match node:
                case ast.Attribute(attr="image_size", ctx=ast.Store()):
                    owner = ast.unparse(node.value)
                case ast.ClassDef() if any(re.match(r"image_size\b", ast.unparse(own)) for own in node.body):
                    owner = node.name
                case _:
                    continue
            if owner != code.manifest.attribute:
                return True
    return False


def _in_folder(name: str, folder: Folder, **origin: Any) -> FoundNetwork:
    config = folder.file(CONFIG)
    settings = folder.settings(config) if config else {}
    if not config or not settings.keys() & {"model_type", "architecture"}:
        raise InputError(
            f"{folder} has no {CONFIG} of transformers or timm. Save the model there with its library, or "
            "give a backbone with its weights: FILE.py:Name=WEIGHTS."
        )
    library = Library.TRANSFORMERS if "model_type" in settings else Library.TIMM
    _require(library)
    files = [config]
    if library is Library.TRANSFORMERS:
        if not (processor := folder.file(*_PROCESSORS)):
            raise InputError(
                f"{folder} has no {_PROCESSORS[0]}, which says how to prepare its images. Use a model for "
                "images, saved with its image processor."
            )
        files.append(processor)
    if any("auto_map" in folder.settings(file) for file in files):
        raise InputError(
            f"{folder} needs code of its own (auto_map), and such code is never run. Read the code, then "
            "give it as a backbone with its weights: FILE.py:Name=WEIGHTS."
        )
    files += _weights(folder)
    network = _network(name, library, files, **origin)
    return FoundNetwork(network, {file.name: folder.path / file.name for file in files})


def _weights(folder: Folder) -> list[ModelFile]:
    if not (first := folder.file(_WEIGHTS, _INDEX)):
        raise InputError(
            f"{folder} has no {_WEIGHTS}. Weights in a pickle, such as pytorch_model.bin, can run code and "
            "aren't loaded. Save them as safetensors."
        )
    if first.name == _WEIGHTS:
        return [first]
    listed = folder.settings(first).get("weight_map")
    names = sorted(set(map(str, listed.values()))) if isinstance(listed, dict) else []
    usable = [name for name in names if re.fullmatch(FILE_NAME, name) and name.endswith(".safetensors")]
    shards = list(filter(None, map(folder.file, usable)))
    if not shards or len(shards) < len(names):
        raise InputError(f"The {_INDEX} of {folder} must list safetensors files that lie beside it.")
    return [first, *shards]


def _network(
    name: str, library: Library, files: Sequence[ModelFile], backbone: Part | None = None, **origin: Any
) -> PublishedNetwork:
    code = backbone.digest if isinstance(backbone, Outside) else backbone or ""
    code += " sized by its module" * bool(origin.get("sized_by_module"))
    covered = " ".join([library, code, *(f"{file.name}:{file.sha256}" for file in files)])
    digest = hashlib.sha256(covered.encode()).hexdigest()[:32]
    name = _SHORT_NAMES.get(digest, f"{name}-{digest[:SHOWN_DIGITS]}")
    return PublishedNetwork(
        name=name, digest=digest, library=library, files=tuple(files), backbone=backbone, **origin
    )


def _is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def _expanded(path: Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises on an unknown ~user)


def _require(package: str) -> None:
    if reason := why_no_published(package):
        raise InputError(reason)
