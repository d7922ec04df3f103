"""The images that a model may be trained on, if it is to be compared with ours."""

from dataclasses import dataclass

import numpy as np

from fsl_tui.core.datasets import splits
from fsl_tui.core.datasets.dataset import Dataset, ImageSet
from fsl_tui.core.errors import InputError
from fsl_tui.core.randomness import Indices
from fsl_tui.storage.dataset_store import DatasetStore
from fsl_tui.study.exchange.episodes.draws import Draw


@dataclass(frozen=True, eq=False)
class TrainingSide:
    """Image numbers. Only the standard protocol holds classes out for validation."""

    train: Indices
    validation: Indices


def checked_source(store: DatasetStore, typed: str, target: Dataset) -> Dataset:
    """As `enqueue` does, this refuses one that would show a model the test classes."""
    source = store.get(store.resolve(typed))
    if source == target:
        reason = splits.why_no_in_domain(target)
    else:
        how = store.overlap(source, target)
        reason = how and f"{how}, so neither is out of the other's domain."
    if reason:
        raise InputError(reason)
    return source


def training_side(source: Dataset, data: ImageSet, draw: Draw) -> TrainingSide:
    setting, held_out = draw.setting, tuple[int, ...]()
    if setting.protocol:
        if reason := splits.why_no_validation(source, draw.seed, setting.n_way, setting.k_shot):
            raise InputError(reason)
        held_out = splits.validation_classes(source, draw.seed)
    return TrainingSide(
        splits.training_images(data, draw.seed, held_out), np.flatnonzero(np.isin(data.labels, held_out))
    )
