"""Load and save a model's two files. Both are safetensors with a JSON header, so loading runs no code.

From format 2, the checksum covers the header as it stands in the file, and fields that this release doesn't
know are passed over. So an optional field can be added at any time. One that changes the answers needs a new
format.

Format 3 leaves the examples' names, groups and thumbnails to the *companion*, MODEL.private. That lists the
model's history, so it also fits a copy from before an update, and a renamed model finds it beside itself.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from PIL import Image
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from fsl_tui.core.classifier.estimate import Accuracy, AccuracyEstimate
from fsl_tui.core.classifier.examples import THUMBNAIL, Example, Examples, ImagePool, Label
from fsl_tui.core.classifier.features import Features, FeatureSet
from fsl_tui.core.classifier.head import HeadTerm, RidgeHead
from fsl_tui.core.classifier.members import Ensemble, Format1Ensemble, Member, MemberSpec, checksum
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.classifier.verdicts import VerdictRule
from fsl_tui.core.devices import Compute, compute_for
from fsl_tui.core.errors import InputError, JobError, OutOfMemory, memory_reported, special_kind, writing
from fsl_tui.core.feedback import Notify, unheard
from fsl_tui.core.hashing import short_hash
from fsl_tui.core.images.scale import PixelScale
from fsl_tui.core.networks.base import Weights
from fsl_tui.core.parts.snapshots import Snapshot
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.core.specs.parts import Outside, PartKind
from fsl_tui.storage.files import OutputKind, check_output, output
from fsl_tui.storage.workspace import Files

_MODEL_KEY, _COMPANION_KEY, _CHECKSUM = "fsl-tui model", "fsl-tui examples", "sha256"
_FORMAT, _PRIVATE, _POOLS = 3, ".private", ("unlabelled", "others")
_UNREADABLE = (OSError, SafetensorError, KeyError, TypeError, ValueError)


class _Header(BaseModel):
    format: int = _FORMAT
    written_by: dict[str, str]  # versions, by package
    classes: list[Label]
    members: list[MemberSpec]
    terms: list[tuple[str, str, float]]  # member, layer, weight
    estimate: AccuracyEstimate
    examples: list[Example]
    pools: dict[str, list[int]]  # the fingerprints of the unlabelled images, and of the others
    scale: PixelScale
    judge: VerdictRule | None
    history: list[str] = []  # format 2 has none


class _Format1Header(BaseModel):
    """The checksum covers a dump of exactly these fields, in this order."""

    format: int
    classes: list[Label]
    sharpness: float
    accuracy: Accuracy | None
    encoders: list[str]
    terms: list[tuple[str, str, float]]


class _CompanionHeader(BaseModel):
    history: list[str]
    examples: list[tuple[int, str, str | None]]  # fingerprint, name, group
    sha256: str = ""

    def checksum(self, thumbnails: Tensor) -> str:
        return checksum(self.model_dump_json(exclude={_CHECKSUM}), {"thumbnails": thumbnails})


def _begins_with(key: str, path: Path) -> bool:
    """Recognise a file by the start of its header, even if the rest is damaged."""
    with path.open("rb") as file:
        return key.encode() in file.read(100)


_MODEL = OutputKind("a model file", partial(_begins_with, _MODEL_KEY))
_COMPANION = OutputKind("the companion of a model file", partial(_begins_with, _COMPANION_KEY))


def companion_of(model: Path) -> Path:
    """Return the companion's path. That of a link lies beside the file that the link leads to."""
    return Path(f"{os.path.realpath(model) if model.is_symlink() else model}{_PRIVATE}")


def _header_in(path: Path, key: str) -> dict[str, Any]:
    """Return a file's header, unchecked. It is empty if the file can't be read."""
    with suppress(*_UNREADABLE):
        if path.is_file():
            with safe_open(path, "pt") as file:
                return dict(json.loads(file.metadata()[key]))
    return {}


def _history(fields: Mapping[str, Any]) -> list[str]:
    """Return a model's history. Format 2 has none, and gets two versions, since it may have been updated."""
    return fields.get("history") or ["unknown", fields[_CHECKSUM][:16]]


def _checksum(fields: Mapping[str, Any], tensors: Weights) -> str:
    if fields["format"] == 1:
        return checksum(json.dumps(_Format1Header.model_validate(fields).model_dump()), tensors)
    covered = {name: value for name, value in fields.items() if name != _CHECKSUM}
    return checksum(json.dumps(covered, sort_keys=True), tensors)


# Loading


