"""Published networks: what a user may type after --published, what is stored of them, and their jobs."""

import hashlib
import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from fsl_tui.core.errors import InputError
from fsl_tui.core.extras import DINO_MODEL
from fsl_tui.core.hashing import short_hash
from fsl_tui.core.specs.base import ALGORITHM_VERSION, ImageSize, Spec
from fsl_tui.core.specs.choices import CONV4
from fsl_tui.core.specs.jobs import JobSpec, TargetEpisodes
from fsl_tui.core.specs.parts import Part, PartKind, PartSettings, parse_part

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
FILE_NAME = r"^\w[\w.-]*$"
USUAL_SIZE = 224  # the side of the images of a published network that names none
NEAREST_MEAN = "nearest-mean"  # what the head `own` means for a published network


class Library(StrEnum):
    TRANSFORMERS = "transformers"
    TIMM = "timm"
    TORCH = "torch"  # a backbone, with a file of weights


class ModelFile(Spec):
    """One file of a published network."""

    name: Annotated[str, Field(pattern=FILE_NAME)]
    sha256: str
    size: int


class PublishedNetwork(Spec):
    """A network's exact files. `digest` covers all that decides its features, with a backbone's code."""

    name: str
    digest: Digest
    library: Library
    files: tuple[ModelFile, ...]
    backbone: Part | None = None
    repository: str | None = None  # on the hub. Without one, the workspace has a copy of the files
    revision: str | None = None
    # Whether the backbone's code gives its module an image_size. Features without this had another size.
    sized_by_module: Literal[True] | None = None

    @property
    def weights(self) -> list[ModelFile]:
        return [file for file in self.files if not file.name.endswith(".json")]

    @property
    def weights_hash(self) -> str:
        """The SHA-256 of the weights file or, of several, the SHA-256 of their hashes."""
        first, *others = hashes = [file.sha256 for file in self.weights]
        return hashlib.sha256("".join(hashes).encode()).hexdigest() if others else first


class Colours(Spec):
    """How an image processor scales, normalises and orders colours: RGB from 0 to 1 @ matrix + offset."""

    matrix: tuple[tuple[float, ...], ...]
    offset: tuple[float, ...]


class ImageView(StrEnum):
    """Which images of a dataset a published row saw."""

    LARGER = "larger"  # the second view, which is kept of originals that are larger than the stored size
    STORED = "stored"  # the images that our own networks see
    REDUCED = "reduced"  # the same, where the originals were larger but the workspace doesn't have them


class PublishedFacts(Spec):
    """What a published run records beside its RunKey."""

    revision: str | None = None
    weights_hash: str | None = None
    image_view: ImageView
    training_overlap: str | None = None  # whether the network's training data may hold the target


class Embedding(Spec):
    """One network on one view of a dataset."""

    network: PublishedNetwork
    dataset: str
    larger: Digest | None = None  # the second view's hash. None: the stored images
    image_size: ImageSize | None = None  # for a backbone that names no size of its own

    @property
    def key(self) -> str:
        """A hash without the network's name and origin, since the same files give the same features."""
        return _key(self, {"network": {"name", "repository", "revision"}})


class EmbedPublishedSpec(JobSpec):
    """The features of all images of some classes, in the dataset's order."""

    kind: Literal["embed_published"] = "embed_published"
    embedding: Embedding
    classes: tuple[int, ...]

    @property
    def key(self) -> str:
        return _key(self, {"embedding"}, self.embedding.key)


class EvaluatePublishedSpec(JobSpec):
    """A head on a published network's features or, without `embedding`, on the pixels at `image_size`."""

    kind: Literal["evaluate_published"] = "evaluate_published"
    episodes: TargetEpisodes
    head: Part
    head_settings: PartSettings | None = None
    embedding: Embedding | None = None
    image_size: ImageSize | None = None
    # The classes of each job that holds some of its features. That depends on what was queued before, and
    # changes no result, so it isn't in the key.
    shards: tuple[tuple[int, ...], ...] = ()

    @property
    def embed_jobs(self) -> list[EmbedPublishedSpec]:
        if not self.embedding:
            return []
        return [EmbedPublishedSpec(embedding=self.embedding, classes=classes) for classes in self.shards]

    @property
    def key(self) -> str:
        return _key(self, {"embedding", "shards"}, self.embedding.key if self.embedding else "")


def _key(spec: Spec, without: Any, also: str = "") -> str:
    text = spec.model_dump_json(exclude=without, exclude_none=True)
    return short_hash(f"{ALGORITHM_VERSION}:{text}{also}")


PIXELS, DINOV2, SIGLIP2 = "pixels", "dinov2-small", "siglip2-base"
REPOSITORIES = {DINOV2: DINO_MODEL, SIGLIP2: "google/siglip2-base-patch16-224"}
FORMS = f"{PIXELS}, {', '.join(REPOSITORIES)}, timm:NAME, hf:OWNER/NAME, a folder, or FILE.py:Name=WEIGHTS"

_WEIGHTS_FILES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")
_WORD = r"\w[\w.-]*"


@dataclass(frozen=True)
class OnHub:
    """A short name, timm:NAME or hf:OWNER/NAME."""

    name: str
    repository: str


@dataclass(frozen=True)
class InFolder:
    """A folder that transformers or timm saved."""

    path: Path


@dataclass(frozen=True)
class WithWeights:
    """BACKBONE=FILE."""

    backbone: str
    weights: Path


def typed_as(stored: str) -> str | None:
    """Return what to type for a row of this name, or None for a folder or a file, whose path isn't kept."""
    name = re.sub(r"~\d+px$", "", stored)
    if name == PIXELS or name in REPOSITORIES:
        return name
    name = name.rpartition("-")[0]  # its hash
    return name if name.startswith(("timm:", "hf:")) else None


def parse_published(typed: str) -> OnHub | InFolder | WithWeights | None:
    """Read a value of --published, without opening a file or the network. Return None for the pixels."""
    if typed.lower() == PIXELS:
        return None
    if typed.lower() in REPOSITORIES:
        return OnHub(typed.lower(), REPOSITORIES[typed.lower()])
    scheme, _, rest = typed.partition(":")
    if scheme == "timm":
        if not re.fullmatch(rf"\w+\.{_WORD}", rest):
            raise InputError(
                f"{typed!r} doesn't say which weights to use. Give timm's full name, with the tag after the "
                "dot, such as timm:resnet18.a1_in1k."
            )
        return OnHub(typed, f"timm/{rest}")
    if scheme == "hf":
        if not re.fullmatch(f"{_WORD}/{_WORD}", rest):
            raise InputError(f"{typed!r} isn't a model's name on Hugging Face. Write it as hf:OWNER/NAME.")
        return OnHub(typed, rest)
    if pair := re.fullmatch(r"(.+\.py:\w+)=(.+)", typed) or (
        typed.lower().endswith(_WEIGHTS_FILES) and re.fullmatch(r"([\w.-]+)=(.+)", typed)
    ):
        parse_part(PartKind.BACKBONE, pair[1])
        if pair[1].lower() == CONV4:
            raise InputError(
                f"{CONV4} takes no weights file. Put the network in a file: FILE.py:Name=WEIGHTS."
            )
        return WithWeights(pair[1], Path(pair[2]))
    if not typed or re.search(r"\.py(:\w*=?)?$", typed) or typed.lower().endswith(_WEIGHTS_FILES):
        raise InputError(
            f"--published {typed!r} needs both a backbone and its weights, such as mine.py:Net=weights.pt."
        )
    return InFolder(Path(typed))
