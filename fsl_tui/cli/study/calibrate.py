"""The `calibrate` command."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Annotated

from typer import Option

from fsl_tui.cli.common import DinoOption
from fsl_tui.cli.output import Format, FormatOption, print_rows, say
from fsl_tui.cli.study.common import with_lab
from fsl_tui.cli.study.recommend import TrainingOptions
from fsl_tui.cli.study.waiting import follow
from fsl_tui.core.quantities import count
from fsl_tui.core.selection.calibration import FACTOR, PROBE, RANDOM, USUAL, Calibration
from fsl_tui.core.selection.descriptors import DESCRIPTORS
from fsl_tui.core.specs.choices import Strategy
from fsl_tui.study.advice import calibrations
from fsl_tui.study.advice.target import Wishes
from fsl_tui.study.lab import Lab
from fsl_tui.study.planning.plan import check_device


@with_lab
def calibrate(
    lab: Lab,
    training: TrainingOptions,
    strategy: Annotated[
        Strategy | None,
        Option(
            case_sensitive=False,
            help="Fit to the gains of this strategy. Default: the mean of supervised, uiaug and uckm.",
        ),
    ] = None,
    target_images: Annotated[
        int | None,
        Option(metavar="N", min=2, help="The number of target images to calibrate for. Default: way x shot."),
    ] = None,
    draws: Annotated[
        int, Option(metavar="N", min=1, max=100, help="How many support sets to draw from each target.")
    ] = 3,
    dino: DinoOption = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", file_okay=False, help="Save the calibrations here, not in the workspace."),
    ] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Fit `recommend` to your own results. It also measures how good the choices are."""
    wishes = Wishes(strategy=strategy, **vars(training))
    check_device(wishes.device)
    fullest, *others = calibrations.calibrate(
        lab,
        wishes,
        target_images=target_images,
        draws=draws,
        dino=dino,
        out=out,
        wait=partial(follow, lab),
        notify=say,
    )
    factor = fullest.factor
    say(f"Fitted on {fullest.case}.")
    say(
        f"{count(len(factor.correlations), 'factor')} by Kaiser's rule. The chosen one (rotation: "
        f"{factor.rotation}) correlates {factor.correlations[0]:.2f} with the gain. The table shows how "
        "many points each method's choice is behind the best source."
    )
    columns = ["method", "median_in_sample", "mean_in_sample", "median_held_out", "mean_held_out"]
    print_rows([*columns, "correlation", "loading", "dropped"], _rows(fullest, others), form)
    say(f"Saved {count(1 + len(others), 'calibration')} in {out or lab.files.calibrations}.")


def _rows(fullest: Calibration, others: list[Calibration]) -> Iterator[list[object]]:
    """Yield a row for each way of choosing a source. `fullest` is the calibration with every descriptor."""

    def gaps(calibration: Calibration, method: str) -> list[float]:
        measured = calibration.gaps[method]
        samples = (measured.in_sample, measured.held_out)
        return [round(average(sample), 2) for sample in samples for average in (median, fmean)]

    for variant in (fullest, *others):
        lacks = {"DINOv2": fullest.dino > variant.dino, "category": fullest.category > variant.category}
        lacking = " or ".join(name for name, is_lacking in lacks.items() if is_lacking)
        name = f"{FACTOR} without {lacking}" if lacking else FACTOR
        yield [name, *gaps(variant, FACTOR), round(variant.factor.correlations[0], 3), None, None]
    for method in (PROBE, USUAL, RANDOM):
        yield [method, *gaps(fullest, method), None, None, None]
    for name in filter(fullest.correlations.__contains__, DESCRIPTORS):
        term, correlation = fullest.factor.terms.get(name), round(fullest.correlations[name], 3)
        loading = term and round(term.loading, 3)
        yield [name, *gaps(fullest, name), correlation, loading, fullest.factor.dropped.get(name)]
