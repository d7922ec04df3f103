# forward-module: fsl_tui.core.engine.evaluation
# ruff: noqa
# fmt: off
import importlib, sys, typing
if typing.TYPE_CHECKING:
    from fsl_tui.core.engine.evaluation import *
else:
    sys.modules[__name__] = importlib.import_module("fsl_tui.core.engine.evaluation")
