"""`recommend --max-jobs`: stop before a ranking queues more work than the user has agreed to."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count, duration
from fsl_tui.storage.db import queue
from fsl_tui.study.lab import Lab
from fsl_tui.study.planning.estimate import Pace
from fsl_tui.study.planning.graph import JobGraph
from fsl_tui.study.planning.plan import PlannedJob

if TYPE_CHECKING:
    from fsl_tui.study.advice.measuring import RunJobs

_REFUSAL = re.compile(r"(The ranking needs .*) To run that, use --max-jobs (\d+)\.")


def limited(lab: Lab, run: "RunJobs", most: int) -> "RunJobs":
    """Return `run`, refusing any step that would bring the number of computed jobs above `most`."""
    computed = 0

    def run_within_limit(graph: JobGraph) -> Mapping[str, int]:
        nonlocal computed
        with lab.database.read() as session:
            stored, pace = queue.by_key(session, graph.jobs), Pace.of(session)
        planned = (PlannedJob.of(job, stored.get(key), pace) for key, job in graph.jobs.items())
        seconds = [job.seconds for job in planned if job.fate != "cached"]
        if computed + len(seconds) > most:
            jobs = count(len(seconds), "more job" if computed else "job")
            time = duration(pace.together(seconds, started=False))
            raise InputError(
                f"The ranking needs {jobs}. Estimated time: {time}. "
                f"To run that, use --max-jobs {len(seconds)}."
            )
        computed += len(seconds)
        return run(graph)

    return run_within_limit


def read_refusal(messages: Iterable[str]) -> tuple[str, int] | None:
    """Return what a refused command needs, in words and as a number of jobs. None if it wasn't refused."""
    found = _REFUSAL.search(" ".join(" ".join(messages).split()))
    return (found[1], int(found[2])) if found else None
