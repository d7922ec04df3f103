"""A model's file: safetensors with a JSON header, so that loading runs no code.

From format 2, the checksum covers the header as it stands in the file, and fields that this release doesn't
know are passed over. So an optional field can be added at any time. One that changes the answers needs a new
format. Format 3 leaves the examples' names, groups and thumbnails to a companion file (companion.py).
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from fsl_tui.core.classifier import companion, format1
from fsl_tui.core.classifier.estimate import AccuracyEstimate
from fsl_tui.core.classifier.examples import THUMBNAIL, Example, Examples, ImagePool, Label
from fsl_tui.core.classifier.features import Features, FeatureSet
from fsl_tui.core.classifier.head import HeadTerm, RidgeHead
from fsl_tui.core.classifier.members import Ensemble, Member, MemberSpec, checksum
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.classifier.verdicts import VerdictRule
from fsl_tui.core.device_errors import memory_reported
from fsl_tui.core.devices import Compute
from fsl_tui.core.errors import InputError, JobError, OutOfMemory, special_kind
from fsl_tui.core.images.scale import PixelScale
from fsl_tui.core.networks.base import Weights
from fsl_tui.core.parts.snapshots import Snapshot

FORMAT = 3
_KEY, _CHECKSUM = "fsl-tui model", "sha256"
_POOLS = ("unlabelled", "others")

_Groups = Mapping[str, Weights]  # a tensor named GROUP/NAME is groups[GROUP][NAME]


class _Header(BaseModel):
    format: int = FORMAT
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


class StoredLabels(NamedTuple):
    """What replacing a model's file would lose."""

    labels: dict[int, Label | None]  # as `Examples.labels`
    version: str
    updated: bool  # or of format 2, which doesn't say
    format: int


def save(model: Model, path: Path) -> None:
    text, tensors = model.members.file if isinstance(model.members, format1.Members) else _pack(model)
    save_file(tensors, path, {_KEY: text})


def load(path: Path, compute: Compute, code: Snapshot | None = None, run: bool = True) -> Model:
    """Read a model and its companion, and try it on one image. Any fault is raised as InputError.

    `code` is that of the user's backbone, if the model has one. Without `run`, the model isn't tried, and
    needs no code.
    """
    try:
        with memory_reported(f"loading {path}"):
            model = _unpack(*_read(path), compute, code)
            if model.examples and model.format != 2:
                model = replace(model, examples=companion.with_names(model.examples, model.history[-1], path))
            if run:
                (probabilities,) = model.probabilities([Image.new("L", (1, 1))])
                if len(probabilities) != len(model.classes) or not probabilities.isfinite().all():
                    raise ValueError
        return model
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
    raise InputError(f"Can't use the model {path}: {cause}.")


def is_model_file(path: Path) -> bool:
    """Return whether a file is a model, even a damaged one. Only the start of its header is read."""
    with path.open("rb") as file:
        return _KEY.encode() in file.read(100)


def labels_in(path: Path) -> StoredLabels | None:
    """Return the labels in a model's header, or None unless the file is a model that keeps its examples."""
    try:
        with safe_open(path, "pt") as file:
            fields = json.loads(file.metadata()[_KEY])
        header = _Header.model_validate(fields)
    except (OSError, SafetensorError, KeyError, TypeError, ValueError):
        return None
    labels: dict[int, Label | None] = dict.fromkeys(header.pools.get("others", ()))
    labels |= {record.fingerprint: record.label for record in header.examples}
    history = _history(fields)
    return StoredLabels(labels, history[-1], len(history) > 1, header.format)


def _history(fields: Mapping[str, Any]) -> list[str]:
    """Return a header's history. Format 2 has none, and gets two versions, since it may have been updated."""
    return fields.get("history") or ["unknown", fields[_CHECKSUM][:16]]


