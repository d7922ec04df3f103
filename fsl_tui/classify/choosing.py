# temporary: until callers use ensemble.build_ensemble
from typing import Any

from fsl_tui.classify.ensemble import build_ensemble


class Chosen:
    def __init__(self, lab: Any, choice: Any, feedback: Any) -> None:
        self.ensemble = build_ensemble(lab.files, choice, feedback)
