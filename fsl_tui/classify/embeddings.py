"""TEMPORARY: use core.networks.feature_cache.FeatureCache."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from fsl_tui.core.classifier.features import Features
from fsl_tui.core.classifier.members import Ensemble, Square
from fsl_tui.core.networks.feature_cache import FeatureCache, cache_name


class Embeddings(FeatureCache):
    def batches(self, ensemble: Ensemble, squares: Iterable[Square], keep: bool = True) -> Iterator[Features]:
        return ensemble.batches(squares, self, keep)

    def stored(self, key: str, name: str) -> dict[str, Tensor] | None:
        arrays = self.read(key, cache_name(name))
        return {label: torch.from_numpy(values) for label, values in arrays.items()} if arrays else None

    def store(self, key: str, name: str, tensors: dict[str, Tensor]) -> None:
        self.write(key, cache_name(name), {label: values.numpy() for label, values in tensors.items()})
