# ruff: noqa
# fmt: off
from fsl_tui.storage.db.runs import add as add  # forward
from fsl_tui.storage.db.runs import last_id as last_id  # forward
from fsl_tui.storage.db.runs import NewRun as NewRun  # forward
from fsl_tui.storage.db.runs import run_key as run_key  # forward
from fsl_tui.storage.db.runs import setting_of as setting_of  # forward
from fsl_tui.storage.db.outcomes import store_outcome as store_outcome  # forward
from fsl_tui.storage.db.outcomes import unpack as unpack  # forward
