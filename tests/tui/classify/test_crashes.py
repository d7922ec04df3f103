"""With real processes."""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from fsl_tui.tui.app import Dashboard
from tests.tui.classify.helpers import colour, label, opened, written
from tests.tui.screens import press, screen, shows, until

_KILLED = """
import asyncio, os, signal, psutil
from fsl_tui import Lab
from fsl_tui.tui.app import Dashboard
from tests.tui.classify.helpers import label, opened

async def main():
    async with Dashboard(Lab()).run_test() as pilot:
        await opened(pilot)
        images = [await label(pilot) for _ in range(4)]
        os.write(1, " ".join([str(psutil.Process().children()[0].pid), *images]).encode())
        os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(main())
"""


@pytest.mark.slow
async def test_a_crash_loses_no_label_and_leaves_no_process(lab, photos, served, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]), prepend=":")
    ended = subprocess.run([sys.executable, "-c", _KILLED], stdout=subprocess.PIPE, text=True, check=False)
    assert ended.returncode == -signal.SIGKILL
    networks, *images = ended.stdout.split()
    assert written(photos) == {image: colour(image) for image in images}
    async with Dashboard(lab).run_test() as pilot:
        await press(pilot, "9")
        await shows(pilot, "Continue with photos")
        await press(pilot, "enter")
        await shows(pilot, "4 of 18 labelled")
        with suppress(psutil.NoSuchProcess):
            await until(pilot, lambda: psutil.Process(int(networks)).status() == psutil.STATUS_ZOMBIE)


async def test_labelling_goes_on_when_the_networks_process_dies(lab, photos):
    (lab.files.root / "logs/classify.log").mkdir(parents=True)  # nor does it need its log
    others = psutil.Process().children()
    async with Dashboard(lab).run_test() as pilot:
        await opened(pilot)
        [networks] = [own for own in psutil.Process().children() if own not in others]
        networks.kill()
        await shows(pilot, "No model")
        images = [await label(pilot) for _ in range(2)]
        assert "picked at random" in screen(pilot.app)
    assert list(written(photos)) == images
