"""Run jobs in worker processes on this machine: one a GPU, and one a CPU core."""

from contextlib import suppress
from queue import Empty, SimpleQueue

from fsl_tui.storage.queue import Claim
from fsl_tui.study.jobs.executor import CannotStart, Vacancy, serves
from fsl_tui.study.jobs.messages import Died, Event, Failed, Finished, Ready, Task
from fsl_tui.study.jobs.process import WorkerProcess
from fsl_tui.study.jobs.spawning import was_killed


class _Worker(WorkerProcess):
    def __init__(self, device: str, inbox: "SimpleQueue[tuple[_Worker, Event]]", scout: bool = False) -> None:
        self.device, self.ready = device, False
        self.claim: Claim | None = None
        super().__init__(lambda event: inbox.put((self, event)), None if scout else device)


class LocalExecutor:
    """Only a worker can tell which devices there are, since only workers import torch.

    So the first sees them all. If there is a GPU it is then replaced by one that sees none.
    """

    def __init__(self, cpu_workers: int) -> None:
        self._inbox: SimpleQueue[tuple[_Worker, Event]] = SimpleQueue()
        self._workers = [_Worker("cpu", self._inbox, scout=number == 0) for number in range(cpu_workers)]
        self._kinds: list[str] = []  # of device, the best first
        self._troubles: tuple[str, ...] = ()

    def served(self) -> frozenset[str] | None:
        return frozenset([*self._kinds, "auto"]) if self._kinds else None

    def vacancies(self) -> list[Vacancy]:
        idle = [worker.device for worker in self._workers if worker.ready and worker.claim is None]
        return [
            Vacancy(device, serves(device, self._kinds[0]), self._troubles) for device in idle if self._kinds
        ]

    def start(self, claim: Claim, task: Task) -> None:
        worker = next(w for w in self._workers if w.ready and w.claim is None and w.device == task.device)
        worker.claim = claim
        worker.send(task)

    def stop(self, claim: Claim) -> None:
        for worker in self._workers:
            if worker.claim == claim:
                self._replace(worker)

    def events(self, timeout: float) -> list[tuple[Claim, Event]]:
        found = []
        with suppress(Empty):
            while True:
                worker, event = self._inbox.get(timeout=timeout)
                timeout = 0
                claim = worker.claim
                if worker in self._workers:
                    self._note(worker, event)
                    if claim:
                        found.append((claim, event))
        return found

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()

    def _note(self, worker: _Worker, event: Event) -> None:
        if isinstance(event, Ready):
            worker.ready = True
            if not worker.confined:
                self._troubles = tuple(event.troubles)
                self._kinds = [device.partition(":")[0] for device in event.devices]
                self._workers += [_Worker(device, self._inbox) for device in event.devices if device != "cpu"]
                if self._troubles or "cuda" in self._kinds:
                    self._replace(worker)
        elif isinstance(event, Failed) and (event.fatal or worker.device != "cpu"):
            self._replace(worker)  # after some errors a GPU's context can run nothing more
        elif isinstance(event, Finished | Failed):
            worker.claim = None
        elif isinstance(event, Died):
            # Being killed may be chance. Crashing before the first job will happen again.
            if not worker.ready and not was_killed(worker.process.returncode):
                raise CannotStart(f"A worker process couldn't start: {event.cause}")
            self._replace(worker)

    def _replace(self, worker: _Worker) -> None:
        worker.kill()
        scout = not (worker.confined or self._kinds)
        self._workers[self._workers.index(worker)] = _Worker(worker.device, self._inbox, scout)
