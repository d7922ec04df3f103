"""Features of images and of class names, kept in the workspace by their content."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import Tensor

from fsl_tui.core.classifier.features import Features, FeatureSet
from fsl_tui.core.classifier.members import Ensemble, Member, Square, embedded
from fsl_tui.storage.feature_cache import FeatureCache


class Embeddings:
    """A file for each member and image. One that is missing or damaged is made again."""

    def __init__(self, folder: Path) -> None:
        self._cache = FeatureCache(folder)

    def batches(self, ensemble: Ensemble, squares: Iterable[Square], keep: bool = True) -> Iterator[Features]:
        """As `Ensemble.batches`. Without `keep`, nothing is added to the workspace."""
        for batch in ensemble.in_batches(squares):
            names = [_digest(square.tobytes()) for square in batch]
            yield {
                k: v for member in ensemble.members for k, v in self._of(member, batch, names, keep).items()
            }
        self._cache.trim()  # only now, so that it spares all that these images need

    def of_text(self, key: str, text: str, encode: Callable[[str], Tensor]) -> Tensor:
        if (found := self.stored(key, text)) is None:
            self.store(key, text, found := {"": encode(text)})
        return found[""]

    def stored(self, key: str, name: str) -> dict[str, Tensor] | None:
        return self._read(key, _digest(name.encode(errors="replace")))

    def store(self, key: str, name: str, tensors: dict[str, Tensor]) -> None:
        self._write(key, _digest(name.encode(errors="replace")), tensors)

    def _read(self, key: str, digest: str) -> dict[str, Tensor] | None:
        """A file ends in the digest of the rest, so one that is half written counts as missing."""
        content = self._cache.read(f"{key[:32]}/{digest}")
        return load(content[:-32]) if content[-32:] == _digest(content[:-32]).encode() else None

    def _write(self, key: str, digest: str, tensors: dict[str, Tensor]) -> None:
        content = save({name: values.clone() for name, values in tensors.items()})
        self._cache.write(f"{key[:32]}/{digest}", content + _digest(content).encode())

    def _of(self, member: Member, squares: list[Square], names: list[str], keep: bool) -> Features:
        found = {n: known for n, name in enumerate(names) if (known := self._read(member.key, name))}
        if missing := [n for n in range(len(names)) if n not in found]:
            made = embedded(member, [squares[n] for n in missing])
            for row, n in enumerate(missing):
                found[n] = {key.layer: values[row] for key, values in made.items()}
                if keep:
                    self._write(member.key, names[n], found[n])
        return {
            FeatureSet(member.spec.name, layer): torch.stack([found[n][layer] for n in range(len(names))])
            for layer in sorted(found[0])
        }


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
