"""The companion of a model file: its examples' names, groups and thumbnails, which the model doesn't hold.

It is a safetensors file beside the model, named MODEL.private. It lists the model's history, so it also fits
a copy of the model from before an update, and a model that was renamed finds it among its neighbours.
"""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from fsl_tui.core.classifier.examples import Examples
from fsl_tui.core.classifier.members import checksum
from fsl_tui.core.classifier.model import Model

ENDING = ".private"
_KEY = "fsl-tui examples"
_UNREADABLE = (OSError, SafetensorError, KeyError, TypeError, ValueError)


class _Header(BaseModel):
    history: list[str]
    examples: list[tuple[int, str, str | None]]  # fingerprint, name, group
    sha256: str = ""

    def checksum(self, thumbnails: Tensor) -> str:
        return checksum(self.model_dump_json(exclude={"sha256"}), {"thumbnails": thumbnails})


def path_for(model: Path) -> Path:
    """Return the companion's path. That of a link lies beside the file that the link leads to."""
    return Path(f"{os.path.realpath(model) if model.is_symlink() else model}{ENDING}")


def is_companion(path: Path) -> bool:
    """Recognise one, whole or not, by the start of its header."""
    with path.open("rb") as file:
        return _KEY.encode() in file.read(100)


def save(model: Model, path: Path) -> None:
    examples = model.named
    entries = [(record.fingerprint, record.name, record.group) for record in examples.records]
    header, thumbnails = _Header(history=list(model.history), examples=entries), examples.thumbnails
    header.sha256 = header.checksum(thumbnails)
    save_file({"thumbnails": thumbnails.contiguous()}, path, {_KEY: header.model_dump_json()})


def history_in(path: Path) -> list[str]:
    """Return the versions of a model that this companion fits: none, if it can't be read."""
    with suppress(*_UNREADABLE):
        if path.is_file():
            with safe_open(path, "pt") as file:
                return _Header.model_validate_json(file.metadata()[_KEY]).history
    return []


def with_names(examples: Examples, version: str, model: Path) -> Examples:
    """Fill in a model's examples from its companion, or record why that can't be done."""
    own = path_for(model)
    for path in (own, *own.parent.glob(f"*{ENDING}")):
        if version in history_in(path):
            with suppress(*_UNREADABLE):
                return _filled(examples, path)
    state = "is damaged, or belongs to another model" if os.path.lexists(own) else "is missing"
    return replace(examples, why_unnamed=f"its companion file {own} {state}")


def _filled(examples: Examples, path: Path) -> Examples:
    """An example that a later update dropped stays without a name."""
    with safe_open(path, "pt") as file:
        header, kept = _Header.model_validate_json(file.metadata()[_KEY]), file.get_tensor("thumbnails")
    if header.sha256 != header.checksum(kept):
        raise ValueError
    places = {entry[0]: place for place, entry in enumerate(header.examples)}
    records, thumbnails = list(examples.records), torch.zeros_like(examples.thumbnails)
    for number, record in enumerate(records):
        if (place := places.get(record.fingerprint)) is not None:
            _, name, group = header.examples[place]
            records[number] = record.model_copy(update={"name": name, "group": group})
            thumbnails[number] = kept[place]
    return replace(examples, records=records, thumbnails=thumbnails)
