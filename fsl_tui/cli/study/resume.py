"""The `resume` command."""

from fsl_tui.cli.output import say
from fsl_tui.cli.study.common import with_lab
from fsl_tui.study.lab import Lab


@with_lab
def resume(lab: Lab) -> None:
    """Continue a paused queue."""
    say("The queue is running again." if lab.queue.paused else "The queue wasn't paused.")
    lab.resume()
