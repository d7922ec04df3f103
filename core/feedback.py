"""How long operations talk to whoever started them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fsl_tui.core.datasets.importing import Progress, unwatched

if TYPE_CHECKING:
    from fsl_tui.study.lab import Wait  # it brings the database, which `predict` does without

Notify = Callable[[str], None]


@dataclass(frozen=True)
class Feedback:
    wait: "Wait"  # for queued jobs: Lab.wait, or something that shows them meanwhile
    notify: Notify = lambda _: None  # takes the notes that a command prints
    progress: Progress = unwatched  # of work in this process
