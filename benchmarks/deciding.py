"""Measure how well a heatmap decides: its intervals, whether they hold, and what a race saves.

    python benchmarks/deciding.py STUDY OTHER_SEEDS RACE

Each argument names a finished study of the same grid in the workspace. OTHER_SEEDS shares no seed with STUDY,
and RACE was queued with `--until best`. The last two may be left out.
"""

import sys
from statistics import fmean, median

import pandas as pd

from fsl_tui import Lab
from fsl_tui.study.results.heatmap import Heatmap


def heatmap_of(lab: Lab, name: str) -> Heatmap:
    reader = lab.within(name).reader
    return reader.heatmap(reader.grids()[0])


def main() -> None:
    study, others, race = [*sys.argv[1:], None, None][:3]
    with Lab() as lab:
        heatmap, jobs = heatmap_of(lab, study), lab.within(study).status().jobs
        values = {place: cell.value for place, cell in heatmap.cells.items() if not cell.in_domain}
        print(f"{sum(job.seconds or 0 for job in jobs):.0f} s in jobs")
        print(f"median interval ± {median(value.ci95 for value in values.values()):.2f}")
        print(f"{sum(not value.is_clear for value in values.values())} of {len(values)} cells unclear")
        print(f"{sum(len(column.tied) for column in heatmap.columns.values())} sources tied with the best")
        if others:
            truths = heatmap_of(lab, others).cells
            cells = pd.DataFrame(
                (
                    place[1],
                    cell.value.ci95,
                    abs(cell.value.mean - truths[place].value.mean) <= cell.value.ci95,
                )
                for place, cell in heatmap.cells.items()
            ).set_axis(["target", "interval", "held"], axis=1)
            print(cells.groupby("target").agg({"interval": "median", "held": ["sum", "count"]}).round(1))
        if race:
            # Jobs of a kind cost alike on a target, so STUDY's times stand in for a race that ran under load.
            def what(job):
                return job.kind, job.label.partition(", seed")[0]

            costs = {what(job): fmean(j.seconds for j in jobs if what(j) == what(job)) for job in jobs}
            raced = sum(costs[what(job)] for job in lab.within(race).status().jobs if job.kind != "race")
            seeds = max(len(cell.runs) for cell in heatmap_of(lab, race).cells.values())
            no_pt = sum(cost for (kind, _), cost in costs.items() if kind == "adapt")
            equal, lean = seeds * sum(costs.values()), seeds * (sum(costs.values()) - no_pt) + 3 * no_pt
            print(f"race: {raced:.0f} s, up to {seeds} seeds")
            print(f"{seeds} seeds for all: {equal:.0f} s, or {lean:.0f} s with No-PT in only three")


if __name__ == "__main__":
    main()
