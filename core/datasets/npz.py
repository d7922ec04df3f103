# forward-module: fsl_tui.core.datasets.readers.npz
# ruff: noqa
# fmt: off
import importlib, sys, typing
if typing.TYPE_CHECKING:
    from fsl_tui.core.datasets.readers.npz import *
    from fsl_tui.core.datasets.assemble import Pack as Pack
else:
    sys.modules[__name__] = importlib.import_module("fsl_tui.core.datasets.readers.npz")
