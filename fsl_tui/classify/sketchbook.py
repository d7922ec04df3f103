# forward-module: fsl_tui.classify.sketch_index
# ruff: noqa
# fmt: off
import importlib, sys, typing
if typing.TYPE_CHECKING:
    from fsl_tui.classify.sketch_index import *
else:
    sys.modules[__name__] = importlib.import_module("fsl_tui.classify.sketch_index")
