"""Time `recommend`'s probe on 25 examples.

    python benchmarks/probe.py TARGET

The examples are five test classes of the workspace's dataset TARGET, and the sources are all its others.
Their contrastive encoders should be cached already.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import fsl_tui

from fsl_tui import Lab
from fsl_tui.core.datasets.splits import class_split
from fsl_tui.core.images.pixels import from_array

with Lab() as lab, tempfile.TemporaryDirectory() as scratch:
    data = lab.data.images(lab.data.get(sys.argv[1]))
    examples = Path(scratch, "examples")
    for label in class_split(data.info, 0).test[:5]:
        (examples / str(label)).mkdir(parents=True)
        for number in np.flatnonzero(data.labels == label)[:5]:
            from_array(data.images[number]).save(examples / f"{label}/{number}.png")
    found = fsl_tui("recommend", "--target", examples, "--method", "probe", "--strategy", "contrastive")
    print(f"{found.seconds:.1f} s, {found.peak / 1e6:.0f} MB")
