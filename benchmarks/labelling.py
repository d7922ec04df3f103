"""Time the Classify tab from a label's key until the model's new suggestions are drawn, with 2,000 images.

python benchmarks/labelling.py [FOLDER]    (a FOLDER keeps the embeddings for the next run)

In a terminal it draws there. With its output in a pipe, it draws half blocks in memory.
To save time, the script embeds the images at 56 px. The features are as long as the usual ones, so choosing
among them takes the same arithmetic. The tab embeds each labelled image at the usual size, for its estimate.
"""

import argparse
import asyncio
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path

import numpy as np
import psutil
from PIL import Image, ImageOps
from textual.events import Key

from fsl_tui import Lab
from fsl_tui.core.datasets.builtin import BUILTINS
from fsl_tui.core.datasets.items import Layout
from fsl_tui.core.datasets.opening import open_dataset
from fsl_tui.core.datasets.readers.options import ReadOptions
from fsl_tui.core.feedback import Feedback
from fsl_tui.tui.app import Dashboard
from fsl_tui.tui.base_app import now
from fsl_tui.tui.classify.image_panel import Picture
from fsl_tui.tui.classify.labelling_view import LabellingView

IMAGES, PRESSES, SIZE, TARGET = 2000, 40, (140, 40), 300
LABELS_BEFORE = (0, 200)
SMALL = 56  # pixels
LOOKING = 1.0  # seconds that a quick person takes for an image


def write_scans(folder: Path, count: int) -> dict[str, str]:
    """The true label of each file. Past the end of the OrganAMNIST sample come its images upside down."""
    pack, truth = BUILTINS["organamnist-sample"].make(), {}
    order = np.random.default_rng(0).permutation(len(pack.images))
    folder.mkdir(exist_ok=True)
    for number in range(count):
        own, path = order[number % len(order)], folder / f"{number:04}.png"
        image, truth[path.name] = Image.fromarray(pack.images[own]), pack.labels[own]
        if not path.exists():
            (image if number < len(order) else ImageOps.flip(image)).save(path)
    return truth


def embed_small(home: Path) -> None:
    """The sketches are stored where the tab looks for those of the usual size."""
    from fsl_tui.classify.ensemble import MemberChoice  # torch, which the dashboard's own process never loads
    from fsl_tui.classify.labelling.live_model import LiveModel

    with (
        Lab(home / "workspace") as lab,
        open_dataset(home / "scans", ReadOptions(Layout.UNLABELLED)) as found,
    ):
        usual, small = (
            LiveModel(lab.files, found.items, MemberChoice(size=own), Feedback()) for own in (None, SMALL)
        )
        assert small._index._values.shape == usual._index._values.shape
        small._index._cache_key = usual._index._cache_key
        list(small.embed())


async def until(view: LabellingView, holds) -> None:
    while not holds():
        if view.session.failure:
            raise RuntimeError(view.session.failure)
        await asyncio.sleep(0.005)


def is_drawn(view: LabellingView) -> bool:
    loaded = all(picture.number is not None for picture in view.query(Picture))
    return not view.session.is_choosing and loaded and view.is_shown(view.session.queue.current, now())


async def open_view(pilot, folder: str) -> LabellingView:
    """Once every image is embedded."""
    await pilot.press("9", *folder, "enter")
    while not pilot.app.query(LabellingView):
        await pilot.pause(0.1)
    view = pilot.app.query_one(LabellingView)
    await until(view, lambda: not view.session.busy and is_drawn(view))
    return view


async def give(pilot, view: LabellingView, truth: dict[str, str]) -> tuple[float, float]:
    """Give the image in hand its true label. The seconds until all is drawn, and those of processor time."""
    label, before = (
        truth[view.session.folder.items[view.session.queue.current.number].name],
        len(view.session.folder.labels),
    )
    if not (key := view.session.folder.keys.get(label)):
        await pilot.press("+", *label)
    used, start = busy(), now()
    pilot.app.post_message(Key(key, key) if key else Key("enter", None))
    await until(view, lambda: len(view.session.folder.labels) > before and is_drawn(view))
    return now() - start, busy() - used


def busy() -> float:
    """Seconds of processor time, here and in the networks' process. A loaded machine changes them less."""
    here = psutil.Process()
    return sum(sum(own.cpu_times()[:2]) for own in (here, *here.children()))


def measure(lab: Lab, truth: dict[str, str], before: int) -> list[tuple[float, float]]:
    async def label(pilot) -> None:
        view = await open_view(pilot, "scans")
        await until(view, lambda: view.session.estimate)
        for _ in range(PRESSES):
            await asyncio.sleep(LOOKING)
            waits.append(await give(pilot, view, truth))
        pilot.app.exit()

    waits, headless = [], not sys.stdout.isatty()
    rows = [("image", "label"), *list(truth.items())[:before]]
    Path("scans/labels.csv").write_text("".join(f"{name},{own}\n" for name, own in rows))
    Dashboard(lab).run(headless=headless, size=SIZE if headless else None, auto_pilot=label)
    if len(waits) < PRESSES:
        sys.exit("The dashboard ended early.")
    return waits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(parser.parse_args().folder or scratch).resolve() / "labelling-benchmark"
        home.mkdir(parents=True, exist_ok=True)
        truth = write_scans(home / "scans", IMAGES)
        with ProcessPoolExecutor(1) as other:
            other.submit(embed_small, home).result()
        with chdir(home), Lab(home / "workspace") as lab:
            found = {before: measure(lab, truth, before) for before in LABELS_BEFORE}
    print(f"Milliseconds from a label to new suggestions, with {IMAGES:,} images. The target is {TARGET}.")
    print(f"The images were embedded at {SMALL} px, with features of the usual length.")
    print("labels      median  9 in 10   worst  median CPU")
    for before, waits in found.items():
        (median, cpu), (most, _), (worst, _) = 1000 * np.percentile(waits, [50, 90, 100], axis=0)
        print(f"{before + 1:3} to {before + PRESSES:3} {median:7.0f} {most:8.0f} {worst:7.0f} {cpu:11.0f}")


if __name__ == "__main__":
    main()
