"""What a supervisor and its workers send to each other: an assignment one way, and events the other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fsl_tui.core.specs.outcomes import Outcome


@dataclass(frozen=True)
class Assignment:
    """A job for a worker to run."""

    spec: str  # as JSON
    device: str
    root: str  # the folder with the datasets and checkpoints
    awaited: bool = False  # whether another job needs this one
    float32: bool = False  # even on hardware that has bfloat16
    confined: bool = False  # whether the worker sees no GPU but `device`, and so knows it as cuda:0


@dataclass(frozen=True)
class Ready:
    """The worker has started, and can take a job."""

    devices: Sequence[str]  # those that it sees and can use, the best first
    troubles: Sequence[str] = ()  # why it can't use the other GPUs that it sees


@dataclass(frozen=True)
class Advanced:
    fraction: float  # of the job that is done


@dataclass(frozen=True)
class ProgressSaved:
    """The job has written the file from which it can resume."""


@dataclass(frozen=True)
class Logged:
    message: str


@dataclass(frozen=True)
class Finished:
    outcome: Outcome


@dataclass(frozen=True)
class Failed:
    cause: str
    lost: str | None = None  # the key of a finished job whose file is missing or unreadable
    fatal: bool = False  # the worker can take no other job


@dataclass(frozen=True)
class Died:
    """The worker is gone. Its parent reports this."""

    cause: str
    was_killed: bool = False  # from outside, which may not happen again


Event = Ready | Advanced | ProgressSaved | Logged | Finished | Failed | Died
Emit = Callable[[Event], object]
