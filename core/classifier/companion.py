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
    """Return whether a file is a companion, even a damaged one. Only the start of its header is read."""
    with path.open("rb") as file:
        return _KEY.encode() in file.read(100)


def save(model: Model, path: Path) -> None:
    examples = model.require_named_examples()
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
    expected = path_for(model)
    for path in (expected, *expected.parent.glob(f"*{ENDING}")):
        if version in history_in(path):
            with suppress(*_UNREADABLE):
                return _fill_in(examples, path)
    state = "is damaged, or belongs to another model" if os.path.lexists(expected) else "is missing"
    return replace(examples, why_unnamed=f"its companion file {expected} {state}")


def _fill_in(examples: Examples, path: Path) -> Examples:
    """Add the names, groups and thumbnails. An example that a later update dropped stays without them."""
    with safe_open(path, "pt") as file:
        header, stored = _Header.model_validate_json(file.metadata()[_KEY]), file.get_tensor("thumbnails")
    if header.sha256 != header.checksum(stored):
        raise ValueError
    places = {entry[0]: place for place, entry in enumerate(header.examples)}
    records, thumbnails = list(examples.records), torch.zeros_like(examples.thumbnails)
    for number, record in enumerate(records):
        if (place := places.get(record.fingerprint)) is not None:
            _, name, group = header.examples[place]
            records[number] = record.model_copy(update={"name": name, "group": group})
            thumbnails[number] = stored[place]
    return replace(examples, records=records, thumbnails=thumbnails)
