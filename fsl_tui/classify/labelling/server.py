"""The child process that holds the networks. It embeds the folder, and answers requests meanwhile."""

import os
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING, Any

from fsl_tui.classify.labelling import messages
from fsl_tui.classify.labelling.messages import Begin, Candidate, Mode, NetworkChoice, Reply, Save, Suggest
from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.processes import ParentLink
from fsl_tui.core.specs.choices import Quality

if TYPE_CHECKING:
    from fsl_tui.classify.labelling.live_model import LiveModel

_REPORT_SECONDS = 0.2  # between reports of progress, each of which costs the screen a paint
_PAINTING = 0.1  # seconds that the estimate leaves the screen for drawing a choice
_NICENESS = 5


class ModelServer:
    def __init__(self, begin: Begin, reply: Callable[[Reply], None]) -> None:
        self._begin, self._reply = begin, reply
        self._loaded = Future["LiveModel"]()
        # Cross-validation takes longer than choosing, and must not hold up the next choice.
        self._embedding, self._quick, self._slow = (ThreadPoolExecutor(1) for _ in range(3))
        self._turn, self._reported, self._closed = 0, 0.0, False
        self._estimated: Mapping[int, str] | None = None
        self._checked: tuple[Mapping[int, str], list[Candidate]] = {}, []
        self._embedding.submit(self._guarded, Begin, self._embed)

    def take(self, request: Suggest | Save) -> None:
        if isinstance(request, Save):
            self._slow.submit(self._guarded, Save, lambda: self._save(request))
        else:
            self._turn = request.turn
            lane = self._slow if request.mode is Mode.CHECK else self._quick
            lane.submit(self._guarded, Suggest, lambda: self._choose(request))

    def close(self) -> None:
        self._closed = True
        for lane in (self._embedding, self._quick, self._slow):
            lane.shutdown(wait=False, cancel_futures=True)

    def _embed(self) -> None:
        try:
            self._loaded.set_result(model := self._load())
        except Exception as error:
            self._loaded.set_exception(error)
            raise
        for done in model.embed():
            if self._closed:
                return
            if self._is_report_due():
                self._reply(messages.Embedded(done, dict(model.unreadable)))
        self._estimated = None  # it may have lacked some of the labelled images
        self._reply(messages.Embedded(len(self._begin.items), dict(model.unreadable)))

    def _load(self) -> "LiveModel":
        from fsl_tui.classify.ensemble import MemberChoice  # torch
        from fsl_tui.classify.labelling.live_model import LiveModel
        from fsl_tui.core.feedback import Feedback
        from fsl_tui.storage.workspace import Files

        def progress(step: str, done: int, total: int | None) -> None:
            if not self._loaded.done() and self._is_report_due():
                self._reply(messages.Busy(step, done, total))

        networks, files = self._begin.networks, Files.locate(self._begin.workspace)
        choice = MemberChoice(
            dino=False if networks is NetworkChoice.NONE else None,
            quality=Quality.BEST if networks is NetworkChoice.BEST else Quality.FAST,
        )
        note_once = cache(lambda text: self._reply(messages.Noted(text)))
        feedback = Feedback(notify=note_once, progress=progress)
        return LiveModel(files, self._begin.items, choice, feedback)

    def _choose(self, request: Suggest) -> None:
        model = self._loaded.result()
        if request.turn != self._turn:
            return
        if request.mode is Mode.CHECK:
            if request.labels != self._checked[0]:
                self._checked = request.labels, self._doubted(request.labels)
            candidates = self._checked[1]
        else:
            choose = model.suggest if request.mode is Mode.LABEL else model.least_sure
            result = choose(request.labels, request.count, request.passed)
            candidates = [
                Candidate(
                    suggestion.number,
                    None if suggestion.guess is None else str(suggestion.guess),
                    suggestion.probability,
                    suggestion.reason,
                )
                for suggestion in result
            ]
        self._reply(messages.Suggested(request.turn, candidates))
        self._slow.submit(self._guarded, Suggest, lambda: self._estimate(request))

    def _doubted(self, labels: Mapping[int, str]) -> list[Candidate]:
        if len(set(labels.values())) < 2:
            return []
        numbers = {self._begin.items[number].name: number for number in labels}
        return [
            Candidate(numbers[doubt.name], str(doubt.likelier), doubt.probability, "it looks mislabelled")
            for doubt in self._loaded.result().fit(labels)[1]
        ]

    def _estimate(self, request: Suggest) -> None:
        if request.turn != self._turn or request.labels == self._estimated:
            return
        self._estimated = request.labels
        time.sleep(_PAINTING)
        estimate = self._loaded.result().estimate(request.labels)
        if estimate is None or (result := estimate.accuracy) is None:
            self._reply(messages.Estimated(len(request.labels)))
        else:
            accuracy = result.mean, result.low, result.high
            self._reply(messages.Estimated(len(request.labels), accuracy, estimate.doubled))

    def _save(self, request: Save) -> None:
        from fsl_tui.classify import model_file
        from fsl_tui.classify.summary import saved_line, summary

        model_file.check_destination(request.path)
        model, doubts = self._loaded.result().fit(request.labels)
        model_file.save(model, request.path)
        self._reply(messages.Saved(request.path, [saved_line(model, request.path), *summary(model, doubts)]))

    def _guarded(self, kind: type, work: Callable[[], None]) -> None:
        try:
            work()
        except (InputError, JobError, OSError) as error:
            self._reply(messages.Failure(str(error), kind))
        except Exception as error:
            traceback.print_exc()
            self._reply(messages.Failure(f"{type(error).__name__}: {error}", kind))

    def _is_report_due(self) -> bool:
        if due := time.monotonic() - self._reported >= _REPORT_SECONDS:
            self._reported = time.monotonic()
        return due


def serve(requests: Iterator[Any], reply: Callable[[Reply], None]) -> None:
    """Answer requests until they end. The first is a Begin."""
    server = ModelServer(next(requests), reply)
    for request in requests:
        server.take(request)
    server.close()


if __name__ == "__main__":
    parent = ParentLink()
    if hasattr(os, "nice"):
        os.nice(_NICENESS)  # embedding takes every core, and the screen comes first
    serve(iter(parent), parent.send)
    os._exit(0)  # without waiting for a download
