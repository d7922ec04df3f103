"""UCKM's pseudo-classes for one source."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fsl_tui.core.datasets.splits import count_training_images
from fsl_tui.core.specs.choices import ClusterFeatures
from fsl_tui.core.specs.jobs import ClusterSpec
from fsl_tui.core.specs.outcomes import Produced
from fsl_tui.storage.files import Files
from fsl_tui.study.jobs import costs
from fsl_tui.study.jobs.kind import Infos, Kind

if TYPE_CHECKING:
    from fsl_tui.study.jobs.workbench import Workbench

_PCA_IMAGE, _PAIR = 1e-4, 5e-7  # seconds


class Cluster(Kind[ClusterSpec]):
    spec_type, makes = ClusterSpec, Files.array

    def datasets(self) -> Iterable[str]:
        return [self.spec.source]

    def work(self, infos: Infos) -> float:
        spec = self.spec
        features = costs.DINO_IMAGE if spec.features is ClusterFeatures.DINO else _PCA_IMAGE
        return 1 + count_training_images(infos[spec.source], spec.seed, spec.held_out or ()) * (
            features + spec.clusters * _PAIR
        )

    def run(self, bench: "Workbench") -> Produced:
        from fsl_tui.core.learners.strategies.pseudo_labels import cluster_labels

        spec = self.spec
        bench.save_array(
            spec.key, cluster_labels(bench.dataset(spec.source), spec, bench.compute, bench.monitor)
        )
        return Produced()


KIND = Cluster
