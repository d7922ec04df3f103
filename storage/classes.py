# ruff: noqa
# fmt: off
from fsl_tui.storage.db.datasets import infos as infos  # forward
from fsl_tui.storage.db.datasets import record_splits as record_splits  # forward
