"""The members that `--source` and `--cached-encoders` add: networks that are pre-trained on a dataset.

- The model's published network is trained as by `enqueue --backbone`: with labels if the source has enough,
  and else by the contrastive strategy.
- An *encoder* is a Conv-4, trained by the contrastive strategy. Supervised ones added nothing in tuning.
  It stays beside the published network, which did no better in benchmarks/sources.py.

They are trained side by side in child processes. Each is then recorded as that finished job, so studies and
fits reuse each other's work, and `gc` keeps it. An interrupted training leaves no checkpoint behind.
"""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from queue import SimpleQueue
from typing import Any

import torch

from fsl_tui.classify.ensemble import MemberChoice, Trainable
from fsl_tui.core.classifier.features import ENCODER
from fsl_tui.core.classifier.members import Member, MemberKind, MemberSpec, trained_member
from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.datasets.larger import view_hash
from fsl_tui.core.datasets.splits import SourcePool
from fsl_tui.core.devices import CPU_FLOAT32, Compute, reproducibly
from fsl_tui.core.engine.pretraining import pretrain
from fsl_tui.core.errors import InputError, JobError, memory_reported
from fsl_tui.core.feedback import Feedback, Monitor
from fsl_tui.core.learners import recipes
from fsl_tui.core.learners.learner import Learner, prepare
from fsl_tui.core.learners.sampling import Source
from fsl_tui.core.networks import hub
from fsl_tui.core.networks.feature_cache import FeatureCache
from fsl_tui.core.networks.prepared import PreparedImages
from fsl_tui.core.networks.tunable import TunableBackbone
from fsl_tui.core.parts.contracts import set_apart
from fsl_tui.core.processes import (
    WORKER_ENVIRONMENT,
    ChildProcess,
    Exited,
    ParentLink,
    cpu_workers,
    python_command,
)
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.choices import Arch, DeviceChoice, Strategy
from fsl_tui.core.specs.jobs import Network, PretrainSpec
from fsl_tui.core.specs.outcomes import Outcome
from fsl_tui.core.specs.parts import outside_parts
from fsl_tui.core.specs.published import backbone_name
from fsl_tui.core.specs.runs import JOIN, Variant
from fsl_tui.core.specs.study import Study
from fsl_tui.storage import artifacts, weights
from fsl_tui.storage.dataset_files import open_images
from fsl_tui.storage.db import queue
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.dataset_store import DatasetStore
from fsl_tui.storage.db.datasets import register
from fsl_tui.storage.db.outcomes import store_outcome
from fsl_tui.storage.db.tables import State
from fsl_tui.storage.files import temporary_folder
from fsl_tui.storage.parts import PartStore
from fsl_tui.storage.workspace import Files


@dataclass(frozen=True)
class _Job:
    source: Dataset
    spec: PretrainSpec
    start: Trainable | None = field(compare=False)  # None for Conv-4


