"""What the commands of studies share: an open Lab, and the options that choose among results."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from fsl_tui.cli.common import set_parameters
from fsl_tui.study.lab import Lab


def with_lab(function: Callable[..., None]) -> Callable[..., None]:
    """Open the workspace for a command, and pass it as the parameter `lab`."""

    @functools.wraps(function)
    def run(workspace: str | None, **values: Any) -> None:
        with Lab(workspace) as lab:
            function(lab=lab, **values)

    parameters = inspect.signature(function).parameters.values()
    set_parameters(run, [p.replace(name="workspace") if p.name == "lab" else p for p in parameters])
    return run
