"""Check a workspace and its machine: the devices, the disk, the database, and every stored file."""

import shlex
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice

from fsl_tui.core.datasets.catalogue import find_entry
from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.errors import InputError
from fsl_tui.core.extras import why_no_cluster, why_no_dino, why_no_published
from fsl_tui.core.networks.hub import is_whole
from fsl_tui.core.quantities import count, size
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.storage import artifacts, dataset_files
from fsl_tui.storage.db import datasets, migrations, queue
from fsl_tui.storage.db.database import DamagedDatabase, Database
from fsl_tui.storage.db.dataset_store import DatasetStore
from fsl_tui.storage.db.tables import State
from fsl_tui.storage.parts import PartStore
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs.kinds import required_output
from fsl_tui.study.repair import database_faults

_MOST_FAULTS = 5


class Health(StrEnum):
    INFO = "info"
    OK = "ok"
    SKIPPED = "skipped"
    FAULT = "fault"


@dataclass(frozen=True)
class Diagnosis:
    """One row of the doctor's report."""

    part: str
    state: Health
    detail: str

    @classmethod
    def of(cls, part: str, ok: bool, detail: str) -> "Diagnosis":
        return cls(part, Health.OK if ok else Health.FAULT, detail)

    @property
    def ok(self) -> bool:
        return self.state is not Health.FAULT


def check_up(
    files: Files, database: Database, data: DatasetStore, rebuild: Callable[[], str] | None
) -> Iterator[Diagnosis]:
    """Yield the findings. If given `rebuild`, which replaces a damaged database, repair all that can be."""
    repair = rebuild is not None
    yield from _devices()
    free = f"{size(shutil.disk_usage(files.root).free)} free for {files.root}"
    full = None if database.read_only else files.why_full()
    if files.full:
        full = f"{files.root} can only be read: {files.how_to_make_room()}."
    yield Diagnosis.of("disk", not full, full or free + ", which is read-only" * database.read_only)
    if not (store := _database(database)).ok and rebuild:
        yield Diagnosis.of("database", True, rebuild())
        store = _database(database)
    yield store
    if store.ok:  # a damaged database can't say which files should exist
        yield from _datasets(files, database, data, repair)
        yield from _made_files(files, database, repair)
        yield from _weights(files, database)
    for name in PartStore(files).damaged():
        remedy = "Queue its study again, naming the part's file. Its results stay."
        yield Diagnosis.of("parts", False, f"The copy of {name} is damaged. {remedy}")
    published = why_no_published() or why_no_published("timm")
    for extra, absent in (("dino", why_no_dino()), ("published", published), ("cluster", why_no_cluster())):
        yield Diagnosis.of(f"{extra} extra", True, absent or "installed")


def _devices() -> Iterator[Diagnosis]:
    from fsl_tui.core.devices import Compute, available_devices, device_troubles  # these import torch
    from fsl_tui.study.doctor.device_check import require_right_training

    for device in available_devices():
        try:
            compute = Compute.on(device)
            require_right_training(compute)
            yield Diagnosis.of(
                device, True, f"{compute.hardware}, {compute.precision}: trains all three networks"
            )
        except Exception as error:  # a driver may raise any kind
            cause = str(error).strip().partition("\n")[0].removesuffix(".") or type(error).__name__
            more = f"`fsl-tui doctor --device {device.partition(':')[0]}` tells more."
            yield Diagnosis.of(device, False, f"{cause}. {more}")
    yield from (Diagnosis.of("cuda", False, trouble) for trouble in device_troubles())


def _database(database: Database) -> Diagnosis:
    try:
        with database.read() as session:
            if faults := list(islice(database_faults(session), _MOST_FAULTS)):
                raise database.damaged("; ".join(" ".join(fault.split())[:200] for fault in faults))
            jobs = ", ".join(f"{n:,} {state}" for state, n in queue.counts(session).items() if n)
    except DamagedDatabase as error:
        return Diagnosis.of("database", False, str(error))
    return Diagnosis.of("database", True, f"format {migrations.REVISIONS[-1]}; jobs: {jobs or 'none'}")


def _datasets(files: Files, database: Database, data: DatasetStore, repair: bool) -> Iterator[Diagnosis]:
    with database.read() as session:
        registered = list(datasets.registered(session).values())
    damaged = [dataset for dataset in registered if not dataset_files.is_whole(files, dataset)]
    yield Diagnosis.of(
        "datasets", True, f"{len(registered) - len(damaged)} of {len(registered)} match their hashes"
    )
    for dataset in damaged:
        fault = f"The images of {dataset.name} are missing or damaged."
        if dataset.builtin and repair:
            data.renew(dataset)
            yield Diagnosis.of("datasets", True, f"{fault} They are made again.")
        elif dataset.builtin:
            yield Diagnosis.of("datasets", False, f"{fault} `fsl-tui doctor --repair` makes them again.")
        else:
            yield Diagnosis.of("datasets", False, f"{fault} {_way_back(dataset)}")
    for dataset in (dataset for dataset in registered if dataset not in damaged):
        try:
            data.report(dataset)
        except InputError as error:
            if repair:
                dataset_files.report_path(files, dataset).unlink()
            removed = f"The damaged note on how {dataset.name} was read is removed."
            yield Diagnosis.of("datasets", repair, removed if repair else str(error))


def _way_back(dataset: Dataset) -> str:
    """Return how the user can restore a dataset whose images are lost."""
    name, entry, size = shlex.quote(dataset.name), find_entry(dataset.name), dataset.info.image_size
    sized = f" --image-size {size}" * (size != DEFAULT_IMAGE_SIZE)
    again = f"`fsl-tui data add PATH --name {name}{sized}`, with the path and options that you used then"
    if entry and entry.downloads:
        again = f"`fsl-tui data get {name}{sized} --replace` or {again}"
    return f"To get them back, run {again}. Or drop it with `fsl-tui data remove {name}`. Its results stay."


def _weights(files: Files, database: Database) -> Iterator[Diagnosis]:
    with database.read() as session:
        networks = [job.embedding.network for job in queue.embedding_specs(session, imported=False)]
    for network in dict.fromkeys(networks):
        folder = files.weights / network.digest
        if not network.repository and not all(is_whole(folder, file) for file in network.files):
            fault = f"The copy of {network.name} is missing or damaged."
            remedy = "Queue its study again, naming the original. Its results stay."
            yield Diagnosis.of("weights", False, f"{fault} {remedy}")


def _made_files(files: Files, database: Database, repair: bool) -> Iterator[Diagnosis]:
    with database.read() as session:
        done = queue.in_state(session, [State.DONE])
    outputs = [(job, path) for job in done if (path := required_output(job.kind, job.key, files))]
    # A job that was imported, and never attempted here, may have come without its file.
    outputs = [(job, path) for job, path in outputs if job.attempt or path.exists()]
    lost = [job for job, path in outputs if artifacts.read(path) is None]
    whole = f"{len(outputs) - len(lost):,} of {count(len(outputs), 'file')}"
    yield Diagnosis.of("files", True, f"{whole} that jobs made match their checksums")
    if repair:
        with database.write() as session:
            for job in queue.by_id(session, (job.id for job in lost)):
                if job.state == State.DONE:
                    queue.redo(job)
    remedy = "The job is queued again." if repair else "`fsl-tui doctor --repair` runs the job again."
    for job in lost:
        fault = f"The file of job {job.id} ({job.label}) is missing or damaged."
        yield Diagnosis.of("files", repair, f"{fault} {remedy}")
