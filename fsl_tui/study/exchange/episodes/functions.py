"""Put episodes to a user's function, in the user's own process. It never sees a query's label."""

import inspect
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fsl_tui.core.errors import InputError
from fsl_tui.core.learners.heads.asking import agree
from fsl_tui.core.parts.contracts import globals_kept, seed_globals, shape_of
from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.stats import Accuracies
from fsl_tui.study.exchange.episodes.draws import Draw
from fsl_tui.study.exchange.episodes.loaders import Task

Predict = Callable[[Tensor, Tensor, Tensor], Any]  # (support, labels, queries) -> scores, or labels
_AUDITED = 3  # episodes


def by_function(
    predict: Predict, draw: Draw, tasks: Iterable[Task], transductive: bool, earlier: Accuracies | None
) -> Indices:
    """Shaped like the episodes' `query`. What the function raises is passed on, with its traceback.

    It stops at the first episode that differs from `earlier`, so that no long run ends in a refusal.
    """
    _check_signature(predict)
    answers, audited = np.zeros_like(draw.episodes.query), 0 if transductive else _AUDITED
    with globals_kept():
        seed_globals(Stream.named("outside", draw.seed))  # a transform may draw before the first call
        for episode, task in enumerate(tasks):
            asked = _Asked(predict, task, Stream.named("outside", draw.seed, episode), episode)
            found = asked.about(task.queries)
            if episode < audited and not asked.is_inductive(found):
                audited = 0
            answers[episode].flat[draw.slots(episode)] = (
                found.argmax(1) if found.ndim == 2 else found
            ).numpy()
            own = slice(episode, episode + 1)
            if earlier is not None and draw.episodes[own].accuracy(answers[own]) != earlier[own]:
                raise asked.fault(
                    "gave other answers than those that are stored under its name. Choose another name, or "
                    "pass replace=True"
                )
    return answers


def _check_signature(predict: Predict) -> None:
    try:
        inspect.signature(predict.forward if isinstance(predict, nn.Module) else predict).bind(*range(3))
    except TypeError:
        raise InputError(
            "`score` needs a function of three arguments: the support images, their labels and the query "
            "images. To use a network, call it inside such a function."
        ) from None
    except ValueError:  # compiled code may have no signature
        pass


class _Asked:
    def __init__(self, predict: Predict, task: Task, stream: Stream, episode: int) -> None:
        self._predict, self._task, self._stream, self._episode = predict, task, stream, episode

    def about(self, queries: Tensor) -> Tensor:
        """Scores of (queries, way), or labels of (queries,)."""
        task, way = self._task, len(self._task.classes)
        seed_globals(self._stream)
        given = self._predict(task.support.clone(), task.support_labels.clone(), queries.clone())
        try:
            found = torch.as_tensor(given).detach().cpu().double().clone()
        except (TypeError, ValueError, RuntimeError):
            found = torch.empty(())
        if found.shape not in ((len(queries), way), (len(queries),)):
            raise self.fault(
                f"returned {shape_of(given)}. It must return scores of ({len(queries)}, {way}), or a label "
                f"for each of the {len(queries)} queries"
            )
        if found.isnan().any():
            raise self.fault("returned NaN")
        if found.ndim == 1 and not torch.isin(found, torch.arange(way)).all():
            raise self.fault(f"returned a label that isn't one of the support set's, 0 to {way - 1}")
        return found

    def is_inductive(self, found: Tensor) -> bool:
        """Asks about half of the queries again, among others. False if that tells nothing."""
        queries, kept = self._task.queries, (len(found) + 1) // 2
        among_others = torch.cat([queries[:kept], self._task.support[:1].expand_as(queries[kept:])])
        if _same(self.about(among_others)[:kept], found[:kept]):
            return True
        if _same(self.about(queries), found):
            raise self.fault(
                "gave a query another answer when the other queries changed. If that is meant, pass "
                "transductive=True. If not, call model.eval() first, since BatchNorm mixes a batch's images"
            )
        warnings.warn(
            "The function answers the same question differently each time, so it can't be checked for using "
            "the other queries. If it does use them, pass transductive=True.",
            stacklevel=4,
        )
        return False

    def fault(self, what: str) -> InputError:
        return InputError(f"In episode {self._episode}, the function {what}. Nothing was stored.")


def _same(one: Tensor, other: Tensor) -> bool:
    return agree(one, other) if one.ndim == 2 else torch.equal(one, other)
