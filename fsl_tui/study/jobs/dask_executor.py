"""Run jobs on the workers of a Dask cluster, which share no disk with this machine.

Each job is pinned to one worker and has a thread here, which sends the files that the worker lacks and
brings back events and files. The queue, not Dask, runs a lost job again, from its saved progress.
"""

import asyncio
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from distributed import Client, Security, rpc
from distributed.deploy import Cluster

from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.hashing import file_sha256
from fsl_tui.storage.db.queue import Claim
from fsl_tui.storage.files import atomic
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs import dask_worker
from fsl_tui.study.jobs.executor import Vacancy
from fsl_tui.study.jobs.kinds import files_read, output, parse_job
from fsl_tui.study.jobs.worker_process import (
    Assignment,
    Died,
    Emit,
    Event,
    Failed,
    Finished,
    Logged,
    ProgressSaved,
    arrivals,
)

CONNECT_SECONDS, POLL_SECONDS, PATIENCE_SECONDS, SAVE_EVERY_SECONDS = 10, 0.5, 20.0, 15.0
CHUNK_BYTES = 2**24
_GIVE_KEYS = (
    "Give the cluster's TLS keys in Dask's configuration (distributed.comm.tls), as the manual's page on "
    "clusters shows. In Python, give Lab.work the cluster itself, or its `security`."
)


