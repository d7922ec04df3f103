"""The state of a labelling session: the labels, the images that come next, and what the model has said.

The model is in a child process. In a thread, importing torch would freeze the screen, and quitting would have
to wait for a download.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from fsl_tui.classify.labelling.folder import LabelledFolder
from fsl_tui.classify.labelling.image_queue import NEXT, ImageQueue
from fsl_tui.classify.labelling.messages import (
    Begin,
    Busy,
    Candidate,
    Embedded,
    Estimated,
    Failure,
    Mode,
    Reply,
    Save,
    Suggest,
    Suggested,
)
from fsl_tui.core.processes import ChildProcess, Exited, Printed, python_command
from fsl_tui.core.quantities import count

_AHEAD = 6  # more than are in view, for keys that come before the next suggestions


class LabellingSession:
    """No method waits for the model. Its replies go to `on_reply` in another thread, which must bring them
    back to `take`. Methods that change a label return a sentence that says what they did.
    """

    def __init__(self, workspace: Path, folder: LabelledFolder, on_reply: Callable[[Reply], object]) -> None:
        self.folder, self.queue, self.mode = folder, ImageQueue(), Mode.LABEL
        self.skipped = set[int]()
        self.unreadable: dict[int, str] = {}  # the cause, by the image's number
        self.busy: Busy | None = Busy("Loading the networks")
        self.failure: str | None = None  # of the networks, after which no reply comes
        self.estimate: Estimated | None = None
        self.history: dict[int, float] = {}  # accuracies, by the number of labels
        self._shuffled = random.Random(0).sample(range(len(folder.items)), len(folder.items))
        self._suggested: list[Candidate] = []
        self._asked_mode = self.mode
        self._asked = self._answered = self._first_turn = 0  # numbers of requests for suggestions
        self._embedded = self._embedded_when_asked = 0
        self._on_reply, self._closed = on_reply, False
        self._log = workspace / "logs" / "classify.log"
        with suppress(OSError):  # labelling needs nothing of a read-only workspace
            self._log.parent.mkdir(parents=True, exist_ok=True)
            self._log.write_bytes(b"")
        self._server = ChildProcess(python_command("fsl_tui.classify.labelling.server"), self._receive)
        self._server.send(Begin(workspace, folder.items, folder.settings.networks))

    @property
    def is_choosing(self) -> bool:
        return self._answered < self._asked and not self.failure

    def switch(self, mode: Mode) -> None:
        self.mode, self.queue = mode, ImageQueue()

    def label(self, candidate: Candidate, label: str | None, typed_at: float) -> str:
        """Give the current image a label, or take its label away, and move on."""
        done = self.folder.label(self.mode, candidate, label)
        self.skipped.discard(candidate.number)
        self.queue.forward(typed_at)
        return done

    def skip(self, candidate: Candidate, typed_at: float) -> str | None:
        """Move on. Passing an image that has a label is no step to undo, and returns None."""
        done = None
        if candidate.number not in self.folder.labels:
            self.skipped.add(candidate.number)
            done = self.folder.skip(self.mode, candidate)
        self.queue.forward(typed_at)
        return done

    def undo(self) -> str:
        """Take back the last step, and return to its image."""
        if (step := self.folder.undo()) is None:
            return "There is nothing to undo."
        if step.candidate:
            if step.mode is not self.mode:
                self.switch(step.mode)
            self.skipped.discard(step.candidate.number)
            self.queue.return_to(step.candidate)
        return f"Undone: {step.words}"

    def refill(self) -> None:
        """Ask for new suggestions, and fill the queue meanwhile. Call it after any change."""
        if self.mode is not Mode.CHECK:
            self.queue.drop_ahead(self.folder.labels)  # labelled by another program
        self._ask()
        if len(self.queue.ahead) < NEXT:
            self.queue.extend(self._candidates())

    def save(self, path: Path) -> None:
        self._server.send(Save(dict(self.folder.labels), path))

    def close(self) -> None:
        self._closed = True
        self._server.kill(wait=False)

    def take(self, reply: Reply, now: float) -> None:
        match reply:
            case Busy():
                self.busy = reply
            case Embedded(done, unreadable):
                total, self._embedded = len(self.folder.items), done
                self.busy = Busy("Embedding", done, total) if done < total else None
                self.unreadable |= unreadable
                if done > self._embedded_when_asked * (2 if done < total else 1):  # worth choosing again
                    self._ask()
            case Suggested(turn, candidates):
                if turn >= self._first_turn:
                    self._answered, self._suggested = turn, list(candidates)
                self.queue.offer(self._candidates(), now)
            case Estimated(labels, accuracy):
                self.estimate = reply
                self.history = {n: earlier for n, earlier in self.history.items() if n < labels}
                self.history |= {labels: accuracy[0]} if accuracy else {}
            case Failure(cause, request):
                if request is Begin:
                    self.failure, self.busy = cause, None
                elif request is Suggest:
                    self._answered = self._asked
                self.queue.extend(self._candidates())

    def why_no_image(self) -> str:
        if self.mode is Mode.CHECK:
            if self.is_choosing and not self.busy:
                return "Looking for labels that seem wrong…"
            return "That was the last label." if self.folder.labels else "There are no labels yet."
        if self.mode is Mode.REVIEW and len(self.folder.counts) < 2:
            return "There is nothing to review until two classes have labels."
        if self.failure and self.mode is Mode.REVIEW:
            return self.failure
        if self.is_choosing or self.busy:
            return "Choosing…"
        again = f"\nEnter brings back {count(len(self.skipped), 'skipped image')}." if self.skipped else ""
        if self.mode is Mode.LABEL and len({*self.folder.labels, *self._passed}) < len(self.folder.items):
            return f"The rest are near copies, which Review shows. Ctrl-S saves the model.{again}"
        return f"No image is left. Ctrl-S saves the model.{again}"

    @property
    def _passed(self) -> set[int]:
        """The images that must not be offered now."""
        skipped = () if self.mode is Mode.CHECK else self.skipped
        return {*self.queue.passed, *skipped, *self.unreadable}

    def _receive(self, message: Reply | Printed | Exited) -> None:
        if self._closed:
            return
        if isinstance(message, Printed):
            with suppress(OSError), self._log.open("a", encoding="utf-8") as log:
                print(message.line, file=log)
        elif isinstance(message, Exited):
            cause = f"The networks' process has ended, perhaps for lack of memory. See {self._log}."
            self._on_reply(Failure(cause, Begin))
        else:
            self._on_reply(message)

    def _ask(self) -> None:
        self._asked += 1
        if self.mode is not self._asked_mode:
            self._asked_mode, self._first_turn, self._suggested = self.mode, self._asked, []
        if self._embedded:
            self._embedded_when_asked = self._embedded
            self._server.send(Suggest(self._asked, self.mode, dict(self.folder.labels), self._passed, _AHEAD))

    def _candidates(self) -> list[Candidate]:
        """Return the next images: the model's suggestions that still hold, and then others."""
        passed, labelled = self._passed, self.mode is Mode.CHECK
        suggested = {
            candidate.number: candidate
            for candidate in self._suggested
            if candidate.number not in passed and (candidate.number in self.folder.labels) == labelled
        }
        passed |= suggested.keys()
        others = (candidate for candidate in self._without_model() if candidate.number not in passed)
        return [*suggested.values(), *islice(others, _AHEAD)][:_AHEAD]

    def _without_model(self) -> Iterator[Candidate]:
        labels, unaided = self.folder.labels, self.busy or self.failure
        if self.mode is Mode.CHECK and (unaided or self._answered >= self._first_turn):
            yield from (Candidate(number, reason="the latest first") for number in reversed(labels))
        elif self.mode is Mode.LABEL and unaided:
            yield from (Candidate(n, reason="picked at random") for n in self._shuffled if n not in labels)
