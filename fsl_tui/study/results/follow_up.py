"""Studies to offer next: those that queue given runs, and those that race a heatmap's sources."""

from collections.abc import Iterable
from dataclasses import replace

from fsl_tui.core.specs.choices import REFERENCES, Regime, Strategy
from fsl_tui.core.specs.published import typed_as
from fsl_tui.core.specs.runs import RunKey, Variant
from fsl_tui.core.specs.study import Study, seed_fields
from fsl_tui.core.specs.study_files import merged
from fsl_tui.storage.db.reading import Grid
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.run_table import grouped


def studies(runs: Iterable[RunKey]) -> list[Study]:
    """Return as few studies as it takes to queue these runs: pre-trained ones, and Frozen or No-PT ones."""
    keys = list(dict.fromkeys(runs))
    cells = _seeds_by_cell(key for key in keys if key.source)
    columns = grouped(cells, lambda cell: (cell.in_domain, frozenset(cells[cell])))
    with_sources = [
        Grid.of(column, 0).study([str(column.target)], [str(cell.source) for cell in sources], seeds)
        for (column, seeds), sources in columns.items()
    ]
    # Each run brings its baselines along, so most of those need no study.
    implied = {replace(key, source=None, variant=None) for key in keys if key.source}
    implied |= {key.untrained for key in keys if key.source or key.recipe}
    implied |= {key.no_pt for key in keys if key.source}
    alone = _seeds_by_cell(key for key in keys if not key.source and key not in implied)
    without_sources = [
        Grid(0, cell.setting, cell.learner, Variant(Strategy.SUPERVISED), cell.recipe).study(
            [str(cell.target)], [], seeds
        )
        for cell, seeds in alone.items()
    ]
    return merged([*with_sources, *without_sources])


def published_studies(published: Iterable[RunKey]) -> list[Study]:
    """Return the studies that queue these published runs. A network that has no name to type is left out."""
    return merged(
        Study.at(
            cell.setting,
            targets=str(cell.target),
            published=typed,
            heads=cell.learner.head,
            sets=[word for word in cell.learner.tuning.split(",") if word],
            **seed_fields(seeds),
        )
        for cell, seeds in _seeds_by_cell(published).items()
        if cell.regime is Regime.PUBLISHED and (typed := typed_as(cell.learner.backbone))
    )


def is_repeatable(key: RunKey) -> bool:
    """Whether a study can name a run. It can't name outside scores, or a published row from a folder."""
    return key.regime not in REFERENCES or (
        key.regime is Regime.PUBLISHED and bool(typed_as(key.learner.backbone))
    )


def _seeds_by_cell(keys: Iterable[RunKey]) -> dict[RunKey, list[int]]:
    """Return the seeds of the runs that differ in nothing else, under their key with seed 0."""

    def order(key: RunKey) -> tuple[object, ...]:
        return key.learner, key.setting.n_way, key.setting.k_shot, key.target, key.source or key.target

    cells = grouped(sorted(keys, key=order), lambda key: replace(key, seed=0))
    return {cell: [key.seed for key in seeds] for cell, seeds in cells.items()}


def without_raced(runs: Iterable[RunKey]) -> set[RunKey]:
    """Drop the seeds that a race added to a cell, which have no baselines among `runs`."""
    keys = set(runs)
    whole = {key for key in keys if key.untrained in keys}
    cells = {replace(key, seed=0) for key in whole}
    return whole | {key for key in keys if replace(key, seed=0) not in cells}


def until_decided(heatmap: Heatmap) -> list[Study]:
    """Return the studies that go on until each of a heatmap's best sources is known."""
    runs = [run.key for cell in heatmap.cells.values() for run in cell.runs]
    baselines = [run.key for column in heatmap.columns.values() for run in column.baselines]
    planned = without_raced([*runs, *baselines])
    return [
        study.model_copy(update={"until": "best"}) for study in studies(filter(planned.__contains__, runs))
    ]
