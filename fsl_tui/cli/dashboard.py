"""Open the dashboard, for `demo` and for `fsl-tui` without a command."""

import typer

from fsl_tui.cli.output import say
from fsl_tui.core.quantities import count
from fsl_tui.storage.db.tables import PENDING
from fsl_tui.study.lab import Lab


def open_dashboard(lab: Lab) -> None:
    """Run the dashboard until the user quits, and then say what work continues."""
    from fsl_tui.tui.app import Dashboard  # Textual takes a while to import

    dashboard = Dashboard(lab)
    dashboard.run()
    counts = lab.queue.counts()
    if pending := sum(counts[state] for state in PENDING):
        say(f"The work continues in the background: {count(pending, 'job')} left. `fsl-tui status` shows it.")
    if dashboard.return_code:
        raise typer.Exit(dashboard.return_code)
