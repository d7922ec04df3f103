"""Time `fsl-tui data add` on folders of small images, with its peak memory, and opening what it stored.

python benchmarks/importing.py [IMAGES ...]    (default: 32000 320000; needs about 15 kB of disk an image)
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple
from pathlib import Path

import numpy as np
from measuring import fsl_tui
from PIL import Image

from fsl_tui import Lab
from fsl_tui.core.processes import usable_cores

CLASSES, SIDE = 347, 64  # as TKH has them


def write_class(folder: Path, number: int, images: int) -> None:
    random = np.random.default_rng(number)
    (folder / f"{number:03}").mkdir(parents=True)
    for image in range(images):
        blobs = Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8))
        blobs.resize((SIDE, SIDE), Image.Resampling.BILINEAR).save(folder / f"{number:03}/{image}.jpg")


def write_images(folder: Path, images: int) -> None:
    sizes = [len(range(number, images, CLASSES)) for number in range(CLASSES)]
    with ProcessPoolExecutor() as pool:
        list(pool.map(write_class, [folder] * CLASSES, range(CLASSES), sizes))


def reopen(workspace: Path, images: int) -> float:
    start = time.perf_counter()
    with Lab(workspace) as lab:
        data = lab.data.images(lab.data.get("benchmark"))
        assert len(data.images) == images and data.images[-1].any()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int, nargs="*", default=[32_000, 320_000])
    print(f"{SIDE} x {SIDE} colour JPEGs in {CLASSES} folders, on {usable_cores()} cores")
    print("   images  seconds  growth  images/s  cores busy  peak MB  open s")
    first = None
    for images in parser.parse_args().images:
        with tempfile.TemporaryDirectory() as scratch:
            folder, workspace = Path(scratch, "images"), Path(scratch, "workspace")
            write_images(folder, images)
            Lab(workspace).close()  # making the database isn't part of an import
            seconds, busy, peak = astuple(
                fsl_tui("--workspace", workspace, "data", "add", folder, "--name", "benchmark")
            )
            first = first or seconds
            print(
                f"{images:9,}  {seconds:7.1f}  {seconds / first:6.1f}  {images / seconds:8,.0f}  "
                f"{busy / seconds:10.1f}  {peak / 1e6:7.0f}  {reopen(workspace, images):6.3f}"
            )


if __name__ == "__main__":
    main()