class SourceEncoders:
    """The constructor checks the names and finds the datasets. `members` does the long work."""

    def __init__(self, files: Files, choice: MemberChoice, feedback: Feedback) -> None:
        self._feedback, notify, episodes = feedback, feedback.notify, choice.pretrain_episodes
        self._study = Study(all_targets=True, all_sources=True, pretrain_episodes=episodes)
        self._cached = choice.cached_encoders
        with closing(Database(files.database)) as database:
            # A read-only workspace can't take the built-in datasets, which are made on first use.
            spare = temporary_folder(self) if database.read_only else None
            self._files = replace(files, full=database.full, spare=spare)
            store = DatasetStore(self._files, database)
            named, excluded = (  # a pool, such as a+b, stands for its members
                dict.fromkeys(store.resolve(name, notify) for pool in typed for name in pool.split(JOIN))
                for typed in (choice.sources, choice.exclude_sources)
            )
            if both := [name for name in named if name in excluded]:
                raise InputError(f"{both[0]} is given both as --source and as --exclude-source. Drop one.")
            others = store.candidates(without=[*named, *excluded]) if choice.cached_encoders else []
            self._named, self._others = ([store.get(name) for name in names] for names in (named, others))

    def members(self, compute: Compute, start: Trainable | None) -> list[Member]:
        """Return the members of all sources. Those without a sound checkpoint are trained first."""
        sources, networks = [*self._named, *self._others], [start, None] if start else [None]
        jobs = [job for network in networks for source in sources if (job := self._job(source, network))]
        if self._cached and not any(job.source in self._others for job in jobs):
            self._feedback.notify("The workspace has no other encoder to add. --source NAME pre-trains one.")
        stored = {job: artifacts.read(self._files.checkpoint(job.spec.key)) for job in jobs}
        trained = self._train([job for job in jobs if not stored[job]], compute)
        return [_member(job, stored[job] or trained[job], compute) for job in jobs]

    def _job(self, source: Dataset, start: Trainable | None) -> _Job | None:
        """Return the first pre-training that a source can give. One that wasn't named must have it stored."""
        size = (start and start.found.training_size) or DEFAULT_IMAGE_SIZE
        setting = self._study.model_copy(update={"image_size": size}).settings(published=bool(start))[0]
        network = Network(arch=Arch.PROTO, seed=0, image_size=size, published=start and start.found.network)
        pool, reason = SourcePool((source,)), None
        for strategy in (Strategy.SUPERVISED, Strategy.CONTRASTIVE) if start else (Strategy.CONTRASTIVE,):
            spec = recipes.pretraining(setting, network, Variant.default(strategy), pool, view_of=self._view)
            reason = recipes.why_no_pretraining(spec, pool)
            if not reason and (source in self._named or self._files.checkpoint(spec.key).exists()):
                return _Job(source, spec, start)
        if source in self._named:
            self._feedback.notify(f"Can't pre-train {_what(start)} on {source.name}. {reason}")
        return None

    def _view(self, source: Dataset) -> str | None:
        reduced = source.original_size > source.info.image_size
        return view_hash(self._files.dataset(source.info.content)) if reduced else None

    def _train(self, jobs: Sequence[_Job], compute: Compute) -> dict[_Job, artifacts.Arrays]:
        """Run as many jobs at once as the queue would, and store each as soon as it is finished."""
        inbox, episodes = SimpleQueue[tuple[_Job, Any]](), dict.fromkeys(jobs, 0)
        step = f"Pre-training on {', '.join(dict.fromkeys(job.source.shown for job in jobs))}"
        total, waiting = sum(job.spec.episodes for job in jobs), list(jobs)
        running: dict[_Job, ChildProcess] = {}
        trained: dict[_Job, artifacts.Arrays] = {}
        try:
            while waiting or running:
                while waiting and len(running) < cpu_workers():
                    job = waiting.pop(0)
                    running[job] = self._start(job, compute, inbox.put)
                self._feedback.progress(step, sum(episodes.values()), total)
                job, message = inbox.get()
                match message:
                    case int():
                        episodes[job] = message
                    case (arrays, outcome):
                        running.pop(job).kill()
                        self._store(job.source, job.spec, arrays, outcome)
                        trained[job] = arrays
                    case Exception():
                        raise message
                    case Exited() if job in running:
                        raise JobError(f"The pre-training on {job.source.shown} failed: {message.cause}")
        finally:
            for child in running.values():
                child.kill()
        return trained

    def _start(self, job: _Job, compute: Compute, receive: Callable[[Any], None]) -> ChildProcess:
        self._files.require_writable()
        how = "with" if job.spec.strategy is Strategy.SUPERVISED else "without"
        self._feedback.notify(
            f"Pre-training {_what(job.start)} on {job.source.shown}, {how} labels, which is needed once."
        )
        if job.start:  # a job reads the workspace's copies
            weights.keep(self._files, [job.start.found])
            PartStore(self._files).keep(filter(None, [job.start.base.code]))
        command = python_command(__name__)
        child = ChildProcess(command, lambda message: receive((job, message)), WORKER_ENVIRONMENT)
        child.send((self._files, job.source, job.spec, compute))
        return child

    def _store(self, source: Dataset, spec: PretrainSpec, arrays: artifacts.Arrays, outcome: Outcome) -> None:
        """Write the checkpoint and record its job in one transaction, so that `gc` can't come between."""
        published = spec.network.published
        learner = f"{spec.network.arch}@{backbone_name(published)}" if published else spec.network.arch
        way = f" {spec.way}-way" * (spec.strategy is Strategy.SUPERVISED)
        label = f"{spec.strategy} on {source.shown}, {learner}{way} {spec.shot}-shot, seed {spec.seed}"
        new_job = queue.NewJob(spec.key, spec.kind, label, spec.to_json(), work=0.0)
        with closing(Database(self._files.database)) as database, database.write() as session:
            artifacts.write(self._files.checkpoint(spec.key), arrays)
            if source.builtin:
                register(session, source)
            (job,) = queue.by_id(session, queue.add(session, [new_job], DeviceChoice.AUTO).values())
            if job.state != State.RUNNING:  # else a worker is about to record the same
                store_outcome(session, job.id, outcome)
                queue.finish(job, outcome)


