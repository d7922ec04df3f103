"""Outside scores. Their job is stored as done and leaves no file, so nothing ever queues it."""

from typing import TYPE_CHECKING

from fsl_tui.core.errors import JobError
from fsl_tui.core.specs.outcomes import Produced
from fsl_tui.core.specs.outside import OutsideSpec
from fsl_tui.study.jobs.kind import Infos, Kind

if TYPE_CHECKING:
    from fsl_tui.study.jobs.workbench import Workbench


class OutsideScores(Kind[OutsideSpec]):
    spec_type = OutsideSpec

    def work(self, infos: Infos) -> float:
        return 0.0

    def run(self, bench: "Workbench") -> Produced:
        raise JobError(f"{self.spec.name} ran in other code. `fsl-tui episodes score` stores its answers.")


KIND = OutsideScores
