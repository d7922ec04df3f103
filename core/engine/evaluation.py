"""Score frozen weights on test episodes: embed each image once, then compare in blocks."""

from collections.abc import Iterable

import numpy as np
import torch

from fsl_tui.core.answers import score
from fsl_tui.core.device_images import DeviceImages
from fsl_tui.core.devices import Compute
from fsl_tui.core.engine.features import EpisodeFeatures, read
from fsl_tui.core.engine.training import pick
from fsl_tui.core.episodes import Episodes
from fsl_tui.core.errors import JobError
from fsl_tui.core.learners.heads.asking import Head, Question, Scorer, as_given
from fsl_tui.core.learners.learner import Learner
from fsl_tui.core.learners.methods.base import Method
from fsl_tui.core.learners.methods.outside import OutsideMethod
from fsl_tui.core.monitor import Monitor
from fsl_tui.core.randomness import Indices, Stream, orders
from fsl_tui.core.specs.outcomes import Scores

# A CPU is fastest on what fits its cache, and a GPU on what keeps it busy.
_VALUES_PER_CALL = {"cpu": 2**20, "cuda": 2**27, "mps": 2**24}


def predict(
    model: Learner, images: DeviceImages, episodes: Episodes, compute: Compute, monitor: Monitor
) -> Indices:
    """The class that the method gives each query, shaped like `episodes.query`."""
    return by_method(model, EpisodeFeatures.embed(model, images, episodes, compute, monitor), monitor)


def by_method(model: Learner, found: EpisodeFeatures, monitor: Monitor) -> Indices:
    method = model.eval().method
    if isinstance(method, OutsideMethod):
        return by_head(method.as_head(), found, monitor)
    return _in_chunks(method, found, monitor)


@torch.no_grad()
def _in_chunks(method: Method, found: EpisodeFeatures, monitor: Monitor) -> Indices:
    """The queries go sorted by class, padded and cut up, which only the built-in methods can't exploit."""
    features, episodes, query = found.values, found.episodes, found.query.flatten(1)
    _, way, shot = found.support.shape
    per_query = method.values_per_query(way, shot, features[0].numel())
    queries_per_call = max(1, _VALUES_PER_CALL[features.device.type] // per_query)
    block = max(1, queries_per_call // query.shape[1])
    answers = torch.empty_like(query)
    finite = torch.tensor(True, device=features.device)
    for start in range(0, len(episodes), block):
        rows = slice(start, start + block)
        known = pick(features, found.support[rows])
        parts = query[rows].tensor_split(max(1, query.shape[1] // queries_per_call), dim=1)
        scores = torch.cat([method.scores(known, pick(features, part)) for part in parts], dim=1)
        finite &= scores.isfinite().all()
        answers[rows] = scores.argmax(-1)
        monitor.advance(len(episodes) + min(rows.stop, len(episodes)), 2 * len(episodes))
    if not finite:
        raise JobError("The network gave scores that aren't finite numbers, so there is no result.")
    return answers.cpu().numpy().reshape(episodes.query.shape)


def by_head(head: Head, found: EpisodeFeatures, monitor: Monitor) -> Indices:
    """A head gets an episode's real queries alone, in a random order, so their places tell it nothing."""
    blind = head.trusted and not head.transductive
    return head.ask(lambda scorer: _shuffled(scorer, found, monitor, blind), monitor.log)


def _shuffled(scorer: Scorer, found: EpisodeFeatures, monitor: Monitor, blind: bool) -> Indices:
    """A built-in inductive head is `blind` to order and draws nothing. Shuffling would double its time."""
    # Laid out once as a head gets them, and not again for each episode that an image is in.
    features, episodes = as_given(found.values, maps=True), found.episodes
    _, way, shot = found.support.shape
    labels = torch.arange(way, device=features.device).repeat_interleave(shot)
    known, unknown = found.support.flatten(1).cpu().numpy(), found.query.cpu().numpy()  # numpy indexes faster
    answers, done = np.zeros_like(episodes.query), 0
    real, totals = episodes.real.reshape(len(episodes), -1), episodes.counts.sum(1)
    for queries in np.unique(totals):
        alike = np.flatnonzero(totals == queries)
        block = max(
            1, _VALUES_PER_CALL[features.device.type] // (features[0].numel() * (way * shot + queries))
        )
        for rows in np.split(alike, range(block, len(alike), block)):
            if blind:
                streams, order = [Stream(0)] * len(rows), np.arange(queries)[None]
            else:
                streams = [
                    Stream.named("head", *own)
                    for own in episodes.support[rows].reshape(len(rows), -1).tolist()
                ]
                order = orders(streams, queries)
            slots = np.take_along_axis(real[rows].nonzero()[1].reshape(len(rows), -1), order, axis=1)
            places = (rows[:, None], *np.divmod(slots, episodes.query.shape[2]))
            support, asked = (
                pick(features, torch.from_numpy(own).to(features.device)).movedim(-3, -1)
                for own in (known[rows], unknown[places])
            )
            answers[places] = scorer(Question(support, labels, asked, way, streams)).cpu().numpy().argmax(-1)
            done += len(rows)
            monitor.advance(len(episodes) + done, 2 * len(episodes))
    return answers


def evaluate(
    model: Learner, images: DeviceImages, episodes: Episodes, compute: Compute, monitor: Monitor
) -> Scores:
    return scored(model, episodes, read(model, images, episodes, compute, monitor, None), monitor)


def scored(
    by: Learner | Head, episodes: Episodes, features: Iterable[EpisodeFeatures], monitor: Monitor
) -> Scores:
    """`features` has those of all the episodes, in order, and in one piece or several."""
    answers = []
    for found in features:
        own = monitor if len(found.episodes) == len(episodes) else Monitor()
        answers.append(by_head(by, found, own) if isinstance(by, Head) else by_method(by, found, own))
    return score(
        episodes, [np.concatenate(answers)], (by if isinstance(by, Head) else by.method).transductive
    )
