"""Load any published network as a backbone."""

from collections.abc import Callable

from fsl_tui.core.engine.memory import raise_if_out_of_memory
from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.extras import why_no_dino


def use_dino(wanted: bool | None, notify: Callable[[str], None]) -> bool:
    """True insists, False declines, and None takes it if it can be had."""
    if wanted is False:
        return False
    reason = why_no_dino()
    if reason is None:
        from fsl_tui.core.networks.dinov2 import load_weights  # seconds of imports

        try:
            load_weights()
        except JobError as error:
            raise_if_out_of_memory(error)
            reason = str(error)
    if reason and wanted:
        raise InputError(reason)
    if reason:
        notify(f"Continuing without DINOv2, which is much better on photographs. {reason}")
    return reason is None
