import os
import threading

import pytest

from fsl_tui.classify.labelling.engine import Link
from fsl_tui.classify.labelling.server import serve
from tests.tui.classify.helpers import write_photos


@pytest.fixture
def photos(project):
    return write_photos(project / "photos")


def _pipe():
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb"), os.fdopen(writing, "wb")


@pytest.fixture
def served(monkeypatch):
    """The networks are in a thread, which has torch already. They start once the event is set."""
    may_start = threading.Event()
    may_start.set()

    def started(_):
        (asked, requests), (answers, answered) = _pipe(), _pipe()

        def run():
            with asked, answered:
                may_start.wait()
                serve(asked, answered)

        threading.Thread(target=run, daemon=True).start()
        return Link(requests, answers, lambda: None)

    monkeypatch.setattr("fsl_tui.classify.labelling.engine.started", started)
    yield may_start
    may_start.set()
