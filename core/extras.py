"""Optional dependencies, checked without importing them."""

import os
from importlib.util import find_spec

DINO_MODEL = "facebook/dinov2-small"
DINO_VARIABLE = "FSL_TUI_DINO"


def is_offline() -> bool:
    return os.environ.get("FSL_TUI_OFFLINE", "") not in ("", "0")


def why_no_dino() -> str | None:
    if find_spec("transformers") is None:
        return "DINOv2 needs the dino extra. In a clone of fsl-tui, run: pip install '.[dino]'"
    return None
