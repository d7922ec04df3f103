"""Rank the values of `--set` in a study file on the targets' validation classes. No test class is read.

    python benchmarks/rates.py data/studies/rates.toml

The workspace must hold the study's datasets. Each run from another dataset, and each baseline, is scored on
episodes of its target's validation classes, which it never trained on. Unlike `--protocol standard`, this
keeps the last weights of a pre-training, as a usual study does, and shares its checkpoints with one.
"""

import sys
from pathlib import Path

import pandas as pd

from fsl_tui import Lab
from fsl_tui.core.datasets.splits import validation_classes
from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.jobs import JobSpec
from fsl_tui.core.specs.study_files import read_studies
from fsl_tui.study.jobs.kinds import needs, parse_job
from fsl_tui.study.planning.graph import JobGraph


def main() -> None:
    with Lab() as lab:
        plan = lab.plan(*read_studies(Path(sys.argv[1])))
        graph, keys = JobGraph(), {}
        graph.add_datasets(*plan.graph.datasets, *plan.targets)

        def add(spec: JobSpec, label: str) -> str:
            for needed in needs(spec):
                add(needed, label)
            return graph.add_job(spec, label)

        for run in plan.graph.runs:
            job = plan.graph.jobs[run.job_key]
            if job.infeasible or run.regime is Regime.ID_PT:
                continue
            spec = parse_job(job.spec)
            classes = validation_classes(lab.data.get(run.target), run.seed)
            episodes = spec.episodes.model_copy(update={"validation_classes": classes})
            keys[run] = add(spec.model_copy(update={"episodes": episodes}), f"{job.label}, on validation")
        ids = lab.run(graph, plan.device, lab.wait)
        accuracies = lab.reader.accuracies(ids.values())
    scores = pd.DataFrame(
        {
            "runs": " ".join(filter(None, [run.strategy or run.regime, run.ida_recipe])),
            "episodes": run.setting.pretrain_episodes,
            "steps": run.setting.adapt_steps,
            "arch": run.arch,
            "target": run.target,
            "accuracy": 100 * accuracies[ids[key]].mean(),
        }
        for run, key in keys.items()
    )
    groups = ["runs", "episodes", "steps", "arch"]
    by_target = scores.groupby([*groups, "target"]).accuracy.agg(mean_source="mean", best_source="max")
    print(by_target.groupby(groups).mean().round(1).to_string())


if __name__ == "__main__":
    main()
