"""Let one machine at a time have the database open.

SQLite's log needs memory that all its users share, and a network disk may keep file locks to one machine.
So each user of the database keeps a marker beside it: a file whose name gives the machine, and that is
touched every two seconds. A newcomer makes its marker first and looks for others second, so of two that
race, at least one sees the other. A marker that nobody touches any more is evicted.
"""

import os
import random
import shutil
import socket
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, unquote

from filelock import FileLock

from fsl_tui.core.errors import InputError, JobError, writing
from fsl_tui.storage.files import atomic

BEAT_SECONDS, EXPIRY_SECONDS = 2.0, 30.0
_LAPSE_BEATS = 2  # after this many without a touch, a holder must check that it wasn't evicted
_WATCHED_BEATS = 3  # a marker is watched at least this long, since the machines' clocks may differ
_MARKER = "-host@"  # after the database's name. The machine follows, then @, a random word and a process id


def this_machine() -> str:
    """Return the host's name and its kernel's id. Many hosts are called localhost, and clones share an id."""
    boot = ""
    with suppress(OSError):  # only Linux has it
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    return f"{quote(os.fsencode(socket.gethostname()), safe='')[:100]}+{boot}"


class Lease:
    """This machine's right to the database. It lasts until each `acquire` has had its `release`."""

    def __init__(self, database: Path, open_lock: Path, announce: Callable[[str], object]) -> None:
        self._database, self._open_lock, self._announce = database, open_lock, announce
        self._lock = threading.RLock()  # the garbage collector may close a connection at any moment
        self._marker: _Marker | None = None
        self._users = 0

    @contextmanager
    def held(self) -> Iterator[None]:
        self.acquire()
        try:
            yield
        finally:
            self.release()

    def acquire(self) -> None:
        with self._lock:
            self.check()
            self._users += 1
            try:
                with writing(f"to the workspace {self._open_lock.parent}"):
                    self._marker = self._marker or self._enter()
            except BaseException:
                self._users -= 1
                raise

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if self._marker and not self._users:
                self._marker.remove()
                self._marker = None

    def check(self) -> None:
        """Raise an error if another machine took over while this process was suspended."""
        if (marker := self._marker) is None or not marker.has_lapsed():
            return
        deadline = time.monotonic() + EXPIRY_SECONDS
        while marker.touch() and time.monotonic() < deadline:
            if not _foreign_markers(self._database) and marker.touch():
                marker.lapsed = False
                return
            time.sleep(BEAT_SECONDS / 10)  # their owners either see the touch and leave, or evict us
        raise JobError(
            f"Another machine has taken over {self._database} while this program was suspended or cut off "
            "from the disk. Finished work is kept. Start this program again."
        )

    def require_unused_elsewhere(self) -> None:
        """Refuse a reader that can't write a marker, if another machine could change what it reads."""
        for marker, touched in _foreign_markers(self._database).items():
            if abs(time.time() - touched) < EXPIRY_SECONDS:
                raise self._refusal(marker)

    def _enter(self) -> "_Marker":
        """Make this process's marker, once the markers of other machines are gone or have expired."""
        start, announced = time.monotonic(), False
        first_seen: dict[Path, tuple[float, float]] = {}  # by marker: its last touch, and when it expires
        while True:
            ours = _Marker(self._database)
            try:
                others, now = _foreign_markers(self._database), time.monotonic()
                for marker, touched in others.items():
                    left = min(touched + EXPIRY_SECONDS - time.time(), EXPIRY_SECONDS)
                    first_seen.setdefault(marker, (touched, now + max(left, _WATCHED_BEATS * BEAT_SECONDS)))
                    is_alive = abs(touched - first_seen[marker][0]) > BEAT_SECONDS / 2
                    if is_alive or now - start > 2 * EXPIRY_SECONDS:
                        raise self._refusal(marker)
                expired = all(first_seen[marker][1] < now for marker in others)
                if not others or (expired and self._evict(others)):
                    ours.confirm()
                    self._remove_stale_markers()
                    return ours
            except BaseException:
                ours.remove()
                raise
            ours.remove()
            if not announced and now - start > _LAPSE_BEATS * BEAT_SECONDS:
                announced = True
                self._announce(
                    f"A program on {_host(next(iter(others)))} didn't close {self._database}. Waiting up to "
                    f"{EXPIRY_SECONDS:g} s to be sure that it has ended."
                )
            time.sleep(random.uniform(0, BEAT_SECONDS / 4))

    def _remove_stale_markers(self) -> None:
        """Remove the markers of this machine's killed processes. A suspended one keeps its marker."""
        for marker, status in _markers(self._database, local=True).items():
            if time.time() - status.st_mtime > EXPIRY_SECONDS and _has_ended(marker):
                marker.unlink(missing_ok=True)

    def _evict(self, expired: dict[Path, float]) -> bool:
        """Remove other machines' markers. Return False if they have changed since they were listed."""
        with FileLock(self._open_lock):  # other processes on this machine may have waited too
            if _foreign_markers(self._database) != expired:
                return False
            # Their owners must lose them now, but whoever comes after a crash here must still find them.
            evicted = [path.rename(_marker_path(self._database, "", uuid.uuid4().hex)) for path in expired]
            # If this machine holds the lease, they were its own, under an earlier name.
            if not any(status.st_size for status in _markers(self._database, local=True).values()):
                self._replace_files()
            for marker in evicted:
                marker.unlink()
        return True

    def _replace_files(self) -> None:
        """Replace the database's files with copies, in case an evicted process is only suspended.

        What it still has open is then no longer the database, and SQLite sees that as it closes.
        """
        for path in filter(Path.exists, [Path(f"{self._database}-wal"), self._database]):
            mode = path.stat().st_mode
            with atomic(path) as copy:
                shutil.copyfile(path, copy)
            path.chmod(mode)
        Path(f"{self._database}-shm").unlink(missing_ok=True)

    def _refusal(self, marker: Path) -> InputError:
        host = _host(marker)
        return InputError(
            f"The workspace {self._open_lock.parent} is in use on {host}, and two machines at once would "
            f"corrupt its database. Run this on {host}, or wait until fsl-tui has ended there (`fsl-tui "
            f"pause` there ends its background worker). Or use another workspace, with --workspace DIR."
        )


