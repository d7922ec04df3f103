"""A folder of pictures in three colours, and somebody who labels it."""

import csv

import numpy as np
from PIL import Image

from fsl_tui.tui.base_app import now
from fsl_tui.tui.classify.labelling_view import LabellingView
from tests.tui.screens import press, until

COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}


def write_photos(folder, count=18):
    folder.mkdir()
    for number in range(count):
        noise = np.random.default_rng(number).integers(-30, 30, (16, 16, 3))
        pixels = noise + COLOURS[colour(f"{number}.png")]
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number:02}.png")
    return folder


def colour(name):
    return list(COLOURS)[int(name.removesuffix(".png")) % 3]


def truth(count):
    return {f"{number:02}.png": colour(f"{number}.png") for number in range(count)}


def write_labels(folder, labels):
    rows = "".join(f"{name},{own}\n" for name, own in labels.items())
    (folder / "labels.csv").write_text(f"image,label\n{rows}")


def written(folder):
    with (folder / "labels.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["image"]: row["label"] for row in csv.DictReader(file)}


async def opened(pilot, folder="photos"):
    """Without published networks."""
    await press(pilot, "9", *folder, "tab", "tab", "enter", "end", "enter", "shift+tab", "enter")
    await until(pilot, lambda: pilot.app.query(LabellingView))
    return pilot.app.query_one(LabellingView)


async def in_hand(pilot):
    """The image's name, once it is on the screen."""
    view = pilot.app.query_one(LabellingView)
    await until(
        pilot, lambda: view.session.queue.current and view.is_shown(view.session.queue.current, now())
    )
    return view.session.folder.items[view.session.queue.current.number].name


async def label(pilot, name=None):
    """With its colour, or with `name`. A class that is new is typed."""
    image, keys = await in_hand(pilot), pilot.app.query_one(LabellingView).session.folder.keys
    name = name or colour(image)
    await press(pilot, *([keys[name]] if name in keys else ["+", *name, "enter"]))
    return image
