"""`fsl-tui doctor`: check a workspace, or compare a device's results with the CPU's."""

from fsl_tui.study.doctor.workspace_check import Diagnosis as Finding  # forward  # isort: skip
from fsl_tui.study.doctor.workspace_check import check_up as check_up  # forward  # isort: skip

__all__ = ["Finding", "check_up"]  # forward