def load(
    path: Path,
    device: DeviceChoice = DeviceChoice.AUTO,
    backbone: str | None = None,
    notify: Notify = unheard,
    run: bool = True,
) -> Model:
    """Read a model and its companion, and try it on one image. Any fault is raised as InputError.

    `backbone` names the code of the user's network, if the model has one. Without `run`, the model isn't
    tried, and needs no code.
    """
    code, compute = _backbone_code(backbone) if backbone else None, compute_for(device, notify)
    with _faults_named(path), memory_reported(f"loading {path}"):
        model = _read(path, compute, code)
        if model.examples and model.format != 2:
            model = replace(model, examples=_with_names(model.examples, model.history[-1], path))
        if run:
            (probabilities,) = model.probabilities([Image.new("L", (1, 1))])
            if len(probabilities) != len(model.classes) or not probabilities.isfinite().all():
                raise ValueError
    networks = (member.spec.network for member in model.members.members)
    if backbone and not any(network and isinstance(network.backbone, Outside) for network in networks):
        notify("--backbone has no effect, since the model has no network of your own.")
    return model


@contextmanager
def _faults_named(path: Path) -> Iterator[None]:
    try:
        yield
        return
    except OutOfMemory:
        raise
    except (InputError, JobError) as error:
        cause = str(error).removesuffix(".")
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
    except SafetensorError:
        cause = "it is cut off, or isn't a model file. `fsl-tui fit` makes one"
    except (KeyError, ValueError, TypeError):
        cause = "it is damaged. Copy it again, or make it again with `fsl-tui fit`"
    except RuntimeError as error:  # its checksum holds, so the fault may be this machine's
        cause = f"it can't be run here ({str(error).partition(chr(10))[0]})"
    raise InputError(f"Can't use the model {path}: {cause}.") from None


def _backbone_code(backbone: str) -> Snapshot | None:
    """Return the code of the backbone that the user named, or None if it is built in."""
    from fsl_tui.storage.parts import PartStore  # it loads the specifications of studies, which takes time

    part = PartStore(Files.locate()).find(PartKind.BACKBONE, backbone)
    return part if isinstance(part, Snapshot) else None


def _read(path: Path, compute: Compute, code: Snapshot | None) -> Model:
    if kind := special_kind(path):
        raise InputError(f"it is {kind}. Name a file that `fsl-tui fit` made")
    with path.open("rb"), safe_open(path, "pt") as file:  # Python's errors name the cause better
        if (text := (file.metadata() or {}).get(_MODEL_KEY)) is None:
            raise InputError("it holds weights, but wasn't made by `fsl-tui fit`")
        fields = json.loads(text)
        if (number := fields["format"]) > _FORMAT:
            raise InputError(
                f"a newer fsl-tui made it (format {number}; this one reads up to {_FORMAT}). Upgrade"
            )
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118 (no dict)
    if fields[_CHECKSUM] != _checksum(fields, tensors):
        raise ValueError

    def group(prefix: str) -> Weights:
        return {key.removeprefix(prefix): values for key, values in tensors.items() if key.startswith(prefix)}

    terms = {
        FeatureSet(member, layer): HeadTerm(tensors[f"term{n}/centre"], tensors[f"term{n}/matrix"], weight)
        for n, (member, layer, weight) in enumerate(fields["terms"])
    }
    head = RidgeHead(terms, tensors.get("names/matrix"))
    if number == 1:
        old = _Format1Header.model_validate(fields)
        encoders = {name: group(f"encoder{n}/encoder.") for n, name in enumerate(old.encoders)}
        ensemble = Format1Ensemble(encoders, group("dino/"), compute.device, (text, tensors))
        estimate = AccuracyEstimate(accuracy=old.accuracy, sharpness=old.sharpness)
        return Model(old.classes, ensemble, head, estimate, None, {"fsl-tui": "0.1.0"}, format=1)

    header = _Header.model_validate(fields)
    for spec in header.members:
        code = code.as_in(spec.network.backbone) if code and spec.network else code
    members = [Member(spec, group(f"member{n}/"), compute, code) for n, spec in enumerate(header.members)]

    def features_of(name: str) -> Features:
        return {key: tensors[f"term{n}/{name}"] for n, key in enumerate(terms)}

    unlabelled, others = (
        ImagePool(header.pools[name], features_of(name)) if name in header.pools else None for name in _POOLS
    )
    blank = torch.zeros(len(header.examples), THUMBNAIL, THUMBNAIL, dtype=torch.uint8)
    thumbnails, names = tensors.get("examples/thumbnails", blank), tensors.get("names/vectors")
    examples = Examples(header.examples, features_of("examples"), thumbnails, names, unlabelled, others)
    return Model(
        header.classes,
        Ensemble(members),
        head,
        header.estimate.model_copy(update={"groups": header.estimate.groups or examples.groups}),
        examples,
        header.written_by,
        header.scale,
        header.judge,
        tensors["examples/bursts"],
        _history(fields),
        header.format,
    )


