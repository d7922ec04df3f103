# forward-module: fsl_tui.study.advice.measuring
# ruff: noqa
# fmt: off
import importlib, sys, typing
if typing.TYPE_CHECKING:
    from fsl_tui.study.advice.measuring import *
else:
    sys.modules[__name__] = importlib.import_module("fsl_tui.study.advice.measuring")
