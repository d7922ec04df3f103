# ruff: noqa
# fmt: off
from fsl_tui.storage.db.datasets import discard_content as discard_content  # forward
from fsl_tui.storage.db.datasets import keep_versions as keep_versions  # forward
from fsl_tui.storage.db.datasets import register as register  # forward
from fsl_tui.storage.db.datasets import registered as registered  # forward
from fsl_tui.storage.db.datasets import unregister as unregister  # forward
from fsl_tui.storage.dataset_files import flush as flush  # forward
from fsl_tui.storage.dataset_files import install as install  # forward
from fsl_tui.storage.dataset_files import is_lost as is_lost  # forward
from fsl_tui.storage.dataset_files import open_images as open_images  # forward
from fsl_tui.storage.dataset_files import read_report as read_report  # forward
from fsl_tui.storage.dataset_files import report_name as report_name  # forward
from fsl_tui.storage.dataset_files import report_path as report_path  # forward
from fsl_tui.storage.dataset_files import staging as staging  # forward
from fsl_tui.storage.dataset_files import write_content as write_content  # forward
from fsl_tui.storage.files import scratch as scratch  # forward
