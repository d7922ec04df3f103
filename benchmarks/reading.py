"""The CPU time of importing each kind of folder, and of one with ten times the files.

python benchmarks/reading.py [IMAGES] [--only KIND ...]    (default: 1000, and so 10000)

Start-up isn't counted, and the images are tiny, so that the readers' own work shows.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

from fsl_tui import Lab
from fsl_tui.core.datasets import decoding
from fsl_tui.core.datasets.opening import open_dataset
from fsl_tui.core.datasets.readers.options import ReadOptions

PER_CLASS, MOST_GROWTH, REPEATS = 20, 12, 3
MASK = -1

Files = Iterator[tuple[str, int | str]]  # a name, with the number of a picture or with text


def rows(images: int) -> Iterator[tuple[int, str]]:
    return ((n, f"class{n // PER_CLASS}") for n in range(images))


def folders(images: int) -> Files:
    yield from ((f"{label}/{n % PER_CLASS}.png", n) for n, label in rows(images))


def masks(images: int) -> Files:
    for name, n in folders(images):
        yield from ((name, n), (name.replace(".", "_mask."), MASK), (f"ground_truth/{name}", MASK))


def copies(images: int) -> Files:
    for n, label in rows(images):
        yield from ((f"{top}/{n}.png", n) for top in (f"x/{label}", f"x/x/{label}", "x/all"))


def renderings(images: int) -> Files:
    yield from ((f"{top}/{name}", n) for name, n in folders(images) for top in ("color", "grayscale"))


def table(images: int) -> Files:
    yield from ((f"part_{n % 2}/img{n}.png", n) for n in range(images))
    yield "metadata.csv", "image_id,dx,age\n" + "".join(f"img{n},{label},9\n" for n, label in rows(images))


def namesakes(images: int) -> Files:
    yield from folders(images)
    lines = (f"/elsewhere/{label}/{n % PER_CLASS}.png,{label}\n" for n, label in rows(images))
    yield "labels.csv", "path,label\n" + "".join(lines)


def uploads(images: int) -> Files:
    yield from ((f"my photo {n}.png", n) for n in range(images))
    tasks = [{"image": f"/data/upload/1/{n:08x}-my_photo_{n}.png", "choice": c} for n, c in rows(images)]
    yield "export.json", json.dumps(tasks)


def sidecars(images: int) -> Files:
    for n, label in rows(images):
        yield f"img{n}.png", n
        yield f"img{n}.json", json.dumps({"imagePath": f"img{n}.png", "flags": {label: True}})


KINDS = {f.__name__: f for f in (folders, masks, copies, renderings, table, namesakes, uploads, sidecars)}


def write(root: Path, files: Files) -> None:
    for name, content in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (root / name).write_text(content, encoding="utf-8")
        elif content == MASK:
            Image.new("L", (8, 8)).save(root / name)
        else:
            Image.fromarray(np.random.default_rng(content).integers(0, 256, (8, 8), np.uint8)).save(
                root / name
            )


def cpu_seconds(work: Callable[[], None]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def measure(kind: str, images: int) -> tuple[float, float]:
    """Return the CPU seconds of finding the labels, and of the whole import."""
    exclude = ("grayscale",) if kind == "renderings" else ()  # as the refusal asks
    with tempfile.TemporaryDirectory() as scratch, Lab(Path(scratch, "workspace")) as lab:
        write(root := Path(scratch, "images"), KINDS[kind](images))

        def read() -> None:
            with open_dataset(root, ReadOptions(exclude=exclude)) as listing:
                assert len(listing.items) == images

        def add() -> None:
            added = lab.data.add(root, "benchmark", exclude=exclude)
            assert added.dataset.info.class_sizes == (PER_CLASS,) * (images // PER_CLASS)

        # The time of helper processes wouldn't be counted.
        with patch.object(decoding, "FEWEST_FOR_HELPERS", float("inf")):
            return cpu_seconds(read), cpu_seconds(add)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int, nargs="?", default=1000)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=list(KINDS), metavar="KIND")
    options = parser.parse_args()
    print(
        f"CPU seconds for {options.images:,} and {10 * options.images:,} images, the least of {REPEATS} runs"
    )
    print(f"{'':10}  {'finding labels':>14}  growth  {'whole import':>14}  growth")
    growths = []
    for kind in options.only:
        pairs = list(zip(measure(kind, options.images), measure(kind, 10 * options.images), strict=True))
        print(f"{kind:10}", *(f"{a:7.2f}{b:7.2f}  {b / a:6.1f}" for a, b in pairs), sep="  ", flush=True)
        growths.append(pairs[1][1] / pairs[1][0])
    raise SystemExit(max(growths) >= MOST_GROWTH)


if __name__ == "__main__":
    main()
