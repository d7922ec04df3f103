"""The half of the Dask executor that runs on the cluster's workers.

`run` is the Dask task. It holds the worker's thread and resources while a child process does the job, so
that a job computes as it does locally, can be killed, and can't crash the Dask worker. The other functions
are called beside it. Files are cached under their SHA-256, in the Dask worker's own folder.
"""

import asyncio
import shutil
import tempfile
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from queue import Empty, SimpleQueue

from distributed import Worker, get_worker

from fsl_tui.core.hashing import file_sha256
from fsl_tui.core.specs.base import ALGORITHM_VERSION
from fsl_tui.core.specs.jobs import JobSpec
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs.kinds import kind_of, parse_job
from fsl_tui.study.jobs.messages import Assignment, Died, Event, Failed, Finished, ProgressSaved
from fsl_tui.study.jobs.worker_process import WorkerProcess, survey

GPU_RESOURCE = "GPU"
_IDLE_SECONDS = 60.0  # then a child ends, and gives back its memory


@dataclass(frozen=True)
class WorkerOrder:
    token: str  # names this attempt
    task: Assignment
    inputs: dict[str, str]  # digests, by path within the workspace
    patience: float  # seconds without a `collect`, after which the supervisor is taken for dead
    save_every: float  # the least seconds between two reports of saved progress


@dataclass(frozen=True)
class WorkerReport:
    event: Event
    file: bytes | None = None  # with Saved, the progress; with Finished, what the job made


@dataclass
class _Attempt:
    last_collected: float = field(default_factory=time.monotonic)
    stopped: bool = False
    reports: deque[WorkerReport] = field(default_factory=deque)

    def take(self) -> list[WorkerReport]:
        """Remove and return the waiting reports. Another thread may be adding to them."""
        taken = []
        with suppress(IndexError):
            while True:
                taken.append(self.reports.popleft())
        return taken


class _DaskChild(WorkerProcess):
    """A worker process. It keeps one folder for all its jobs, since it caches images by their path."""

    def __init__(self, device: str, cache: Path) -> None:
        self.device, self.files = device, Files(Path(tempfile.mkdtemp(dir=cache)))
        self.events: SimpleQueue[Event] = SimpleQueue()
        self.retirement: threading.Timer | None = None
        super().__init__(self.events.put, device)

    def kill(self) -> None:
        super().kill()
        shutil.rmtree(self.files.root, ignore_errors=True)


_attempts: dict[str, _Attempt] = {}
_idle: list[_DaskChild] = []
_idle_lock = threading.Lock()


def release() -> str:
    """Return what must be equal on the supervisor and its Dask workers."""
    return f"{version('fsl-tui')}, algorithm {ALGORITHM_VERSION}"


async def identify(dask_worker: Worker) -> tuple[list[str], list[str]]:
    """Return a device for each job that the worker can run at once, and why it can't use other GPUs."""
    declared, threads = dask_worker.state.total_resources.get(GPU_RESOURCE, 0), dask_worker.state.nthreads
    if not (gpus := [f"cuda:{number}" for number in range(int(declared))]):
        return ["cpu"] * threads, []
    ready = await asyncio.to_thread(survey)  # meanwhile the worker must answer its scheduler
    return [gpu for gpu in gpus if gpu in ready.devices or not ready.troubles][:threads], list(ready.troubles)


def lacking(digests: set[str], dask_worker: Worker) -> set[str]:
    """Return the digests of the files that aren't in the worker's cache."""
    return {digest for digest in digests if not (_cache(dask_worker) / digest).exists()}


def receive(digest: str, chunk: bytes, offset: int, dask_worker: Worker) -> None:
    """Write the next chunk of a file."""
    with (_cache(dask_worker) / f"{digest}.partial").open("ab" if offset else "wb") as partial:
        partial.write(chunk)


def keep(digest: str, dask_worker: Worker) -> None:
    """Check a file whose chunks have all arrived, and add it to the cache."""
    partial = _cache(dask_worker) / f"{digest}.partial"
    if file_sha256(partial) != digest:
        raise OSError("a file changed on its way to the worker")
    partial.replace(partial.with_suffix(""))


def collect(token: str) -> list[WorkerReport]:
    """Return an attempt's new reports. The call also shows that the supervisor is alive."""
    attempt = _attempts.get(token, _Attempt())
    attempt.last_collected = time.monotonic()
    return attempt.take()


def stop(token: str) -> None:
    _attempts.get(token, _Attempt()).stopped = True


def run(order: WorkerOrder) -> list[WorkerReport]:
    """Run a job in a child process, and return the reports that `collect` hasn't taken."""
    cache = _cache(get_worker())
    attempt = _attempts[order.token] = _Attempt()
    child, reusable = _take_idle_child(order.task.device) or _DaskChild(order.task.device, cache), False
    try:
        shutil.rmtree(child.files.root)
        for path, digest in order.inputs.items():
            (child.files.root / path).parent.mkdir(parents=True, exist_ok=True)
            (child.files.root / path).hardlink_to(cache / digest)
        child.files.root.mkdir(exist_ok=True)
        child.send(replace(order.task, root=str(child.files.root)))
        reusable = _watch(child, order, attempt)
    finally:
        del _attempts[order.token]
        if reusable:
            _keep_idle(child)
        else:
            child.kill()
    return attempt.take()


def _watch(child: _DaskChild, order: WorkerOrder, attempt: _Attempt) -> bool:
    """Turn the child's events into reports until the job ends or is given up. Return whether it finished."""
    spec, saved = parse_job(order.task.spec), time.monotonic()
    while not attempt.stopped and time.monotonic() - attempt.last_collected < order.patience:
        try:
            event = child.events.get(timeout=0.2)
        except Empty:
            continue
        file = _new_output(spec, child.files, order) if isinstance(event, Finished) else None
        if isinstance(event, ProgressSaved):
            if time.monotonic() - saved < order.save_every:
                continue
            file, saved = child.files.progress(spec.key), time.monotonic()
        if isinstance(event, Failed):  # the user has to mend the file at home, not its copy here
            event = replace(event, cause=event.cause.replace(str(child.files.root), order.task.root))
        attempt.reports.append(WorkerReport(event, file.read_bytes() if file else None))
        if isinstance(event, Finished | Failed | Died):
            return isinstance(event, Finished)
    attempt.reports.append(WorkerReport(Died(cause="it lost touch with the supervisor.")))
    return False


def _new_output(spec: JobSpec, files: Files, order: WorkerOrder) -> Path | None:
    """Return the job's file, if it left one that the supervisor doesn't have."""
    path = kind_of(spec).output(files)
    if path is None or not path.exists():
        return None
    return None if order.inputs.get(path.relative_to(files.root).as_posix()) == file_sha256(path) else path


def _cache(worker: Worker) -> Path:
    folder = Path(worker.local_directory, "fsl-tui")
    folder.mkdir(exist_ok=True)
    return folder


def _take_idle_child(device: str) -> _DaskChild | None:
    with _idle_lock:
        for child in _idle:
            if child.device == device and child.is_alive:
                _idle.remove(child)
                assert child.retirement
                child.retirement.cancel()
                return child
    return None


def _keep_idle(child: _DaskChild) -> None:
    """Keep a child for the next job, and end it if none comes soon."""

    def retire() -> None:
        with _idle_lock:
            if child in _idle:
                _idle.remove(child)
                child.kill()

    with _idle_lock:
        child.retirement = threading.Timer(_IDLE_SECONDS, retire)
        child.retirement.daemon = True
        child.retirement.start()
        _idle.append(child)
