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

from fsl_tui.core.datasets.items import ImageListing
from fsl_tui.core.quantities import count


class Part(Enum):
    TRAIN = "train|training|background"
    VALIDATION = "val|valid|validation|dev|eval"
    TEST = "test|testing|evaluation"


@lru_cache(maxsize=4096)
def part_named(name: str) -> Part | None:
    """Return the part that a name stands for, such as `Train`, `images_background` or `val2017`."""
    words = re.findall(r"[^\W\d_]+", unicodedata.normalize("NFKC", name).lower())
    # These are common words, so they count only when they stand alone.
    if alone := re.fullmatch("(base|novel)(set|class(es)?|images)?", "".join(words)):
        return Part.TRAIN if alone[1] == "base" else Part.TEST
    return next((p for p in Part for word in words if re.fullmatch(f"({p.value})(set|data)?", word)), None)


def with_parts(listing: ImageListing, classes: Mapping[str, set[str]]) -> ImageListing:
    """Record the split that the parts make, or that they are pooled. `classes` has each part's."""
    if len(classes) < 2:
        return listing
    kinds = {name: part_named(name) for name in classes}
    held_out = Part.TEST if Part.TEST in kinds.values() else Part.VALIDATION

    def classes_in(*parts: Part | None) -> set[str]:
        return {label for name in classes if kinds[name] in parts for label in classes[name]}

    test, training = classes_in(held_out), classes_in(*{*Part, None} - {held_out})
    parts = f"{listing.description}, in the parts {', '.join(sorted(filter(None, classes)))}"
    notes = list(listing.notes)
    if twins := _case_twins(classes):
        notes.append(
            f"The parts have class names that differ only in letter case, such as {' and '.join(twins)}. "
            "They count as different classes: if they are one, spell them alike."
        )
    if test and training and not test & training:
        if len(test) == 1:
            notes.append(f"The only test class is {min(test)}. If that means no label, leave its part out.")
        validation = classes_in(Part.VALIDATION) - test
        if validation & classes_in(Part.TRAIN):
            validation = set()
        listing = replace(listing, test_classes=test, validation_classes=validation)
        return replace(listing, description=f"{parts}, whose classes differ", notes=notes)
    if test - training and test & training:
        shared = test & training
        notes.append(
            f"The parts aren't kept as a split, since they share {count(len(shared), 'class')}, "
            f"such as {min(shared)}."
        )
    return replace(listing, description=f"{parts}, pooled", notes=notes)


def _case_twins(classes: Mapping[str, set[str]]) -> list[str]:
    """Return the spellings of a class that parts spell differently. A part with both a and A means both."""
    spellings = defaultdict[str, set[str]](set)
    for label in set().union(*classes.values()):
        spellings[label.casefold()].add(label)
    twins = (names for names in spellings.values() if not any(names <= labels for labels in classes.values()))
    return min(map(sorted, twins), default=[])
