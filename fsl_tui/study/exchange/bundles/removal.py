# ruff: noqa
from fsl_tui.study.studies import Removal as Removal  # forward
