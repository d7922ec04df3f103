# forward-module: fsl_tui.core.specs.jobs
# ruff: noqa
# fmt: off
import importlib, sys, typing
if typing.TYPE_CHECKING:
    from fsl_tui.core.specs.jobs import *
else:
    sys.modules[__name__] = importlib.import_module("fsl_tui.core.specs.jobs")
