"""Runs one task at a time in the queue's kind of worker, so that a crash or a hang is only a finding."""

from queue import Empty, SimpleQueue

from fsl_tui.core.extras import OFFLINE_VARIABLE
from fsl_tui.core.quantities import duration
from fsl_tui.study.jobs.messages import Died, Event, Failed, Finished, Task
from fsl_tui.study.jobs.process import WorkerProcess

Ending = Finished | Failed | Died
SILENT_SECONDS = 300.0


class Runner:
    def __init__(self) -> None:
        self._workers: dict[str, tuple[WorkerProcess, SimpleQueue[Event]]] = {}  # by device

    def __call__(self, task: Task) -> Ending:
        if task.device not in self._workers:
            events: SimpleQueue[Event] = SimpleQueue()
            no_downloads = {OFFLINE_VARIABLE: "1"}
            self._workers[task.device] = WorkerProcess(events.put, task.device, **no_downloads), events
        worker, events = self._workers[task.device]
        worker.send(task)
        try:
            while not isinstance(event := events.get(timeout=SILENT_SECONDS), Ending):
                pass
        except Empty:
            event = Died(cause=f"it was stopped after {duration(SILENT_SECONDS)} of silence.", crashed=True)
        if isinstance(event, Died) or (isinstance(event, Failed) and (event.fatal or task.device != "cpu")):
            self._workers.pop(task.device)[0].kill()  # after some errors a GPU's context can run nothing more
        return event

    def close(self) -> None:
        for worker, _ in self._workers.values():
            worker.kill()
