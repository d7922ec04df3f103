"""A model's files on the Hugging Face hub, or in its cache on this machine. Nothing here imports torch.

The cache is asked first, since even a download of a cached file contacts the hub.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from platformdirs import user_state_path
from safetensors import SafetensorError, safe_open

from fsl_tui.core.engine.memory import raise_if_out_of_memory
from fsl_tui.core.errors import InputError
from fsl_tui.core.extras import OFFLINE_VARIABLE, is_offline
from fsl_tui.core.networks.folder import CONFIG, Folder, described
from fsl_tui.core.networks.pinned import PINNED
from fsl_tui.core.specs.published import ModelFile

_SHA256 = re.compile(r"[0-9a-f]{64}")
_on_bytes = ContextVar[Callable[[int], None]]("on_bytes", default=lambda _: None)


class NoSuchFile(InputError):
    """The repository exists, and lacks the file."""


class Repository(Folder):
    """A model at its pinned revision, else at the one that this machine has, else at the latest.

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
        try:
            if not name.endswith(".json") and (file := _listed(self.name, self.revision, self.path / name)):
                return file
            return _expected(self.name, self.revision, download(self.name, name, self.revision))
        except NoSuchFile:
            return None


def cached(repository: str, name: str, revision: str | None = None) -> Path | None:
    """Return the file's path if this machine has it. It contacts nobody."""
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(repository, name, revision=revision or _pinned_revision(repository))
    return Path(found) if isinstance(found, str) else None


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
    if described(path) != (expected or _expected(repository, revision, path)):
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
    return _noted(path, described(path))


def _listed(repository: str, revision: str, path: Path) -> ModelFile | None:
    """Ask the hub for a file's SHA-256, which it knows only of large files."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    with _asking(repository, path.name):
        found = get_hf_file_metadata(hf_hub_url(repository, path.name, revision=revision))
    if found.etag and _SHA256.fullmatch(found.etag):
        return _noted(path, ModelFile(name=path.name, sha256=found.etag, size=found.size or 0))
    with suppress(OSError):
        _note_of(path).unlink()
    return None


def _note_of(path: Path) -> Path:
    return user_state_path("fsl-tui") / "hub-files" / hashlib.sha256(bytes(path)).hexdigest()[:32]


def _noted(path: Path, file: ModelFile) -> ModelFile:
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
            raise NoSuchFile(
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
