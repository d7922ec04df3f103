"""Each target's accuracy in every regime, with raw pixels beside them."""

import pandas as pd
import torch

from core.datasets.importing import Progress
from core.episodes import target_episodes
from core.images import DeviceImages
from core.rawpixels import raw_pixel_accuracies
from core.spec import TargetEpisodes
from fsl_tui.claims.evidence import Grounds
from fsl_tui.claims.findings import Level

MOST_EPISODES = 600  # raw pixels aren't stored, and this many give their mean to under a point
_COLUMN = ["target", "way", "shot", "seed"]


def raw_pixels(grounds: Grounds, progress: Progress) -> Level:
    """On the runs' own test episodes. A target whose images have left the workspace has no figure."""
    lab, setting = grounds.runs.lab, grounds.runs.setting
    ready = {item.name for item in lab.data.listing()}
    columns = grounds.ood().drop_duplicates(_COLUMN)
    rows = []
    for done, (label, (config, target, _)) in enumerate(zip(columns.target, columns.place, strict=True)):
        progress("Scoring raw pixels", done, len(columns))
        if target in ready:
            data = lab.data.images(lab.data.get(target))
            spec = TargetEpisodes(
                target=data.info.content,
                seed=config.seed,
                way=config.way,
                shot=config.shot,
                queries=setting.test_queries,
                count=min(setting.test_episodes, MOST_EPISODES),
            )
            pixels = DeviceImages.load(data, setting.image_size, torch.device("cpu")).pixels.numpy()
            rows.append(
                (label, config.seed, 100 * raw_pixel_accuracies(pixels, target_episodes(data, spec)).mean())
            )
    return Level.of("raw pixels", pd.DataFrame(rows, columns=["target", "seed", "accuracy"]), "accuracy")


def accuracies(grounds: Grounds, pixels: Level) -> pd.DataFrame:
    """No-PT is Untrained plus its offset, so that its distance from a frozen run is that run's ΔAcc."""
    ood = grounds.ood()
    ood = ood.assign(untrained=ood.accuracy - ood.over_untrained, no_pt=ood.accuracy - ood.delta_acc)
    sources = ood.groupby(["target", "source"]).accuracy.mean().groupby("target")
    table = pd.DataFrame(
        {
            "raw pixels": pixels.by_target,
            "Untrained": ood.groupby("target").untrained.mean(),
            "No-PT": ood.groupby("target").no_pt.mean(),
            "worst OOD-PT": sources.min(),
            "mean OOD-PT": sources.mean(),
            "best OOD-PT": sources.max(),
            "ID-PT": grounds.in_domain().groupby("target").accuracy.mean(),
        },
        dtype=float,
    )
    means = table.mean(skipna=False).to_frame("mean").T if len(table) else None
    return pd.concat([table, means]).rename_axis("target").reset_index()
