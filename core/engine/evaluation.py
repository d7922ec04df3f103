"""Score frozen weights on test episodes: embed each image once, then answer the episodes in blocks."""

from collections.abc import Iterable

import numpy as np
import torch

from fsl_tui.core.answers import score
from fsl_tui.core.device_images import DeviceImages
from fsl_tui.core.devices import Compute
from fsl_tui.core.engine.features import EpisodeFeatures, read
from fsl_tui.core.episodes import Episodes
from fsl_tui.core.errors import JobError
from fsl_tui.core.learners.batches import pick
from fsl_tui.core.learners.heads.calling import Head, Question, Scorer, as_given
from fsl_tui.core.learners.learner import Learner
from fsl_tui.core.learners.methods.base import Method
from fsl_tui.core.learners.methods.outside import OutsideMethod
from fsl_tui.core.monitor import Monitor
from fsl_tui.core.randomness import Indices, Stream, orders
from fsl_tui.core.specs.outcomes import Scores

# A CPU is fastest on what fits its cache, and a GPU on what keeps it busy.
_VALUES_PER_CALL = {"cpu": 2**20, "cuda": 2**27, "mps": 2**24}


def evaluate(
    model: Learner, images: DeviceImages, episodes: Episodes, compute: Compute, monitor: Monitor
) -> Scores:
    """Return the model's scores on the episodes, by its method's own rule."""
    return scored(model, episodes, read(model, images, episodes, compute, monitor, None), monitor)


def scored(
    by: Learner | Head, episodes: Episodes, features: Iterable[EpisodeFeatures], monitor: Monitor
) -> Scores:
    """Return the scores of a method or a head. `features` covers the episodes in order, in any pieces."""
    answers = []
    for piece in features:
        progress = monitor if len(piece.episodes) == len(episodes) else Monitor()
        answers.append(
            by_head(by, piece, progress) if isinstance(by, Head) else by_method(by, piece, progress)
        )
    transductive = by.transductive if isinstance(by, Head) else by.method.transductive
    return score(episodes, [np.concatenate(answers)], transductive)


def predict(
    model: Learner, images: DeviceImages, episodes: Episodes, compute: Compute, monitor: Monitor
) -> Indices:
    """Return the class that the model's method gives each query, shaped like `episodes.query`."""
    return by_method(model, EpisodeFeatures.embed(model, images, episodes, compute, monitor), monitor)


def by_method(model: Learner, features: EpisodeFeatures, monitor: Monitor) -> Indices:
    """Answer the queries with the model's method. A user's method is called as a head is."""
    method = model.eval().method
    if isinstance(method, OutsideMethod):
        return by_head(method.as_head(), features, monitor)
    return _by_built_in_method(method, features, monitor)


def by_head(head: Head, features: EpisodeFeatures, monitor: Monitor) -> Indices:
    """Answer the queries with a head. It gets only real queries, shuffled to hide their classes."""
    # A built-in inductive head ignores the order and draws nothing. Shuffling would double its time.
    shuffle = head.transductive or not head.trusted
    return head.ask(lambda scorer: _by_scorer(scorer, features, monitor, shuffle), monitor.log)


@torch.no_grad()
def _by_built_in_method(method: Method, features: EpisodeFeatures, monitor: Monitor) -> Indices:
    """Pass the queries sorted by class and padded. A user's method could exploit that, but ours can't."""
    values, episodes, query = features.values, features.episodes, features.query.flatten(1)
    _, way, shot = features.support.shape
    per_query = method.values_per_query(way, shot, values[0].numel())
    queries_per_call = max(1, _VALUES_PER_CALL[values.device.type] // per_query)
    block = max(1, queries_per_call // query.shape[1])
    answers = torch.empty_like(query)
    finite = torch.tensor(True, device=values.device)
    for start in range(0, len(episodes), block):
        rows = slice(start, start + block)
        support = pick(values, features.support[rows])
        parts = query[rows].tensor_split(max(1, query.shape[1] // queries_per_call), dim=1)
        scores = torch.cat([method.scores(support, pick(values, part)) for part in parts], dim=1)
        finite &= scores.isfinite().all()
        answers[rows] = scores.argmax(-1)
        monitor.advance(len(episodes) + min(rows.stop, len(episodes)), 2 * len(episodes))
    if not finite:
        raise JobError("The network gave scores that aren't finite numbers, so there is no result.")
    return answers.cpu().numpy().reshape(episodes.query.shape)


def _by_scorer(scorer: Scorer, features: EpisodeFeatures, monitor: Monitor, shuffle: bool) -> Indices:
    """Put the episodes to a scorer, in blocks of episodes that have the same number of real queries."""
    # Lay each image's features out as a head gets them once, and not again for each episode that it is in.
    values, episodes = as_given(features.values, maps=True), features.episodes
    _, way, shot = features.support.shape
    labels = torch.arange(way, device=values.device).repeat_interleave(shot)
    # numpy indexes faster than torch.
    support_places, query_places = features.support.flatten(1).cpu().numpy(), features.query.cpu().numpy()
    answers, done = np.zeros_like(episodes.query), 0
    real, totals = episodes.real.reshape(len(episodes), -1), episodes.counts.sum(1)
    for total in np.unique(totals):
        alike = np.flatnonzero(totals == total)
        block = max(1, _VALUES_PER_CALL[values.device.type] // (values[0].numel() * (way * shot + total)))
        for rows in np.split(alike, range(block, len(alike), block)):
            if shuffle:
                supports = episodes.support[rows].reshape(len(rows), -1).tolist()
                streams = [Stream.named("head", *images) for images in supports]
                order = orders(streams, total)
            else:
                streams, order = [Stream(0)] * len(rows), np.arange(total)[None]
            slots = np.take_along_axis(real[rows].nonzero()[1].reshape(len(rows), -1), order, axis=1)
            asked = (rows[:, None], *np.divmod(slots, episodes.query.shape[2]))
            support, queries = (
                pick(values, torch.from_numpy(places).to(values.device)).movedim(-3, -1)
                for places in (support_places[rows], query_places[asked])
            )
            answers[asked] = scorer(Question(support, labels, queries, way, streams)).cpu().numpy().argmax(-1)
            done += len(rows)
            monitor.advance(len(episodes) + done, 2 * len(episodes))
    return answers
