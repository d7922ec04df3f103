"""One episodic update, which pre-training and adaptation share."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fsl_tui.core.engine.cuda_graphs import Replay, recorder_for
from fsl_tui.core.errors import JobError
from fsl_tui.core.learners.learner import Learner
from fsl_tui.core.learners.methods.classification import ClassLayer
from fsl_tui.core.monitor import State
from fsl_tui.core.parts.watching import watched
from fsl_tui.core.specs.jobs import Optimiser


@dataclass(frozen=True)
class Batch:
    """The images of one update, each embedded once, and the episodes that point into them.

    For a stack, the images are each copy's in turn, and so are the episodes.
    """

    images: Tensor  # (images, size, size, channels)
    support: Tensor  # (episodes, way, shot)
    query: Tensor  # (episodes, way, queries)
    classes: Tensor | None = None  # (episodes, way): for a class layer, if they aren't the episode's own

    @property
    def labels(self) -> Tensor:
        """Of the queries, flattened."""
        _, way, queries = self.query.shape
        return torch.arange(self.query.numel(), device=self.query.device) // queries % way

    @classmethod
    def by_class(cls, images: Tensor, episodes: int, way: int, shot: int) -> "Batch":
        """For images in the order episode, class, then the class's support before its queries."""
        places = torch.arange(len(images), device=images.device).view(episodes, way, -1)
        return cls(images, places[..., :shot], places[..., shot:])

    @classmethod
    def labelled(cls, images: Tensor, classes: Tensor) -> "Batch":
        """For a class layer: each image is the one query of its row, and there is no support set."""
        return replace(cls.by_class(images, 1, len(images), shot=0), classes=classes[None])


class Trainer:
    def __init__(self, model: Learner, spec: Optimiser, classes: int = 0) -> None:
        """`classes` is how many there are to tell apart, for a method that trains a class layer."""
        self.model, self._spec, self._class_layer = model, spec, None
        factor = model.method.rate_factor
        weights = list((model if factor == 1 else model.encoder).parameters())
        if model.method.trains_class_layer and classes:
            self._class_layer = ClassLayer(model.shape, classes, model.copies).to(model.device)
            weights += self._class_layer.parameters()
        # SGD's step reads its rate on the host, so a recording would miss the schedule.
        recorder = recorder_for(model.device) if model.is_fast and spec.rule != "sgd" else None
        self._replay = Replay(recorder) if recorder else None
        self._groups = {1.0: weights} | ({} if factor == 1 else {factor: list(model.method.parameters())})
        self.optimiser = _optimiser(self._groups, spec, model.device)

    def schedule(self, episodes_seen: int) -> None:
        for factor, group in zip(self._groups, self.optimiser.param_groups, strict=True):
            group["lr"].fill_(factor * self._spec.rate_after(episodes_seen))

    def update(self, batch: Batch) -> Tensor:
        """Returns (loss, accuracy) on the device, so that no step has to wait for it."""
        tensors = (
            batch.images,
            batch.support,
            batch.query,
            *([] if batch.classes is None else [batch.classes]),
        )
        return self._replay(self._update, *tensors) if self._replay else self._update(*tensors)

    def _update(
        self, images: Tensor, support: Tensor, query: Tensor, classes: Tensor | None = None
    ) -> Tensor:
        features = self.model.embed(images)
        if self._class_layer is None:
            labels = Batch(images, support, query).labels
            loss, scores = self.model.method.episode_loss(
                pick(features, support), pick(features, query.flatten(1)), labels
            )
        else:
            rows = torch.cat([support, query], dim=2)
            classes = torch.arange(rows.shape[1], device=rows.device) if classes is None else classes
            labels = classes[..., None].expand_as(rows).flatten()
            loss, scores = self._class_layer(pick(features, rows), labels)
        self.optimiser.zero_grad()
        if loss.requires_grad:
            with watched(*self.model.parts):
                (loss * self.model.copies).backward()  # the sum of the copies' losses
                self.optimiser.step()
        return torch.stack([loss.detach(), (scores.argmax(1) == labels).float().mean()])

    def state(self) -> State:
        state = {"model": self.model.state_dict(), "moments": self.optimiser.state_dict()["state"]}
        return state | ({"class_layer": self._class_layer.state_dict()} if self._class_layer else {})

    def load(self, state: State) -> None:
        """Before the first update. The state may be from another kind of device."""
        self.model.load_state_dict(state["model"])
        if self._class_layer:
            self._class_layer.load_state_dict(state["class_layer"])
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state["moments"]})


def _optimiser(
    weights: dict[float, list[torch.nn.Parameter]], spec: Optimiser, device: torch.device
) -> torch.optim.Optimizer:
    """`weights` are grouped by their rate's factor. A group may be empty: a backbone needs no weights."""
    rate = torch.tensor(spec.rate, device=device)  # a tensor, so that a replay sees it change
    groups = [{"params": group, "lr": factor * rate} for factor, group in weights.items()]
    if spec.rule == "sgd":
        assert spec.momentum
        return torch.optim.SGD(groups, rate, spec.momentum, weight_decay=spec.weight_decay, nesterov=True)
    rule = torch.optim.AdamW if spec.rule == "adamw" else torch.optim.Adam
    fused, capturable = True, device.type == "cuda"
    return rule(groups, rate, weight_decay=spec.weight_decay, fused=fused, capturable=capturable)


def pick(features: Tensor, places: Tensor) -> Tensor:
    """features[places], by the faster route."""
    return features.index_select(0, places.flatten()).view(*places.shape, *features.shape[1:])


def mean_of_updates(figures: list[Tensor], where: str) -> tuple[float, float]:
    """The mean loss and accuracy of some updates. A loss that isn't finite ends the job."""
    means = torch.stack(figures).mean(0)
    loss, accuracy = means.tolist()
    if not means.isfinite().all():
        raise JobError(f"The loss became {loss} {where}: training diverged, so there is no result.")
    return loss, accuracy
