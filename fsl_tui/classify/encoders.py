"""The members that `--source` and `--cached-encoders` add: Conv-4, pre-trained on a dataset without labels.

Encoders are trained side by side in child processes, as jobs of `enqueue --strategy contrastive` would be.
Each is then recorded as that finished job, so studies and fits reuse each other's work, and `gc` keeps it.
An interrupted training leaves nothing behind. Supervised encoders added nothing to these in tuning.
"""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from queue import SimpleQueue
from typing import Any

import torch

from fsl_tui.classify.ensemble import MemberChoice
from fsl_tui.core.classifier.features import ENCODER
from fsl_tui.core.classifier.members import Member, MemberKind, MemberSpec
from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.datasets.splits import SourcePool
from fsl_tui.core.devices import CPU_FLOAT32, Compute, reproducibly
from fsl_tui.core.engine.pretraining import pretrained
from fsl_tui.core.errors import InputError, JobError, memory_reported
from fsl_tui.core.feedback import Feedback, Monitor
from fsl_tui.core.learners import recipes
from fsl_tui.core.learners.learner import prepare
from fsl_tui.core.learners.sampling import Source
from fsl_tui.core.processes import (
    WORKER_ENVIRONMENT,
    ChildProcess,
    Exited,
    ParentLink,
    cpu_workers,
    python_command,
)
from fsl_tui.core.specs.choices import Arch, DeviceChoice, Strategy
from fsl_tui.core.specs.jobs import Network, Outcome, PretrainSpec
from fsl_tui.core.specs.runs import JOIN, Variant
from fsl_tui.core.specs.study import Study
from fsl_tui.storage import artifacts
from fsl_tui.storage.dataset_files import open_images
from fsl_tui.storage.db import queue
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.dataset_store import DatasetStore
from fsl_tui.storage.db.datasets import register
from fsl_tui.storage.db.outcomes import store_outcome
from fsl_tui.storage.db.tables import State
from fsl_tui.storage.files import temporary_folder
from fsl_tui.storage.workspace import Files


