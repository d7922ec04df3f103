"""The tab's end of the process that holds the networks.

In a thread, importing torch would freeze the screen, and quitting would have to wait for a download.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import IO

from fsl_tui.classify.labelling.messages import Begin, Failure, Reply, Request


@dataclass(frozen=True)
class Link:
    requests: IO[bytes]
    answers: IO[bytes]
    end: Callable[[], object]


def _opened(log: Path) -> IO[bytes]:
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        return log.open("wb")
    except OSError:  # labelling needs nothing of a read-only workspace
        return Path(os.devnull).open("wb")


def started(log: Path) -> Link:
    with _opened(log) as errors:
        command = [sys.executable, "-P", "-m", "fsl_tui.classify.labelling.server"]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)
    assert process.stdin and process.stdout

    def end() -> None:
        process.kill()
        threading.Thread(target=process.wait, daemon=True).start()

    return Link(process.stdin, process.stdout, end)


class Engine:
    """No call waits. `answer` is called from another thread."""

    def __init__(self, begin: Begin, answer: Callable[[Reply], object]) -> None:
        self._log = begin.workspace / "logs" / "classify.log"
        self._link, self._answer, self._closed = started(self._log), answer, False
        self._waiting = SimpleQueue[Request | None]()
        self.ask(begin)
        for work in (self._write, self._read):
            threading.Thread(target=work, daemon=True).start()

    def ask(self, request: Request) -> None:
        self._waiting.put(request)

    def close(self) -> None:
        self._closed = True
        self._waiting.put(None)
        self._link.end()

    def _write(self) -> None:
        with suppress(OSError), self._link.requests as requests:
            for request in iter(self._waiting.get, None):
                pickle.dump(request, requests)
                requests.flush()

    def _read(self) -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError), self._link.answers as answers:
            while not self._closed:
                self._answer(pickle.load(answers))
        if not self._closed:
            cause = f"The networks' process has ended, perhaps for lack of memory. See {self._log}."
            self._answer(Failure(cause, Begin))
