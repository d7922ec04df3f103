"""For source selection: DINOv2's features of a sample of images."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fsl_tui.core.specs.jobs import EmbedSpec
from fsl_tui.core.specs.outcomes import Produced
from fsl_tui.storage.files import Files
from fsl_tui.study.jobs import costs
from fsl_tui.study.jobs.kind import Infos, Kind

if TYPE_CHECKING:
    from fsl_tui.study.jobs.workbench import Workbench


class Embed(Kind[EmbedSpec]):
    spec_type, makes = EmbedSpec, Files.array

    def datasets(self) -> Iterable[str]:
        return [self.spec.images.content]

    def work(self, infos: Infos) -> float:
        sample = self.spec.images
        return costs.JOB + costs.DINO_IMAGE * (
            infos[sample.content].n_images if sample.whole else sample.size
        )

    def run(self, bench: "Workbench") -> Produced:
        from fsl_tui.core.images.pixels import from_array
        from fsl_tui.core.networks.dinov2 import Dino
        from fsl_tui.core.selection.describe import sampled

        data = bench.dataset(self.spec.images.content)
        pictures = (from_array(data.images[number]) for number in sampled(data, self.spec.images))
        bench.save_array(self.spec.key, Dino(bench.compute).embed(pictures))
        return Produced()


KIND = Embed
