"""Queue cells of a stored heatmap. The database may be someone else's, so its code must be allowed."""

from collections.abc import Collection, Mapping, Sequence

from fsl_tui.core.specs.study import Study
from fsl_tui.storage.reading import Grid
from fsl_tui.tui.pane import Pane


def fill(pane: Pane, grid: Grid, sources: Mapping[str, Sequence[str]], seeds: Collection[int] = (0,)) -> None:
    """`sources` has those of each target."""

    def allowed_studies() -> list[Study]:
        studies = [pane.filed(grid.study([target], own, seeds)) for target, own in sources.items()]
        for study in studies:
            pane.lab.parts.require_allowed(study)
        return studies

    pane.background.call(
        "fill",
        allowed_studies,
        lambda studies: pane.queue_study(*studies),
        lambda message: pane.notify(message, severity="error", markup=False),
        skip_if_busy=True,
    )
