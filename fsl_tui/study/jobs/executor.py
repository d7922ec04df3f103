"""What the supervisor asks of whatever runs its jobs."""

from dataclasses import dataclass
from typing import Protocol

from fsl_tui.storage.queue import Claim
from fsl_tui.study.jobs.messages import Event, Task


@dataclass(frozen=True)
class Vacancy:
    """A worker with nothing to do: its device, and the values of --device that it serves."""

    device: str
    serves: frozenset[str]
    troubles: tuple[str, ...] = ()  # why GPUs can't be used


class CannotStart(RuntimeError):
    """Workers fail before they can take a job."""


class Executor(Protocol):
    def served(self) -> frozenset[str] | None:
        """Every value of --device that some worker serves, or None while that isn't known."""

    def vacancies(self) -> list[Vacancy]: ...

    def start(self, claim: Claim, task: Task) -> None: ...

    def stop(self, claim: Claim) -> None:
        """End the job now. No more of its events arrive."""

    def events(self, timeout: float) -> list[tuple[Claim, Event]]:
        """What has happened to started jobs, after waiting up to `timeout` seconds for something."""

    def close(self) -> None: ...


def serves(device: str, best_kind: str) -> frozenset[str]:
    """Jobs for --device auto go to the best kind of device alone."""
    kind = device.partition(":")[0]
    return frozenset([kind, "auto"] if kind == best_kind else [kind])
