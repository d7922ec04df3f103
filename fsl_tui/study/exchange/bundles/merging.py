"""Add an unpacked bundle to a workspace, inside one transaction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlmodel import Session, col

from fsl_tui.core.datasets.catalogue import folded
from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count
from fsl_tui.storage import artifacts, reading
from fsl_tui.storage.db import datasets, studies
from fsl_tui.storage.db.tables import Job, Run, Score, SettingRow, among
from fsl_tui.storage.workspace import Files
from fsl_tui.study.exchange.bundles.copying import (
    Copy,
    compare_jobs,
    copy_datasets,
    copy_gains,
    copy_jobs,
    copy_runs,
)
from fsl_tui.study.exchange.bundles.overview import data_of
from fsl_tui.study.exchange.bundles.unpacking import Unpacked

_MOST_NAMED = 5


@dataclass(frozen=True)
class Imported:
    name: str
    runs: int
    new_runs: int
    checkpoints: int
    changed: bool
    notes: list[str]


def merge(
    session: Session, files: Files, theirs: Unpacked, name: str, built_in: Mapping[str, str], keep_mine: bool
) -> Imported:
    """`built_in` has the hashes, by name, of the built-in datasets that the bundle names."""
    written = _rows_written(session)
    copy = Copy(theirs.session, session)
    finished, differing = compare_jobs(copy)
    held = _hashes(session) | dict(built_in)
    arriving = data_of(item.key for item in reading.runs(theirs.session, among(Run.id, copy.new["runs"])))
    taken = [(own, content) for own, content in arriving if held.get(folded(own), content) != content]
    if (taken or differing) and not keep_mine:
        raise InputError(_clashes(copy, taken, held, differing))

    _adopt_versions(session, files, theirs)
    existed = studies.spelling(session, name)
    copy_jobs(copy, finished, differing)
    copy_runs(copy)
    for own in {datasets.plain_name(own) for own, _ in arriving}:
        if content := held.get(folded(own)):
            datasets.rename_runs(session, own, content)
    if _rows_written(session) > written:
        copy_datasets(copy)
        copy_gains(copy)
    studies.add(session, name, copy.ids["runs"].values())
    checkpoints = _move_checkpoints(files, theirs, {job.key for job in differing})

    changed = checkpoints > 0 or _rows_written(session) > written
    notes = [f"This workspace had a study named {existed}, and the two are now one."] * bool(
        existed and changed
    )
    notes += (
        f"Its {own} is another dataset, and is {datasets.name_with_hash(own, c)} here." for own, c in taken
    )
    if differing:
        notes.append(
            f"This workspace's results were kept for {count(len(differing), 'job')}, so the study's tables "
            "may differ from its author's."
        )
    return Imported(
        existed or name, len(copy.ids["runs"]), len(copy.new["runs"]), checkpoints, changed, notes
    )


def _adopt_versions(session: Session, files: Files, theirs: Unpacked) -> None:
    """Runs that keep versions apart may be paired only if they were drawn from the same sets."""
    apart = select(col(Run.target_hash), col(Run.target)).join(SettingRow).filter_by(versions_apart=True)
    names = {row.target_hash: row.target for row in theirs.session.execute(apart.distinct())}
    for content, info in datasets.infos(theirs.session.connection(), sorted(names)).items():
        if datasets.keep_versions(session, files.dataset(content), info).versions != info.versions:
            raise InputError(
                f"The bundle's {names[content]} has the images of one here, but other sets of them count as "
                "versions of one image, so nothing was imported. Import it in a workspace of its own with "
                "--workspace DIR."
            )


def _move_checkpoints(files: Files, theirs: Unpacked, differing: set[str]) -> int:
    """Before the commit, so that a crash leaves only files for `gc`."""
    wanted = [
        key for key in theirs.checkpoints.keys() - differing if artifacts.read(files.checkpoint(key)) is None
    ]
    for key in wanted:
        files.checkpoint(key).parent.mkdir(exist_ok=True)
        theirs.checkpoints[key].replace(files.checkpoint(key))
    return len(wanted)


def _hashes(session: Session) -> dict[str, str]:
    """What each dataset's name stands for here, whether or not its images still are."""
    in_runs = {folded(name): content for name, content in datasets.names_in_runs(session)}
    return in_runs | {name: dataset.info.content for name, dataset in datasets.registered(session).items()}


def _clashes(
    copy: Copy, taken: Sequence[tuple[str, str]], held: Mapping[str, str], jobs: Sequence[Job]
) -> str:
    def results(job: Job) -> str:
        scores = copy.theirs.get(Score, job.id), copy.ours.get(Score, copy.ids["jobs"][job.id])
        figures = (
            " ({:.2%} in the bundle, {:.2%} here)".format(*(s.accuracy for s in scores if s))
            if all(scores)
            else ""
        )
        return f"Job {copy.ids['jobs'][job.id]} ({job.label}) has other results{figures}."

    found = [
        f"The dataset {name} has other images, labels or size (hash {content[:8]} in the bundle, "
        f"{held[folded(name)][:8]} here)."
        for name, content in taken
    ]
    found += map(results, jobs[:_MOST_NAMED])
    if len(jobs) > _MOST_NAMED:
        found.append(f"The same is true of {count(len(jobs) - _MOST_NAMED, 'more job')}.")
    return (
        f"The bundle clashes with this workspace, so nothing was imported. {' '.join(found)} Import it in a "
        "workspace of its own with --workspace DIR, or add --keep-mine to keep what is here."
    )


def _rows_written(session: Session) -> int:
    return int(session.scalars(select(func.total_changes())).one())
