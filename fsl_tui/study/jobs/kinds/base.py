"""What each kind of job declares: what it reads, what it leaves, how long it takes, and how it runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from fsl_tui.core.datasets.dataset import DatasetInfo
from fsl_tui.core.specs.jobs import JobSpec
from fsl_tui.core.specs.outcomes import Produced
from fsl_tui.storage.workspace import Files

if TYPE_CHECKING:
    from fsl_tui.study.jobs.context import JobContext

S = TypeVar("S", bound=JobSpec)
Infos = Mapping[str, DatasetInfo]  # by content hash


@dataclass(frozen=True)
class JobKind(ABC, Generic[S]):
    """The planner uses these classes too, so each imports torch only inside `run`."""

    spec: S

    spec_type: ClassVar[type[JobSpec]]
    # Where a job leaves the file that later jobs can't do without: Files.checkpoint or Files.array.
    makes: ClassVar[Callable[[Files, str], Path] | None] = None

    def datasets(self) -> Iterable[str]:
        """Return the content hashes of the datasets that the job reads."""
        return ()

    def other_files(self, files: Files) -> Iterable[Path]:
        """Return what else it may read, beyond its datasets, its parts and the files of needed jobs."""
        return ()

    def needs(self) -> Iterable[JobSpec]:
        """Return the jobs that must be done first. This job may read their files."""
        return ()

    @abstractmethod
    def work(self, infos: Infos) -> float:
        """Return the expected seconds on the reference core of costs.py."""

    @abstractmethod
    def run(self, context: "JobContext", /) -> Produced:
        """Compute the job, write its file if it has one, and return what the database is to store."""

    def output(self, files: Files) -> Path | None:
        """Return the file that the job may leave."""
        return self.required_output(files, self.spec.key)

    @classmethod
    def required_output(cls, files: Files, key: str) -> Path | None:
        """Return the file that a finished job with this key must have left."""
        return cls.makes(files, key) if cls.makes else None
