"""Each target's accuracy in every regime, with raw pixels beside them."""

from dataclasses import astuple
from functools import cache
from math import nan

import pandas as pd
import torch

from fsl_tui.core.datasets.importing import Progress
from fsl_tui.core.engine.device_images import DeviceImages
from fsl_tui.core.engine.episodes import target_episodes
from fsl_tui.core.engine.raw_pixels import raw_pixel_accuracies
from fsl_tui.core.specs.jobs import TargetEpisodes
from fsl_tui.core.specs.runs import Setting
from fsl_tui.study.claims.evidence import Grounds
from fsl_tui.study.lab import Lab
from fsl_tui.study.results import regimes
from fsl_tui.study.results.labels import data_label
from fsl_tui.study.results.levels import PLACE, Level
from fsl_tui.study.results.regimes import Regimes

MOST_EPISODES = 600  # raw pixels aren't stored, and this many give their mean to under a point
_REGIMES = ["Untrained", "No-PT", "worst OOD-PT", "mean OOD-PT", "best OOD-PT", "ID-PT"]  # as in Regimes


def raw_pixels(lab: Lab, grounds: Grounds, progress: Progress) -> Level:
    """On the runs' own test episodes. A target whose images have left the workspace has no figure."""
    ready = {item.name for item in lab.data.listing()} - {*lab.data.lost()}

    @cache
    def percent(target: str, setting: Setting, seed: int) -> float:
        way, shot = setting.n_way, setting.k_shot
        data, count = lab.data.images(lab.data.get(target)), min(setting.test_episodes, MOST_EPISODES)
        spec = TargetEpisodes(
            target=data.info.content,
            seed=seed,
            way=way,
            shot=shot,
            queries=setting.test_queries,
            count=count,
            versions=data.info.versions_digest if setting.versions_apart else None,
        )
        pixels = DeviceImages.load(data, setting.image_size, torch.device("cpu")).pixels.numpy()
        return float(100 * raw_pixel_accuracies(pixels, target_episodes(data, spec)).mean())

    columns, found = grounds.ood().drop_duplicates(PLACE), list[float]()
    for run in (item.key for item in columns.run):
        progress("Scoring raw pixels", len(found), len(columns))
        found.append(percent(str(run.target), run.setting, run.seed) if str(run.target) in ready else nan)
    return Level.of("raw pixels", columns.assign(accuracy=found), "accuracy")


def accuracies(grounds: Grounds, pixels: Level) -> pd.DataFrame:
    """A row a target, and then their mean."""
    found = regimes.by_target(grounds.frame.run, grounds.runs.by_key)
    raw = pixels.by_target.reindex(list(map(data_label, found)))
    rows = [
        (name, figure, *astuple(own)) for (name, figure), own in zip(raw.items(), found.values(), strict=True)
    ]
    if rows:
        rows.append(("mean", raw.mean(skipna=False), *astuple(Regimes.mean(found.values()))))
    return pd.DataFrame(rows, columns=["target", "raw pixels", *_REGIMES])
