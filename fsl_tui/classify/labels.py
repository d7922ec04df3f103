"""Labels as folder names, and which of a model's classes a differently spelt label means."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from fsl_tui.core.datasets.items import as_label
from fsl_tui.core.datasets.walk import is_ignored
from fsl_tui.core.hashing import short_hash

Label = str | int | float | bool  # as in core.classifier.examples, which would import torch

_MOST_BYTES, _HASH_LENGTH = 120, 8
_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f-\x9f]')
_WINDOWS_DEVICE = re.compile(r"(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[\d¹²³]) *(\..*)?", re.IGNORECASE)
_NO_CLASS = re.compile(r"_*(unsure|unknown|unlabell?ed|unsorted)_*", re.IGNORECASE)


def folder_names(classes: Sequence[Label]) -> dict[Label, str]:
    """Return a folder name for each class, which is safe on every system and which `fit` reads as one class.

    It is the label itself where that is safe, and otherwise its harmless part with a hash. Labels
    that differ only in case all get a hash, as they would share a folder on macOS and Windows.
    """
    spellings = Counter(_folded(str(label)) for label in classes)
    names = {
        label: str(label) if _is_safe(str(label)) and spellings[_folded(str(label))] == 1 else _hashed(label)
        for label in classes
    }
    # A model that was fitted on sorted images may have a class that is named like another's folder.
    while clashes := {name for name, n in Counter(map(_folded, names.values())).items() if n > 1}:
        names = {
            label: _hashed(label, name) if _folded(name) in clashes else name for label, name in names.items()
        }
    return names


def shortened(name: str, most_bytes: int) -> str:
    """Cut a file name to at most so many bytes, between two characters."""
    name = name[:most_bytes]
    while len(os.fsencode(name)) > most_bytes:
        name = name[:-1]
    return name


def _is_safe(text: str) -> bool:
    return (
        0 < len(text.encode(errors="replace")) <= _MOST_BYTES
        and text == _encodable(text) == as_label(text)
        and not (text.endswith(".") or is_ignored(text) or _FORBIDDEN.search(text))
        and not (_WINDOWS_DEVICE.fullmatch(text) or _NO_CLASS.fullmatch(text))
    )


def _hashed(label: Label, taken: str = "") -> str:
    """Return a folder name that ends in a hash. Giving a name that is `taken` changes the hash."""
    harmless = as_label(re.sub(r"[.~]", "_", _FORBIDDEN.sub("_", _encodable(str(label)))))
    ending = short_hash(f"{label!a}{taken}", _HASH_LENGTH)
    return f"{shortened(harmless, _MOST_BYTES - _HASH_LENGTH - 1) or '_'}~{ending}"


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _folded(text: str) -> str:
    """Return a spelling that is equal for any two names that some file system takes for the same."""
    return as_label(_encodable(text)).upper().casefold()


def match_labels(labels: Iterable[Label], classes: Sequence[Label]) -> dict[Label, Label]:
    """Return the class of each label that means one.

    A label matches a class as text, as a number, as the name of its sorted folder, or in another case. Case
    tells labels apart where either side has two spellings, as in an alphabet with `a` and `A`.
    """
    given = list(dict.fromkeys(labels))
    exact: dict[Label, Label] = {name: class_ for class_, name in folder_names(classes).items()}
    exact |= {class_: class_ for class_ in classes}
    matches = {label: exact[label] for label in given if label in exact}
    for spell in (_as_text, _as_number, _caseless):
        our_spellings, their_spellings = _group_by(spell, classes), _group_by(spell, given)
        for spelling in our_spellings.keys() & their_spellings.keys() - {None}:
            ours, theirs = our_spellings[spelling], their_spellings[spelling]
            both_text = isinstance(ours[0], str) and isinstance(theirs[0], str)  # then 007 isn't 7
            if len(ours) == len(theirs) == 1 and not (spell is _as_number and both_text):
                matches.setdefault(theirs[0], ours[0])
    return {label: matches[label] for label in given if label in matches}


def _group_by(spell: Callable[[Label], Hashable], labels: Iterable[Label]) -> dict[Hashable, list[Label]]:
    groups = defaultdict[Hashable, list[Label]](list)
    for label in labels:
        groups[spell(label)].append(label)
    return groups


def _as_text(label: Label) -> str:
    return as_label(str(label))


def _as_number(label: Label) -> float | None:
    try:
        return float(label)
    except ValueError:
        return None


def _caseless(label: Label) -> str:
    return _as_text(label).casefold()
