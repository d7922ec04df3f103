"""The process that holds the networks: requests arrive on standard input, and answers leave on its output."""

import os
import pickle
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import IO, TYPE_CHECKING

from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.specs.choices import Quality
from fsl_tui.tui.classify import messages
from fsl_tui.tui.classify.messages import Answer, Begin, Card, Choose, Mode, Networks, Save

if TYPE_CHECKING:
    from fsl_tui.classify.labelling import Labelling

_BEAT = 0.2  # seconds between reports of progress, each of which costs the screen a paint
_PAINTING = 0.1  # seconds that the estimate leaves the screen for drawing a choice
_NICENESS = 5


class Server:
    def __init__(self, begin: Begin, answers: IO[bytes]) -> None:
        self._begin, self._answers, self._writing = begin, answers, threading.Lock()
        self._loaded = Future["Labelling"]()
        # Cross-validation takes longer than choosing, and must not hold up the next choice.
        self._embedding, self._quick, self._slow = (ThreadPoolExecutor(1) for _ in range(3))
        self._turn, self._reported, self._closed = 0, 0.0, False
        self._estimated: Mapping[int, str] | None = None
        self._checked: tuple[Mapping[int, str], list[Card]] = {}, []
        self._embedding.submit(self._guarded, Begin, self._embed)

    def take(self, request: Choose | Save) -> None:
        if isinstance(request, Save):
            self._slow.submit(self._guarded, Save, lambda: self._save(request))
        else:
            self._turn = request.turn
            lane = self._slow if request.mode is Mode.CHECK else self._quick
            lane.submit(self._guarded, Choose, lambda: self._choose(request))

    def close(self) -> None:
        self._closed = True
        for lane in (self._embedding, self._quick, self._slow):
            lane.shutdown(wait=False, cancel_futures=True)

    def _embed(self) -> None:
        try:
            self._loaded.set_result(labelling := self._load())
        except Exception as error:
            self._loaded.set_exception(error)
            raise
        for done in labelling.embed():
            if self._closed:
                return
            if self._is_time():
                self._say(messages.Embedded(done, dict(labelling.unreadable)))
        self._estimated = None  # it may have lacked some of the labelled images
        self._say(messages.Embedded(len(self._begin.items), dict(labelling.unreadable)))

    def _load(self) -> "Labelling":
        from fsl_tui.classify.choice import Choice  # torch
        from fsl_tui.classify.labelling import Labelling
        from fsl_tui.core.feedback import Feedback
        from fsl_tui.study.lab import Lab

        def progress(step: str, done: int, total: int | None) -> None:
            if not self._loaded.done() and self._is_time():
                self._say(messages.Busy(step, done, total))

        networks, lab = self._begin.networks, Lab(self._begin.workspace)
        choice = Choice(
            dino=False if networks is Networks.NONE else None,
            quality=Quality.BEST if networks is Networks.BEST else Quality.FAST,
        )
        note_once = cache(lambda text: self._say(messages.Noted(text)))
        feedback = Feedback(lab.wait, note_once, progress)
        return Labelling(lab, self._begin.items, choice, feedback)

    def _choose(self, asked: Choose) -> None:
        labelling = self._loaded.result()
        if asked.turn != self._turn:
            return
        if asked.mode is Mode.CHECK:
            if asked.labels != self._checked[0]:
                self._checked = asked.labels, self._doubted(asked.labels)
            cards = self._checked[1]
        else:
            choose = labelling.suggest if asked.mode is Mode.LABEL else labelling.least_sure
            found = choose(asked.labels, asked.count, asked.passed)
            cards = [
                Card(own.number, None if own.guess is None else str(own.guess), own.probability, own.reason)
                for own in found
            ]
        self._say(messages.Chosen(asked.turn, cards))
        self._slow.submit(self._guarded, Choose, lambda: self._estimate(asked))

    def _doubted(self, labels: Mapping[int, str]) -> list[Card]:
        if len(set(labels.values())) < 2:
            return []
        numbers = {self._begin.items[number].name: number for number in labels}
        return [
            Card(numbers[doubt.name], str(doubt.likelier), doubt.probability, "it looks mislabelled")
            for doubt in self._loaded.result().fit(labels)[1]
        ]

    def _estimate(self, asked: Choose) -> None:
        if asked.turn != self._turn or asked.labels == self._estimated:
            return
        self._estimated = asked.labels
        time.sleep(_PAINTING)
        estimate = self._loaded.result().estimate(asked.labels)
        if estimate is None or (found := estimate.accuracy) is None:
            self._say(messages.Estimated(len(asked.labels)))
        else:
            accuracy = found.mean, found.low, found.high
            self._say(messages.Estimated(len(asked.labels), accuracy, estimate.doubled))

    def _save(self, asked: Save) -> None:
        from fsl_tui.classify import files
        from fsl_tui.classify.summary import saved_line, summary

        files.check_destination(asked.path)
        model, doubts = self._loaded.result().fit(asked.labels)
        files.save(model, asked.path)
        self._say(messages.Saved(asked.path, [saved_line(model, asked.path), *summary(model, doubts)]))

    def _guarded(self, kind: type, work: Callable[[], None]) -> None:
        try:
            work()
        except (InputError, JobError, OSError) as error:
            self._say(messages.Failed(str(error), kind))
        except Exception as error:
            traceback.print_exc()
            self._say(messages.Failed(f"{type(error).__name__}: {error}", kind))

    def _is_time(self) -> bool:
        if due := time.monotonic() - self._reported >= _BEAT:
            self._reported = time.monotonic()
        return due

    def _say(self, answer: Answer) -> None:
        with self._writing, suppress(OSError, ValueError):  # the tab has gone
            pickle.dump(answer, self._answers)
            self._answers.flush()


def serve(requests: IO[bytes], answers: IO[bytes]) -> None:
    """Until the requests end."""
    server = Server(pickle.load(requests), answers)
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            server.take(pickle.load(requests))
    server.close()


def main() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints goes to the log
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if hasattr(os, "nice"):
        os.nice(_NICENESS)  # embedding takes every core, and the screen comes first
    serve(requests, answers)
    os._exit(0)  # without waiting for a download


if __name__ == "__main__":
    main()
