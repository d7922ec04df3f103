"""The peak memory and the time of one published row, in an empty workspace.

python benchmarks/published.py [IMAGES] [--network NAME]    (default: 20000, timm:resnet18.a1_in1k)
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from measuring import fsl_tui
from PIL import Image

from fsl_tui import Lab, Study
from fsl_tui.core.datasets.larger import LARGER_FILE

CLASSES, SIZE = 8, (500, 375)  # so few classes that all are test classes; a photograph's size in ImageNet


def write_images(folder: Path, images: int) -> None:
    random = np.random.default_rng(0)
    for number in range(images):
        (own := folder / str(number % CLASSES)).mkdir(parents=True, exist_ok=True)
        blobs = Image.fromarray(random.integers(0, 256, (24, 32, 3), np.uint8))
        blobs.resize(SIZE, Image.Resampling.BILINEAR).save(own / f"{number}.jpg")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int, nargs="?", default=20_000)
    parser.add_argument("--network", default="timm:resnet18.a1_in1k")
    asked = parser.parse_args()
    os.environ["FSL_TUI_WORKERS"] = "0"  # so that the jobs run below the command that is measured
    with tempfile.TemporaryDirectory() as scratch, Lab(Path(scratch, "workspace")) as lab:
        write_images(Path(scratch, "images"), asked.images)
        workspace = ("--workspace", lab.files.root)
        added = fsl_tui(*workspace, "data", "add", Path(scratch, "images"), "--name", "benchmark")
        lab.enqueue(Study(targets="benchmark", published=asked.network, heads="ridge", seeds=1, device="cpu"))
        row = fsl_tui(*workspace, "worker", "--workers", 1)
        assert len(lab.results()) == 1, [job.error for job in lab.status().jobs]
        view = sum(path.stat().st_size for path in lab.files.datasets.glob(f"*/{LARGER_FILE}"))
    print(f"{asked.images:,} JPEGs of {SIZE[0]} x {SIZE[1]}; their second view takes {view / 1e6:,.0f} MB")
    for name, found in (("data add", added), (f"{asked.network} with ridge", row)):
        print(f"{name}: {found.seconds:.1f} s, {found.peak / 1e6:,.0f} MB at the peak")


if __name__ == "__main__":
    main()
