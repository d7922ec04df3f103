"""A folder's name for each label, which is safe on every system and which `fit` reads as one class."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Sequence

from fsl_tui.core.datasets.items import as_label
from fsl_tui.core.datasets.walk import is_ignored

Label = str | int | float | bool  # as a model has them. Its own type would import torch

_MOST_BYTES, _MARK_LENGTH = 120, 8
_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f-\x9f]')
_DEVICE = re.compile(r"(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[\d¹²³]) *(\..*)?", re.IGNORECASE)
_NO_CLASS = re.compile(r"_*(unsure|unknown|unlabell?ed|unsorted)_*", re.IGNORECASE)


def folder_names(classes: Sequence[Label]) -> dict[Label, str]:
    """A label names its own folder if it can. Any other gets what is harmless of it, and its hash.

    Labels that differ only in case all get a hash, as they would share a folder on macOS and Windows.
    """
    spellings = Counter(_folded(str(label)) for label in classes)
    names = {
        label: text if _is_safe(text) and spellings[_folded(text)] == 1 else _marked(label)
        for label in classes
        for text in [str(label)]
    }
    # A model that was fitted on sorted images may have a class that is named like another's folder.
    while twice := {name for name, n in Counter(map(_folded, names.values())).items() if n > 1}:
        names = {
            label: _marked(label, name) if _folded(name) in twice else name for label, name in names.items()
        }
    return names


def shortened(name: str, most_bytes: int) -> str:
    name = name[:most_bytes]
    while len(os.fsencode(name)) > most_bytes:
        name = name[:-1]
    return name


def _is_safe(text: str) -> bool:
    return (
        0 < len(text.encode(errors="replace")) <= _MOST_BYTES
        and text == _encodable(text) == as_label(text)
        and not (text.endswith(".") or is_ignored(text) or _FORBIDDEN.search(text))
        and not (_DEVICE.fullmatch(text) or _NO_CLASS.fullmatch(text))
    )


def _marked(label: Label, taken: str = "") -> str:
    harmless = as_label(re.sub(r"[.~]", "_", _FORBIDDEN.sub("_", _encodable(str(label)))))
    mark = hashlib.sha256(f"{label!a}{taken}".encode()).hexdigest()[:_MARK_LENGTH]
    return f"{shortened(harmless, _MOST_BYTES - _MARK_LENGTH - 1) or '_'}~{mark}"


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _folded(text: str) -> str:
    return as_label(_encodable(text)).upper().casefold()
