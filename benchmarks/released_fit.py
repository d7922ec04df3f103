"""Add the accuracy of release 0.1.0's `fit` to the table of classifier.py, on the same draws.

    PYTHONPATH=RELEASE FSL_TUI_HOME=EMPTY python benchmarks/released_fit.py TABLE DOMAINS

RELEASE is a checkout of that release. It first pre-trains its encoders, which takes minutes.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from draws import domain, record, splits
from fsl_tui.classify.fitting import Choice, members_for
from PIL import Image

from core.classifier.head import fit_head
from core.classifier.members import DINO, joined
from fsl_tui import Lab

with Lab() as lab:
    members = members_for(lab, [], Choice(dino=True), lab.wait, print)
for folder in sorted(own for own in Path(sys.argv[2]).iterdir() if own.is_dir()):
    common, files, labels, _ = domain(folder)
    features, rows = joined(members.batches(members.see(Image.open(file)) for file in files)), []
    for row, known, asked in splits(labels):
        classes, numbered = np.unique(labels[known], return_inverse=True)
        for method, left_out in (("0.1.0", None), ("0.1.0 --no-dino", DINO)):
            used = {key: values for key, values in features.items() if key.member != left_out}
            head = fit_head({key: values[known] for key, values in used.items()}, torch.from_numpy(numbered))
            answers = classes[head.scores({key: values[asked] for key, values in used.items()}).argmax(1)]
            rows.append(common | row | {"method": method, "accuracy": np.mean(answers == labels[asked])})
    record(Path(sys.argv[1]), rows)
