"""Class-disjoint splits (section 4.1), and the episodes that they make possible (footnote 5).

- Classes are split, never images. A split that came with the data is kept. Otherwise each seed draws a fifth
  of the classes for testing, and at least five.
- A source gives only its training classes, so one checkpoint serves ID-PT and OOD-PT.
- A dataset with under ten classes isn't split. It can be a target or another target's source, but has no
  ID-PT.
- A class is usable if it has one image more than the shots. A run with fewer usable classes than ways is
  infeasible. In a target, the versions of one image count as one.
- Validation classes are trained on, unless the protocol is `standard`. They are those that came with the
  data, or the published ones of CIFAR-FS and miniImageNet. Without any, each seed draws a fifth of the
  training classes, and at least five.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fsl_tui.core.datasets.dataset import Dataset, DatasetInfo, ImageSet
from fsl_tui.core.quantities import count
from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.specs.jobs import TargetEpisodes

MIN_CLASSES_TO_SPLIT = 10
MIN_TEST_CLASSES = 5
_MOST_NAMED = 3


@dataclass(frozen=True)
class Split:
    """Class numbers. A dataset that isn't split has all of them on both sides, so it has no ID-PT."""

    train: Indices
    test: Indices


def is_split(info: DatasetInfo) -> bool:
    return len(info.class_names) >= MIN_CLASSES_TO_SPLIT


def class_split(info: DatasetInfo, seed: int) -> Split:
    """Return the split that came with the data, or else draw a fifth of the classes by the seed."""
    classes = np.arange(len(info.class_names))
    if not is_split(info):
        return Split(classes, classes)
    if info.test_classes is not None:
        test = np.array(info.test_classes, dtype=np.int64)
    else:
        lots = Stream.named("split", seed, *info.class_names).bits([0], classes.shape)[0]
        test = np.sort(np.argsort(lots)[: max(math.ceil(len(classes) / 5), MIN_TEST_CLASSES)])
    return Split(np.setdiff1d(classes, test), test)


def validation_classes(dataset: Dataset, seed: int) -> tuple[int, ...]:
    """Return the validation classes that came with the data, or else draw a fifth of the training side."""
    names, train = dataset.info.class_names, class_split(dataset.info, seed).train
    if given := set(dataset.provenance.validation_classes or ()):
        return tuple(number for number in train.tolist() if names[number] in given)
    lots = Stream.named("validation", seed, *names).bits([0], train.shape)[0]
    return tuple(sorted(train[np.argsort(lots)[: max(math.ceil(len(train) / 5), MIN_TEST_CLASSES)]].tolist()))


def training_classes(info: DatasetInfo, seed: int, held_out: Sequence[int] = ()) -> Indices:
    return np.setdiff1d(class_split(info, seed).train, np.array(held_out, dtype=np.int64))


def episode_classes(info: DatasetInfo, spec: TargetEpisodes) -> Indices:
    held_out = spec.validation_classes
    return class_split(info, spec.seed).test if held_out is None else np.array(held_out, dtype=np.int64)


def training_images(data: ImageSet, seed: int, held_out: Sequence[int] = ()) -> Indices:
    """Return the images that label-free pre-training may use. Labels only keep the other classes out."""
    if not is_split(data.info):
        return np.arange(len(data.labels))
    return np.flatnonzero(np.isin(data.labels, training_classes(data.info, seed, held_out)))


def count_training_images(info: DatasetInfo, seed: int, held_out: Sequence[int] = ()) -> int:
    if not is_split(info):
        return info.n_images
    return sum(info.class_sizes[number] for number in training_classes(info, seed, held_out))


def why_no_validation(
    dataset: Dataset, seed: int, way: int, shot: int, as_target: bool = False
) -> str | None:
    if not is_split(dataset.info):
        return (
            f"{dataset.name} has under {MIN_CLASSES_TO_SPLIT} labelled classes, so it has none to spare for "
            "validation, which --protocol standard needs."
        )
    if dataset.info.test_classes is not None and dataset.provenance.validation_classes is None:
        return (
            f"{dataset.name} was added before validation classes were recorded. Repeat its `data add` "
            "command, or `data get` with --replace. Its results stay."
        )
    classes = np.array(validation_classes(dataset, seed), dtype=np.int64)
    sizes = dataset.info.distinct_sizes if as_target else dataset.info.class_sizes
    return _too_few(dataset, classes, "validation class", "dataset", way, shot, 1, sizes)


def why_no_test_episodes(target: Dataset, seed: int, way: int, shot: int) -> str | None:
    classes = class_split(target.info, seed).test
    return _too_few(target, classes, "test class", "target", way, shot, 1, target.info.distinct_sizes)


def why_no_training_episodes(
    source: Dataset, seed: int, way: int, shot: int, queries: int, held_out: Sequence[int] = ()
) -> str | None:
    if not source.info.class_names:
        return f"{source.name} has no labels to pre-train on. Use --strategy uiaug, uckm or contrastive."
    classes = training_classes(source.info, seed, held_out)
    if held_out and len(classes) < way:
        return (
            f"{source.name} has {count(len(classes) + len(held_out), 'training class')}, and "
            f"--protocol standard keeps {len(held_out)} of them for validation. That leaves too few for "
            f"{way}-way training. Use another source."
        )
    return _too_few(source, classes, "training class", "source", way, shot, queries, source.info.class_sizes)


def why_no_in_domain(target: Dataset) -> str | None:
    if is_split(target.info):
        return None
    return (
        f"{target.name} has {count(len(target.info.class_names), 'class')}, and a dataset with under "
        f"{MIN_CLASSES_TO_SPLIT} isn't split, so none is left for in-domain pre-training."
    )


def _too_few(
    dataset: Dataset,
    classes: Indices,
    noun: str,
    role: str,
    way: int,
    shot: int,
    queries: int,
    class_sizes: Sequence[int],
) -> str | None:
    """Return why these classes can't make such episodes, with the way out, or None if they can."""
    if not dataset.info.class_names:
        return f"{dataset.name} has no labels, so it has no {noun}es. Use another {role}."
    if len(classes) < way:
        remedy = f"Use --way {len(classes)}, or another" if len(classes) >= 2 else "Use another"
        return (
            f"{dataset.name} has {count(len(classes), noun)}, too few for {way}-way episodes. "
            f"{remedy} {role}."
        )
    sizes = np.sort(np.array(class_sizes)[classes])
    usable = int((sizes >= shot + queries).sum())
    if usable >= way:
        return None
    most = int(sizes[-way]) - queries
    remedy = f"Use --shot {most}, or another" if most >= 1 else "Use another"
    small = _too_small(dataset.info, classes, shot + queries, class_sizes)
    return (
        f"{dataset.name} has {count(usable, noun)} with at least {shot + queries} images, too few for "
        f"{way}-way {shot}-shot episodes. {small} {remedy} {role}."
    )


def _too_small(info: DatasetInfo, classes: Indices, least: int, sizes: Sequence[int]) -> str:
    """Name the classes that are too small. The largest come first, as they lack the fewest images."""

    def size(number: int) -> str:
        images, stored = count(sizes[number], "image"), info.class_sizes[number]
        return images if stored == sizes[number] else f"{stored:,} versions of {images}"

    small = sorted((n for n in classes if sizes[n] < least), key=lambda n: -sizes[n])
    named = [f"{info.class_names[n]} ({size(n)})" for n in small[:_MOST_NAMED]]
    more = f" and {len(small) - _MOST_NAMED:,} more" if len(small) > _MOST_NAMED else ""
    return f"Too small: {', '.join(named)}{more}."
