"""Keep work off the UI thread: queries go to threads, and whatever needs torch to a process."""

import asyncio
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from sqlalchemy.exc import DatabaseError
from textual.widget import Widget

from fsl_tui.core.errors import InputError, JobError
from fsl_tui.tui.base_app import AWAITED, is_alive

T = TypeVar("T")


@dataclass(frozen=True)
class CommandResult:
    succeeded: bool
    output: str
    messages: list[str]


class Background:
    """Runs one widget's background work. A call replaces any earlier call that has the same name."""

    def __init__(self, widget: Widget) -> None:
        self._widget = widget
        self._busy: set[str] = set()
        self._last_failure = ""

    def call(
        self,
        name: str,
        work: Callable[[], T],
        then: Callable[[T], object],
        otherwise: Callable[[str], object] | None = None,
        skip_if_busy: bool = False,
        awaited: bool = False,
    ) -> None:
        """Run `work` in a thread, and pass its result to `then`, or its error's message to `otherwise`.

        If the call is `awaited`, keys wait a moment for it.
        """
        if skip_if_busy and name in self._busy:
            return

        async def run() -> None:
            try:
                result = await asyncio.to_thread(work)
            except (InputError, JobError, OSError, DatabaseError) as error:
                self._if_alive(otherwise or self._complain, str(error))
            else:
                self._if_alive(then, result)
            self._busy.discard(name)

        self._busy.add(name)
        self._widget.run_worker(run, AWAITED * awaited, group=name, exclusive=True)  # type: ignore[arg-type]

    def command(
        self,
        name: str,
        workspace: Path,
        words: Sequence[str],
        on_message: Callable[[str], object],
        then: Callable[[CommandResult], object],
    ) -> None:
        """Run `fsl-tui WORDS` in a process. Importing torch in a thread would freeze the screen."""

        async def run() -> None:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "fsl_tui", "--workspace", str(workspace), *words),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                env=os.environ | {"PYTHONIOENCODING": "utf-8", "NO_COLOR": "1", "TTY_COMPATIBLE": "0"},
                limit=2**24,
            )
            assert process.stdout and process.stderr
            output, messages = asyncio.ensure_future(process.stdout.read()), []
            try:
                async for line in process.stderr:
                    messages.append(line.decode(errors="replace").rstrip())
                    self._if_alive(on_message, messages[-1])
                self._if_alive(
                    then, CommandResult(await process.wait() == 0, (await output).decode(), messages)
                )
            finally:
                with suppress(ProcessLookupError):
                    process.terminate()
                await process.wait()

        self._widget.run_worker(run, group=name, exclusive=True)  # type: ignore[arg-type]

    def is_busy(self, name: str) -> bool:
        return name in self._busy

    def cancel(self, name: str) -> None:
        self._widget.workers.cancel_group(self._widget, name)
        self._busy.discard(name)

    def _if_alive(self, callback: Callable[[T], object], value: T) -> None:
        if is_alive(self._widget):
            callback(value)

    def _complain(self, message: str) -> None:
        if message != self._last_failure:  # a failing reload would repeat itself every second
            self._last_failure = message
            self._widget.notify(message, severity="error", markup=False)
