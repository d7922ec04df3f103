"""What `recommend` answers: the ranking, and the command to run next."""

import itertools
import shlex
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fsl_tui.core.datasets import splits
from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.datasets.readers.options import ReadOptions
from fsl_tui.core.selection.calibration import RANDOM, Calibration, Gaps
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.core.specs.study import Study
from fsl_tui.core.specs.study_files import options
from fsl_tui.storage.workspace import Files
from fsl_tui.study.advice.wishes import Pretraining, Wishes


@dataclass(frozen=True)
class Ranked:
    """A dataset in a ranking."""

    source: Dataset
    score: float
    reasons: str
    probe: float | None = None  # the probe's score, where it was measured


@dataclass(frozen=True)
class RankedNetwork:
    """A published network in a ranking."""

    name: str  # as --published takes it
    probe: float
    reasons: str


@dataclass(frozen=True)
class Advice:
    """The ranked sources for one target."""

    ranking: list[Ranked]  # the datasets, the best first
    method: str
    support_images: int
    training: Pretraining
    calibration: Calibration | None  # where the method's error was measured
    published: list[RankedNetwork] = field(default_factory=list)  # the best first
    command: str | None = None  # to run next
    rivals: list[Calibration] = field(default_factory=list)  # that `calibration` was chosen over

    @property
    def error(self) -> Gaps | None:
        """The gaps of every calibration that could have been chosen. The winner's alone would flatter it."""
        if not (self.calibration and self.method in self.calibration.gaps):
            return None
        every = [calibration.gaps[self.method] for calibration in (self.calibration, *self.rivals)]
        return Gaps(
            in_sample=[gap for gaps in every for gap in gaps.in_sample],
            held_out=[gap for gaps in every for gap in gaps.held_out],
        )

    @property
    def random_error(self) -> Gaps | None:
        """The gaps of a random choice."""
        return self.calibration.gaps[RANDOM] if self.calibration else None

    @property
    def candidates(self) -> list[Ranked | RankedNetwork]:
        """Datasets and networks in one order. A network stands before the first dataset that it beats.

        Only the probe compares the two, so a network that beats no probed dataset comes last.
        """
        merged: list[Ranked | RankedNetwork] = []
        waiting = list(self.published)
        for ranked in self.ranking:
            while waiting and ranked.probe is not None and waiting[0].probe > ranked.probe:
                merged.append(waiting.pop(0))
            merged.append(ranked)
        return [*merged, *waiting]


def command_line(files: Files, device: DeviceChoice, *words: str) -> str:
    """Return a command as it is typed, for the same workspace and device."""
    place = ["--workspace", str(files.root)] * (files != Files.locate())
    return shlex.join(["fsl-tui", *words, *["--device", device] * (device is not DeviceChoice.AUTO), *place])


def fit_words(
    path: Path, hints: ReadOptions | None, advice: Advice, training: Pretraining, dino: bool | None
) -> list[str]:
    """Return the `fit` command that uses the best candidate on a folder."""
    words = ["fit", f"./{path}" if str(path).startswith("-") else str(path), "--out", _free_name(path)]
    words += (hints or ReadOptions()).flags()
    if isinstance(first := advice.candidates[0], RankedNetwork):
        return [*words, "--published", first.name]
    episodes = training.setting.pretrain_episodes
    words += ["--source", first.source.name, *["--no-dino"] * (dino is False)]
    return words + ["--pretrain-episodes", str(episodes)] * (episodes != Wishes().setting().pretrain_episodes)


def _free_name(path: Path) -> str:
    """Return a name for the model that no file has, since `fit` would replace an earlier model."""
    stem = path.resolve().stem.lstrip("-") or "mine"
    names = (f"{stem}{f'-{number}' * (number > 1)}.model" for number in itertools.count(1))
    return next(name for name in names if not Path(name).exists())


def enqueue_words(target: Dataset, advice: Advice, training: Pretraining) -> list[str] | None:
    """Return the `enqueue` command that measures the best dataset, and a network that ranks above it.

    The episodes are smaller than the user asked for where the target has too few classes or images. If no
    episode can be drawn, there is no command.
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
