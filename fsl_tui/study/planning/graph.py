"""The jobs that some work needs, each once and after those that it depends on."""

from dataclasses import dataclass, field

from fsl_tui.core.datasets.dataset import Dataset, DatasetInfo
from fsl_tui.core.datasets.sources import SourcePool
from fsl_tui.core.hashing import short_hash
from fsl_tui.core.specs.choices import Strategy
from fsl_tui.core.specs.jobs import JobSpec, PretrainSpec
from fsl_tui.core.specs.runs import LearnerName, Variant
from fsl_tui.storage.db.queue import NewJob
from fsl_tui.storage.db.runs import NewDescription, NewRun
from fsl_tui.study.jobs.kinds import needs
from fsl_tui.study.planning.estimate import work


def infeasible_key(spec: JobSpec, reason: str) -> str:
    """Return the key of a job that can't run.

    It includes the reason, since a copy of the target is an infeasible source, yet has ID-PT's specification.
    """
    return short_hash(f"{spec.key}:{reason}")


@dataclass
class JobGraph:
    jobs: dict[str, NewJob] = field(default_factory=dict)  # by key
    runs: list[NewRun] = field(default_factory=list)
    descriptions: list[NewDescription] = field(default_factory=list)
    datasets: set[Dataset] = field(default_factory=set)  # those with a name that the jobs read
    infos: dict[str, DatasetInfo] = field(default_factory=dict)  # of all that the jobs read, by content hash
    ends: list[int] = field(default_factory=list)  # for each study, the number of jobs up to its last
    run_ends: list[int] = field(default_factory=list)  # for each study, the number of runs up to its last

    def add_datasets(self, *datasets: Dataset) -> None:
        self.datasets.update(datasets)
        self.infos |= {dataset.info.content: dataset.info for dataset in datasets}

    def add_job(self, spec: JobSpec, label: str, infeasible: str | None = None) -> str:
        """Add a job, and return its key. The jobs that it needs and its datasets must be added first."""
        key = infeasible_key(spec, infeasible) if infeasible else spec.key
        if infeasible:
            self.jobs.setdefault(key, NewJob(key, spec.kind, label, spec.to_json(), 0.0, (), infeasible))
        elif key not in self.jobs:
            needed = tuple(dict.fromkeys(job.key for job in needs(spec)))
            self.jobs[key] = NewJob(key, spec.kind, label, spec.to_json(), work(spec, self.infos), needed)
        return key

    def add_pretraining(
        self,
        spec: PretrainSpec,
        pool: SourcePool,
        variant: Variant | None = None,
        name: LearnerName | None = None,
    ) -> str:
        """Add a pre-training with the clusterings that it needs, and return its key."""
        self.add_clusterings(spec, pool)
        way = "" if spec.strategy is Strategy.CONTRASTIVE else f" {spec.way}-way"  # it has no way
        task = f"{name or spec.network.arch}{way} {spec.shot}-shot, seed {spec.seed}"
        return self.add_job(spec, f"{variant or spec.strategy} on {pool.shown}, {task}")

    def add_clusterings(self, spec: PretrainSpec, pool: SourcePool) -> None:
        self.add_datasets(*pool.members)
        members = {member.info.content: member for member in pool.members}
        for clustering in spec.clusterings or ():
            self.add_job(
                clustering,
                f"{members[clustering.source].shown} into {clustering.clusters:,} clusters of "
                f"{clustering.min_size} or more, by {clustering.features}, seed {clustering.seed}",
            )
