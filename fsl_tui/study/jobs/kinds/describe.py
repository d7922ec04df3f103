"""For source selection: the descriptors of a source against a support set."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.jobs import DescribeSpec, JobSpec
from fsl_tui.core.specs.outcomes import Produced
from fsl_tui.study.jobs.kind import Infos, Kind

if TYPE_CHECKING:
    from fsl_tui.study.jobs.workbench import Workbench


class Describe(Kind[DescribeSpec]):
    spec_type = DescribeSpec

    def datasets(self) -> Iterable[str]:
        return [self.spec.source.content, self.spec.profile.support]

    def needs(self) -> Iterable[JobSpec]:
        clusterings = (own for strategy in self.spec.strategies for own in strategy.clusterings or ())
        return [self.spec.profile, *clusterings]

    def work(self, infos: Infos) -> float:
        return 0.6

    def run(self, bench: "Workbench") -> Produced:
        from fsl_tui.core.learners.strategies.strategies import TrainingEpisodes
        from fsl_tui.core.selection.describe import Profile, describe

        spec, compute = self.spec, bench.compute
        profile = Profile(spec.profile, compute.device)
        bench.load_weights(spec.profile.key, profile)
        source, target = (bench.images(content, DEFAULT_IMAGE_SIZE) for content in self.datasets())
        episodes = [TrainingEpisodes(own, bench.sources(own), compute) for own in spec.strategies]
        return Produced.describing(describe(spec, profile, source, target, episodes, compute))


KIND = Describe
