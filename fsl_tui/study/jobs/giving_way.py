"""A job that fails as it starts may owe that to a fast path. It is tried again without each in turn.

The supervisor does this and not the worker, because a failure can leave a GPU's process unusable.
"""

from dataclasses import dataclass

from fsl_tui.core.specs.fast_paths import FastPath, listed, suspects
from fsl_tui.core.specs.parts import outside_parts
from fsl_tui.storage.tables import Job
from fsl_tui.study.jobs.kinds import parse_job
from fsl_tui.study.jobs.messages import Failed

Paths = frozenset[FastPath]


@dataclass
class _Search:
    cause: str  # of the first failure
    left: list[Paths]  # the first is being tried


class GivingWay:
    def __init__(self) -> None:
        self._searches: dict[str, _Search] = {}  # by job key
        self._found: dict[str, Paths] = {}  # by GPU

    def without(self, job: Job, device: str) -> Paths:
        search = self._searches.get(job.key)
        return self._found.get(device, frozenset()) | (search.left[0] if search else frozenset())

    def next_try(self, job: Job, failure: Failed) -> Paths | None:
        """After a failure. None if no fast path is left to blame."""
        search, taken = self._searches.pop(job.key, None), failure.taken if failure.in_torch else ()
        search = _Search(search.cause, search.left[1:]) if search else _Search(failure.cause, suspects(taken))
        if not (taken and search.left):
            return None
        self._searches[job.key] = search
        return search.left[0]

    def crashed(self, job: Job, cause: str) -> None:
        """A dead worker can't say which it took."""
        self._searches[job.key] = _Search(cause, [frozenset(FastPath)])

    def succeeded(self, job: Job) -> str | None:
        """What to tell the user, if a fast path gave way."""
        if not (search := self._searches.pop(job.key, None)):
            return None
        device, off = str(job.device), search.left[0]
        # Each try costs a GPU a new worker. On the CPU it costs little, and a result mustn't depend on the
        # jobs before it. Nor may one user's part slow the rest.
        if lasting := device != "cpu" and not any(outside_parts(parse_job(job.spec))):
            self._found[device] = self.without(job, device) | off
        return (
            f"Job {job.id} ran without {listed(off)}{', as will the next ones there' * lasting}, after this "
            f"on {device}: {search.cause.strip().splitlines()[0].rstrip('.')}. "
            f"`fsl-tui doctor --device {device.partition(':')[0]}` tells more."
        )
