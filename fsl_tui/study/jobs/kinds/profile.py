"""For source selection: an encoder and an autoencoder, trained on a target's support set."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.jobs import ProfileSpec
from fsl_tui.core.specs.outcomes import Produced
from fsl_tui.storage.files import Files
from fsl_tui.study.jobs import costs
from fsl_tui.study.jobs.kind import Infos, Kind

if TYPE_CHECKING:
    from fsl_tui.study.jobs.workbench import Workbench

_AUTOENCODER_STEP = 0.02  # seconds


class Profile(Kind[ProfileSpec]):
    spec_type, makes = ProfileSpec, Files.checkpoint

    def datasets(self) -> Iterable[str]:
        return [self.spec.support]

    def work(self, infos: Infos) -> float:
        spec, images = self.spec, infos[self.spec.support].n_images
        encoder = spec.adaptation.steps * costs.update(spec.network, images, images)
        return encoder + spec.autoencoder_steps * _AUTOENCODER_STEP

    def run(self, bench: "Workbench") -> Produced:
        from fsl_tui.core.selection.describe import train_profile

        target = bench.images(self.spec.support, DEFAULT_IMAGE_SIZE)
        bench.save_weights(self.spec.key, train_profile(self.spec, target, bench.compute, bench.monitor))
        return Produced()


KIND = Profile
