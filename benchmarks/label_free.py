"""Time UCKM's clustering, and a UIAug episode against a supervised one. Both run as the queue runs them.

python benchmarks/label_free.py PACK.npz    (a labelled pack of 20,000 images or more, such as Omniglot)
"""

import os
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from measuring import fsl_tui

from fsl_tui import Lab, Study

IMAGES, CLUSTERS, EPISODES, ROUNDS = 20_000, 1000, 40, 3
BRIEF = {"targets": "digits", "test_episodes": 1, "adapt_steps": 1, "device": "cpu"}

os.environ["FSL_TUI_WORKERS"] = "0"
with tempfile.TemporaryDirectory() as scratch, Lab(Path(scratch, "workspace")) as lab:
    work = ("--workspace", lab.files.root, "worker", "--workers", 1)
    images = np.load(sys.argv[1])["images"]
    np.savez(Path(scratch, "plain.npz"), images=images[np.linspace(0, len(images) - 1, IMAGES).astype(int)])
    added = lab.data.add(Path(scratch, "plain.npz"), "plain").dataset.info.n_images
    lab.enqueue(
        Study(sources="plain", strategies="uckm", clusters=CLUSTERS, pretrain_episodes=1, seeds=1, **BRIEF)
    )
    peak = fsl_tui(*work).peak
    seconds = lab.sql("SELECT seconds FROM job_status WHERE kind = 'cluster'").seconds[0]
    print(
        f"{added:,} images into {CLUSTERS:,} clusters: {seconds:.1f} s, {peak / 1e6:.0f} MB with the "
        "supervisor"
    )

    for source in ("glyphs", "shapes"):  # grey, and in colour
        both = {"strategies": ["supervised", "uiaug"], "pretrain_episodes": EPISODES, "seeds": ROUNDS}
        ids = lab.enqueue(Study(sources=source, **both, **BRIEF)).job_ids
        fsl_tui(*work)
        times = [1000 * job.seconds / EPISODES for job in lab.status(ids).jobs if job.kind == "pretrain"]
        supervised, uiaug = median(times[0::2]), median(times[1::2])
        print(
            f"{source}: supervised {supervised:.0f} ms an episode, UIAug {uiaug:.0f} ms: "
            f"{uiaug / supervised:.2f}x"
        )
