"""Choose the checkpoint on episodes of the sources' validation classes, as the standard protocol does."""

from collections.abc import Sequence
from statistics import fmean

from fsl_tui.core.device_images import DeviceImages
from fsl_tui.core.devices import Compute
from fsl_tui.core.engine.evaluation import predict
from fsl_tui.core.episodes import target_episodes
from fsl_tui.core.learners.learner import Learner
from fsl_tui.core.monitor import Monitor, State
from fsl_tui.core.specs.jobs import TargetEpisodes


class BestWeights:
    """The weights that have done best so far. Of equals, the earlier stay."""

    def __init__(
        self,
        specs: Sequence[TargetEpisodes],
        images: Sequence[DeviceImages],
        compute: Compute,
        saved: State | None,
    ) -> None:
        self._trials = [
            (own, target_episodes(own.data, spec)) for spec, own in zip(specs, images, strict=True)
        ]
        self._compute = compute
        self.state: State = saved or {"accuracy": -1.0}

    def try_out(self, model: Learner, episode: int) -> float:
        accuracy = fmean(
            episodes.accuracy(predict(model, images, episodes, self._compute, Monitor())).mean()
            for images, episodes in self._trials
        )
        model.train()
        if accuracy > self.state["accuracy"]:
            weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
            self.state = {"accuracy": accuracy, "episode": episode, "weights": weights}
        return accuracy
