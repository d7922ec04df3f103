"""Name the old values in the runs of parts whose defaults have changed (core/specs/revised.py).

`proto/laplacianshot` becomes `proto/laplacianshot[laplacianshot.neighbours=3]`, which is also how a study
asks for that run today. No result changes.
"""

from dataclasses import replace

from alembic import op
from sqlalchemy import Connection

from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.jobs import OutsideSpec
from fsl_tui.core.specs.revised import BY_SHOT, FIRST_DEFAULTS, revisions
from fsl_tui.core.specs.runs import LearnerName, Setting
from fsl_tui.core.specs.tuning import as_text
from fsl_tui.storage.db.datasets import as_queued
from fsl_tui.storage.db.runs import NewRun, run_key

revision = "0007"
down_revision = "0006"

_AFFECTED = """
    SELECT r.*, j.key AS job_key FROM runs r JOIN jobs j ON j.id = r.job_id
    WHERE method = 'feat' OR head IN ('alpha-tim', 'laplacianshot') OR instr(tuning, 'ridge.penalty')"""


def upgrade() -> None:
    rename_runs(op.get_bind())


def rename_runs(connection: Connection) -> None:
    """Rename the runs of a store, or of a bundle, from before this revision."""
    execute = connection.exec_driver_sql
    settings = {
        row["id"]: Setting(**{name: value for name, value in row.items() if name in Setting.model_fields})
        for row in execute("SELECT * FROM settings").mappings()
    }
    renamed = []
    for row in execute(_AFFECTED).all():
        run = as_queued(run_key(row, settings[row.setting_id]))  # type: ignore[arg-type]
        if (learner := _spelt_out(run.learner, run.setting.k_shot)) != run.learner:
            renamed.append((row, replace(run, learner=learner)))
    # The key of outside scores is a hash of their name. A name that gets shorter may take another's old key.
    for row, run in sorted(renamed, key=lambda pair: -len(pair[1].learner.tuning)):
        job_key = row.job_key
        if run.regime is Regime.OUTSIDE:
            text = execute("SELECT spec FROM jobs WHERE id = ?", (row.job_id,)).scalar_one()
            spec = OutsideSpec.model_validate_json(text).model_copy(update={"name": str(run.learner)})
            job_key = spec.key
            execute("UPDATE jobs SET key = ?, spec = ? WHERE id = ?", (job_key, spec.to_json(), row.job_id))
        execute(
            "UPDATE runs SET key = ?, arch = ?, tuning = ? WHERE id = ?",
            (NewRun.of(run, job_key, row.clusters).key, str(run.learner), run.learner.tuning, row.id),
        )


def _spelt_out(learner: LearnerName, shot: int) -> LearnerName:
    """Return the learner with the old defaults in its name.

    The order stays: the keys without a dot, then those of the method, the backbone and the head.
    """
    given = dict(word.split("=", 1) for word in learner.tuning.split(",") if word)

    def words(part: str) -> list[str]:
        prefix = f"{part}."
        values = {key.removeprefix(prefix): given.pop(key) for key in list(given) if key.startswith(prefix)}
        today = revisions(part, tuple(values.items()), shot)
        # FEAT gets all its old values at any shot, so that its old runs stay one learner.
        for key in FIRST_DEFAULTS[part] if part == "feat" else today:
            values.setdefault(key, as_text(FIRST_DEFAULTS[part][key]))
            if prefix + key not in BY_SHOT and values[key] == as_text(today[key]):
                del values[key]
        return [f"{prefix}{key}={value}" for key, value in sorted(values.items())]

    of_method, of_head = (
        words(part) if part in FIRST_DEFAULTS else [] for part in (learner.method, learner.head)
    )
    general, others = (
        [f"{key}={value}" for key, value in given.items() if ("." in key) is dotted]
        for dotted in (False, True)
    )
    return replace(learner, tuning=",".join([*general, *of_method, *others, *of_head]))
