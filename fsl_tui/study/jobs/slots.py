"""How many jobs run at once on this machine's CPU."""

import os

from fsl_tui.core.errors import InputError

WORKERS_VARIABLE = "FSL_TUI_WORKERS"
_MOST_WORKERS_UNASKED = 8  # each holds its own copy of torch


def asked_workers() -> int | None:
    """FSL_TUI_WORKERS. Zero means that nothing starts in the background."""
    asked = os.environ.get(WORKERS_VARIABLE, "").strip()
    if asked and not (asked.isdecimal() and int(asked) <= 256):
        raise InputError(f"{WORKERS_VARIABLE} is {asked!r}. Set it to a number from 0 to 256, or unset it.")
    return int(asked) if asked else None


def cpu_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return asked_workers() or min(cores, _MOST_WORKERS_UNASKED)
