# forward-module: fsl_tui.cli.study.table_options
# ruff: noqa
# fmt: off
import importlib, sys, typing
if typing.TYPE_CHECKING:
    from fsl_tui.cli.study.table_options import *
else:
    sys.modules[__name__] = importlib.import_module("fsl_tui.cli.study.table_options")
