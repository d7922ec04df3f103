"""How far `recommend --backbone dinov2-small` falls short, on the packs and on domains.

    python benchmarks/backbone_selection.py DOMAINS WORKSPACE FILE.csv

WORKSPACE has the finished grid of the packs, with the head ridge. Each folder of DOMAINS is added to it, and
tested with seed 0's checkpoints. FILE.csv gets a row for each target and support set: each method's gap, the
gains over Frozen of the best source and of the probe's choice, and that choice's lead in the probe.

`keep_frozen` is the message that no source is likely to gain a point. Its threshold on the lead is chosen
without the target.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from fsl_tui import Lab
from fsl_tui.core.selection.calibration import PROBE, RANDOM
from fsl_tui.core.selection.factors import Observation
from fsl_tui.storage.db.reading import Grid
from fsl_tui.study.advice.held_out import METHODS, gaps_of, observe

LEARNER = "proto/ridge@dinov2-small"
USEFUL_GAIN = 1.0  # points


def run_domains(lab: Lab, grid: Grid, folders: list[Path]) -> Grid:
    """Test every pack as a source of every domain. No-PT isn't needed, so it gets the least budget."""
    names, present = [folder.name for folder in folders], {item.name for item in lab.data.listing()}
    for folder in folders:
        if folder.name not in present:
            lab.data.add(folder, folder.name)
    brief = replace(
        grid, setting=grid.setting.shared.model_copy(update={"adapt_episodes": 1, "adapt_steps": 1})
    )
    study = brief.study(names, [name for name in lab.data.candidates() if name not in names])
    if any(it.job.kind == "pretrain" and it.fate == "new" for it in lab.plan(study).jobs):
        sys.exit("The workspace lacks checkpoints. Finish the grid of the packs first.")
    lab.wait(lab.enqueue(study).job_ids)
    return brief


def by_draw(observations: list[Observation]) -> pd.DataFrame:
    pairs = pd.DataFrame(
        {"target": it.target, "draw": it.draw, "gain": it.gain, **it.descriptors} for it in observations
    )
    draws = pairs.groupby(["target", "draw"])
    best, chosen = draws.gain.max(), pairs.loc[draws[PROBE].idxmax()].set_index(["target", "draw"])
    gaps = {method: np.concatenate(list(lost.values())) for method, lost in gaps_of(observations).items()}
    figures = {
        RANDOM: best - draws.gain.mean(),
        "best_gain": best,
        "probe_gain": chosen.gain,
        "lead": chosen[PROBE],
    }
    return pd.DataFrame(gaps | figures).reset_index()


def least_lead(table: pd.DataFrame) -> float:
    """Return the threshold that is right most often. The lowest wins a tie, so the message is rarer."""
    leads, useless = np.sort(table.lead), table.best_gain < USEFUL_GAIN
    return max([-1, *(leads[1:] + leads[:-1]) / 2], key=lambda cut: ((table.lead < cut) == useless).sum())


def report(table: pd.DataFrame) -> None:
    """The intervals are over targets, since a target's draws share their images."""
    for name, rows in [*table.groupby("group"), ("all", table)]:
        gaps = rows[[*METHODS, RANDOM]]
        means = gaps.groupby(rows.target).mean()
        behind, reach = means.sub(means[METHODS[0]], axis=0), stats.t.ppf(0.975, len(means) - 1)
        summary = {"median": gaps.median(), "mean": means.mean(), "±": reach * means.sem()}
        summary |= {"less the default's": behind.mean(), "± paired": reach * behind.sem()}
        print(name, pd.DataFrame(summary).round(2), "", sep="\n")
    print(pd.crosstab(table.keep_frozen, table.best_gain < USEFUL_GAIN, colnames=["no source gains a point"]))
    print(table.groupby("keep_frozen")[["best_gain", "probe_gain"]].mean().round(2))
    print(f"LEAST_LEAD, chosen on all targets: {least_lead(table):.4f}")


def main(domains: str, workspace: str, out: str) -> None:
    folders = sorted(folder for folder in Path(domains).iterdir() if folder.is_dir())
    names = {folder.name for folder in folders}
    with Lab(workspace) as lab:
        grid = next(grid for grid in reversed(lab.reader.grids()) if grid.arch == LEARNER and not grid.ida)
        packs = [it for it in observe(lab, grid.learner, grid.setting) if it.target not in names]
        brief = run_domains(lab, grid, folders)
        others = [it for it in observe(lab, brief.learner, brief.setting) if it.target in names]
    groups = {"packs": by_draw(packs), "domains": by_draw(others)}
    table = pd.concat(groups, names=["group"]).reset_index("group").reset_index(drop=True)
    table["keep_frozen"] = table.lead < table.target.map(lambda name: least_lead(table[table.target != name]))
    table.round(4).to_csv(out, index=False)
    report(table)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
