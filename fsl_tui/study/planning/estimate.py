"""Estimate how long jobs take here: from the workspace's finished jobs, or from a short trial."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

from sqlmodel import Session, col, select

from fsl_tui.core.processes import call_in_child
from fsl_tui.core.specs.choices import Arch, DeviceChoice
from fsl_tui.core.specs.jobs import Network, Optimiser
from fsl_tui.storage.db.tables import Job, State
from fsl_tui.study.jobs import costs
from fsl_tui.study.jobs.worker_process import WORKER_ENVIRONMENT, asked_workers, cpu_workers

_START_UP_SECONDS = 6.0
_PRIOR_SECONDS = 15.0  # of work at the modelled pace, so that a few tiny jobs don't decide the ratio
_WORTH_A_TRIAL = 60  # seconds
_TRIAL_WAY, _TRIAL_SHOT, _WARM_UP_UPDATES, _TRIAL_SECONDS = 5, 5, 3, 1.5


@dataclass(frozen=True)
class Pace:
    """Real seconds for each second of the work that jobs/costs.py models, and how many jobs run at once."""

    by_kind: dict[str, float]
    overall: float  # for the other kinds
    workers: int
    measured: bool  # whether enough jobs have finished to tell

    @classmethod
    def of(cls, session: Session) -> "Pace":
        """Measure it on the latest jobs that ran on the same kind of device as the very latest."""
        query = select(Job.kind, Job.work, Job.seconds, Job.device).where(Job.state == State.DONE)
        query = query.where(Job.attempt > 0)  # outside scores and imported jobs took no time here
        latest = session.exec(query.order_by(col(Job.finished_at).desc()).limit(100)).all()
        running = len(session.exec(select(Job.id).where(Job.state == State.RUNNING)).all())  # a cluster's
        on_cpu = not latest or latest[0][3] == "cpu"
        alike = [row for row in latest if (row[3] == "cpu") == on_cpu]
        work = defaultdict[str, float](lambda: _PRIOR_SECONDS)
        seconds = work.copy()
        for kind, modelled, taken, _ in alike:
            work[kind] += modelled
            seconds[kind] += taken or 0.0
        return cls(
            by_kind={kind: seconds[kind] / work[kind] for kind in work},
            overall=sum(seconds.values()) / sum(work.values()) if alike else 1.0,
            workers=max(running, cpu_workers() if on_cpu else len({device for *_, device in alike})),
            measured=sum(modelled for _, modelled, *_ in alike) > _PRIOR_SECONDS,
        )

    def seconds(self, kind: str, work: float) -> float:
        return work * self.by_kind.get(kind, self.overall)

    def left(self, job: Job) -> float:
        """Return a job's remaining seconds. Once its first attempt is well under way, its own speed tells."""
        if job.state == State.RUNNING and job.attempt == 1 and job.started_at and job.progress > 0.1:
            return (time.time() - job.started_at) * (1 - job.progress) / job.progress
        return self.seconds(job.kind, job.work) * (1 - job.progress)

    def together(self, seconds: Iterable[float], started: bool = True) -> float:
        """Return the time for jobs of these lengths, shared among the workers."""
        lengths = list(seconds)
        if not lengths:
            return 0.0
        return max(sum(lengths) / self.workers, *lengths) + (0 if started else _START_UP_SECONDS)


def trial_pace(pace: Pace, device: DeviceChoice, works: Sequence[float]) -> Pace | None:
    """Return the pace that a short trial shows, or None if a trial isn't worth it or gives no answer."""
    if pace.measured or asked_workers() == 0 or pace.together(works) < _WORTH_A_TRIAL:
        return None
    ratio = slowness(device, pace.workers)
    return replace(pace, by_kind={}, overall=ratio) if ratio else None


def slowness(device: DeviceChoice, workers: int) -> float | None:
    """Return the CPU's seconds for a second of modelled work. None if a GPU would work, or the trial fails.

    As many processes train as there will be workers, since they may share a core's arithmetic units.
    """
    trials = [partial(_time_training, device)] * workers
    with ThreadPoolExecutor(workers) as threads:
        answers = threads.map(partial(call_in_child, variables=WORKER_ENVIRONMENT), trials)
        ratios = [ratio for ratio in answers if isinstance(ratio, float)]
    return sum(ratios) / workers if len(ratios) == workers else None


def _time_training(device: DeviceChoice) -> float | None:
    import torch

    from fsl_tui.core.devices import Compute, devices_for
    from fsl_tui.core.engine.training import Trainer
    from fsl_tui.core.learners.batches import Batch
    from fsl_tui.core.learners.learner import build

    if devices_for(device) != ["cpu"]:
        return None
    compute, network = Compute.on("cpu"), Network(arch=Arch.PROTO, seed=0)
    images, size = _TRIAL_WAY * (_TRIAL_SHOT + 1), network.image_size
    grey_and_colour = [
        Batch.by_class(torch.rand(images, size, size, bands, dtype=compute.dtype), 1, _TRIAL_WAY, _TRIAL_SHOT)
        for bands in (1, 3)
    ]
    torch.set_flush_denormal(True)
    with compute.in_force():
        trainer = Trainer(build(network, compute.device), Optimiser())
        for update in range(_WARM_UP_UPDATES):
            trainer.update(grey_and_colour[update % 2])
        start, updates = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < _TRIAL_SECONDS:
            trainer.update(grey_and_colour[updates % 2])
            updates += 1
    return seconds / updates / costs.update(network, images, _TRIAL_WAY**2)
