"""Load and save a user's model files. Saving never loses what `model update` added."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fsl_tui.core.classifier import companion, model_file
from fsl_tui.core.classifier.members import Ensemble
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.devices import compute_for
from fsl_tui.core.errors import InputError, writing
from fsl_tui.core.feedback import Notify, unheard
from fsl_tui.core.hashing import short_hash
from fsl_tui.core.parts.snapshots import Snapshot
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.core.specs.parts import Outside, PartKind
from fsl_tui.storage.files import OutputKind, check_output, output
from fsl_tui.storage.workspace import Files

_MODEL = OutputKind("a model file", model_file.is_model_file)
_COMPANION = OutputKind("the companion of a model file", companion.is_companion)


def check_destination(path: Path) -> None:
    """Refuse, before any work, a place where a model and its companion can't be written."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file for the model, such as {path / 'mine.model'}.")
    check_output(path, _MODEL)
    check_output(companion.path_for(path), _COMPANION)


@contextmanager
def locked(path: Path, notify: Notify = unheard) -> Iterator[None]:
    """Wait for any other writer of the model, and then keep others out. Calls can be nested."""
    check_destination(path)
    target = Path(os.path.realpath(path))
    file = target.with_name(f".{short_hash(os.fsencode(target.name.casefold()), 16)}.lock")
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
    notify: Notify = unheard,
) -> Model:
    """Read a model. `backbone` names the code of the user's network, if the model has one."""
    code = _backbone_code(backbone) if backbone else None
    model = model_file.load(path, compute_for(device, notify), code)
    members = model.members.members if isinstance(model.members, Ensemble) else []
    networks = (member.spec.network for member in members)
    if backbone and not any(network and isinstance(network.backbone, Outside) for network in networks):
        notify("--backbone has no effect, since the model has no network of your target.")
    return model


def _backbone_code(backbone: str) -> Snapshot | None:
    """Return the code of the backbone that the user named, or None if it is built in."""
    from fsl_tui.storage.parts import PartStore  # it loads the specifications of studies, which takes time

    part = PartStore(Files.locate()).find(PartKind.BACKBONE, backbone)
    return part if isinstance(part, Snapshot) else None


def _require_nothing_lost(model: Model, path: Path) -> None:
    """Refuse to replace an updated model with one that lacks its labels, which may exist nowhere else."""
    old = model_file.labels_in(path)
    if old is None or not old.updated or old.version in model.history:
        return
    new = model.examples.labels if model.examples else {}
    if lost := sum(image not in new or str(new[image]) != str(label) for image, label in old.labels.items()):
        raise InputError(
            f"{path} {'has been' if old.format > 2 else 'may have been'} updated, and the new model lacks "
            f"{lost:,} of its {count(len(old.labels), 'label')}, so it is left alone. Add images to "
            "it with `fsl-tui model update`, choose another name, or delete it first."
        )


@contextmanager
def _companion_written(model: Model, path: Path) -> Iterator[None]:
    """Write the companion before the block writes the model, and undo that if the block fails.

    The old companion is set aside under another name, where the old model finds it if the command is killed.
    It stays there for good if a renamed or copied model may need it.
    """
    if not model.examples or model.examples.why_unnamed:
        yield
        return
    target = companion.path_for(path)
    history = companion.history_in(target)
    aside = target.with_suffix(f".{history[-1][:8]}{companion.ENDING}") if history else None
    is_another_models = (
        history and history[-1] not in model.history and (len(history) > 1 or not path.exists())
    )
    keep_aside = is_another_models or (aside and aside.exists())
    with writing(target), ExitStack() as undo:
        with output(target, _COMPANION) as partial:
            companion.save(model, partial)
            if aside:
                target.replace(aside)
                undo.callback(aside.replace, target)
        if path.exists() and target.stat().st_mode & ~(allowed := path.stat().st_mode | 0o600):
            target.chmod(target.stat().st_mode & allowed)  # no more open than the model
        if not aside:
            undo.callback(target.unlink)
        yield
        undo.pop_all()
    if aside and not keep_aside:
        with suppress(OSError):
            aside.unlink()
