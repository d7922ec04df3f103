# forward-module: fsl_tui.core.classifier.active_learning
# ruff: noqa
# fmt: off
import importlib, sys, typing
if typing.TYPE_CHECKING:
    from fsl_tui.core.classifier.active_learning import *
else:
    sys.modules[__name__] = importlib.import_module("fsl_tui.core.classifier.active_learning")
