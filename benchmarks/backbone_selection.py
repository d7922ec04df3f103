"""How far `recommend --backbone dinov2-small` falls short, on the packs and on domains.

    python benchmarks/backbone_selection.py DOMAINS WORKSPACE FILE.csv

WORKSPACE has the finished grid of the packs, with the head ridge. Each folder of DOMAINS is added to it, and
tested with seed 0's checkpoints. FILE.csv gets a row for each target and support set: each method's gap, the
best source's gain over Frozen, and the probe's choice with its score and that of the frozen network.

`keep_frozen` is the message that no source is likely to gain a point. Its ceiling is chosen without the
target. The ceiling was added after a threshold on the choice's lead alone had failed on these targets.
"""

import sys
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from fsl_tui import Lab
from fsl_tui.core.selection.calibration import PROBE, RANDOM, frozen_suffices
from fsl_tui.core.selection.factors import Observation
from fsl_tui.storage.db.reading import Grid
from fsl_tui.study.advice.held_out import FROZEN, METHODS, gaps_of, observe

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
    pairs = pd.DataFrame({**vars(it), **it.descriptors} for it in observations)
    draws = pairs.groupby(["target", "draw"])
    best, chosen = draws.gain.max(), pairs.loc[draws[PROBE].idxmax()].set_index(["target", "draw"])
    gaps = {method: np.concatenate(list(lost.values())) for method, lost in gaps_of(observations).items()}
    gains = {RANDOM: best - draws.gain.mean(), "best_gain": best, "choice": chosen.source}
    probes = {"probe_of_choice": chosen[PROBE], "probe_of_frozen": chosen[FROZEN]}
    return pd.DataFrame(gaps | gains | probes).reset_index()


def ceiling(table: pd.DataFrame) -> float:
    """Return the threshold on the frozen network's probe that is right most often. The highest wins a tie."""
    probes, useless = np.sort(table.probe_of_frozen)[::-1], table.best_gain < USEFUL_GAIN
    cuts = [1, *(probes[1:] + probes[:-1]) / 2]
    return max(cuts, key=lambda cut: ((table.probe_of_frozen > cut) == useless).sum())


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
    print(f"The ceiling, chosen on all targets: {ceiling(table):.3f}")


def write(groups: dict[str, list[Observation]], out: str) -> None:
    tables = {name: by_draw(observations) for name, observations in groups.items()}
    table = pd.concat(tables, names=["group"]).reset_index("group").reset_index(drop=True)
    ceilings = {name: ceiling(table[table.target != name]) for name in table.target.unique()}
    table["keep_frozen"] = list(
        map(frozen_suffices, table.probe_of_frozen, table.probe_of_choice, table.target.map(ceilings))
    )
    table.round(4).to_csv(out, index=False)
    report(table)
    right = [
        it.gain < USEFUL_GAIN
        for it in chain(*groups.values())
        if frozen_suffices(it.descriptors[FROZEN], it.descriptors[PROBE], ceilings[it.target])
    ]
    print(f"With each source as the only candidate, the message is right {sum(right)} of {len(right)} times.")


def main(domains: str, workspace: str, out: str) -> None:
    folders = sorted(folder for folder in Path(domains).iterdir() if folder.is_dir())
    names = {folder.name for folder in folders}
    with Lab(workspace) as lab:
        grid = next(grid for grid in reversed(lab.reader.grids()) if grid.arch == LEARNER and not grid.ida)
        packs = [it for it in observe(lab, grid.learner, grid.setting) if it.target not in names]
        brief = run_domains(lab, grid, folders)
        others = [it for it in observe(lab, brief.learner, brief.setting) if it.target in names]
    write({"packs": packs, "domains": others}, out)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
