# forward-module: fsl_tui.storage.db.dataset_store
# ruff: noqa
# fmt: off
import importlib, sys, typing
if typing.TYPE_CHECKING:
    from fsl_tui.storage.db.dataset_store import *
else:
    sys.modules[__name__] = importlib.import_module("fsl_tui.storage.db.dataset_store")
