"""Episodic pre-training on a source's training side (section 3.2)."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from core.datasets.splits import class_split
from core.device import Compute
from core.episodes import ClassPool
from core.images import DeviceImages
from core.methods.base import Method
from core.monitor import Monitor
from core.outcomes import CurvePoint
from core.spec import PretrainSpec
from core.streams import Stream
from core.training import Batch, Trainer, mean_of_updates

UPDATES_PER_POINT = 20


def supervised_batches(
    spec: PretrainSpec, source: DeviceImages, compute: Compute, pool: ClassPool, episodes: range
) -> Iterator[Batch]:
    stream = Stream.named("pretrain", spec.seed)
    drawn = pool.draw(stream, episodes, spec.way, spec.shot, spec.queries)
    numbers = compute.indices(np.concatenate([drawn.support, drawn.query], axis=-1))
    for update in numbers.split(spec.episodes_per_update):
        yield Batch.by_class(source.take(update.flatten(), compute.dtype), len(update), spec.way, spec.shot)


def pretrain(
    model: Method, spec: PretrainSpec, sources: Sequence[DeviceImages], compute: Compute, monitor: Monitor
) -> list[CurvePoint]:
    """Train `model` in place, keep the last weights, and return the training curve."""
    (source,) = sources
    classes = class_split(source.data.info, spec.seed).train
    pool = ClassPool(source.data.labels, classes, spec.shot + spec.queries)
    trainer = Trainer(model.train(), spec.optimiser)
    curve: list[CurvePoint] = []
    if saved := monitor.resume():
        model.load_state_dict(saved["model"])
        trainer.optimiser.load_state_dict(saved["optimiser"])
        curve = [CurvePoint(**point) for point in saved["curve"]]

    stride = UPDATES_PER_POINT * spec.episodes_per_update
    log_every = math.ceil(spec.episodes / stride / 10)
    for start in range(len(curve) * stride, spec.episodes, stride):
        episodes = range(start, min(start + stride, spec.episodes))
        figures = []
        for update, batch in enumerate(supervised_batches(spec, source, compute, pool, episodes)):
            trainer.schedule(start + update * spec.episodes_per_update)
            figures.append(trainer.update(batch))
        loss, accuracy = mean_of_updates(figures, f"by training episode {episodes.stop}")
        curve.append(CurvePoint(episode=episodes.stop, loss=loss, accuracy=accuracy))
        if len(curve) % log_every == 0:
            monitor.log(f"episode {episodes.stop}: loss {loss:.3f}, training accuracy {accuracy:.1%}")
        monitor.advance(episodes.stop, spec.episodes)
        monitor.offer(
            lambda: {
                "model": model.state_dict(),
                "optimiser": trainer.optimiser.state_dict(),
                "curve": [point.model_dump() for point in curve],
            }
        )
    return curve
