"""Get a model's files: from a folder, from the Hugging Face hub, or from the hub's cache on this machine.

This is the only place that downloads weights, and it imports no torch. The cache is asked first, since even
a download of a cached file contacts the hub.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import user_state_path
from safetensors import SafetensorError, safe_open

from fsl_tui.core.errors import InputError, JobError, raise_if_out_of_memory, require_regular
from fsl_tui.core.extras import OFFLINE_VARIABLE, is_offline, why_no_dino, why_no_published
from fsl_tui.core.hashing import file_sha256, short_hash
from fsl_tui.core.specs.published import DINOV2, REPOSITORIES, SIGLIP2, ModelFile, PublishedNetwork

CONFIG, WEIGHTS, WEIGHTS_INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
PROCESSOR, TOKENIZER = "preprocessor_config.json", "tokenizer.json"
_SHA256 = re.compile(r"[0-9a-f]{64}")
_on_bytes = ContextVar[Callable[[int], None]]("on_bytes", default=lambda _: None)


@dataclass(frozen=True)
class PinnedModel:
    """The commit and the files of a built-in network, so that a change on the hub changes no result."""

    revision: str
    files: dict[str, tuple[str, int]]  # each file's SHA-256 and size

    def file(self, name: str) -> ModelFile:
        sha256, size = self.files[name]
        return ModelFile(name=name, sha256=sha256, size=size)


PINNED = {
    REPOSITORIES[DINOV2]: PinnedModel(
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        {
            CONFIG: ("1809f83e3bdb1609a501a610ad4a742f4fd8ae44d72ca4aa0df52d1f2ac8628d", 547),
            PROCESSOR: ("14e780d86fa1861f8751f868d7f45425b5feb55c38ca26f152ca5097ab30f828", 436),
            WEIGHTS: ("ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1", 88_249_960),
        },
    ),
    REPOSITORIES[SIGLIP2]: PinnedModel(
        "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        {
            CONFIG: ("fe8b5fe6d5734360678fd71c11c21e1ea3364bd8598d34295d9206335973ffd7", 253),
            PROCESSOR: ("9b36b57ebaf20f09bf4c22100ccc21877ea6bfe5aead0c00c59f8af8ccefacfc", 394),
            TOKENIZER: ("cb9140fae3ac5122c972d37adf83e1248471a38147ad76f8215c8872c6fd8322", 34_363_039),
            WEIGHTS: ("612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b", 1_500_800_904),
        },
    ),
}


class ModelFolder:
    """A folder of a model's files, as transformers and timm save them."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def file(self, *names: str) -> ModelFile | None:
        """Describe the first of these files that the model has."""
        paths = (self.path / name for name in names)
        return next((describe_file(path) for path in paths if path.is_file()), None)

    def settings(self, file: ModelFile) -> dict[str, Any]:
        """Read one of the model's JSON files."""
        try:
            settings = json.loads((self.path / file.name).read_bytes())
        except ValueError:
            settings = None
        if not isinstance(settings, dict):
            raise InputError(f"The {file.name} of {self} isn't a JSON object. Save or download it again.")
        return settings


class HubRepository(ModelFolder):
    """A model on the hub: at its pinned revision, else at the one that this machine has, else at the latest.

    Only small files are downloaded. A file is described as it should be, so that later damage shows.
    """

    def __init__(self, name: str) -> None:
        super().__init__(download(name, CONFIG).parent)
        self.name, self.revision = name, self.path.name  # the hub names a snapshot by its commit

    def __str__(self) -> str:
        return self.name

    def file(self, *names: str) -> ModelFile | None:
        for name in names:
            if path := cached(self.name, name, self.revision):
                return _expected(self.name, self.revision, path)
        return next(filter(None, map(self._remote, names)), None)

    def _remote(self, name: str) -> ModelFile | None:
        """Describe a file that isn't cached. It is downloaded only if the hub doesn't list its hash."""
        try:
            if not name.endswith(".json") and (file := _listed(self.name, self.revision, self.path / name)):
                return file
            return _expected(self.name, self.revision, download(self.name, name, self.revision))
        except _NoSuchFile:
            return None


class _NoSuchFile(InputError):
    """The repository exists, and lacks the file."""


def describe_file(path: Path, name: str | None = None) -> ModelFile:
    """Return a file's hash and size, under `name` or else under the file's name."""
    require_regular(path)
    try:
        return ModelFile(name=name or path.name, sha256=file_sha256(path), size=path.stat().st_size)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None


def is_whole(folder: Path, file: ModelFile) -> bool:
    """Return whether the folder has exactly this file."""
    return ModelFolder(folder).file(file.name) == file


def why_no_hub(repository: str) -> str | None:
    """Return how to install the hub's client, if it is missing. A pinned network needs no other library."""
    if repository in PINNED:
        return why_no_dino(repository)
    return why_no_published("huggingface_hub")


def fetch(network: PublishedNetwork, copies: Path) -> Path:
    """Return a folder with exactly the network's files: one below `copies`, or else in the hub's cache."""
    folder = copies / network.digest
    if (repository := network.repository) and not folder.exists():
        try:
            paths = [download_whole(repository, file.name, network.revision, file) for file in network.files]
        except InputError as error:
            raise JobError(str(error)) from None
        except ImportError:
            raise JobError(why_no_hub(repository)) from None
        return paths[0].parent
    for file in network.files:
        if not is_whole(folder, file):
            raise JobError(
                f"The file {folder / file.name} of {network.name} is missing or damaged. Queue the study "
                "again, naming the original."
            )
    return folder