def _with_names(examples: Examples, version: str, model: Path) -> Examples:
    """Fill in a model's examples from its companion, or record why that can't be done.

    An example that a later update dropped stays without its name, group and thumbnail.
    """
    expected = companion_of(model)
    for path in (expected, *expected.parent.glob(f"*{_PRIVATE}")):
        with suppress(*_UNREADABLE):
            header = _CompanionHeader.model_validate(_header_in(path, _COMPANION_KEY))
            if version not in header.history:
                continue
            stored = load_file(path)["thumbnails"]
            if header.sha256 != header.checksum(stored):
                continue
            places = {entry[0]: place for place, entry in enumerate(header.examples)}
            records, thumbnails = list(examples.records), torch.zeros_like(examples.thumbnails)
            for number, record in enumerate(records):
                if (place := places.get(record.fingerprint)) is not None:
                    _, name, group = header.examples[place]
                    records[number] = record.model_copy(update={"name": name, "group": group})
                    thumbnails[number] = stored[place]
            return replace(examples, records=records, thumbnails=thumbnails)
    state = "is damaged, or belongs to another model" if os.path.lexists(expected) else "is missing"
    return replace(examples, why_unnamed=f"its companion file {expected} {state}")


# Saving


def check_destination(path: Path) -> None:
    """Refuse, before any work, a place where a model and its companion can't be written."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file for the model, such as {path / 'mine.model'}.")
    check_output(path, _MODEL)
    check_output(companion_of(path), _COMPANION)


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
        with _companion_written(model, path), output(path, _MODEL) as file:
            text, tensors = model.members.file if isinstance(model.members, Format1Ensemble) else _pack(model)
            save_file(tensors, file, {_MODEL_KEY: text})


def _pack(model: Model) -> tuple[str, Weights]:
    """Return the header and the tensors of a model's file."""
    examples, members, head = model.require_examples(), model.members.members, model.head
    assert model.bursts is not None
    pools = {name: pool for name in _POOLS if (pool := getattr(examples, name))}
    tensors = {"examples/bursts": model.bursts}
    for n, member in enumerate(members):
        tensors |= {f"member{n}/{name}": values for name, values in member.tensors.items()}
    for n, (key, term) in enumerate(head.terms.items()):
        tensors |= {f"term{n}/centre": term.centre, f"term{n}/matrix": term.matrix}
        for name, images in {"examples": examples, **pools}.items():
            tensors[f"term{n}/{name}"] = images.features[key]
    if examples.names is not None and head.names is not None:
        tensors |= {"names/vectors": examples.names, "names/matrix": head.names}
    tensors = {name: values.contiguous() for name, values in tensors.items()}
    header = _Header(
        written_by={package: version(package) for package in ("fsl-tui", "torch")},
        classes=list(model.classes),
        members=[member.spec for member in members],
        terms=[(*key, term.weight) for key, term in head.terms.items()],
        estimate=model.estimate,
        examples=examples.records,
        pools={name: pool.fingerprints for name, pool in pools.items()},
        scale=model.scale,
        judge=model.verdict_rule,
        history=list(model.history),
    ).model_dump(mode="json", exclude={"examples": {"__all__": {"name", "group"}}})
    return json.dumps(header | {_CHECKSUM: _checksum(header, tensors)}), tensors


def _require_nothing_lost(model: Model, path: Path) -> None:
    """Refuse to replace an updated model with one that lacks its labels, which may exist nowhere else."""
    try:
        old = _Header.model_validate(fields := _header_in(path, _MODEL_KEY))
    except ValueError:  # there is no model that keeps its examples
        return
    if len(history := _history(fields)) == 1 or history[-1] in model.history:
        return
    labels: dict[int, Label | None] = dict.fromkeys(old.pools.get("others", ()))
    labels |= {record.fingerprint: record.label for record in old.examples}
    new = model.examples.labels if model.examples else {}
    if lost := sum(image not in new or str(new[image]) != str(label) for image, label in labels.items()):
        raise InputError(
            f"{path} {'has been' if old.format > 2 else 'may have been'} updated, and the new model lacks "
            f"{lost:,} of its {count(len(labels), 'label')}, so it is left alone. Add images to "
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
    target, thumbnails = companion_of(path), model.examples.thumbnails.contiguous()
    entries = [(record.fingerprint, record.name, record.group) for record in model.examples.records]
    header = _CompanionHeader(history=list(model.history), examples=entries)
    header.sha256 = header.checksum(thumbnails)

    history = _header_in(target, _COMPANION_KEY).get("history")
    aside = target.with_suffix(f".{history[-1][:8]}{_PRIVATE}") if history else None
    may_be_needed = history and history[-1] not in model.history and (len(history) > 1 or not path.exists())
    keep_aside = may_be_needed or (aside and aside.exists())
    with writing(target), ExitStack() as undo:
        with output(target, _COMPANION) as file:
            save_file({"thumbnails": thumbnails}, file, {_COMPANION_KEY: header.model_dump_json()})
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
