"""Measure what few-shot pre-training really gains, and which source to pre-train on.

The names that `fsl_tui` exports are public, and keep working in later releases. Its submodules are internal.
Bad input raises `InputError`, and work that can't finish raises `JobError`.

    from fsl_tui import Lab, Study

    with Lab() as lab:
        study = Study(targets=["digits"], sources=["glyphs", "shapes"], shots=[1, 5])
        print(lab.plan(study).seconds)
        receipt = lab.enqueue(study)
        lab.wait(receipt.job_ids)
        print(lab.gains().groupby(["setting_id", "source"]).refined_delta_acc.mean())
        print(lab.sql("SELECT regime, accuracy FROM results WHERE k_shot = ?", [1]))
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fsl_tui.classify.estimator import FewShotClassifier
    from fsl_tui.core.errors import InputError, JobError
    from fsl_tui.core.specs.study import Study
    from fsl_tui.study.advice.recommend import recommend
    from fsl_tui.study.advice.target import Wishes
    from fsl_tui.study.lab import Lab

__all__ = ["FewShotClassifier", "InputError", "JobError", "Lab", "Study", "Wishes", "recommend"]

# Loaded on first use, so that a worker process or `--help` doesn't import the database layer.
_HOMES = {
    "FewShotClassifier": "fsl_tui.classify.estimator",
    "JobError": "fsl_tui.core.errors",
    "Wishes": "fsl_tui.study.advice.target",
    "recommend": "fsl_tui.study.advice.recommend",
    "InputError": "fsl_tui.core.errors",
    "Lab": "fsl_tui.study.lab",
    "Study": "fsl_tui.core.specs.study",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'fsl_tui' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
