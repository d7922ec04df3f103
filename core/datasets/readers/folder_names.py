"""What the names of folders say about their images, beyond their class."""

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
    """Return a name's words in lower case, without numbers. `SegmentationClass_2` has two."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return tuple(re.findall(r"[^\W\d_]+", spaced.casefold()))


def telling_words(name: str) -> tuple[str, ...]:
    """Return the words that say more than that there are images, or which part they are."""
    return tuple(word for word in words(name) if not re.fullmatch(_FILLERS, word) and not part_named(word))


@lru_cache(maxsize=4096)
def means_unlabelled(name: str) -> bool:
    return name in (UNSURE, UNKNOWN) or _UNLABELLED.fullmatch("".join(telling_words(name))) is not None


def has_opposite(name: str, classes: Collection[str]) -> bool:
    """Tell whether a name that says "unlabelled" is a class, as `no_label` is beside `crooked_label`."""
    match = _UNLABELLED.fullmatch("".join(telling_words(name)))
    lacks = match["lacks"] if match else None
    return lacks is not None and any(word.startswith(lacks) for other in classes for word in words(other))


def means_everything(name: str) -> bool:
    """Tell whether a name says "all". That alone proves little, since ALL is also a leukaemia."""
    return _EVERYTHING.fullmatch("".join(telling_words(name))) is not None


def is_storage(name: str) -> bool:
    """Tell whether a name says where images are kept, like `images_part_1`, `100CANON` or `2024-05-01`."""
    if _DATE.fullmatch(name):
        return True
    return any(map(_STORAGE.fullmatch, words(name)))


def are_codes(classes: Collection[str]) -> bool:
    """Tell whether the names are numbers, hashes and the like, which may be classes or mere places."""
    names = [name for label in classes for name in label.split("/")]
    return all(map(_CODE.fullmatch, names)) and any(character.isdigit() for character in "".join(names))


def are_storage(classes: Collection[str]) -> bool:
    """Tell whether all the classes are named like places of storage or parts of a split."""
    return all(is_storage(name) or part_named(name) for label in classes for name in label.split("/"))
