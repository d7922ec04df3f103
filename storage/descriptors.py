# ruff: noqa
# fmt: off
from fsl_tui.storage.db.runs import add_descriptions as _add_; add = _add_  # forward
from fsl_tui.storage.db.outcomes import read_descriptors as _read_; read = _read_  # forward
from fsl_tui.storage.db.runs import NewDescription as NewDescription  # forward
