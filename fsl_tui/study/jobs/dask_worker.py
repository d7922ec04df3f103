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
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from queue import Empty, SimpleQueue

from distributed import Worker, get_worker

from fsl_tui.core.hashing import file_sha256
from fsl_tui.core.specs.base import ALGORITHM_VERSION
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs.kinds import output, parse_job
from fsl_tui.study.jobs.worker_process import (
    Assignment,
    Died,
    Event,
    Failed,
    Finished,
    ProgressSaved,
    WorkerProcess,
    arrivals,
    survey,
)

GPU_RESOURCE = "GPU"
_IDLE_SECONDS = 60.0  # then a child ends, and gives back its memory


Report = tuple[Event, bytes | None]  # with ProgressSaved, the progress; with Finished, what the job made


@dataclass
class _Attempt:
    deadline: float = 0.0  # for the next `collect`. After it, the supervisor is taken for dead
    reports: SimpleQueue[Report] = field(default_factory=SimpleQueue)


class _DaskChild(WorkerProcess):
    """A worker process. It keeps one folder for all its jobs, since it caches images by their path."""

    def __init__(self, device: str, cache: Path) -> None:
        self.device, self.files = device, Files(Path(tempfile.mkdtemp(dir=cache)))
        self.events: SimpleQueue[Event] = SimpleQueue()
        super().__init__(self.events.put, device)

    def kill(self, wait: bool = True) -> None:
        super().kill(wait)
        shutil.rmtree(self.files.root, ignore_errors=True)


_attempts: dict[str, _Attempt] = {}  # by token
_idle: dict[_DaskChild, threading.Timer] = {}  # each with the timer that will end it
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


def collect(token: str, patience: float) -> list[Report]:
    """Return an attempt's new reports. It stops unless the next call comes within `patience` seconds."""
    attempt = _attempts.get(token, _Attempt())
    attempt.deadline = time.monotonic() + patience
    return list(arrivals(attempt.reports, 0))


def run(
    token: str, task: Assignment, inputs: dict[str, str], patience: float, save_every: float
) -> list[Report]:
    """Run a job in a child process, and return the reports that `collect` hasn't taken.

    `inputs` are digests, by path within the workspace. `save_every` spaces the reports of saved progress.
    """
    cache = _cache(get_worker())
    attempt = _attempts[token] = _Attempt(time.monotonic() + patience)
    child, reusable = _take_idle_child(task.device) or _DaskChild(task.device, cache), False
    try:
        shutil.rmtree(root := child.files.root)
        root.mkdir()
        for path, digest in inputs.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).hardlink_to(cache / digest)
        child.send(replace(task, root=str(root)))
        reusable = _watch(child, task, attempt, inputs, save_every)
    finally:
        del _attempts[token]
        if reusable:
            _keep_idle(child)
        else:
            child.kill()
    return list(arrivals(attempt.reports, 0))


def _watch(
    child: _DaskChild, task: Assignment, attempt: _Attempt, inputs: dict[str, str], save_every: float
) -> bool:
    """Turn the child's events into reports until the job ends or is given up. Return whether it finished."""
    spec, saved = parse_job(task.spec), time.monotonic()
    made = output(spec, child.files)
    sent = made and inputs.get(made.relative_to(child.files.root).as_posix())  # it may be an input too
    while time.monotonic() < attempt.deadline:
        try:
            event, file = child.events.get(timeout=0.2), None
        except Empty:
            continue
        match event:
            case Finished() if made and made.exists() and file_sha256(made) != sent:
                file = made
            case ProgressSaved() if time.monotonic() - saved < save_every:
                continue
            case ProgressSaved():
                file, saved = child.files.progress(spec.key), time.monotonic()
            case Failed():  # the user has to mend the file at home, not its copy here
                event = replace(event, cause=event.cause.replace(str(child.files.root), task.root))
        attempt.reports.put((event, file.read_bytes() if file else None))
        if isinstance(event, Finished | Failed | Died):
            return isinstance(event, Finished)
    attempt.reports.put((Died(cause="it lost touch with the supervisor."), None))
    return False


def _cache(worker: Worker) -> Path:
    folder = Path(worker.local_directory, "fsl-tui")
    folder.mkdir(exist_ok=True)
    return folder


def _take_idle_child(device: str) -> _DaskChild | None:
    with _idle_lock:
        for child in _idle:
            if child.device == device and child.is_alive:
                _idle.pop(child).cancel()
                return child
    return None


def _keep_idle(child: _DaskChild) -> None:
    """Keep a child for the next job, and end it if none comes soon."""

    def retire() -> None:
        with _idle_lock:
            if _idle.pop(child, None):
                child.kill()

    with _idle_lock:
        timer = _idle[child] = threading.Timer(_IDLE_SECONDS, retire)
        timer.daemon = True
        timer.start()
