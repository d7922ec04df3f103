# ruff: noqa
# fmt: off
from fsl_tui.storage.dataset_files import is_whole as is_whole  # forward
from fsl_tui.storage.db.integrity import database_faults as database_faults  # forward
