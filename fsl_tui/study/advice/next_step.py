"""The command to run after `recommend`: `fit` for a folder, and `enqueue` for a dataset."""

import itertools
import shlex
from pathlib import Path

import numpy as np

from fsl_tui.core.datasets import splits
from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.datasets.readers import Hints
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.core.specs.study import Study
from fsl_tui.core.specs.study_files import options
from fsl_tui.storage.files import Files
from fsl_tui.study.advice.ranking import Advice, RankedNetwork
from fsl_tui.study.advice.training import Training
from fsl_tui.study.advice.wishes import Wishes


def command(files: Files, device: DeviceChoice, *words: str) -> str:
    """As it is typed, for the same workspace and device."""
    place = ["--workspace", str(files.root)] * (files != Files.locate())
    return shlex.join(["fsl-tui", *words, *["--device", device] * (device is not DeviceChoice.AUTO), *place])


def to_fit(
    path: Path, hints: Hints | None, advice: Advice, training: Training, dino: bool | None
) -> list[str]:
    words = ["fit", f"./{path}" if str(path).startswith("-") else str(path), "--out", _free_name(path)]
    words += (hints or Hints()).flags()
    if isinstance(first := advice.candidates[0], RankedNetwork):
        return [*words, "--published", first.name]
    episodes = training.setting.pretrain_episodes
    words += ["--source", first.source.name, *["--no-dino"] * (dino is False)]
    return words + ["--pretrain-episodes", str(episodes)] * (episodes != Wishes().setting().pretrain_episodes)


def _free_name(path: Path) -> str:
    """`fit` would replace an earlier model."""
    stem = path.resolve().stem.lstrip("-") or "mine"
    names = (f"{stem}{f'-{number}' * (number > 1)}.model" for number in itertools.count(1))
    return next(name for name in names if not Path(name).exists())


def to_enqueue(target: Dataset, advice: Advice, training: Training) -> list[str] | None:
    """It measures the best dataset, beside a network that ranks above it. None if no episode can be drawn.

    The episodes are smaller than the user asked for where the target has too few classes or images.
    """
    setting = training.setting
    sizes = -np.sort(-np.array(target.info.distinct_sizes)[splits.class_split(target.info, 0).test])
    way = min(setting.n_way, int((sizes > 1).sum()))
    if way < 2 or target.why_not_at_size(setting.image_size):
        return None
    first = advice.candidates[0]
    study = Study.at(
        setting.model_copy(update={"n_way": way, "k_shot": min(setting.k_shot, int(sizes[way - 1]) - 1)}),
        targets=target.name,
        sources=advice.ranking[0].source.name,
        published=first.name if isinstance(first, RankedNetwork) else (),
        archs=training.arch,
        strategies=training.strategies,
    )
    return ["enqueue", *options(study), "--wait"]
