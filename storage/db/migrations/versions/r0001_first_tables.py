"""Datasets, the queue, runs and their results, with the public views."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_RUN = """
    r.id AS run_id, r.setting_id, r.target, r.source, r.regime, r.strategy, r.arch,
    s.n_way, s.k_shot, r.seed, r.ida"""
_SPELT_OUT = """
    r.ida_recipe, r.clusters, r.clusters_asked, r.cluster_features,
    s.pretrain_episodes, s.test_episodes, s.adapt_episodes, s.adapt_steps,
    s.image_size, s.test_queries, s.train_queries, s.episodes_per_update, s.algorithm_version,
    r.target_hash, r.source_hash, r.target_generated, r.source_generated, r.job_id"""
_FINISHED_RUNS = "runs r JOIN settings s ON s.id = r.setting_id JOIN scores c ON c.job_id = r.job_id"

VIEWS = {
    "results": f"""
        SELECT {_RUN}, c.n_episodes, c.accuracy, c.ci95, {_SPELT_OUT},
            j.device, j.hardware, j.precision, j.threads, j.versions, j.seconds
        FROM {_FINISHED_RUNS} JOIN jobs j ON j.id = r.job_id""",
    "gains": f"""
        SELECT {_RUN}, g.n_paired, g.delta_acc, g.delta_acc_ci95,
            g.delta_acc_untrained, g.delta_acc_untrained_ci95, g.n_no_pt, g.no_pt_offset, g.no_pt_offset_ci95,
            g.ida_gain, g.ida_gain_ci95, g.optimistic_bias, g.optimistic_bias_ci95, c.accuracy, {_SPELT_OUT}
        FROM {_FINISHED_RUNS} JOIN comparisons g ON g.run_id = r.id""",
    "episode_results": """
        SELECT r.id AS run_id, e.episode, e.accuracy FROM runs r JOIN episodes e ON e.job_id = r.job_id""",
    "stage_results": """
        SELECT r.id AS run_id, e.stage, e.episode, e.accuracy
        FROM runs r JOIN stage_episodes e ON e.job_id = r.job_id""",
    "training_curves": """
        SELECT r.id AS run_id, p.job_id, p.episode, p.loss, p.accuracy FROM curve_points p
        LEFT JOIN needs n ON n.needed_id = p.job_id LEFT JOIN runs r ON r.job_id = n.job_id""",
    "descriptors": """
        SELECT d.target, d.source, v.name, v.value, d.target_images, d.seed, d.draw,
            d.target_hash, d.source_hash, d.job_id
        FROM descriptions d JOIN descriptor_values v ON v.job_id = d.job_id""",
    "job_status": """
        SELECT id AS job_id, kind, state, error, label, progress, attempt, device, seconds, spec FROM jobs""",
}


def _required(kind: type[sa.types.TypeEngine], names: str) -> list[sa.Column]:  # type: ignore[type-arg]
    return [sa.Column(name, kind, nullable=False) for name in names.split()]


def _optional(kind: type[sa.types.TypeEngine], names: str) -> list[sa.Column]:  # type: ignore[type-arg]
    return [sa.Column(name, kind) for name in names.split()]


def _refers(name: str, table: str, primary_key: bool = True) -> sa.Column[int]:
    return sa.Column(name, sa.Integer, sa.ForeignKey(f"{table}.id"), nullable=False, primary_key=primary_key)


def _keyed() -> tuple[sa.Column[int], sa.Column[str]]:
    return sa.Column("id", sa.Integer, primary_key=True), sa.Column(
        "key", sa.String, nullable=False, unique=True
    )


def upgrade() -> None:
    op.create_table(
        "datasets",
        sa.Column("name_key", sa.String, primary_key=True),
        *_required(sa.String, "name content info provenance"),
        *_required(sa.Integer, "original_size"),
        *_required(sa.Boolean, "builtin"),
    )
    op.create_table(
        "jobs",
        *_keyed(),
        *_required(sa.String, "kind label state wanted_device"),
        *_required(sa.Integer, "position attempt deaths"),
        *_required(sa.Float, "work progress"),
        *_optional(sa.Float, "started_at finished_at seconds"),
        *_optional(sa.String, "error device hardware precision"),
        *_optional(sa.Integer, "threads"),
        *_optional(sa.JSON, "versions"),
        *_required(sa.String, "spec"),
    )
    op.create_index("ix_jobs_order", "jobs", ["state", "position", "id"])
    op.create_table("needs", _refers("job_id", "jobs"), _refers("needed_id", "jobs"))
    op.create_index("ix_needs_needed_id", "needs", ["needed_id"])
    op.create_table(
        "settings",
        *_keyed(),
        *_required(
            sa.Integer, "algorithm_version n_way k_shot pretrain_episodes test_episodes adapt_episodes"
        ),
        *_required(sa.Integer, "adapt_steps image_size test_queries train_queries episodes_per_update"),
    )
    op.create_table(
        "runs",
        *_keyed(),
        _refers("job_id", "jobs", primary_key=False),
        _refers("setting_id", "settings", primary_key=False),
        *_required(sa.String, "target target_hash regime arch"),
        *_optional(sa.String, "source source_hash strategy cluster_features ida_recipe"),
        *_required(sa.Integer, "seed"),
        *_optional(sa.Integer, "clusters clusters_asked"),
        *_required(sa.Boolean, "ida target_generated"),
        *_optional(sa.Boolean, "source_generated"),
    )
    op.create_index("ix_runs_job_id", "runs", ["job_id"])
    op.create_index("ix_runs_column", "runs", ["setting_id", "arch", "target", "seed"])
    op.create_table(
        "scores",
        _refers("job_id", "jobs"),
        *_required(sa.Integer, "n_episodes"),
        *_required(sa.Float, "accuracy"),
        *_optional(sa.Float, "ci95"),
    )
    op.create_table(
        "details",
        _refers("job_id", "jobs"),
        *_required(sa.String, "worst"),
        *_required(sa.LargeBinary, "accuracies"),
    )
    for table, keys, values in (
        ("episodes", "episode", "accuracy"),
        ("stage_episodes", "stage episode", "accuracy"),
        ("curve_points", "episode", "loss accuracy"),
    ):
        op.create_table(
            table,
            _refers("job_id", "jobs"),
            *(sa.Column(key, sa.Integer, primary_key=True) for key in keys.split()),
            *_required(sa.Float, values),
            sqlite_with_rowid=False,
        )
    op.create_table(
        "comparisons",
        _refers("run_id", "runs"),
        *_optional(sa.Integer, "n_paired n_untrained n_no_pt"),
        *_optional(sa.Float, "delta_acc delta_acc_untrained no_pt_offset ida_gain optimistic_bias"),
        *_optional(sa.Float, "delta_acc_ci95 delta_acc_untrained_ci95 no_pt_offset_ci95"),
        *_optional(sa.Float, "ida_gain_ci95 optimistic_bias_ci95"),
    )
    op.create_table(
        "descriptions",
        _refers("job_id", "jobs"),
        *(sa.Column(name, sa.String, primary_key=True) for name in ("target", "source")),
        *_required(sa.String, "target_hash source_hash"),
        *_required(sa.Integer, "target_images seed draw"),
    )
    op.create_table(
        "descriptor_values",
        _refers("job_id", "jobs"),
        sa.Column("name", sa.String, primary_key=True),
        *_required(sa.Float, "value"),
    )
    for name, query in VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")
