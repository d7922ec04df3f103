# temporary: until callers use fit.Fitter
from typing import Any

from fsl_tui.classify.fit import Fitter
from fsl_tui.storage.workspace import Files


class Gatherer:
    def __init__(self, ensemble: Any, embeddings: Any, feedback: Any) -> None:
        fitter = Fitter(Files.locate(), ensemble, feedback)
        fitter._cache = embeddings
        self.examples = fitter.embed_examples
