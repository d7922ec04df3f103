"""The readers, which list a folder's images with their labels. `registry.py` names them all."""

from typing import TYPE_CHECKING  # forward  # isort: skip

if TYPE_CHECKING: from fsl_tui.core.datasets.opening import list_images as list_images, open_dataset as open_dataset; from fsl_tui.core.datasets.readers.options import Hints as Hints  # forward  # noqa  # fmt: skip


def __getattr__(name: str) -> object: return getattr(__import__("fsl_tui.core.datasets." + ("readers.options" if name == "Hints" else "opening"), fromlist=["_"]), name) if name in ("Hints", "list_images", "open_dataset") else object.__getattribute__(object, name)  # forward  # noqa  # fmt: skip
