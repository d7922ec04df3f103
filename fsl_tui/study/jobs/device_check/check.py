from fsl_tui.study.doctor.device_check import check_device as check  # forward

__all__ = ["check"]  # forward
