"""Add planned work to the queue, each time in one transaction."""

from itertools import pairwise

from sqlmodel import Session

from fsl_tui.core.errors import writing
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.storage import artifacts, weights
from fsl_tui.storage.db import datasets, queue, recording, runs, studies
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.tables import Job, State
from fsl_tui.storage.parts import PartStore
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs.kinds import required_output
from fsl_tui.study.planning.graph import JobGraph
from fsl_tui.study.planning.network_trial import require_sound_networks
from fsl_tui.study.planning.plan import Plan, Receipt


def enqueue_plan(plan: Plan, files: Files, database: Database, parts: PartStore) -> Receipt:
    """Copy the plan's weights and code into the workspace, add its jobs, and file each study's runs."""
    weights.keep(files, plan.networks)
    require_sound_networks(plan, files)
    with writing(files.parts):
        parts.keep(plan.snapshots)
    with database.write() as session:
        job_ids = _add_jobs(session, plan.graph, plan.device)
        grids = recording.add_runs(session, plan.graph.runs, job_ids)
        for study, (start, end) in zip(plan.studies, pairwise([0, *plan.graph.run_ends]), strict=True):
            run_ids = studies.run_ids(session, (run.key for run in plan.graph.runs[start:end]))
            studies.add(session, study.name, run_ids)
    return Receipt(plan, sorted(job_ids.values()), grids)


def enqueue_first(graph: JobGraph, device: DeviceChoice, files: Files, database: Database) -> list[Job]:
    """Put jobs at the front of the queue, and return them. A finished job whose file is lost runs again."""
    with database.write() as session:
        job_ids = _add_jobs(session, graph, device)
        runs.add_descriptions(session, graph.descriptions, job_ids)
        jobs = queue.by_id(session, job_ids.values())
        for job in jobs:
            output = required_output(job.kind, job.key, files)
            if job.state == State.DONE and output and artifacts.read(output) is None:
                queue.redo(job)
        queue.to_front(session, jobs)
    return jobs


def _add_jobs(session: Session, graph: JobGraph, device: DeviceChoice) -> dict[str, int]:
    for dataset in graph.datasets:
        if dataset.builtin:
            datasets.register(session, dataset)
    return queue.add(session, list(graph.jobs.values()), device)
