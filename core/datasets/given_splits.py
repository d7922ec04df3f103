"""Training, validation and test parts that come with a dataset.

Folders, CSV files or values of a `split` column are parts if they are named like `train`, `val`, `test`,
`background`, `evaluation`, `base` or `novel`. If the test part's classes appear in no other part, that split
is kept. Without a test part, the validation part serves as one. Otherwise the parts are merged, and each seed
draws a split.
Class names that differ only in letter case between parts are different classes, and get a note.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from enum import Enum
from functools import lru_cache

from fsl_tui.core.datasets.items import Found
from fsl_tui.core.quantities import count


class Part(Enum):
    TRAIN = "train|training|background"
    VALIDATION = "val|valid|validation|dev|eval"
    TEST = "test|testing|evaluation"


@lru_cache(maxsize=4096)
def part_named(name: str) -> Part | None:
    """The part that a folder or file stands for: `Train`, `images_background`, `val2017`, `test_labels`."""
    words = re.findall(r"[^\W\d_]+", unicodedata.normalize("NFKC", name).lower())
    if alone := re.fullmatch(
        "(base|novel)(set|class(es)?|images)?", "".join(words)
    ):  # common words otherwise
        return Part.TRAIN if alone[1] == "base" else Part.TEST
    return next((p for p in Part for word in words if re.fullmatch(f"({p.value})(set|data)?", word)), None)


def with_parts(found: Found, classes: Mapping[str, set[str]]) -> Found:
    """`classes` has each part's, by the part's name. Without a test part, validation stands in for it."""
    if len(classes) < 2:
        return found
    kinds = {name: part_named(name) for name in classes}
    held_out = Part.TEST if Part.TEST in kinds.values() else Part.VALIDATION
    test = {label for name in classes if kinds[name] is held_out for label in classes[name]}
    training = {label for name in classes if kinds[name] is not held_out for label in classes[name]}
    parts = f"{found.description}, in the parts {', '.join(sorted(filter(None, classes)))}"
    notes = list(found.notes)
    if twins := _case_twins(classes):
        notes.append(
            f"The parts have class names that differ only in letter case, such as {' and '.join(twins)}. "
            "They count as different classes: if they are one, spell them alike."
        )
    if test and training and not test & training:
        if len(test) == 1:
            notes.append(f"The only test class is {min(test)}. If that means no label, leave its part out.")
        trained = {label for name in classes if kinds[name] is Part.TRAIN for label in classes[name]}
        apart = {
            label for name in classes if kinds[name] is Part.VALIDATION for label in classes[name]
        } - test
        found = replace(found, test_classes=test, validation_classes=set() if apart & trained else apart)
        return replace(found, description=f"{parts}, whose classes differ", notes=notes)
    if test - training and test & training:
        shared = test & training
        notes.append(
            f"The parts aren't kept as a split, since they share {count(len(shared), 'class')}, "
            f"such as {min(shared)}."
        )
    return replace(found, description=f"{parts}, pooled", notes=notes)


def _case_twins(classes: Mapping[str, set[str]]) -> list[str]:
    """The spellings of a name that parts spell differently. A part with both a and A means them."""
    spellings = defaultdict[str, set[str]](set)
    for label in set().union(*classes.values()):
        spellings[label.casefold()].add(label)
    twins = (names for names in spellings.values() if not any(names <= own for own in classes.values()))
    return min(map(sorted, twins), default=[])
