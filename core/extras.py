"""What may be absent: optional dependencies, checked without importing them, and the network."""

import os
from importlib.util import find_spec

DINO_MODEL = "facebook/dinov2-small"
DINO_VARIABLE = "FSL_TUI_DINO"
OFFLINE_VARIABLE = "FSL_TUI_OFFLINE"


def is_offline() -> bool:
    return os.environ.get(OFFLINE_VARIABLE, "").strip().lower() not in ("", "0", "false", "no")


def why_no_dino() -> str | None:
    if find_spec("transformers") is None:
        return "DINOv2 needs the dino extra. In a clone of fsl-tui, run: pip install '.[dino]'"
    return None
