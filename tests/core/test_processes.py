import os
import sys
from functools import partial
from queue import SimpleQueue

import pytest

from fsl_tui.core import processes
from fsl_tui.core.processes import ChildProcess, Exited, Printed, call_in_child, usable_cores

CONNECT = "from fsl_tui.core.processes import ParentLink\nparent = ParentLink()\n"


def everything_from(script, *messages):
    inbox = SimpleQueue()
    child = ChildProcess([sys.executable, "-c", script], inbox.put, {"GREETING": "hello"})
    for message in messages:
        child.send(message)
    received = [inbox.get(timeout=60)]
    while not isinstance(received[-1], Exited):
        received.append(inbox.get(timeout=60))
    return received


def test_messages_go_both_ways_and_printed_text_never_mixes_with_them():
    script = f"""import os, sys
print("before", flush=True)
{CONNECT}
print(os.environ["GREETING"], repr(sys.stdin.read()), flush=True)
for message in parent:
    parent.send(message[::-1])
    sys.exit(3)
"""
    large = list(range(200_000))  # more than a pipe holds
    *received, end = everything_from(script, large)
    assert {item.line for item in received if isinstance(item, Printed)} == {"before", "hello ''"}
    assert [item for item in received if not isinstance(item, Printed)] == [large[::-1]]
    assert end.status == 3 and not end.was_killed


def test_a_child_that_dies_within_a_message_is_reported_with_its_last_line():
    script = CONNECT + "import pickle\nparent._write(pickle.dumps('x' * 99)[:50])\nraise SystemExit('ouch')"
    assert everything_from(script)[-1].cause == "it exited with status 1: ouch"


def test_a_killed_child_is_reported_and_can_still_be_sent_to():
    inbox = SimpleQueue()
    child = ChildProcess([sys.executable, "-c", CONNECT + "list(parent)"], inbox.put)
    assert child.is_alive
    child.kill()
    child.send("too late")
    end = inbox.get(timeout=60)
    assert not child.is_alive and end.was_killed and "memory runs out" in end.cause


@pytest.mark.parametrize(
    ("status", "words"), [(0xC0000005, "error 0xC0000005."), (0xC0000017, "memory runs out"), (1, "status 1")]
)
def test_how_a_child_ended_on_windows_is_told_without_sigkill(monkeypatch, status, words):
    monkeypatch.delattr("signal.SIGKILL")
    assert words in Exited(status).cause and not Exited(status).was_killed


def test_a_call_in_a_child_gives_its_result_or_none():
    assert call_in_child(partial(os.getenv, "GREETING"), {"GREETING": "hello"}) == "hello"
    assert call_in_child(partial(int, "no number")) is None
    assert call_in_child(partial(os._exit, 1)) is None


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "2000000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_a_containers_quota_limits_the_usable_cores(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(processes, "_CGROUP", tmp_path)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores() == cores
