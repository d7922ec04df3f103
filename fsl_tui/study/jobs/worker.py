"""A long-lived worker process: tasks arrive on standard input, and events leave on standard output."""

import faulthandler
import os
import threading
import traceback
from collections.abc import Callable
from queue import SimpleQueue
from typing import TextIO

from fsl_tui.core.engine.memory import memory_reported
from fsl_tui.core.errors import JobError, OutOfMemory
from fsl_tui.core.parts.watching import PartError, watch_for_hangs
from fsl_tui.study.jobs.messages import Event, Failed, Finished, Logged, Ready, Task


def run_task(task: Task, emit: Callable[[Event], None]) -> None:
    """Ends with exactly one Finished or Failed."""
    from fsl_tui.study.jobs.execute import execute
    from fsl_tui.study.jobs.workbench import LostFile

    try:
        with memory_reported():
            outcome = execute(task, emit)
        emit(Finished(outcome=outcome))
    except LostFile as error:
        emit(Failed(cause=str(error), lost=error.key))
    except OutOfMemory as error:
        emit(Logged(message=f"{type(error.__cause__).__name__}: {error.__cause__}"))
        emit(Failed(cause=str(error)))
    except PartError as error:
        if cause := _raised_by_part(error):
            emit(Logged(message="".join(traceback.format_exception(cause))))
        emit(Failed(cause=str(error)))
    except JobError as error:
        emit(Failed(cause=str(error)))
    except OSError as error:
        emit(Failed(cause=str(error)))
    except Exception as error:
        emit(Logged(message=traceback.format_exc()))
        emit(Failed(cause=f"{type(error).__name__}: {error}"))




def _raised_by_part(error: BaseException | None) -> BaseException | None:
    """Its traceback starts where the part was called. A wrong result has none."""
    while isinstance(error, PartError):
        error = error.__cause__
    return error


def _listen(orders: TextIO, tasks: SimpleQueue[Task]) -> None:
    for line in orders:
        tasks.put(Task.model_validate_json(line))
    os._exit(0)  # the supervisor is gone, so nobody would store the result


def main() -> None:
    events = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)  # whatever a library prints goes to the log, not among the events
    orders = os.fdopen(os.dup(0), encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # and a part's input() or breakpoint() can't take a task

    def emit(event: Event) -> None:
        events.write(event.model_dump_json() + "\n")
        events.flush()

    def give_up(error: PartError) -> None:
        emit(Failed(cause=str(error), fatal=True))
        os._exit(1)

    faulthandler.enable()  # a crash in native code then names the line that called it
    from fsl_tui.core.engine.devices import available_devices, device_troubles

    # On Windows a library that loads asks about standard input, and waits while a thread is reading it.
    # So numpy and torch load before the listener starts, and those that load later find the null device.
    ready = Ready(devices=available_devices(), troubles=device_troubles())
    tasks: SimpleQueue[Task] = SimpleQueue()
    threading.Thread(target=_listen, args=(orders, tasks), daemon=True).start()
    emit(ready)
    with watch_for_hangs(give_up):
        while True:
            run_task(tasks.get(), emit)


if __name__ == "__main__":
    main()
