"""What the names of folders say of their images, beyond their class."""

import re
from collections.abc import Collection
from functools import lru_cache

from fsl_tui.core.datasets.given_splits import part_named
from fsl_tui.core.datasets.sort_record import UNKNOWN, UNSURE

_FILLERS = "images?|imgs?|photos?|pictures?|pics?|files?|data|dataset|samples?|frames?|scans?|jpe?gs?|pngs?"
_UNLABELLED = re.compile(
    "(un|not|no|non)(?P<lacks>label|sort|classif|categor|annotat|tag|assign)(l?ed|s|ied|i[sz]ed|ged)?"
    "|to(be)?(label(l?ed)?|sort(ed)?|classif(y|ied)|annotated?|predict(ed)?|do)"
    "|(single|seg)pred(iction)?|predict(ions?)?|inference|unsup"
)
_EVERYTHING = re.compile("all(classes)?|everything|combined|merged|mixed|full|total|complete")
_STORAGE = re.compile(
    f"{_FILLERS}|raw|originals?|parts?|batch(es)?|shards?|chunks?|folders?|dirs?|vol(ume)?s?|sets?|uploads?"
    "|exports?|downloads?|media|dcim|canon|nikon|apple|cam(era)?s?|sites?|days?|weeks?|sessions?|runs?|disks?"
    "|plates?|slides?|patients?|cases?|stud(y|ies)|trips?|visits?|rolls?|cards?"
)
_CODE = re.compile(r"(?i)[a-z]{0,2}[\d_.-]+|[\da-f-]+")
_DATE = re.compile(r"(19|20)\d\d([-_. ]?\d\d){0,2}")


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """In lower case, without numbers: `SegmentationClass_2` has two."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return tuple(re.findall(r"[^\W\d_]+", spaced.casefold()))


def telling_words(name: str) -> tuple[str, ...]:
    """Those that say more than that there are images, or which part they are."""
    return tuple(word for word in words(name) if not re.fullmatch(_FILLERS, word) and not part_named(word))


@lru_cache(maxsize=4096)
def means_unlabelled(name: str) -> bool:
    return name in (UNSURE, UNKNOWN) or _UNLABELLED.fullmatch("".join(telling_words(name))) is not None


def has_opposite(name: str, classes: Collection[str]) -> bool:
    """Beside `crooked_label`, `no_label` is a class of bottles."""
    found = _UNLABELLED.fullmatch("".join(telling_words(name)))
    lacks = found["lacks"] if found else None
    return lacks is not None and any(word.startswith(lacks) for other in classes for word in words(other))


def means_everything(name: str) -> bool:
    """By its name alone, which isn't enough: ALL is also a leukaemia."""
    return _EVERYTHING.fullmatch("".join(telling_words(name))) is not None


def is_storage(name: str) -> bool:
    """`images_part_1`, `100CANON` and `2024-05-01` say where images are kept, not what they show."""
    if _DATE.fullmatch(name):
        return True
    return any(map(_STORAGE.fullmatch, words(name)))


def are_codes(classes: Collection[str]) -> bool:
    """Numbers, hashes and the like, which may be classes or mere places."""
    names = [name for label in classes for name in label.split("/")]
    return all(map(_CODE.fullmatch, names)) and any(character.isdigit() for character in "".join(names))


def only_store(classes: Collection[str]) -> bool:
    return all(is_storage(name) or part_named(name) for label in classes for name in label.split("/"))
