"""In-domain adaptation (IDA, section 3.2): training on one test episode's support set alone.

From random weights, the same procedure is the No-PT baseline.
"""

import copy
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from core.augment import augment
from core.device import Compute
from core.episodes import Episodes
from core.evaluate import predict, score
from core.images import DeviceImages
from core.methods.base import Method
from core.monitor import Monitor
from core.outcomes import Scores
from core.spec import Adaptation
from core.streams import Stream
from core.training import Batch, Trainer, mean_of_updates

_UPDATES_PER_CHECK = 20


def resampled_batches(
    support: Tensor, spec: Adaptation, stream: Stream, updates: range, compute: Compute
) -> Iterator[Batch]:
    """Support and query drawn from each class with replacement.

    support: (way, shot, size, size, channels). An update embeds the support set once and draws from the
    embeddings, so BatchNorm's batch is the support set itself.
    """
    way, shot = support.shape[:2]
    draws = stream.integers(updates, (1, way, shot + spec.queries), below=shot)
    images = support.flatten(0, 1).to(compute.dtype)
    for places in compute.indices(draws + shot * np.arange(way)[:, None]):
        yield Batch(images, places[..., :shot], places[..., shot:])


def augmented_batches(
    support: Tensor, spec: Adaptation, stream: Stream, updates: range, compute: Compute
) -> Iterator[Batch]:
    """A fresh view of each support image, with no image among both the support and the queries.

    With one shot that can't be, and the query is a second view of the same image.
    """
    assert spec.views
    way, shot = support.shape[:2]
    seen = max(shot, 2)
    queries = min(spec.queries, seen - 1)
    images = support.expand(-1, seen, -1, -1, -1).flatten(0, 1).to(compute.dtype)
    shuffled = stream.distinct(updates, (1, way, seen), below=seen) + seen * np.arange(way)[:, None]
    # The images that are left fill all the shots, some twice, because Relation sums over them.
    places = shuffled[..., [*range(queries), *(queries + np.arange(shot) % (seen - queries))]]
    for update, place in zip(updates, compute.indices(places), strict=True):
        views = augment(images, spec.views, stream.child("views", update))
        yield Batch(views, place[..., queries:], place[..., :queries])


def adapt(
    model: Method, support: Tensor, spec: Adaptation, stream: Stream, compute: Compute, monitor: Monitor
) -> Iterator[Method]:
    """Yield a copy of `model` after each stage of training on `support`. `model` isn't touched."""
    adapted = copy.deepcopy(model)
    trainer = Trainer(adapted, spec.optimiser)
    batches = augmented_batches if spec.views else resampled_batches
    done = 0
    for stage in range(1, spec.stages + 1):
        end = math.ceil(spec.steps * stage / spec.stages)
        adapted.train()
        while done < end:
            updates = range(done, min(done + _UPDATES_PER_CHECK, end))
            figures = [trainer.update(batch) for batch in batches(support, spec, stream, updates, compute)]
            done = updates.stop
            mean_of_updates(figures, f"by adaptation update {done}")
            monitor.advance(done, spec.steps)
        yield adapted


def evaluate_adapted(
    model: Method,
    images: DeviceImages,
    episodes: Episodes,
    spec: Adaptation,
    stream: Stream,
    compute: Compute,
    monitor: Monitor,
) -> Scores:
    """Adapt a fresh copy of `model` to each episode, and score its queries after each stage."""
    saved = monitor.resume()
    answers: list[Tensor] = saved["answers"] if saved else []  # an episode: (stages, way, queries)
    for number in range(len(answers), len(episodes)):
        episode = episodes[number : number + 1]
        places = compute.indices(episode.support[0])
        support = images.take(places.flatten(), torch.float32).unflatten(0, places.shape)
        share = _Share(monitor, number, len(episodes))
        stages = np.concatenate(
            [
                predict(adapted, images, episode, compute, Monitor())
                for adapted in adapt(model, support, spec, stream.child(number), compute, share)
            ]
        )
        answers.append(torch.from_numpy(stages))
        by_stage = ", ".join(f"{episode.accuracy(stage[None])[0]:.1%}" for stage in stages)
        monitor.log(f"episode {number}: accuracy by stage {by_stage}")
        monitor.offer(lambda: {"answers": answers})
    return score(episodes, list(torch.stack(answers, dim=1).numpy()))


class _Share(Monitor):
    """Reports one episode's progress as a part of the whole job's."""

    def __init__(self, whole: Monitor, part: int, parts: int) -> None:
        self._whole, self._part, self._parts = whole, part, parts

    def advance(self, done: int, total: int) -> None:
        self._whole.advance(self._part * total + done, self._parts * total)
