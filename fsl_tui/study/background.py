"""The process that works through a workspace's queue in the background. `Launcher` starts it."""

import sys
from pathlib import Path

from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs.executor import LocalExecutor
from fsl_tui.study.jobs.supervisor import supervise
from fsl_tui.study.race import steer

if __name__ == "__main__":
    supervise(Files(Path(sys.argv[1])), LocalExecutor, lambda _: None, steer, stay=False, background=True)