def cached(repository: str, name: str, revision: str | None = None) -> Path | None:
    """Return the file's path if this machine has it. It contacts nobody."""
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repository, name, revision=revision or _pinned_revision(repository))
    return Path(path) if isinstance(path, str) else None


def download(repository: str, name: str, revision: str | None = None) -> Path:
    """Return the file's path in the hub's cache, after downloading it if it isn't there."""
    from huggingface_hub import hf_hub_download

    revision = revision or _pinned_revision(repository)
    if path := cached(repository, name, revision):
        return path
    with _asking(repository, name):
        return Path(hf_hub_download(repository, name, revision=revision, tqdm_class=_silent_bar()))


def download_whole(
    repository: str, name: str, revision: str | None = None, expected: ModelFile | None = None
) -> Path:
    """Download a file as `download` does, and check that it is the expected one."""
    path = download(repository, name, revision)
    revision = path.parent.name
    if describe_file(path) != (expected or _expected(repository, revision, path)):
        with suppress(InputError):  # in case the file was already damaged when its hash was noted
            _listed(repository, revision, path)
        raise _damaged(repository, revision, path)
    return path


@contextmanager
def watching_downloads(show: Callable[[int], None]) -> Iterator[None]:
    """Call `show` with the bytes that have arrived of the file that is being downloaded."""
    token = _on_bytes.set(show)
    try:
        yield
    finally:
        _on_bytes.reset(token)


def _pinned_revision(repository: str) -> str | None:
    return PINNED[repository].revision if repository in PINNED else None


def _expected(repository: str, revision: str, path: Path) -> ModelFile:
    """Describe a cached file as it is pinned, else as the hub listed it, else as it was when first seen."""
    if revision == _pinned_revision(repository) and path.name in PINNED[repository].files:
        return PINNED[repository].file(path.name)
    with suppress(OSError, ValueError):
        return ModelFile.model_validate_json(_note_of(path).read_bytes())
    try:
        if path.suffix == ".safetensors":
            safe_open(path, "numpy")  # it checks the file's length
    except SafetensorError:
        raise _damaged(repository, revision, path) from None
    return _noted(path, describe_file(path))


def _listed(repository: str, revision: str, path: Path) -> ModelFile | None:
    """Ask the hub for a file's SHA-256, which it knows only of large files."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    with _asking(repository, path.name):
        metadata = get_hf_file_metadata(hf_hub_url(repository, path.name, revision=revision))
    if metadata.etag and _SHA256.fullmatch(metadata.etag):
        return _noted(path, ModelFile(name=path.name, sha256=metadata.etag, size=metadata.size or 0))
    with suppress(OSError):
        _note_of(path).unlink()
    return None


def _note_of(path: Path) -> Path:
    """Return where the hash of a cached file is noted."""
    return user_state_path("fsl-tui") / "hub-files" / short_hash(bytes(path))


def _noted(path: Path, file: ModelFile) -> ModelFile:
    """Note what the file at `path` should be, and return that."""
    with suppress(OSError):  # without a note, the file is read again next time
        _note_of(path).parent.mkdir(parents=True, exist_ok=True)
        _note_of(path).write_text(file.to_json(), encoding="utf-8")
    return file


def _damaged(repository: str, revision: str, path: Path) -> InputError:
    return InputError(
        f"The file {path} of {repository} is damaged. Run `hf download {repository} {path.name} "
        f"--revision {revision} --force-download`, then try again."
    )


def _silent_bar() -> Any:
    """Return a class of progress bars that draw nothing, and tell `watching_downloads`."""
    from huggingface_hub.utils import tqdm

    show, most = _on_bytes.get(), 0

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"disable": True})

        def update(self, n: float | None = 1) -> None:
            nonlocal most  # a download may have two bars: of the bytes received, and of those written
            self.n += n or 0
            show(most := max(most, int(self.n)))

    return Bar


@contextmanager
def _asking(repository: str, name: str) -> Iterator[None]:
    """Guard a request to the hub: refuse it if downloads are switched off, and explain its errors."""
    from huggingface_hub.errors import RemoteEntryNotFoundError

    by_hand = "copy its folder from another machine, and give that folder to --published"
    if is_offline():
        raise InputError(
            f"{repository} isn't on this machine, and {OFFLINE_VARIABLE} forbids downloads. "
            f"Unset it, or {by_hand}."
        )
    try:
        yield
    except Exception as error:  # the hub passes on the errors of whichever HTTP client it uses
        raise_if_out_of_memory(error)
        # A mirror may not say what it lacks. The configuration comes first, and shows that the model exists.
        if isinstance(error, RemoteEntryNotFoundError) or (_status(error) == 404 and name != CONFIG):
            raise _NoSuchFile(
                f"{repository} is on Hugging Face, but has no {name}. Use a model of transformers or timm, "
                "or give a backbone with its weights: FILE.py:Name=WEIGHTS."
            ) from None
        if status := {_status(error), _status(error.__cause__)} & {401, 403, 404}:
            raise InputError(
                f"Hugging Face doesn't give out a model named {repository} (error {min(status)}). Check the "
                "name. For a private or gated model, run `hf auth login` first."
            ) from None
        cause = str(error.__cause__ or error).partition("\n")[0].removesuffix(".")
        raise InputError(
            f"Can't get {repository} from huggingface.co ({cause}). Check the connection, or {by_hand}."
        ) from None


def _status(error: BaseException | None) -> int:
    return int(getattr(getattr(error, "response", None), "status_code", 0))
