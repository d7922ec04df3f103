"""The worker process: it takes one job after another, and reports events. It never opens the database."""

import os
import pickle
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from queue import SimpleQueue

import torch

from fsl_tui.core.devices import Compute, available_devices, device_troubles, reproducibly
from fsl_tui.core.errors import JobError, OutOfMemory, memory_reported, raise_if_out_of_memory
from fsl_tui.core.feedback import Monitor, State
from fsl_tui.core.parts.contracts import set_apart
from fsl_tui.core.parts.watching import PartError, watch_for_hangs
from fsl_tui.core.processes import ParentLink
from fsl_tui.core.specs.outcomes import Outcome
from fsl_tui.core.specs.parts import outside_parts
from fsl_tui.storage.files import atomic
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs.kinds import parse_job
from fsl_tui.study.jobs.running import JobContext, LostFile, run
from fsl_tui.study.jobs.worker_process import (
    Advanced,
    Assignment,
    Emit,
    Failed,
    Finished,
    Logged,
    ProgressSaved,
    Ready,
)

REPORT_EVERY, SAVE_EVERY = 0.4, 2.0  # seconds
SAVING_SHARE = 0.01  # of the time, at most: a slow disk or a large state is saved less often


class JobMonitor(Monitor):
    """Passes progress on as events, and keeps the file from which an interrupted job resumes."""

    def __init__(self, path: Path, emit: Emit) -> None:
        self._path, self._emit = path, emit
        self._began = self._reported = time.monotonic()
        self._save_at = self._began + SAVE_EVERY
        self._earlier_seconds = 0.0

    @property
    def seconds(self) -> float:
        """The job's time so far, with that of the attempts that it resumes."""
        return self._earlier_seconds + time.monotonic() - self._began

    def advance(self, done: int, total: int) -> None:
        if time.monotonic() - self._reported >= REPORT_EVERY:
            self._reported = time.monotonic()
            self._emit(Advanced(done / total))

    def log(self, message: str) -> None:
        self._emit(Logged(message))

    def offer(self, state: Callable[[], State]) -> None:
        if (start := time.monotonic()) >= self._save_at:
            with atomic(self._path) as partial, partial.open("wb") as file:
                torch.save({"state": state(), "seconds": self.seconds}, file)
            self._save_at = start + max(SAVE_EVERY, (time.monotonic() - start) / SAVING_SHARE)
            self._emit(ProgressSaved())

    def resume(self) -> State | None:
        if not self._path.exists():
            return None
        try:
            saved = torch.load(self._path, map_location="cpu", weights_only=True)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
            raise_if_out_of_memory(error, "reading the saved progress")
            self.log("the saved progress is unreadable: starting from the beginning")
            return None
        self.log("resuming from saved progress")
        self._earlier_seconds = saved["seconds"]
        return dict(saved["state"])


def run_task(task: Assignment, emit: Emit) -> None:
    """Run one job in this process. Its events end with exactly one Finished or Failed."""
    try:
        with memory_reported():
            outcome = _execute(task, emit)
        emit(Finished(outcome))
    except LostFile as error:
        emit(Failed(str(error), lost=error.key))
    except (JobError, OSError) as error:
        cause: BaseException | None = error
        while isinstance(cause, PartError | OutOfMemory):  # the log gets what the part or PyTorch raised
            cause = cause.__cause__
        if cause and cause is not error:
            emit(Logged("".join(traceback.format_exception(cause))))
        emit(Failed(str(error)))
    except Exception as error:
        emit(Logged(traceback.format_exc()))
        emit(Failed(f"{type(error).__name__}: {error}"))


def _execute(task: Assignment, emit: Emit) -> Outcome:
    spec, files = parse_job(task.spec), Files(Path(task.root))
    device = "cuda:0" if task.confined and task.device.startswith("cuda") else task.device
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise JobError(
            f"PyTorch finds no {task.device} where this job was sent. Start a Dask worker with no more GPUs "
            "than the batch system gives it, and see CUDA_VISIBLE_DEVICES."
        )
    compute, monitor = Compute.on(device), JobMonitor(files.progress(spec.key), emit)
    context = JobContext(files, compute, monitor, task.awaited)
    if task.float32:
        context.use_float32()
    monitor.log(f"{compute.hardware}, {context.compute.precision}")
    with reproducibly(), set_apart() if any(outside_parts(spec)) else nullcontext(), compute.in_force():
        produced = run(spec, context)
    # The job may have changed to float32, and the supervisor may know the GPU by another name.
    environment = context.compute.environment().model_copy(update={"device": task.device})
    return Outcome(**dict(produced), environment=environment, seconds=monitor.seconds)


def main() -> None:
    supervisor, tasks = ParentLink(), SimpleQueue[Assignment]()

    def listen() -> None:
        for task in supervisor:
            tasks.put(task)
        os._exit(0)  # the supervisor is gone, so nobody would store the result

    def give_up(error: PartError) -> None:
        supervisor.send(Failed(str(error), fatal=True))
        os._exit(1)

    # On Windows a library that loads asks about standard input, and waits while a thread is reading it.
    # So numpy and torch load before the listener starts, and those that load later find the null device.
    ready = Ready(available_devices(), device_troubles())
    threading.Thread(target=listen, daemon=True).start()
    supervisor.send(ready)
    with watch_for_hangs(give_up):
        while True:
            run_task(tasks.get(), supervisor.send)


if __name__ == "__main__":
    main()
