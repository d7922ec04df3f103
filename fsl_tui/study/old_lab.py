"""TEMPORARY: the old spellings of Lab's members."""

# ruff: noqa
# fmt: off
from typing import TYPE_CHECKING, Any

from fsl_tui.study.planning.plan import check_device
from fsl_tui.study.queue_control import QueueControl
from fsl_tui.study.results.reader import ResultReader


_Q: QueueControl
_R: ResultReader


class OldSpellings:
    queue: Any
    reader: Any
    database: Any
    files: Any
    check_device = staticmethod(check_device)
    if TYPE_CHECKING:
        wake = _Q.wake
        head_of_queue = _Q.head
        seconds_left = _Q.seconds_left
        counts = _Q.counts
        job = _Q.job
        grids = _R.grids
        heatmap = _R.heatmap
        published_runs = _R.published_runs
        runs = _R.runs
        sweeps = _R.sweeps
        accuracies = _R.accuracies
        machines = _R.machines
        record = _R.record
        confusion = _R.confusion
        descriptors = _R.descriptors
        query = _R.query
        paused: bool
        unattended: bool
        hindrance: str | None
    else:
        wake = property(lambda self: self.queue.wake)
        paused = property(lambda self: self.queue.paused)
        hindrance = property(lambda self: self.queue.hindrance)
        unattended = property(lambda self: self.queue.unattended)
        head_of_queue = property(lambda self: self.queue.head)
        seconds_left = property(lambda self: self.queue.seconds_left)
        counts = property(lambda self: self.queue.counts)
        job = property(lambda self: self.queue.job)
        grids = property(lambda self: self.reader.grids)
        heatmap = property(lambda self: self.reader.heatmap)
        published_runs = property(lambda self: self.reader.published_runs)
        runs = property(lambda self: self.reader.runs)
        sweeps = property(lambda self: self.reader.sweeps)
        accuracies = property(lambda self: self.reader.accuracies)
        machines = property(lambda self: self.reader.machines)
        record = property(lambda self: self.reader.record)
        confusion = property(lambda self: self.reader.confusion)
        descriptors = property(lambda self: self.reader.descriptors)
        query = property(lambda self: self.reader.query)
    _database = property(lambda self: self.database)
    read_only = property(lambda self: self.database.read_only)

    def version(self) -> int:
        return int(self.database.version())

    def announce_waits(self, announce: Any) -> None:
        self.database.announce = announce

    def rescore(self, run_id: int, announce: Any = print) -> None:
        from fsl_tui.study.jobs.rescoring import rescore

        rescore(self.files, self.database, run_id, announce)
