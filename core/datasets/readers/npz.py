# forward-module: fsl_tui.core.datasets.readers.arrays
# ruff: noqa
# fmt: off
import importlib, sys, typing
if typing.TYPE_CHECKING:
    from fsl_tui.core.datasets.readers.arrays import *
else:
    sys.modules[__name__] = importlib.import_module("fsl_tui.core.datasets.readers.arrays")