class SourceEncoders:
    """The constructor checks the names and finds the datasets. `members` does the long work."""

    def __init__(self, files: Files, choice: MemberChoice, feedback: Feedback) -> None:
        self._feedback, notify, episodes = feedback, feedback.notify, choice.pretrain_episodes
        study = Study(all_targets=True, all_sources=True, archs=Arch.PROTO, pretrain_episodes=episodes)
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
            sources = {name: store.get(name) for name in (*named, *others)}

        setting, network = study.settings()[0], Network(arch=Arch.PROTO, seed=0)
        self._specs: dict[Dataset, PretrainSpec] = {}
        for name, source in sources.items():
            pool = SourcePool((source,))
            spec = recipes.pretraining(setting, network, Variant.default(Strategy.CONTRASTIVE), pool)
            if recipes.why_no_pretraining(spec, pool):
                if name in named:
                    notify(f"{source.name} isn't used: its images are too few or too small to train on.")
            elif name in named or files.checkpoint(spec.key).exists():
                self._specs[source] = spec
        if choice.cached_encoders and not any(sources[name] in self._specs for name in others):
            notify("The workspace has no other contrastive encoder. --source NAME pre-trains one.")

    def members(self, compute: Compute) -> list[Member]:
        """Return a member for each source. Those without a sound checkpoint are trained first."""
        path_of = self._files.checkpoint
        stored = {source: artifacts.read(path_of(spec.key)) for source, spec in self._specs.items()}
        trained = self._train([source for source in stored if not stored[source]], compute)
        members = []
        for source, spec in self._specs.items():
            arrays = stored[source] or trained[source]
            weights = {name: torch.from_numpy(array) for name, array in arrays.items()}
            learner, _ = prepare(spec.network, CPU_FLOAT32, Monitor(), weights=weights)
            name, size = f"{ENCODER}{source.shown}", spec.network.image_size
            member = MemberSpec(name=name, kind=MemberKind.CONV4, size=size)
            members.append(Member(member, learner.encoder.state_dict(), compute))
        return members

    def _train(self, sources: Sequence[Dataset], compute: Compute) -> dict[Dataset, artifacts.Arrays]:
        """Pre-train as many encoders at once as the queue would, and store each as soon as it is finished."""
        inbox, episodes = SimpleQueue[tuple[Dataset, Any]](), dict.fromkeys(sources, 0)
        step = f"Pre-training on {', '.join(source.shown for source in sources)}"
        total, waiting = sum(self._specs[source].episodes for source in sources), list(sources)
        running: dict[Dataset, ChildProcess] = {}
        trained: dict[Dataset, artifacts.Arrays] = {}
        try:
            while waiting or running:
                while waiting and len(running) < cpu_workers():
                    source = waiting.pop(0)
                    running[source] = self._start(source, compute, inbox.put)
                self._feedback.progress(step, sum(episodes.values()), total)
                source, message = inbox.get()
                match message:
                    case int():
                        episodes[source] = message
                    case (arrays, outcome):
                        running.pop(source).kill()
                        self._store(source, self._specs[source], arrays, outcome)
                        trained[source] = arrays
                    case Exception():
                        raise message
                    case Exited() if source in running:
                        raise JobError(f"The pre-training on {source.shown} failed: {message.cause}")
        finally:
            for child in running.values():
                child.kill()
        return trained

    def _start(self, source: Dataset, compute: Compute, receive: Callable[[Any], None]) -> ChildProcess:
        self._files.require_writable()
        self._feedback.notify(f"Pre-training an encoder on {source.shown}, which is needed once.")
        command = python_command(__name__)
        child = ChildProcess(command, lambda message: receive((source, message)), WORKER_ENVIRONMENT)
        child.send((self._files, source, self._specs[source], compute))
        return child

    def _store(self, source: Dataset, spec: PretrainSpec, arrays: artifacts.Arrays, outcome: Outcome) -> None:
        """Write the checkpoint and record its job in one transaction, so that `gc` can't come between."""
        label = f"{spec.strategy} on {source.shown}, {spec.network.arch} {spec.shot}-shot, seed {spec.seed}"
        new_job = queue.NewJob(spec.key, spec.kind, label, spec.to_json(), work=0.0)
        with closing(Database(self._files.database)) as database, database.write() as session:
            artifacts.write(self._files.checkpoint(spec.key), arrays)
            if source.builtin:
                register(session, source)
            (job,) = queue.by_id(session, queue.add(session, [new_job], DeviceChoice.AUTO).values())
            if job.state != State.RUNNING:  # else a worker is about to record the same
                store_outcome(session, job.id, outcome)
                queue.finish(job, outcome)


class _Training(Monitor):
    """The child's side. It sends the episodes done, and then the weights with the outcome, or an error."""

    def __init__(self) -> None:
        self._parent = ParentLink()

    def advance(self, done: int, total: int) -> None:
        self._parent.send(done)

    def run(self) -> None:
        files, source, spec, compute = next(iter(self._parent))
        threading.Thread(target=self._end_with_parent, daemon=True).start()
        start = time.monotonic()
        try:
            with reproducibly(), memory_reported(f"pre-training on {source.shown}"):
                images = Source.load(open_images(files, source), spec, compute)
                result = pretrained(spec, [images], compute, self)
        except (InputError, JobError) as error:
            self._parent.send(error)
            return
        seconds = time.monotonic() - start
        outcome = Outcome(curve=result.curve, environment=result.compute.environment(), seconds=seconds)
        arrays = {name: tensor.cpu().numpy() for name, tensor in result.model.state_dict().items()}
        self._parent.send((arrays, outcome))

    def _end_with_parent(self) -> None:
        next(iter(self._parent), None)  # it sends nothing more, so this returns once it is gone
        os._exit(1)


if __name__ == "__main__":
    _Training().run()
