# ruff: noqa
# fmt: off
from fsl_tui.study.studies import StudyContents as _Contents_; Contents = _Contents_  # forward
from fsl_tui.study.studies import StudyListing as StudyListing  # forward
