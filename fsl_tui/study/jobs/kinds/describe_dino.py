"""For source selection: the descriptors that compare DINOv2's features."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from fsl_tui.core.specs.jobs import DescribeDinoSpec, JobSpec
from fsl_tui.core.specs.outcomes import Produced
from fsl_tui.study.jobs.kind import Infos, Kind

if TYPE_CHECKING:
    from fsl_tui.study.jobs.workbench import Workbench


class DescribeDino(Kind[DescribeDinoSpec]):
    spec_type = DescribeDinoSpec

    def needs(self) -> Iterable[JobSpec]:
        return [self.spec.support, self.spec.source]

    def work(self, infos: Infos) -> float:
        return 0.1

    def run(self, bench: "Workbench") -> Produced:
        from fsl_tui.core.selection.describe import describe_with_dino

        support, source = (bench.array(own.key).astype(np.float64) for own in self.needs())
        return Produced.describing(describe_with_dino(source, support))


KIND = DescribeDino
