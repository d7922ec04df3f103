"""Published networks, and the jobs that put them on a target's test episodes."""

import hashlib
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import Field

from fsl_tui.core.specs.base import ALGORITHM_VERSION, ImageSize, Spec
from fsl_tui.core.specs.jobs import JobSpec, TargetEpisodes
from fsl_tui.core.specs.parts import Part, PartSettings

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
FILE_NAME = r"^\w[\w.-]*$"


class Library(StrEnum):
    TRANSFORMERS = "transformers"
    TIMM = "timm"
    TORCH = "torch"  # a backbone, with a file of weights


class ModelFile(Spec):
    name: Annotated[str, Field(pattern=FILE_NAME)]
    sha256: str
    size: int


class PublishedNetwork(Spec):
    """`digest` covers all that decides its features: the weights, the configuration and the backbone."""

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
        """The same files give the same features, wherever they come from and whatever they are called."""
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
        own = self.embedding
        return [EmbedPublishedSpec(embedding=own, classes=classes) for classes in self.shards] if own else []

    @property
    def key(self) -> str:
        return _key(self, {"embedding", "shards"}, self.embedding.key if self.embedding else "")


def _key(spec: Spec, without: Any, also: str = "") -> str:
    text = spec.model_dump_json(exclude=without, exclude_none=True)
    return hashlib.sha256(f"{ALGORITHM_VERSION}:{text}{also}".encode()).hexdigest()[:32]
