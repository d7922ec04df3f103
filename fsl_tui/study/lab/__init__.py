"""The operations that the command line, the dashboard and Python users share."""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

from sqlmodel import Session

from fsl_tui.core.errors import JobError, writing
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.core.specs.study import Study
from fsl_tui.storage import artifacts, datasets, descriptors, filings, garbage, queue, weights
from fsl_tui.storage.tables import STOPPED, State
from fsl_tui.study.jobs.graph import Graph
from fsl_tui.study.jobs.kinds import kind_named
from fsl_tui.study.jobs.network_trial import require_sound_networks
from fsl_tui.study.jobs.plan import Plan, Receipt, plan_studies
from fsl_tui.study.lab.comparisons import Comparisons
from fsl_tui.study.lab.queue_control import PAUSED, QueueControl, Status, Wait
from fsl_tui.study.results import recording

if TYPE_CHECKING:
    from fsl_tui.study.doctor import Finding
    from fsl_tui.study.exchange.episodes.episode_set import EpisodeSet

__all__ = ["PAUSED", "Lab", "Status", "Wait"]


def _warn_of_idle(plan: Plan) -> None:
    for note in plan.idle:
        warnings.warn(note, stacklevel=3)


class Lab(QueueControl, Comparisons):
    """A workspace: `workspace`, else FSL_TUI_HOME, else the user's data folder. It is made if need be.

    Closing it leaves queued work running.
    """

    # Studies

    def plan(self, *studies: Study, trial: bool = False) -> Plan:
        """What `enqueue` would do: the `jobs`, their `seconds` and `count("new")`. Nothing is queued.

        With `trial`, a long study in a new workspace gets its time from a few seconds of training on the CPU,
        and `--set blocks` and `--set batchnorm` are tried on a backbone of your own.
        """
        plan = plan_studies(studies, self.data, self.parts, self._database, trial)
        if any(study.all_sources or study.all_targets for study in studies):
            plan.notes.extend(
                f"{name} is left out: its images are missing or damaged. `fsl-tui doctor` says what to do."
                for name in self.data.lost()
            )
        if trial:
            require_sound_networks(plan, self.files, only_readings=True)
        return plan

    def check_device(self, device: DeviceChoice) -> None:
        """Only naming a GPU costs the seconds that torch takes to import."""
        if device in (DeviceChoice.CUDA, DeviceChoice.MPS):
            from fsl_tui.core.engine.devices import require_device

            require_device(device)

    def enqueue(self, *studies: Study, announce: Callable[[Plan], None] | None = _warn_of_idle) -> Receipt:
        """Queue what the studies still lack, start the background worker, and return at once.

        The receipt has the `job_ids` and the `plan`. The parts that the studies name are allowed to run.
        Networks from outside are first tried, for a few seconds. `announce` gets the plan before anything is
        queued. By default, it warns of options that have no effect.
        """
        self.files.require_writable()
        plan = self.plan(*studies)
        self.check_device(plan.device)
        if announce:
            announce(plan)
        weights.keep(self.files, plan.networks)
        require_sound_networks(plan, self.files)
        with writing(self.files.parts):
            self.parts.keep(plan.snapshots)
        with self._database.write() as session:
            job_ids = _add(session, plan.graph, plan.device)
            grids = recording.add_runs(session, plan.graph.runs, job_ids)
            for study, (start, end) in zip(studies, pairwise([0, *plan.graph.run_ends]), strict=True):
                run_ids = filings.run_ids(session, (run.key for run in plan.graph.runs[start:end]))
                filings.add(session, study.name, run_ids)
        self.wake()
        return Receipt(plan, sorted(job_ids.values()), grids)

    def run(self, graph: Graph, device: DeviceChoice, wait: Wait) -> dict[str, int]:
        """Put jobs that a user is waiting for at the front. Returns their ids by key once all are done."""
        with self._database.write() as session:
            job_ids = _add(session, graph, device)
            descriptors.add(session, graph.descriptions, job_ids)
            jobs = queue.by_id(session, job_ids.values())
            for job in jobs:
                made = kind_named(job.kind).required_output(self.files, job.key)
                if job.state == State.DONE and made and artifacts.read(made) is None:
                    queue.redo(job)
            queue.to_front(session, jobs)
        if any(job.state != State.DONE for job in jobs):
            if (status := wait(job_ids.values())).removed:
                raise JobError("A job that this needs was removed with its study. Run it again.")
            for job in status.in_state(*STOPPED):
                raise JobError(f"Job {job.id} ({job.label}) is {job.state}. {job.error or ''}".strip())
        return job_ids

    def episodes(
        self,
        target: str,
        way: int = 5,
        shot: int = 5,
        seed: int = 0,
        *,
        test_episodes: int | None = None,
        test_queries: int = 15,
        imbalance: float | None = None,
        protocol: str = "paper",
        image_size: int | None = None,
        larger: bool = False,
    ) -> "EpisodeSet":
        """The test episodes of a Study with these values, for a model in code of your own."""
        from fsl_tui.study.exchange.episodes.episode_set import EpisodeSet, warn

        fields = {"ways": way, "shots": shot, "seed": seed, "protocol": protocol, "image_size": image_size}
        fields |= {"test_episodes": test_episodes, "test_queries": test_queries}
        return EpisodeSet(self.outside, self.outside.select(target, imbalance, larger, warn, **fields))

    # Upkeep

    def check_up(self, repair: bool = False) -> list["Finding"]:
        """Look at the devices, the database and the files. `repair` makes again what can be."""
        from fsl_tui.study.doctor import check_up
        from fsl_tui.study.lab.repair import rebuild

        if repair:
            self.files.require_writable()
        rebuilding = partial(rebuild, self.files, self._database) if repair else None
        findings = list(check_up(self.files, self._database, self.data, rebuilding))
        if repair:
            self.wake()
        return findings

    def collect_garbage(self, dry_run: bool = False) -> list[garbage.Garbage]:
        """Remove and return unused files and the classifier's cache. Those `too_new` or held are kept."""
        with self._database.write() as session:
            found = garbage.find(session, self.files)
            for item in found:
                if not (dry_run or item.too_new or item.held_by):
                    item.remove()
        cached = garbage.cached(self.files)  # outside the transaction, since it may take seconds
        if not dry_run:
            for item in cached:
                item.remove()
        return found + cached


def _add(session: Session, graph: Graph, device: DeviceChoice) -> dict[str, int]:
    for dataset in graph.datasets:
        if dataset.builtin:
            datasets.register(session, dataset)
    return queue.add(session, list(graph.jobs.values()), device)
