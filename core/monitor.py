"""The interface through which a long computation reports its progress, and saves it."""

from collections.abc import Callable
from typing import Any

State = dict[str, Any]  # tensors, numbers, lists and dicts: what torch.load accepts with weights_only


class Monitor:
    """A monitor that ignores everything. The queue's worker has a subclass."""

    def advance(self, done: int, total: int) -> None:
        """Report that `done` of `total` equal steps are finished."""

    def log(self, message: str) -> None:
        """Add a line to the job's log."""

    def offer(self, state: Callable[[], State]) -> None:
        """Offer a point to resume from. The monitor calls `state` only if it decides to save."""

    def resume(self) -> State | None:
        """Return the state that an interrupted attempt saved last, if there is one."""
        return None
