"""The `pause` command."""

from fsl_tui.cli.output import say
from fsl_tui.cli.study.common import with_lab
from fsl_tui.study.lab import Lab
from fsl_tui.study.queue_control import PAUSED


@with_lab
def pause(lab: Lab) -> None:
    """Stop all jobs until `fsl-tui resume`. Their saved progress is kept."""
    lab.pause()
    say(PAUSED)
