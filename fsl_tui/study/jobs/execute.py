"""Run one job: a specification in, an outcome out. It reads and writes files, never the database."""

import pickle
import platform
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from fsl_tui.core.devices import Compute
from fsl_tui.core.engine.memory import raise_if_out_of_memory
from fsl_tui.core.engine.monitor import Monitor, State
from fsl_tui.core.errors import JobError
from fsl_tui.core.parts.contracts import set_apart
from fsl_tui.core.specs.outcomes import Environment, Outcome
from fsl_tui.core.specs.parts import outside_parts
from fsl_tui.storage.files import Files, atomic
from fsl_tui.study.jobs.kinds import kind_of, parse_job
from fsl_tui.study.jobs.messages import Advanced, Event, Logged, Saved, Task
from fsl_tui.study.jobs.workbench import Workbench

# The thread count changes how sums are rounded, so it is the same on every machine. Cores are used by
# running jobs side by side.
THREADS = 1
REPORT_EVERY, SAVE_EVERY = 0.4, 2.0  # seconds
SAVING_SHARE = 0.01  # of the time, at most: a slow disk or a large state is saved less often


class JobMonitor(Monitor):
    """Passes progress on as events, and keeps a file from which an interrupted job resumes."""

    def __init__(self, path: Path, emit: Callable[[Event], None]) -> None:
        self._path, self._emit = path, emit
        self._began = self._reported = time.monotonic()
        self._save_at = self._began + SAVE_EVERY
        self._earlier_attempts = 0.0

    @property
    def seconds(self) -> float:
        return self._earlier_attempts + time.monotonic() - self._began

    def advance(self, done: int, total: int) -> None:
        if time.monotonic() - self._reported >= REPORT_EVERY:
            self._reported = time.monotonic()
            self._emit(Advanced(fraction=done / total))

    def log(self, message: str) -> None:
        self._emit(Logged(message=message))

    def offer(self, state: Callable[[], State]) -> None:
        if (start := time.monotonic()) >= self._save_at:
            with atomic(self._path) as partial, partial.open("wb") as file:
                torch.save({"state": state(), "seconds": self.seconds}, file)
            self._save_at = start + max(SAVE_EVERY, (time.monotonic() - start) / SAVING_SHARE)
            self._emit(Saved())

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
        self._earlier_attempts = saved["seconds"]
        return dict(saved["state"])


def execute(task: Task, emit: Callable[[Event], None]) -> Outcome:
    spec, files = parse_job(task.spec), Files(Path(task.root))
    compute = Compute.on(_known_here_as(task))
    monitor = JobMonitor(files.progress(spec.key), emit)
    bench = Workbench(files, compute, monitor, task.awaited)
    monitor.log(f"{compute.hardware}, {compute.precision}")
    torch.set_num_threads(THREADS)
    torch.backends.cudnn.deterministic = True
    with ExitStack() as stack:
        # Once a loss nears zero its gradients are subnormal, which Intel's processors compute far slower.
        torch.set_flush_denormal(True)
        stack.callback(torch.set_flush_denormal, False)
        if any(outside_parts(spec)):
            stack.enter_context(set_apart())
        stack.enter_context(compute.in_force())
        produced = kind_of(spec).run(bench)
    return Outcome(
        **dict(produced), environment=_environment(bench.compute, task.device), seconds=monitor.seconds
    )


def _known_here_as(task: Task) -> str:
    if not (task.confined and task.device.startswith("cuda")):
        return task.device
    if not torch.cuda.is_available():
        raise JobError(
            f"PyTorch finds no {task.device} where this job was sent. Start a Dask worker with no more GPUs "
            "than the batch system gives it, and see CUDA_VISIBLE_DEVICES."
        )
    return "cuda:0"




@lru_cache
def _environment(compute: Compute, device: str) -> Environment:
    return Environment(
        device=device,
        hardware=compute.hardware,
        precision=compute.precision,
        threads=THREADS,
        versions={
            "fsl-tui": version("fsl-tui"),
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "numpy": np.__version__,
        },
    )
