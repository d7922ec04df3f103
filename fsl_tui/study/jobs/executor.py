"""What the supervisor asks of whatever runs its jobs, and the executor that runs them on this machine."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Protocol, TypeVar

from fsl_tui.storage.db.queue import Claim
from fsl_tui.study.jobs.messages import Assignment, Died, Event, Failed, Finished, Ready
from fsl_tui.study.jobs.worker_process import WorkerProcess

T = TypeVar("T")


@dataclass(frozen=True)
class Vacancy:
    """A worker with nothing to do."""

    device: str
    serves: frozenset[str]  # values of --device
    troubles: Sequence[str] = ()  # why GPUs can't be used


class CannotStart(RuntimeError):
    """Workers fail before they can take a job."""


class Executor(Protocol):
    def served(self) -> frozenset[str] | None:
        """Return every value of --device that some worker serves, or None while that isn't known."""

    def vacancies(self) -> list[Vacancy]: ...

    def start(self, claim: Claim, task: Assignment) -> None: ...

    def stop(self, claim: Claim) -> None:
        """End the job now. No more of its events arrive."""

    def events(self, timeout: float) -> list[tuple[Claim, Event]]:
        """Return what has happened to started jobs, after waiting up to `timeout` seconds for something."""

    def close(self) -> None: ...


def serves(device: str, best_kind: str) -> frozenset[str]:
    """Return the values of --device that a device serves. Only the best kind of device serves `auto`."""
    kind = device.partition(":")[0]
    return frozenset([kind, "auto"] if kind == best_kind else [kind])


def arrivals(inbox: SimpleQueue[T], timeout: float) -> Iterator[T]:
    """Yield all that is in the inbox, after waiting up to `timeout` seconds for the first item."""
    with suppress(Empty):
        yield inbox.get(timeout=timeout)
        while True:
            yield inbox.get_nowait()


class _LocalWorker(WorkerProcess):
    def __init__(self, device: str, inbox: "SimpleQueue[tuple[_LocalWorker, Event]]", confined: bool) -> None:
        self.device, self.ready = device, False
        self.claim: Claim | None = None
        super().__init__(lambda event: inbox.put((self, event)), device if confined else None)


class LocalExecutor:
    """Runs jobs in worker processes on this machine: one for each GPU, and `cpu_workers` on the CPU.

    Only a worker can tell which devices there are, since only workers import torch. So the first worker sees
    all GPUs. If there is one, that worker is then replaced by one that sees none.
    """

    def __init__(self, cpu_workers: int) -> None:
        self._inbox = SimpleQueue[tuple[_LocalWorker, Event]]()
        self._workers = [_LocalWorker("cpu", self._inbox, confined=n > 0) for n in range(cpu_workers)]
        self._device_kinds: list[str] = []  # the best first; empty until the first worker has reported
        self._troubles: Sequence[str] = ()

    def served(self) -> frozenset[str] | None:
        return frozenset([*self._device_kinds, "auto"]) if self._device_kinds else None

    def vacancies(self) -> list[Vacancy]:
        if not self._device_kinds:
            return []
        best = self._device_kinds[0]
        return [Vacancy(idle.device, serves(idle.device, best), self._troubles) for idle in self._idle()]

    def start(self, claim: Claim, task: Assignment) -> None:
        worker = next(worker for worker in self._idle() if worker.device == task.device)
        worker.claim = claim
        worker.send(task)

    def stop(self, claim: Claim) -> None:
        for worker in self._workers:
            if worker.claim == claim:
                self._replace(worker)

    def events(self, timeout: float) -> list[tuple[Claim, Event]]:
        events = []
        for worker, event in arrivals(self._inbox, timeout):
            if worker in self._workers:
                if worker.claim:
                    events.append((worker.claim, event))
                self._update(worker, event)
        return events

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()

    def _idle(self) -> list[_LocalWorker]:
        return [worker for worker in self._workers if worker.ready and worker.claim is None]

    def _update(self, worker: _LocalWorker, event: Event) -> None:
        match event:
            case Ready():
                worker.ready = True
                if not worker.confined:
                    self._use_devices(event)
                    if event.troubles or "cuda" in self._device_kinds:
                        self._replace(worker)
            case Failed() if event.fatal or worker.device != "cpu":
                self._replace(worker)  # after some errors a GPU's context can run nothing more
            case Finished() | Failed():
                worker.claim = None
            case Died():
                # Being killed may be chance. Crashing before the first job will happen again.
                if not (worker.ready or event.was_killed):
                    raise CannotStart(f"A worker process couldn't start: {event.cause}")
                self._replace(worker)

    def _use_devices(self, ready: Ready) -> None:
        self._troubles = ready.troubles
        self._device_kinds = [device.partition(":")[0] for device in ready.devices]
        gpus = [device for device in ready.devices if device != "cpu"]
        self._workers += [_LocalWorker(gpu, self._inbox, confined=True) for gpu in gpus]

    def _replace(self, worker: _LocalWorker) -> None:
        worker.kill()
        confined = worker.confined or bool(self._device_kinds)
        self._workers[self._workers.index(worker)] = _LocalWorker(worker.device, self._inbox, confined)
