"""How long computations report to whoever runs them."""

from collections.abc import Callable
from typing import Any

State = dict[str, Any]  # tensors, numbers, lists and dicts: what torch.load accepts with weights_only


class Monitor:
    """This one listens to nothing and keeps nothing. The queue's worker overrides it."""

    def advance(self, done: int, total: int) -> None:
        """`done` of `total` equal steps are finished."""

    def log(self, message: str) -> None:
        """A line for the job's log."""

    def offer(self, state: Callable[[], State]) -> None:
        """The computation could resume from `state()`. It is called only when worth saving."""

    def resume(self) -> State | None:
        """The state that an interrupted attempt saved last."""
        return None
