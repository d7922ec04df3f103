"""Time and memory of one ID-PT run with its baselines: at the quick preset, and at ten times its size.

    python benchmarks/scaling.py PACK.npz

Ten times the size is ten times the episodes of every kind, on ten slightly different copies of each image.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import fsl_tui

from fsl_tui import Lab, Study
from fsl_tui.core.specs.presets import PRESETS, Preset

BUDGETS = ("pretrain_episodes", "test_episodes", "adapt_episodes")

os.environ["FSL_TUI_WORKERS"] = "0"
pack = np.load(sys.argv[1])
for times in (1, 10):
    with tempfile.TemporaryDirectory() as scratch, Lab(Path(scratch, "workspace")) as lab:
        images = np.concatenate([pack["images"]] * times)
        images ^= np.random.default_rng(0).integers(0, 2, images.shape, np.uint8)  # an import drops copies
        np.savez(Path(scratch, "pack.npz"), images=images, labels=np.tile(pack["labels"], times))
        added = lab.data.add(Path(scratch, "pack.npz"), "pack").dataset.info.n_images
        budgets = {name: times * getattr(PRESETS[Preset.QUICK], name) for name in BUDGETS}
        lab.enqueue(Study(targets="pack", sources="pack", seeds=1, device="cpu", **budgets))
        peak = fsl_tui("--workspace", lab.files.root, "worker", "--workers", 2).peak
        jobs = lab.sql("SELECT kind, avg(seconds) FROM job_status GROUP BY kind").values
        seconds = ", ".join(f"{kind} {mean:.1f} s" for kind, mean in jobs)
        print(
            f"{added:,} images, {times}x: {seconds}; {peak / 1e6:,.0f} MB in two workers and the supervisor"
        )
