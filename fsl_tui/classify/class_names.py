"""Embed the names of classes with SigLIP 2, which gives a first guess at each class."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

import torch
from torch import Tensor

from fsl_tui.core.classifier.members import Ensemble, MemberKind
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Feedback
from fsl_tui.core.networks import hub
from fsl_tui.core.networks.feature_cache import FeatureCache, cache_name
from fsl_tui.core.networks.siglip2 import TOKENIZER, Siglip2Text
from fsl_tui.storage.workspace import Files

_WORD = re.compile(r"\b[a-z]{3,}\b|[^\W\d\x00-\x7f]", re.IGNORECASE)
_BETWEEN_WORDS = re.compile(r"[\s_/-]+|(?<=[a-z])(?=[A-Z])")
_text_network = lru_cache(maxsize=1)(Siglip2Text)


@torch.no_grad()
def embed_class_names(
    files: Files, ensemble: Ensemble, classes: Sequence[object], feedback: Feedback
) -> Tensor | None:
    """Return (classes, dimensions), or None unless SigLIP 2 is a member and most names hold a word."""
    member = next((member for member in ensemble.members if member.spec.kind is MemberKind.SIGLIP2), None)
    if member is None or (network := member.spec.network) is None:
        return None
    texts = [_BETWEEN_WORDS.sub(" ", name).strip() if isinstance(name, str) else "" for name in classes]
    if 2 * sum(bool(_WORD.search(text)) for text in texts) <= len(texts):
        return None
    try:
        tokenizer = hub.download_whole(str(network.repository), TOKENIZER, network.revision)
    except InputError as error:
        feedback.notify(f"Continuing without the names of the classes, which need {TOKENIZER}: {error}")
        return None

    # Checking and loading the weights takes seconds, so it is done only for a name that isn't cached.
    folder = cache(lambda: hub.fetch(network, files.weights))
    features, vectors = FeatureCache(files.embeddings), []
    for prompt in (f"this is a photo of {text}." for text in texts):
        if not (entry := features.read(member.key, cache_name(prompt))):
            entry = {"": _text_network(folder(), tokenizer, member.compute)(prompt).cpu().numpy()}
            features.write(member.key, cache_name(prompt), entry)
        vectors.append(torch.from_numpy(entry[""]))
    return torch.stack(vectors).float()
