"""The `recommend` and `calibrate` commands."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Annotated

from typer import Option, echo

from fsl_tui.cli.common import Device, DinoOption, Options
from fsl_tui.cli.output import Format, FormatOption, print_rows, say
from fsl_tui.cli.study.waiting import follow
from fsl_tui.core.feedback import Feedback
from fsl_tui.core.quantities import count
from fsl_tui.core.selection.calibration import FACTOR, PROBE, RANDOM, USUAL, Calibration
from fsl_tui.core.selection.descriptors import DESCRIPTORS
from fsl_tui.core.specs.choices import Arch, DeviceChoice, Strategy
from fsl_tui.core.specs.study import Preset
from fsl_tui.study.advice import recommend as recommending
from fsl_tui.study.advice.ranking import Advice, Ranked
from fsl_tui.study.advice.wishes import Wishes
from fsl_tui.study.lab import Lab
from fsl_tui.tables.escaping import printable

ArchOption = Annotated[Arch, Option(case_sensitive=False, help="The method that you will pre-train with.")]
Way = Annotated[int | None, Option(metavar="N", help="Classes per episode.")]
Shot = Annotated[int | None, Option(metavar="K", help="Support images (labelled examples) per class.")]
PresetOption = Annotated[
    Preset | None, Option(case_sensitive=False, help="How much to train and test, as for `enqueue`.")
]
Budget = Annotated[int | None, Option(metavar="N", help="The same as for `enqueue`.")]


@dataclass(frozen=True)
class TrainingOptions(Options):
    """Fields of Wishes."""

    arch: ArchOption = Arch.PROTO
    way: Way = None
    shot: Shot = None
    preset: PresetOption = None
    pretrain_episodes: Budget = None
    test_episodes: Budget = None
    adapt_episodes: Budget = None
    adapt_steps: Budget = None
    device: Device = DeviceChoice.AUTO


def recommend(
    lab: Lab,
    target: Annotated[
        str, Option("--target", metavar="T", help="A dataset, or a folder of labelled images.")
    ],
    training: TrainingOptions,
    method: Annotated[
        str,
        Option(
            "--method",
            metavar="METHOD",
            help="How to rank. probe pre-trains on each source and tries it on your images. factor needs "
            "no pre-training. auto takes probe if the pre-training is already done. A descriptor's "
            "name ranks by that measure alone.",
        ),
    ] = recommending.AUTO,
    domain: Annotated[
        str | None,
        Option(
            metavar="TEXT",
            help="The target's kind of images, such as 'medical imaging'. `data list` shows those of the "
            "sources.",
        ),
    ] = None,
    dino: Annotated[
        bool | None,
        Option(
            help="Download DINOv2 to compare the datasets with, or leave it out. By default it is used "
            "when it is already on this machine."
        ),
    ] = None,
    strategy: Annotated[Strategy | None, Option(case_sensitive=False, help="How you will pre-train.")] = None,
    source: Annotated[list[str] | None, Option(metavar="NAME", help="Rank only these datasets.")] = None,
    published: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Also rank this published network, named as for `enqueue`."),
    ] = None,
    all_published: Annotated[
        bool | None,
        Option(
            "--all-published/--no-published",
            help="Also rank the published networks that are on this machine. Default: yes for a table, no "
            "for CSV and JSON.",
        ),
    ] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Rank datasets and published networks to start from. It needs few labelled images."""
    if all_published is None and form is not Format.TABLE:
        all_published = False  # programs take each row for a dataset
    advice = recommending.recommend(
        lab,
        target,
        method.lower(),
        Wishes(strategy=strategy, sources=source or (), **vars(training)),
        domain=domain,
        dino=dino,
        published=published or (),
        all_published=all_published,
        wait=partial(follow, lab),
        notify=say,
    )
    rows = list(_ranked_rows(advice))
    columns = list(rows[0])
    if form is Format.TABLE:
        compared = ["probe"] * bool(advice.published and advice.method != PROBE)
        columns = ["rank", "source", *["kind"] * bool(advice.published), "score", *compared, "reasons"]
        for row, own in zip(rows, advice.candidates, strict=True):
            row["source"] = own.source.shown if isinstance(own, Ranked) else own.name
    print_rows(columns, ([row[name] for name in columns] for row in rows), form)
    _explain(advice)
    if advice.command:
        echo(printable(f"Next: {advice.command}"), err=True)  # `say` would break a long line


def _ranked_rows(advice: Advice) -> Iterator[dict[str, object]]:
    error = median(advice.error.held_out) if advice.error else None
    for rank, own in enumerate(advice.candidates, 1):
        dataset = own if isinstance(own, Ranked) else None
        yield {
            "rank": rank,
            "source": own.source.name if isinstance(own, Ranked) else own.name,
            "score": dataset.score if dataset else own.probe if advice.method == PROBE else None,
            "method": advice.method,
            "held_out_gap": error if dataset else None,
            "generated": int(bool(dataset and dataset.source.provenance.generated)),
            "reasons": own.reasons,
            "kind": "dataset" if dataset else "published",
            "probe": own.probe,
        }


def _explain(advice: Advice) -> None:
    encoders = f", with {advice.training.strategies[0]} encoders" if advice.method == PROBE else ""
    say(f"Method: {advice.method}, on {count(advice.support_images, 'support image')}{encoders}.")
    if advice.method != PROBE:
        say('"For" and "against" compare a dataset with the others. They explain only its score.')
    if advice.method == PROBE or advice.published:
        say("The probe also counts how clear each answer is, so it can rank a lower percentage higher.")
    if advice.calibration and advice.error and advice.random_error:
        gaps = advice.error.held_out
        say(
            "On held-out targets, the method's first choice was behind the best dataset by "
            f"{median(gaps):.1f} points (median; mean {fmean(gaps):.1f}), and a random choice by "
            f"{median(advice.random_error.held_out):.1f}. Measured on {advice.calibration.case}. Expect a "
            "larger gap on a new kind of image."
        )
    else:
        say("Its error hasn't been measured on so few images.")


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
    lab.check_device(wishes.device)

    from fsl_tui.study.advice import calibrate as calibrating  # torch and scikit-learn

    fullest, *others = calibrating.calibrate(
        lab,
        wishes,
        Feedback(partial(follow, lab), say),
        target_images=target_images,
        draws=draws,
        dino=dino,
        out=out,
    ).calibrations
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
    def gaps(calibration: Calibration, method: str) -> list[float]:
        found = calibration.gaps[method]
        return [round(f(values), 2) for values in (found.in_sample, found.held_out) for f in (median, fmean)]

    for c in (fullest, *others):
        lacking = ["DINOv2"] * (fullest.dino > c.dino) + ["category"] * (fullest.category > c.category)
        name = f"{FACTOR} without {' or '.join(lacking)}" if lacking else FACTOR
        yield [name, *gaps(c, FACTOR), round(c.factor.correlations[0], 3), None, None]
    for method in (PROBE, USUAL, RANDOM):
        yield [method, *gaps(fullest, method), None, None, None]
    for name in filter(fullest.correlations.__contains__, DESCRIPTORS):
        term, r = fullest.factor.terms.get(name), round(fullest.correlations[name], 3)
        yield [
            name,
            *gaps(fullest, name),
            r,
            term and round(term.loading, 3),
            fullest.factor.dropped.get(name),
        ]