def _pack(model: Model) -> tuple[str, Weights]:
    """Return the header and the tensors of a model's file."""
    examples, members, head = model.require_examples(), model.require_ensemble().members, model.head
    assert model.bursts is not None
    pools = {name: pool for name in _POOLS if (pool := getattr(examples, name))}
    groups = {f"member{n}": member.tensors for n, member in enumerate(members)}
    for n, (key, term) in enumerate(head.terms.items()):
        groups[f"term{n}"] = {
            "centre": term.centre,
            "matrix": term.matrix,
            "examples": examples.features[key],
        }
        groups[f"term{n}"] |= {name: pool.features[key] for name, pool in pools.items()}
    groups["examples"] = {"bursts": model.bursts}
    if examples.names is not None and head.names is not None:
        groups["names"] = {"vectors": examples.names, "matrix": head.names}
    tensors = {
        f"{group}/{name}": tensor.contiguous() for group in groups for name, tensor in groups[group].items()
    }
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
    return json.dumps(header | {_CHECKSUM: checksum(_checked_text(header), tensors)}), tensors


def _read(path: Path) -> tuple[str, Weights]:
    if kind := special_kind(path):
        raise InputError(f"it is {kind}. Name a file that `fsl-tui fit` made")
    with path.open("rb"), safe_open(path, "pt") as file:  # Python's errors name the cause better
        if (text := (file.metadata() or {}).get(_KEY)) is None:
            raise InputError("it holds weights, but wasn't made by `fsl-tui fit`")
        if (number := json.loads(text)["format"]) > FORMAT:
            raise InputError(
                f"a newer fsl-tui made it (format {number}; this one reads up to {FORMAT}). Upgrade"
            )
        return text, {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118 (no dict)


def _unpack(text: str, tensors: Weights, compute: Compute, code: Snapshot | None) -> Model:
    fields = json.loads(text)
    old = format1.Header.model_validate_json(text) if fields["format"] == 1 else None
    if fields[_CHECKSUM] != checksum(old.covered if old else _checked_text(fields), tensors):
        raise ValueError
    groups: dict[str, Weights] = {}
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = tensor
    if old:
        estimate = AccuracyEstimate(accuracy=old.accuracy, sharpness=old.sharpness)
        members = format1.Members(old, groups, compute.device, (text, tensors))
        head = RidgeHead(_unpack_terms(old.terms, groups))
        return Model(old.classes, members, head, estimate, None, {"fsl-tui": "0.1.0"}, format=1)

    header, names = _Header.model_validate(fields), groups.get("names", {})
    head = RidgeHead(_unpack_terms(header.terms, groups), names.get("matrix"))
    for spec in header.members:
        code = code.as_in(spec.network.backbone) if code and spec.network else code
    ensemble = Ensemble(
        [Member(spec, groups.get(f"member{n}", {}), compute, code) for n, spec in enumerate(header.members)]
    )

    def features_of(name: str) -> Features:
        return {key: groups[f"term{n}"][name] for n, key in enumerate(head.terms)}

    unlabelled, others = (
        ImagePool(header.pools[name], features_of(name)) if name in header.pools else None for name in _POOLS
    )
    blank = torch.zeros(len(header.examples), THUMBNAIL, THUMBNAIL, dtype=torch.uint8)
    thumbnails = groups["examples"].get("thumbnails", blank)  # format 2 has them
    examples = Examples(
        header.examples, features_of("examples"), thumbnails, names.get("vectors"), unlabelled, others
    )
    return Model(
        header.classes,
        ensemble,
        head,
        header.estimate.model_copy(update={"groups": header.estimate.groups or examples.groups}),
        examples,
        header.written_by,
        header.scale,
        header.judge,
        groups["examples"]["bursts"],
        _history(fields),
        header.format,
    )


def _unpack_terms(listed: list[tuple[str, str, float]], groups: _Groups) -> dict[FeatureSet, HeadTerm]:
    return {
        FeatureSet(member, layer): HeadTerm(
            groups[f"term{n}"]["centre"], groups[f"term{n}"]["matrix"], weight
        )
        for n, (member, layer, weight) in enumerate(listed)
    }


def _checked_text(fields: Mapping[str, Any]) -> str:
    """Return the header as the checksum covers it."""
    return json.dumps({name: value for name, value in fields.items() if name != _CHECKSUM}, sort_keys=True)
