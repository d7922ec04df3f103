"""Time `suggest` on 50,000 images whose embeddings are cached, with the default quality.

    python benchmarks/suggesting.py DOMAIN

Embedding so many would take over an hour. So only DOMAIN's images are embedded, and the cache is filled with
random blends of three of them, for files that are copies of the first of the three.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import torch
from measuring import fsl_tui

from fsl_tui import FewShotClassifier
from fsl_tui.classify.ensemble import MemberChoice, build_ensemble
from fsl_tui.classify.suggest import SketchIndex
from fsl_tui.core.datasets.items import Item, find_scale
from fsl_tui.core.feedback import Feedback
from fsl_tui.core.networks.feature_cache import FeatureCache
from fsl_tui.storage.workspace import Files

IMAGES = 50_000


def fill(workspace: Files, real: list[Path], folder: Path) -> None:
    ensemble = build_ensemble(workspace, MemberChoice(dino=True), Feedback())

    def index(files: list[Path]) -> SketchIndex:
        items = [Item(str(file), None, str(file)) for file in files]
        return SketchIndex(items, ensemble, find_scale(items)[0], FeatureCache(workspace.embeddings))

    list((few := index(real)).fill())
    sketches = torch.cat(list(few.sketches.features.values()), dim=1).float()
    blends, shares = torch.randint(len(real), (IMAGES, 3)), (2 * torch.rand(IMAGES, 3)).softmax(1)
    files = [folder / f"{number}{real[first].suffix}" for number, first in enumerate(blends[:, 0].tolist())]
    for file, first in zip(files, blends[:, 0].tolist(), strict=True):
        shutil.copyfile(real[first], file)
    many = index(files)
    for number, (blend, share) in enumerate(zip(blends, shares, strict=True)):
        small = (few.sketches.thumbnails[blend] * share[:, None, None]).sum(0).byte()
        many.add(number, many.entry_name(number), (share @ sketches[blend]).half(), small)


with tempfile.TemporaryDirectory() as scratch:
    torch.manual_seed(0)
    os.environ["FSL_TUI_HOME"] = str(Path(scratch, "workspace"))
    pool, model, every = Path(scratch, "pool"), Path(scratch, "model"), sorted(Path(sys.argv[1]).glob("*/*"))
    pool.mkdir()
    fill(Files.locate(), every, pool)
    FewShotClassifier(dino=True).fit(every[::4], [file.parent.name for file in every[::4]]).save(model)
    for options in (["--count", 10], ["--count", 1000], ["--count", 10, "--model", model]):
        took = fsl_tui("suggest", pool, *options)
        title = " ".join(map(str, options[:3]))
        print(
            f"{title:24}{took.seconds:7.1f} s {took.busy:7.1f} s busy {took.peak / 1e6:6.0f} MB",
            flush=True,
        )
