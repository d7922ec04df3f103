"""A labelling session: from a folder without labels to a saved model. The dashboard's Classify tab draws it.

The networks run in a child process, so only `live_model` imports torch.
"""

from typing import Any  # forward-all


def __getattr__(name: str) -> Any:
    if name == "Labelling":
        from fsl_tui.classify.labelling.live_model import LiveModel

        return LiveModel
    raise AttributeError(name)
