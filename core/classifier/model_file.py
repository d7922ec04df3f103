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
from fsl_tui.core.classifier.copies import THUMBNAIL
from fsl_tui.core.classifier.estimate import Estimate
from fsl_tui.core.classifier.examples import Example, Examples, Label, Pool
from fsl_tui.core.classifier.features import Features, FeatureSet
from fsl_tui.core.classifier.head import Head, Term
from fsl_tui.core.classifier.members import Ensemble, Member, MemberSpec, checksum
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.classifier.verdicts import Judge
from fsl_tui.core.engine.devices import Compute
from fsl_tui.core.engine.memory import memory_reported
from fsl_tui.core.errors import InputError, JobError, OutOfMemory, special_kind
from fsl_tui.core.images.scale import Scale
from fsl_tui.core.networks.transformer import Weights
from fsl_tui.core.parts.snapshots import Snapshot

FORMAT = 3
_KEY, _CHECKSUM = "fsl-tui model", "sha256"
_POOLS = ("unlabelled", "others")

_Groups = Mapping[str, Weights]  # tensors, by what comes before and after the slash in their names


class _Header(BaseModel):
    format: int = FORMAT
    written_by: dict[str, str]  # versions, by package
    classes: list[Label]
    members: list[MemberSpec]
    terms: list[tuple[str, str, float]]  # member, layer, weight
    estimate: Estimate
    examples: list[Example]
    pools: dict[str, list[int]]  # the fingerprints of the unlabelled images, and of the others
    scale: Scale
    judge: Judge | None
    history: list[str] = []  # format 2 has none


class StoredLabels(NamedTuple):
    """What replacing a model's file would lose."""

    labels: dict[int, Label | None]  # as `Examples.labels`
    version: str
    updated: bool  # or of format 2, which doesn't say
    format: int


def save(model: Model, path: Path) -> None:
    text, tensors = model.members.file if isinstance(model.members, format1.Members) else _packed(model)
    save_file(tensors, path, {_KEY: text})


def load(path: Path, compute: Compute, code: Snapshot | None = None, run: bool = True) -> Model:
    """`code` is that of a user's own backbone, if the model has one. A model that isn't `run` needs none."""
    try:
        with memory_reported(f"loading {path}"):
            model = _unpacked(*_read(path), compute, code)
            if model.examples and model.format != 2:
                model = replace(model, examples=companion.with_names(model.examples, model.history[-1], path))
            for trial in model.probabilities([Image.new("L", (1, 1))] * run):
                if len(trial) != len(model.classes) or not trial.isfinite().all():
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
    """Whole or not: the header is at the start, after its length."""
    with path.open("rb") as file:
        return _KEY.encode() in file.read(100)


def labels_in(path: Path) -> StoredLabels | None:
    """Read only the header. Return None unless it is that of a model that keeps its examples."""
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
    """A model of format 2 counts as updated, since it may have been."""
    return fields.get("history") or ["unknown", fields[_CHECKSUM][:16]]


def _packed(model: Model) -> tuple[str, Weights]:
    examples, head = model.examples, model.head
    assert examples and isinstance(model.members, Ensemble) and model.bursts is not None
    pools = {name: pool for name in _POOLS if (pool := getattr(examples, name))}
    groups = {f"member{n}": member.tensors for n, member in enumerate(model.members.members)}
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
    tensors = {f"{group}/{name}": t.contiguous() for group, own in groups.items() for name, t in own.items()}
    header = _Header(
        written_by={package: version(package) for package in ("fsl-tui", "torch")},
        classes=list(model.classes),
        members=[member.spec for member in model.members.members],
        terms=[(*key, term.weight) for key, term in head.terms.items()],
        estimate=model.estimate,
        examples=examples.records,
        pools={name: pool.fingerprints for name, pool in pools.items()},
        scale=model.scale,
        judge=model.judge,
        history=list(model.history),
    ).model_dump(mode="json", exclude={"examples": {"__all__": {"name", "group"}}})
    return json.dumps(header | {_CHECKSUM: checksum(_covered(header), tensors)}), tensors


def _read(path: Path) -> tuple[str, Weights]:
    if kind := special_kind(path):
        raise InputError(f"it is {kind}. Name a file that `fsl-tui fit` made")
    with path.open("rb"), safe_open(path, "pt") as file:  # Python's errors name the cause better
        if (text := (file.metadata() or {}).get(_KEY)) is None:
            raise InputError("it holds weights, but wasn't made by `fsl-tui fit`")
        if (found := json.loads(text)["format"]) > FORMAT:
            raise InputError(
                f"a newer fsl-tui made it (format {found}; this one reads up to {FORMAT}). Upgrade"
            )
        return text, {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118 (no dict)


def _unpacked(text: str, tensors: Weights, compute: Compute, code: Snapshot | None) -> Model:
    fields = json.loads(text)
    old = format1.Header.model_validate_json(text) if fields["format"] == 1 else None
    if fields[_CHECKSUM] != checksum(old.covered if old else _covered(fields), tensors):
        raise ValueError
    groups: dict[str, Weights] = {}
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = tensor
    if old:
        estimate = Estimate(accuracy=old.accuracy, sharpness=old.sharpness)
        members = format1.Members(old, groups, compute.device, (text, tensors))
        head = Head(_terms(old.terms, groups))
        return Model(old.classes, members, head, estimate, None, {"fsl-tui": "0.1.0"}, format=1)

    header, names = _Header.model_validate(fields), groups.get("names", {})
    head = Head(_terms(header.terms, groups), names.get("matrix"))
    for spec in header.members:
        code = code.as_in(spec.network.backbone) if code and spec.network else code
    ensemble = Ensemble(
        [Member(spec, groups.get(f"member{n}", {}), compute, code) for n, spec in enumerate(header.members)]
    )

    def kept(name: str) -> Features:
        return {key: groups[f"term{n}"][name] for n, key in enumerate(head.terms)}

    unlabelled, others = (
        Pool(header.pools[name], kept(name)) if name in header.pools else None for name in _POOLS
    )
    own = groups["examples"]
    blank = torch.zeros(len(header.examples), THUMBNAIL, THUMBNAIL, dtype=torch.uint8)
    thumbnails = own.get("thumbnails", blank)  # format 2 has them
    examples = Examples(
        header.examples, kept("examples"), thumbnails, names.get("vectors"), unlabelled, others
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
        own["bursts"],
        _history(fields),
        header.format,
    )


def _terms(listed: list[tuple[str, str, float]], groups: _Groups) -> dict[FeatureSet, Term]:
    return {
        FeatureSet(member, layer): Term(groups[f"term{n}"]["centre"], groups[f"term{n}"]["matrix"], weight)
        for n, (member, layer, weight) in enumerate(listed)
    }


def _covered(fields: Mapping[str, Any]) -> str:
    return json.dumps({name: value for name, value in fields.items() if name != _CHECKSUM}, sort_keys=True)
