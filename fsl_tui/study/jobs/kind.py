"""What a kind of job says of itself: what it reads, what it leaves, how long it takes and how it runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from fsl_tui.core.datasets.dataset import DatasetInfo
from fsl_tui.core.specs.jobs import JobSpec
from fsl_tui.core.specs.outcomes import Produced
from fsl_tui.storage.files import Files

if TYPE_CHECKING:
    from fsl_tui.study.jobs.workbench import Workbench

S = TypeVar("S", bound=JobSpec)
Infos = Mapping[str, DatasetInfo]  # by content hash


@dataclass(frozen=True)
class Kind(ABC, Generic[S]):
    spec: S

    spec_type: ClassVar[type[JobSpec]]
    # Where a job leaves the file that later jobs can't do without: Files.checkpoint or Files.array.
    makes: ClassVar[Callable[[Files, str], Path] | None] = None

    def datasets(self) -> Iterable[str]:
        """The content hashes of those that it reads."""
        return ()

    def other_files(self, files: Files) -> Iterable[Path]:
        """Those that it may read, beyond its datasets, its parts and the files of the jobs that it needs."""
        return ()

    def needs(self) -> Iterable[JobSpec]:
        """The jobs that must be done first. It may read their files."""
        return ()

    @abstractmethod
    def work(self, infos: Infos) -> float:
        """Expected seconds on the reference core of costs.py."""

    @abstractmethod
    def run(self, bench: "Workbench") -> Produced: ...

    def output(self, files: Files) -> Path | None:
        """The file that it may leave."""
        return self.required_output(files, self.spec.key)

    @classmethod
    def required_output(cls, files: Files, key: str) -> Path | None:
        return cls.makes(files, key) if cls.makes else None
