"""What the supervisor asks of whatever runs its jobs, and the executor that runs them on this machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Protocol

from fsl_tui.core import processes
from fsl_tui.storage.db.queue import Claim
from fsl_tui.study.jobs.worker_process import (
    Assignment,
    Died,
    Event,
    Failed,
    Finished,
    Ready,
    WorkerProcess,
    arrivals,
)


@dataclass(frozen=True)
class Vacancy:
    """A worker with nothing to do."""

    device: str
    serves: frozenset[str]  # values of --device
    troubles: Sequence[str] = ()  # why GPUs can't be used

    @classmethod
    def on(cls, device: str, best_kind: str, troubles: Sequence[str]) -> "Vacancy":
        """Only the best kind of device serves `auto`."""
        kind = device.partition(":")[0]
        return cls(device, frozenset([kind, "auto"] if kind == best_kind else [kind]), troubles)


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

    def __init__(self, cpu_workers: int | None = None) -> None:
        self._inbox = SimpleQueue[tuple[_LocalWorker, Event]]()
        numbers = range(cpu_workers or processes.cpu_workers())
        self._workers = [_LocalWorker("cpu", self._inbox, confined=number > 0) for number in numbers]
        self._device_kinds: list[str] = []  # the best first; empty until the first worker has reported
        self._troubles: Sequence[str] = ()

    def served(self) -> frozenset[str] | None:
        return frozenset([*self._device_kinds, "auto"]) if self._device_kinds else None

    def vacancies(self) -> list[Vacancy]:
        idle = self._idle() if self._device_kinds else []
        return [Vacancy.on(worker.device, self._device_kinds[0], self._troubles) for worker in idle]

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
