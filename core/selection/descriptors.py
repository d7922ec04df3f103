"""The descriptors by name: their families, what their values mean, and the reasons that they give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean


class Family(StrEnum):
    STATISTICS = "statistics"
    OVERLAP = "overlap"
    DINO_OVERLAP = "dino_overlap"
    COMPACTNESS = "compactness"
    RECONSTRUCTION = "reconstruction"


@dataclass(frozen=True)
class Descriptor:
    family: Family
    high: str
    low: str
    high_is_good: bool = False  # in the plain sense, whatever a calibration makes of it


CATEGORY = "domain"

_DIFFERENCES = {
    "brightness": "brightness",
    "sharpness": "sharpness",
    "colourfulness": "colourfulness",
    "classes": "number of classes",
    "images": "number of images",
    "images_per_class": "images per class",
}
_OVERLAPS = {
    "precision": ("its images fall among the target's", "its images fall outside the target's"),
    "recall": ("the target's images fall among its own", "the target's images fall outside its own"),
    "density": ("it is dense where the target is", "it is sparse where the target is"),
    "coverage": ("it covers much of the target", "it covers little of the target"),
    "authenticity": (
        "few of its images resemble a target image",
        "many of its images resemble a target image",
    ),
    "giqa_qs": ("its images are typical of the target", "its images are untypical of the target"),
    "giqa_ds": ("the target's images are typical of it", "the target's images are untypical of it"),
}
_NOVELTY = "authenticity"  # the one that falls as source and target come closer

DESCRIPTORS = {
    **{
        name: Descriptor(Family.STATISTICS, f"far from the target in {noun}", f"near the target in {noun}")
        for name, noun in _DIFFERENCES.items()
    },
    CATEGORY: Descriptor(Family.STATISTICS, "from another domain", "from the target's domain"),
    **{
        prefix + name: Descriptor(family, seen + high, seen + low, high_is_good=name != _NOVELTY)
        for family, prefix, seen in ((Family.OVERLAP, "", ""), (Family.DINO_OVERLAP, "dino_", "to DINOv2, "))
        for name, (high, low) in _OVERLAPS.items()
    },
    "near_far_ratio": Descriptor(
        Family.COMPACTNESS, "its classes look alike to the target's encoder", "its classes stand apart"
    ),
    "min_distance": Descriptor(Family.COMPACTNESS, "its classes are spread wide", "its classes are tight"),
    "source_accuracy": Descriptor(
        Family.COMPACTNESS,
        "the target's encoder tells its classes apart",
        "its classes are hard for the target's encoder",
        high_is_good=True,
    ),
    "reconstruction": Descriptor(
        Family.RECONSTRUCTION,
        "the target's autoencoder redraws it badly",
        "the target's autoencoder redraws it well",
    ),
}


Values = Mapping[str, float]  # by descriptor

_MOST_REASONS = 2


def reasons(parts: Sequence[Values], values: Sequence[Values]) -> list[str]:
    """Say why each candidate got its score. Its `parts` add up to that, and `values` are its descriptors."""
    return list(map(_in_words, _from_the_mean(parts), _from_the_mean(values)))


def _from_the_mean(candidates: Sequence[Values]) -> list[Values]:
    means = {name: fmean(values[name] for values in candidates) for name in candidates[0]}
    return [{name: values[name] - mean for name, mean in means.items()} for values in candidates]


def _in_words(pulls: Values, values: Values) -> str:
    """Name what moves a score most. Only a good trait is given as "for", and only a bad one as "against".

    A calibration can weigh a descriptor the other way, often to offset a similar one. That explains little,
    so it is mentioned only where nothing moves the score more.
    """
    moving = sorted((name for name in pulls if abs(pulls[name]) > 1e-12), key=lambda name: -abs(pulls[name]))
    words = []
    for name in moving:
        descriptor, up, high = DESCRIPTORS[name], pulls[name] > 0, values[name] > 0
        meaning = descriptor.high if high else descriptor.low
        if up == (high == descriptor.high_is_good):
            words.append(f"{'for' if up else 'against'}: {meaning}")
        elif name == moving[0]:
            words.append(f"marked {'up' if up else 'down'} although {meaning}")
    return "; ".join(words[:_MOST_REASONS]) or "nothing sets it apart from the other candidates"
