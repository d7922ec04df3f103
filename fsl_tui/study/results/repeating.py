"""The studies that would queue some runs."""

from collections.abc import Iterable
from dataclasses import replace

from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.published_names import typed_as
from fsl_tui.core.specs.runs import RunKey
from fsl_tui.core.specs.study import Study, seed_fields
from fsl_tui.core.specs.study_files import merged
from fsl_tui.storage.reading import Grid
from fsl_tui.study.results.means import grouped


def studies(pretrained: Iterable[RunKey]) -> list[Study]:
    """As few as it takes."""
    cells = grouped(sorted(pretrained, key=_order), lambda run: replace(run, seed=0))
    columns = grouped(cells, lambda cell: (cell.in_domain, frozenset(run.seed for run in cells[cell])))
    return merged(
        Grid.of(column, 0).study([str(column.target)], [str(run.source) for run in own], seeds)
        for (column, seeds), own in columns.items()
    )


def published_studies(published: Iterable[RunKey]) -> list[Study]:
    """For those that `typed_as` can name."""
    rows = grouped(sorted(published, key=_order), lambda run: replace(run, seed=0))
    return merged(
        Study.at(
            row.setting,
            targets=str(row.target),
            published=typed,
            heads=row.learner.head,
            sets=[word for word in row.learner.tuning.split(",") if word],
            **seed_fields([run.seed for run in runs]),
        )
        for row, runs in rows.items()
        if row.regime is Regime.PUBLISHED and (typed := typed_as(row.learner.backbone))
    )


def _order(run: RunKey) -> tuple[object, ...]:
    return run.learner, run.setting.n_way, run.setting.k_shot, run.target, run.source or run.target
