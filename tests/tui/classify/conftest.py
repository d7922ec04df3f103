import pickle
import threading
from queue import SimpleQueue

import pytest

from fsl_tui.classify.labelling.server import serve
from tests.tui.classify.helpers import write_photos


@pytest.fixture
def photos(project):
    return write_photos(project / "photos")


@pytest.fixture
def served(monkeypatch):
    """The networks are in a thread, which has torch already. They start once the event is set."""
    may_start = threading.Event()
    may_start.set()

    class ChildThread:
        def __init__(self, command, receive):
            self._requests = SimpleQueue()
            threading.Thread(target=self._run, args=[receive], daemon=True).start()

        def _run(self, receive):
            may_start.wait()
            serve(map(pickle.loads, iter(self._requests.get, None)), receive)

        def send(self, request):
            self._requests.put(pickle.dumps(request))

        def kill(self, wait):
            self._requests.put(None)

    monkeypatch.setattr("fsl_tui.classify.labelling.session.ChildProcess", ChildThread)
    yield may_start
    may_start.set()
