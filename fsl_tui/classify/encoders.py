"""The members that `--source` and `--cached-encoders` add: Conv-4, pre-trained on a dataset without labels.

An encoder is trained in this process, exactly as a job of `enqueue --strategy contrastive` would train it.
It is then recorded as that finished job, so studies and fits reuse each other's work, and `gc` keeps it.
An interrupted training leaves nothing behind. Supervised encoders added nothing to these in tuning.
"""

import ctypes
import platform
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from fsl_tui.core.classifier.features import ENCODER
from fsl_tui.core.classifier.members import Member, MemberKind, MemberSpec
from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.datasets.sources import SourcePool
from fsl_tui.core.device_errors import memory_reported
from fsl_tui.core.devices import CPU_FLOAT32, Compute, reproducibly
from fsl_tui.core.engine.pretraining import pretrained
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Feedback, Monitor, Progress
from fsl_tui.core.learners import recipes
from fsl_tui.core.learners.learner import prepare
from fsl_tui.core.learners.strategies.sampling import Source
from fsl_tui.core.specs.choices import Arch, DeviceChoice, Strategy
from fsl_tui.core.specs.jobs import Network, PretrainSpec
from fsl_tui.core.specs.outcomes import Outcome
from fsl_tui.core.specs.runs import JOIN, Setting, Variant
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

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # parameters of glibc's mallopt


class SourceEncoders:
    """The constructor checks the names and finds the datasets. `members` does the long work."""

    def __init__(
        self,
        files: Files,
        setting: Setting,
        sources: Sequence[str],
        excluded: Sequence[str],
        add_cached: bool,
        feedback: Feedback,
    ) -> None:
        self._setting, self._feedback = setting, feedback
        self._specs: dict[Dataset, PretrainSpec] = {}
        with closing(Database(files.database)) as database:
            # A read-only workspace can't take the built-in datasets, which are made on first use.
            spare = temporary_folder(self) if database.read_only else None
            self._files = replace(files, full=database.full, spare=spare)
            store = DatasetStore(self._files, database)
            named, left_out = self._resolve(store, sources), self._resolve(store, excluded)
            if both := [name for name in named if name in left_out]:
                raise InputError(f"{both[0]} is given both as --source and as --exclude-source. Drop one.")
            for source in map(store.get, named):
                if spec := self._spec_for(source):
                    self._specs[source] = spec
                else:
                    feedback.notify(
                        f"{source.name} isn't used: its images are too few or too small to train on."
                    )
            if add_cached:
                self._add_cached([store.get(name) for name in store.candidates(without=[*named, *left_out])])

    def members(self, compute: Compute) -> list[Member]:
        """Return a member for each source. Those without a sound checkpoint are trained first."""
        members = []
        for source, spec in self._specs.items():
            arrays = artifacts.read(self._files.checkpoint(spec.key)) or self._train(source, spec, compute)
            member = MemberSpec(
                name=f"{ENCODER}{source.shown}", kind=MemberKind.CONV4, size=spec.network.image_size
            )
            members.append(Member(member, _encoder_weights(spec, arrays), compute))
        return members

    def _resolve(self, store: DatasetStore, typed: Sequence[str]) -> list[str]:
        """Return each dataset's name once. A pool, such as a+b, stands for its members."""
        names = (store.resolve(name, self._feedback.notify) for pool in typed for name in pool.split(JOIN))
        return list(dict.fromkeys(names))

    def _spec_for(self, source: Dataset) -> PretrainSpec | None:
        """Return how an encoder is trained on the source, or None if the source can't serve."""
        network, pool = Network(arch=Arch.PROTO, seed=0), SourcePool((source,))
        spec = recipes.pretraining(self._setting, network, Variant.default(Strategy.CONTRASTIVE), pool)
        return None if recipes.why_no_pretraining(spec, pool) else spec

    def _add_cached(self, sources: Sequence[Dataset]) -> None:
        cached = {
            source: spec
            for source in sources
            if (spec := self._spec_for(source)) and self._files.checkpoint(spec.key).exists()
        }
        if not cached:
            self._feedback.notify(
                "The workspace has no other contrastive encoder. --source NAME pre-trains one."
            )
        self._specs |= cached

    def _train(self, source: Dataset, spec: PretrainSpec, compute: Compute) -> artifacts.Arrays:
        """Pre-train an encoder, store it, and return the arrays of its checkpoint."""
        self._files.require_writable()
        self._feedback.notify(f"Pre-training an encoder on {source.shown}, which is needed once.")
        monitor = _ProgressMonitor(f"Pre-training on {source.shown}", self._feedback.progress)
        monitor.advance(0, spec.episodes)
        start = time.monotonic()
        with reproducibly(), _keeping_freed_memory(), memory_reported(f"pre-training on {source.shown}"):
            images = Source.load(open_images(self._files, source), spec, compute)
            result = pretrained(spec, [images], compute, monitor)
        seconds = time.monotonic() - start
        outcome = Outcome(curve=result.curve, environment=result.compute.environment(), seconds=seconds)
        arrays = {name: tensor.cpu().numpy() for name, tensor in result.model.state_dict().items()}
        self._store(source, spec, arrays, outcome)
        return arrays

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


class _ProgressMonitor(Monitor):
    def __init__(self, step: str, progress: Progress) -> None:
        self._step, self._progress = step, progress

    def advance(self, done: int, total: int) -> None:
        self._progress(self._step, done, total)


@contextmanager
def _keeping_freed_memory() -> Iterator[None]:
    """Keep glibc from returning each freed feature map to the kernel, which costs a third of the training.

    Workers get the same from their environment. glibc can't report its thresholds, so afterwards they are set
    to the highest that it would choose by itself.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 2**30)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)


def _encoder_weights(spec: PretrainSpec, checkpoint: artifacts.Arrays) -> dict[str, Tensor]:
    weights = {name: torch.from_numpy(array) for name, array in checkpoint.items()}
    learner, _ = prepare(spec.network, CPU_FLOAT32, Monitor(), weights=weights)
    return learner.encoder.state_dict()