@contextmanager
def connect(cluster: str | Cluster, security: Security | None = None) -> Iterator[Client]:
    """Connect to a cluster, or to the scheduler at an address."""
    if not isinstance(cluster, str | Cluster) or not isinstance(security, Security | None):
        raise InputError(
            "Give a Dask cluster or an address as `dask`, and a distributed.Security as `security`."
        )
    if isinstance(cluster, str):
        address, security = cluster.strip(), security or Security()
    else:
        address, security = cluster.scheduler_address, security or cluster.security
    encrypted = address.startswith("tls://")
    if encrypted and not (security.tls_ca_file and security.tls_client_cert):
        raise InputError(f"The Dask scheduler at {address} needs keys, and none were given. {_GIVE_KEYS}")
    try:
        if not address:  # Dask would start a cluster of its own
            raise ValueError("the address is empty")
        with ThreadPoolExecutor(1) as thread:  # a notebook's own thread already runs an event loop
            thread.submit(asyncio.run, _check_scheduler(address, security)).result()
        client = Client(address, security=security, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cause = str(error) or f"no answer in {CONNECT_SECONDS} s"
        raise InputError(
            f"Can't reach a Dask scheduler at {address!r}: {cause}. Give the address that `dask scheduler` "
            f"prints, such as tls://HOST:8786.{f' {_GIVE_KEYS}' * encrypted}"
        ) from None
    with client:
        yield client


async def _check_scheduler(address: str, security: Security) -> None:
    """Check that a scheduler answers. Client's own timeout doesn't cover a port that stays silent."""
    async with asyncio.timeout(CONNECT_SECONDS):
        scheduler = rpc(address, connection_args=security.get_connection_args("client"))
        async with scheduler:
            if (await scheduler.identity())["type"] != "Scheduler":
                raise ValueError("a Dask worker answers there")


@dataclass
class _Host:
    """A Dask worker."""

    address: str
    devices: list[str]  # one for each job that it can run at once; none if it is unusable
    troubles: list[str] = field(default_factory=list)  # why its GPUs can't be used
    sending: threading.Lock = field(default_factory=threading.Lock)


class _Attempt(threading.Thread):
    """One job on one host. It tells `emit` of the job's events, until the job ends or `over` is set."""

    def __init__(self, client: Client, files: Files, host: _Host, task: Assignment, emit: Emit) -> None:
        super().__init__(daemon=True)
        self._client, self._files, self.host, self.task, self._emit = client, files, host, task, emit
        self._call, self._spec = partial(_call, client, host.address), parse_job(task.spec)
        self.over = threading.Event()

    def run(self) -> None:
        self._emit(Logged(f"on the Dask worker {self.host.address}"))
        try:
            self._follow(f"fsl-tui-{self._spec.kind}-{uuid.uuid4().hex}", self._send_inputs())
        except Exception as error:
            self._emit(Died(f"{self.host.address} gave {type(error).__name__}: {error}"))

    def _send_inputs(self) -> dict[str, str]:
        """Send the job's files that the worker lacks, and return the digests of all, by relative path.

        A file that is missing here is missing there too, and the job says so as it would locally.
        """
        paths = {*files_read(self._spec, self._files), self._files.progress(self._spec.key)}
        digests = {path: _digest(path, path.stat().st_mtime_ns) for path in paths if path.exists()}
        by_digest = {digest: path for path, digest in digests.items()}
        with self.host.sending:  # so that two jobs don't both send one dataset
            for digest in self._call(dask_worker.lacking, set(by_digest)):
                with by_digest[digest].open("rb") as file:
                    for offset in range(0, by_digest[digest].stat().st_size or 1, CHUNK_BYTES):
                        self._call(dask_worker.receive, digest, file.read(CHUNK_BYTES), offset)
                self._call(dask_worker.keep, digest)
        return {path.relative_to(self._files.root).as_posix(): digest for path, digest in digests.items()}

    def _follow(self, token: str, inputs: dict[str, str]) -> None:
        """Submit the job, and collect its reports until it ends or is stopped."""
        work = partial(dask_worker.run, token, self.task, inputs, PATIENCE_SECONDS, SAVE_EVERY_SECONDS)
        resources = None if self.task.device == "cpu" else {dask_worker.GPU_RESOURCE: 1}
        future = self._client.submit(work, key=token, workers=[self.host.address], resources=resources)
        try:
            while not self.over.is_set():
                try:
                    self._deliver(future.result(timeout=POLL_SECONDS))
                    return
                except TimeoutError:
                    self._deliver(self._call(dask_worker.collect, token, PATIENCE_SECONDS))
            self._call(dask_worker.collect, token, 0)  # with no patience, it stops at once
        finally:
            future.release()

    def _deliver(self, reports: list[dask_worker.Report]) -> None:
        """Write the files that the reports bring, and pass their events on."""
        for event, content in reports:
            saved = isinstance(event, ProgressSaved)
            path = self._files.progress(self._spec.key) if saved else output(self._spec, self._files)
            if path and content is not None and not self.over.is_set():
                with atomic(path) as unfinished:
                    unfinished.write_bytes(content)
            self._emit(event)


class DaskExecutor:
    """The `Executor` for a cluster. Workers may join and leave at any time."""

    def __init__(self, client: Client, files: Files, announce: Callable[[str], None]) -> None:
        self._client, self._files, self._announce = client, files, announce
        self._hosts: dict[str, _Host] = {}
        self._attempts: dict[Claim, _Attempt] = {}
        self._inbox: SimpleQueue[tuple[Claim, Event]] = SimpleQueue()
        self._refresh_hosts()
        if not self._device_kinds():
            announce("The cluster has no usable worker yet. Waiting for one.")

    def served(self) -> frozenset[str] | None:
        return frozenset([*kinds, "auto"]) if (kinds := self._device_kinds()) else None

    def vacancies(self) -> list[Vacancy]:
        kinds = self._device_kinds()
        free = (device for host in self._hosts.values() for device in self._free_devices(host))
        troubles = tuple(trouble for host in self._hosts.values() for trouble in host.troubles)
        return [Vacancy.on(device, kinds[0], troubles) for device in free]

    def start(self, claim: Claim, task: Assignment) -> None:
        host = max(self._hosts.values(), key=lambda host: self._free_devices(host).count(task.device))
        attempt = _Attempt(
            self._client, self._files, host, task, lambda event: self._inbox.put((claim, event))
        )
        self._attempts[claim] = attempt
        attempt.start()

    def stop(self, claim: Claim) -> None:
        if attempt := self._attempts.pop(claim, None):
            attempt.over.set()

    def events(self, timeout: float) -> list[tuple[Claim, Event]]:
        if time.monotonic() - self._refreshed > 2 * POLL_SECONDS:
            self._refresh_hosts()
        events = []
        for claim, event in arrivals(self._inbox, timeout):
            if claim in self._attempts:
                events.append((claim, event))
            if isinstance(event, Finished | Failed | Died):
                self.stop(claim)
        return events

    def close(self) -> None:
        for attempt in self._attempts.values():
            attempt.over.set()
        deadline = time.monotonic() + 6 * POLL_SECONDS  # a job that isn't told in time stops by itself
        for attempt in self._attempts.values():
            attempt.join(max(0, deadline - time.monotonic()))

    def _device_kinds(self) -> list[str]:
        """Return the kinds of device in the cluster, the best first."""
        present = {device.partition(":")[0] for host in self._hosts.values() for device in host.devices}
        return [kind for kind in ("cuda", "cpu") if kind in present]

    def _free_devices(self, host: _Host) -> list[str]:
        free = list(host.devices)
        for attempt in self._attempts.values():
            if attempt.host is host:
                free.remove(attempt.task.device)
        return free

    def _refresh_hosts(self) -> None:
        try:
            addresses = self._client.nthreads()
        except Exception:  # which kind depends on how far the client has got with closing itself
            raise JobError(
                "The Dask scheduler is gone. Unfinished jobs stay queued, with their saved progress."
            ) from None
        self._hosts = {address: self._hosts.get(address) or self._identify(address) for address in addresses}
        for claim, attempt in self._attempts.items():
            if attempt.host.address not in addresses:
                self._inbox.put((claim, Died(cause=f"{attempt.host.address} left the cluster.")))
        self._refreshed = time.monotonic()

    def _identify(self, address: str) -> _Host:
        """Ask a new Dask worker for its release and its devices, and announce whether it takes jobs."""
        try:
            if (release := _call(self._client, address, dask_worker.release)) != dask_worker.release():
                raise ImportError(f"it has fsl-tui {release}")
            devices, troubles = _call(self._client, address, dask_worker.identify)
        except Exception as error:
            remedy = f"It needs fsl-tui {dask_worker.release()}."
            self._announce(f"The Dask worker {address} is left out: {error}. {remedy}")
            return _Host(address, [])
        role = f"takes jobs on {', '.join(devices)}" if devices else "is left out"
        self._announce(" ".join([f"The Dask worker {address} {role}.", *troubles]))
        return _Host(address, devices, [f"On the Dask worker {address}: {trouble}" for trouble in troubles])


def _call(client: Client, address: str, function: Callable[..., Any], *arguments: object) -> Any:
    return client.run(function, *arguments, workers=[address])[address]


@lru_cache(maxsize=4096)
def _digest(path: Path, _modified: int) -> str:
    """Return a file's SHA-256. `_modified` renews the cache when the file changes."""
    return file_sha256(path)
