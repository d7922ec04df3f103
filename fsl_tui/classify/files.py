"""Reading and writing a user's model files. Writing never loses what `model update` added."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from filelock import FileLock, Timeout

from fsl_tui.core.classifier import companion, model_file
from fsl_tui.core.classifier.members import Ensemble
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.engine.devices import compute_for
from fsl_tui.core.errors import InputError, writing
from fsl_tui.core.feedback import Notify
from fsl_tui.core.parts.snapshots import Snapshot
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.core.specs.parts import Outside, PartKind
from fsl_tui.storage.files import Files, OutputKind, check_output, output
from fsl_tui.storage.parts import PartStore

_MODEL = OutputKind("a model file", model_file.is_model_file)
_COMPANION = OutputKind("the companion of a model file", companion.is_companion)


def check_destination(path: Path) -> None:
    """Refuse, before any work, a place where a model and its companion can't be written."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file for the model, such as {path / 'mine.model'}.")
    check_output(path, _MODEL)
    check_output(companion.path_for(path), _COMPANION)


@contextmanager
def locked(path: Path, notify: Notify = lambda _: None) -> Iterator[None]:
    """Keep other writers from the model, after waiting for them. It can be nested."""
    check_destination(path)
    target = Path(os.path.realpath(path))
    file = target.with_name(f".{sha256(os.fsencode(target.name.casefold())).hexdigest()[:16]}.lock")
    lock = FileLock(file, is_singleton=True)
    with writing(path):
        try:
            lock.acquire(timeout=0)
        except Timeout:
            notify(f"Waiting for another command that is writing {path}.")
            lock.acquire()
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # Windows keeps an open file
                file.unlink()  # whoever waits sees that it has gone, and makes another
        lock.release()


def save(model: Model, path: Path) -> None:
    """Write the model and its companion. A failure leaves both as they were."""
    with locked(path):
        _require_nothing_lost(model, path)
        with _companion_written(model, path), output(path, _MODEL) as partial:
            model_file.save(model, partial)


def load(
    path: Path,
    device: DeviceChoice = DeviceChoice.AUTO,
    backbone: str | None = None,
    notify: Notify = lambda _: None,
) -> Model:
    """`backbone` names the code of the user's own network, if the model has one."""
    code = PartStore(Files.locate()).find(PartKind.BACKBONE, backbone) if backbone else None
    model = model_file.load(path, compute_for(device, notify), code if isinstance(code, Snapshot) else None)
    members = model.members.members if isinstance(model.members, Ensemble) else []
    networks = (member.spec.network for member in members)
    if backbone and not any(network and isinstance(network.backbone, Outside) for network in networks):
        notify("--backbone has no effect, since the model has no network of your own.")
    return model


def _require_nothing_lost(model: Model, path: Path) -> None:
    """An updated model may be the only place where its labels are, so only its successors replace it."""
    old = model_file.labels_in(path)
    if old is None or not old.updated or old.version in model.history:
        return
    new = model.examples.labels if model.examples else {}
    if lost := sum(mark not in new or str(new[mark]) != str(label) for mark, label in old.labels.items()):
        raise InputError(
            f"{path} {'has been' if old.format > 2 else 'may have been'} updated, and the new model lacks "
            f"{lost:,} of its {count(len(old.labels), 'label')}, so it is left alone. Add images to "
            "it with `fsl-tui model update`, choose another name, or delete it first."
        )


@contextmanager
def _companion_written(model: Model, path: Path) -> Iterator[None]:
    """Write it first, and set the old one aside, where the old model finds it if the command is killed.

    The old one stays there if a renamed or copied model may need it.
    """
    if not model.examples or model.examples.why_unnamed:
        yield
        return
    history = companion.history_in(own := companion.path_for(path))
    aside = own.with_suffix(f".{history[-1][:8]}{companion.ENDING}") if history else None
    of_another = history and history[-1] not in model.history and (len(history) > 1 or not path.exists())
    keep = of_another or (aside and aside.exists())
    with writing(own), ExitStack() as undo:
        with output(own, _COMPANION) as partial:
            companion.save(model, partial)
            if aside:
                undo.callback(own.replace(aside).replace, own)
        if path.exists() and own.stat().st_mode & ~(allowed := path.stat().st_mode | 0o600):
            own.chmod(own.stat().st_mode & allowed)  # no more open than the model
        if not aside:
            undo.callback(own.unlink)
        yield
        undo.pop_all()
    if aside and not keep:
        with suppress(OSError):
            aside.unlink()