def _what(start: Trainable | None) -> str:
    return start.base.spec.name if start else "an encoder"


def _member(job: _Job, arrays: artifacts.Arrays, compute: Compute) -> Member:
    """Return the member for a job's checkpoint."""
    state = {name: torch.from_numpy(array) for name, array in arrays.items()}
    if job.start:
        prefix = "encoder.network."
        trained = {name.removeprefix(prefix): state[name] for name in state if name.startswith(prefix)}
        return trained_member(job.start.base, job.source.shown, trained)
    learner, _ = prepare(job.spec.network, CPU_FLOAT32, Monitor(), weights=state)
    name, size = f"{ENCODER}{job.source.shown}", job.spec.network.image_size
    return Member(
        MemberSpec(name=name, kind=MemberKind.CONV4, size=size), learner.encoder.state_dict(), compute
    )


def _images(files: Files, source: Dataset, spec: PretrainSpec, model: Learner, compute: Compute) -> Source:
    """Return a source's images as this learner takes them."""
    data, published = open_images(files, source), spec.network.published  # it explains a lost dataset
    if not (published and spec.larger and isinstance(model.encoder, TunableBackbone)):
        return Source.load(data, spec, compute)
    folder, cache = files.dataset(source.info.content), FeatureCache(files.embeddings)
    return Source(
        PreparedImages.open(folder, spec.larger[0], model.encoder, published.digest, compute, cache)
    )


class _Training(Monitor):
    """The child's side. It sends the episodes done, and then the weights with the outcome, or an error."""

    def __init__(self) -> None:
        self._parent = ParentLink()

    def advance(self, done: int, total: int) -> None:
        self._parent.send(done)

    def run(self) -> None:
        files, source, spec, compute = next(iter(self._parent))
        threading.Thread(target=self._end_with_parent, daemon=True).start()
        start, published = time.monotonic(), spec.network.published
        apart = set_apart() if any(outside_parts(spec)) else nullcontext()
        try:
            with (
                reproducibly(),
                apart,
                compute.in_force(),
                memory_reported(f"pre-training on {source.shown}"),
            ):
                folder = hub.fetch(published, files.weights) if published else None
                model, compute = prepare(spec.network, compute, self, files.parts, published=folder)
                curve = pretrain(model, spec, [_images(files, source, spec, model, compute)], compute, self)
        except (InputError, JobError) as error:
            self._parent.send(error)
            return
        seconds = time.monotonic() - start
        outcome = Outcome(curve=curve, environment=compute.environment(), seconds=seconds)
        arrays = {name: tensor.cpu().numpy() for name, tensor in model.state_dict().items()}
        self._parent.send((arrays, outcome))

    def _end_with_parent(self) -> None:
        next(iter(self._parent), None)  # it sends nothing more, so this returns once it is gone
        os._exit(1)


if __name__ == "__main__":
    _Training().run()
