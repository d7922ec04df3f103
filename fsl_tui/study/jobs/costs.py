"""How long jobs take: a model of their work, scaled by how fast this workspace's jobs have run."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from sqlmodel import Session, col, select

from fsl_tui.core.datasets.dataset import DatasetInfo
from fsl_tui.core.datasets.splits import episode_classes
from fsl_tui.core.specs.choices import CONV4, Arch
from fsl_tui.core.specs.jobs import Network, TargetEpisodes
from fsl_tui.core.specs.parts import Outside, Part, PartKind, built_in
from fsl_tui.storage.tables import Job, State
from fsl_tui.study.jobs.slots import cpu_workers

_START_UP_SECONDS = 6.0
_PRIOR = 15.0  # seconds

# Seconds at 40 x 40 on the reference core: one of an AMD EPYC (Zen 3), with the compiled kernels.
_TRAIN_IMAGE, _TRAIN_PAIR, _UPDATE = 7.5e-4, 1.2e-4, 6e-3
_EMBED_IMAGE, _COMPARE_PAIR = 2.5e-4, 2.0e-5
JOB, DINO_IMAGE = 0.05, 1.5e-2
# The planner runs no user's code, so it guesses: a plain Conv-4, and a head of a few operations.
_OUTSIDE_BACKBONE, _OUTSIDE_HEAD = 4.0, 1e-3


def update(network: Network, images: int, pairs: int) -> float:
    return _UPDATE + _scaled(network, images * _TRAIN_IMAGE, pairs * _TRAIN_PAIR)


def prediction(network: Network, images: int, pairs: int) -> float:
    return _scaled(network, images * _EMBED_IMAGE, pairs * _COMPARE_PAIR)


def scoring(network: Network, episodes: TargetEpisodes, target: DatasetInfo, once: bool = True) -> float:
    """With `once`, an image is embedded once for all the episodes that it is in."""
    images = episodes.count * episodes.way * (episodes.shot + episodes.queries)
    if once:
        images = min(images, sum(target.class_sizes[number] for number in episode_classes(target, episodes)))
    return prediction(network, images, episodes.count * episodes.way**2 * episodes.queries)


def head(name: Part | None) -> float:
    """For one episode."""
    if name is None:
        return 0.0
    return _OUTSIDE_HEAD if isinstance(name, Outside) else built_in(PartKind.HEAD)[name].cost


def _scaled(network: Network, encoder: float, relation_head: float) -> float:
    backbone = network.backbone or CONV4
    encoder *= (
        _OUTSIDE_BACKBONE if isinstance(backbone, Outside) else built_in(PartKind.BACKBONE)[backbone].cost
    )
    return (encoder + relation_head * (network.arch == Arch.RELATION)) * (network.image_size / 40) ** 2


@dataclass(frozen=True)
class Pace:
    """Real seconds for a second of modelled work, by kind of job, and how many jobs run at once."""

    by_kind: dict[str, float]
    overall: float
    workers: int
    measured: bool

    @classmethod
    def of(cls, session: Session) -> "Pace":
        """From the latest jobs that ran on the same kind of device as the very latest."""
        query = select(Job.kind, Job.work, Job.seconds, Job.device).where(Job.state == State.DONE)
        query = query.where(Job.attempt > 0)  # outside scores and imported jobs took no time here
        latest = session.exec(query.order_by(col(Job.finished_at).desc()).limit(100)).all()
        running = len(session.exec(select(Job.id).where(Job.state == State.RUNNING)).all())  # a cluster's
        on_cpu = not latest or latest[0][3] == "cpu"
        alike = [row for row in latest if (row[3] == "cpu") == on_cpu]
        # Some work at the modelled pace keeps a few tiny jobs, mostly warm-up, from deciding the ratio.
        work, seconds = defaultdict[str, float](lambda: _PRIOR), defaultdict[str, float](lambda: _PRIOR)
        for kind, modelled, taken, _ in alike:
            work[kind] += modelled
            seconds[kind] += taken or 0.0
        return cls(
            by_kind={kind: seconds[kind] / work[kind] for kind in work},
            overall=sum(seconds.values()) / sum(work.values()) if alike else 1.0,
            workers=max(running, cpu_workers() if on_cpu else len({row[3] for row in alike})),
            measured=sum(row[1] for row in alike) > _PRIOR,
        )

    def seconds(self, kind: str, work: float) -> float:
        return work * self.by_kind.get(kind, self.overall)

    def left(self, job: Job) -> float:
        """A job well under way on its first attempt is the best guide to its own speed."""
        if job.state == State.RUNNING and job.attempt == 1 and job.started_at and job.progress > 0.1:
            return (time.time() - job.started_at) * (1 - job.progress) / job.progress
        return self.seconds(job.kind, job.work) * (1 - job.progress)

    def together(self, seconds: Iterable[float], started: bool = True) -> float:
        """The time for jobs of these lengths, shared among the workers."""
        lengths = list(seconds)
        if not lengths:
            return 0.0
        return max(sum(lengths) / self.workers, *lengths) + (0 if started else _START_UP_SECONDS)
