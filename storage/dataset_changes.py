# ruff: noqa
# fmt: off
from fsl_tui.storage.db.datasets import cancel_orphans as cancel_orphans  # forward
from fsl_tui.storage.db.datasets import rename_runs as rename_runs  # forward
from fsl_tui.storage.db.datasets import has_hash as _is_old_name_; is_old_name = _is_old_name_  # forward
from fsl_tui.core.datasets.dataset import Dataset  # forward
def old_name(dataset: Dataset) -> str: return f"{dataset.name}@{dataset.info.content[:8]}"  # forward
