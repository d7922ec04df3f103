# forward-module: fsl_tui.study.jobs.running
# ruff: noqa
# fmt: off
import importlib, sys, typing
if typing.TYPE_CHECKING:
    from fsl_tui.study.jobs.running import *
else:
    sys.modules[__name__] = importlib.import_module("fsl_tui.study.jobs.running")