class _Marker:
    """A marker of this process. A thread touches it until it is removed."""

    def __init__(self, database: Path) -> None:
        self._database, self._process = database, os.getpid()
        self._word = f"{uuid.uuid4().hex[:12]}-{self._process}"
        self._path = _marker_path(database, this_machine(), self._word)
        self._touched, self.lapsed = time.time(), False
        self._lock, self._removed = threading.RLock(), threading.Event()
        self._path.touch()
        threading.Thread(target=self._beat, daemon=True).start()

    def confirm(self) -> None:
        """Give the file one byte, which shows that it holds the lease and no longer waits for it."""
        with self._lock:
            os.truncate(self._path, 1)

    def has_lapsed(self) -> bool:
        return abs(time.time() - self._touched) > _LAPSE_BEATS * BEAT_SECONDS or self.lapsed

    def touch(self) -> bool:
        """Touch the marker, or return False if it is gone. It is renamed if a laptop's name has changed."""
        with self._lock:
            now = time.time()
            try:
                if (path := _marker_path(self._database, this_machine(), self._word)) != self._path:
                    self._path = self._path.rename(path)
                os.utime(self._path)
            except OSError:
                self.lapsed = True
                return False
            self.lapsed, self._touched = self.has_lapsed(), now
            return True

    def remove(self) -> None:
        if os.getpid() == self._process:  # and not a child that was forked from it
            self._removed.set()
            with self._lock, suppress(OSError):
                self._path.unlink()

    def _beat(self) -> None:
        while not self._removed.wait(BEAT_SECONDS):
            self.touch()


def _marker_path(database: Path, machine: str, word: str) -> Path:
    return Path(f"{database}{_MARKER}{machine}@{word}")


def _host(marker: Path) -> str:
    return unquote(marker.name.split("@")[-2].rpartition("+")[0]) or "another machine"


def _has_ended(marker: Path) -> bool:
    if sys.platform == "win32":  # there, signal 0 is Ctrl-C
        return False
    with suppress(PermissionError, ValueError):  # another user's process, or no number
        try:
            os.kill(int(marker.name.rpartition("-")[2]), 0)
        except ProcessLookupError:
            return True
    return False


def _foreign_markers(database: Path) -> dict[Path, float]:
    """Return the markers of other machines, with the time of each one's last touch."""
    return {marker: status.st_mtime for marker, status in _markers(database, local=False).items()}


def _markers(database: Path, local: bool) -> dict[Path, os.stat_result]:
    """Return this machine's markers, or the others'."""
    prefix, markers = f"{database.name}{_MARKER}", {}
    here = f"{prefix}{this_machine()}@"
    for path in database.parent.iterdir():
        if path.name.startswith(prefix) and path.name.startswith(here) == local and path.name.count("@") > 1:
            with suppress(FileNotFoundError), path.open("rb") as file:  # NFS renews its cache on opening
                markers[path] = os.fstat(file.fileno())
    return markers
