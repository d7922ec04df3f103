"""The names of classes, as SigLIP 2 reads them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import torch
from torch import Tensor

from fsl_tui.classify.embeddings import Embeddings
from fsl_tui.core.classifier.members import Member
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Notify
from fsl_tui.core.networks import hub
from fsl_tui.core.networks.siglip2 import TOKENIZER, TextTower

_WORD = re.compile(r"\b[a-z]{3,}\b|[^\W\d\x00-\x7f]", re.IGNORECASE)
_BETWEEN_WORDS = re.compile(r"[\s_/-]+|(?<=[a-z])(?=[A-Z])")
_tower = lru_cache(maxsize=1)(TextTower)  # loaded only for a name that is new


@dataclass(frozen=True)
class NameReader:
    member: Member
    folder: Callable[[], Path]  # of its published files. It is asked for only if a name is new

    def read(self, classes: Sequence[object], embeddings: Embeddings, notify: Notify) -> Tensor | None:
        """(classes, dimensions). None unless most names hold a word."""
        texts = [_BETWEEN_WORDS.sub(" ", own).strip() if isinstance(own, str) else "" for own in classes]
        if 2 * sum(bool(_WORD.search(text)) for text in texts) <= len(texts):
            return None
        try:
            tokenizer = self._tokenizer()
        except InputError as error:
            notify(f"Continuing without the names of the classes, which need {TOKENIZER}: {error}")
            return None

        folder = cache(self.folder)

        def encode(prompt: str) -> Tensor:
            return _tower(folder(), tokenizer, self.member.compute)(prompt)

        prompts = (f"this is a photo of {text}." for text in texts)
        return torch.stack([embeddings.of_text(self.member.key, own, encode) for own in prompts]).float()

    def _tokenizer(self) -> Path:
        network = self.member.spec.network
        assert network and network.repository
        return hub.download_whole(network.repository, TOKENIZER, network.revision)
