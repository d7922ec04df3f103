"""The `recommend` command."""

from dataclasses import dataclass
from functools import partial
from statistics import fmean, median
from typing import Annotated

from typer import Option, echo

from fsl_tui.cli.common import Device, Options
from fsl_tui.cli.output import Format, FormatOption, print_rows, say
from fsl_tui.cli.study.common import with_lab
from fsl_tui.cli.study.waiting import follow
from fsl_tui.core.quantities import count
from fsl_tui.core.selection.calibration import DINO_GAPS, PROBE, RANDOM
from fsl_tui.core.specs.choices import CONV4, Arch, DeviceChoice, Strategy
from fsl_tui.core.specs.presets import Preset
from fsl_tui.core.specs.published import DINOV2
from fsl_tui.study.advice import recommend as recommending
from fsl_tui.study.advice.measuring import RankedNetwork
from fsl_tui.study.advice.ranking import AUTO, Advice, Ranked
from fsl_tui.study.advice.target import PublishedPretraining, Wishes
from fsl_tui.study.lab import Lab
from fsl_tui.tables.escaping import printable

_CANDIDATES = "What to rank"  # a heading of the help

Budget = Annotated[int | None, Option(metavar="N", help="The same as for `enqueue`.")]


@dataclass(frozen=True)
class TrainingOptions(Options):
    """The fields of Wishes that `recommend` and `calibrate` share."""

    heading = "Training"

    arch: Annotated[Arch, Option(case_sensitive=False, help="The method that you will pre-train with.")] = (
        Arch.PROTO
    )
    way: Annotated[int | None, Option(metavar="N", help="Classes per episode.")] = None
    shot: Annotated[int | None, Option(metavar="K", help="Support images (labelled examples) per class.")] = (
        None
    )
    preset: Annotated[
        Preset | None, Option(case_sensitive=False, help="How much to train and test, as for `enqueue`.")
    ] = None
    pretrain_episodes: Budget = None
    test_episodes: Budget = None
    adapt_episodes: Budget = None
    adapt_steps: Budget = None
    device: Device = DeviceChoice.AUTO


@with_lab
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
            "name ranks by that measure alone. A published --backbone takes probe (the default), or "
            "similarity or brightness, which need no pre-training.",
        ),
    ] = AUTO,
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
    strategy: Annotated[
        Strategy | None,
        Option(case_sensitive=False, help="How you will pre-train.", rich_help_panel=TrainingOptions.heading),
    ] = None,
    backbone: Annotated[
        str,
        Option(
            metavar="NAME",
            help=f"The network that you will pre-train: {CONV4}, or a published one such as {DINOV2}, named "
            "as for `enqueue`.",
            rich_help_panel=TrainingOptions.heading,
        ),
    ] = CONV4,
    image_size: Annotated[
        int | None,
        Option(
            metavar="PIXELS",
            help="For a published --backbone, the same as for `enqueue`.",
            rich_help_panel=TrainingOptions.heading,
        ),
    ] = None,
    source: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Rank only these datasets.", rich_help_panel=_CANDIDATES),
    ] = None,
    published: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="Also rank this published network, named as for `enqueue`.",
            rich_help_panel=_CANDIDATES,
        ),
    ] = None,
    all_published: Annotated[
        bool | None,
        Option(
            "--all-published/--no-published",
            help="Also rank the published networks that are on this machine. Default: yes for a table, no "
            "for CSV, JSON or a published --backbone.",
            rich_help_panel=_CANDIDATES,
        ),
    ] = None,
    max_jobs: Annotated[
        int | None,
        Option(metavar="N", min=0, help="Stop if it needs more jobs than this. 0 uses only the cache."),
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
        Wishes(
            strategy=strategy,
            sources=source or (),
            backbone=backbone,
            image_size=image_size,
            **vars(training),
        ),
        domain=domain,
        dino=dino,
        published=published or (),
        all_published=all_published,
        max_jobs=max_jobs,
        wait=partial(follow, lab),
        notify=say,
    )
    rows = [{"rank": rank, **_row(advice, each, form)} for rank, each in enumerate(advice.candidates, 1)]
    columns = ["rank", "source", "score", "reasons"] if form is Format.TABLE else list(rows[0])
    if form is Format.TABLE and (advice.published or advice.frozen):
        columns[2:3] = ["kind", "score"] if advice.method == PROBE else ["kind", "score", "probe"]
    print_rows(columns, ([row[name] for name in columns] for row in rows), form)
    _print_explanation(advice)
    if advice.command:
        echo(printable(f"Next: {advice.command}"), err=True)  # `say` would break a long line


def _row(advice: Advice, candidate: Ranked | RankedNetwork, form: Format) -> dict[str, object]:
    dataset, score = None, candidate.probe if advice.method == PROBE else None
    if isinstance(candidate, Ranked):
        dataset, score = candidate.source, candidate.score
        name = dataset.shown if form is Format.TABLE else dataset.name
    else:
        name = candidate.name
    return {
        "source": name,
        "score": score,
        "method": advice.method,
        "held_out_gap": median(advice.gaps) if dataset and advice.gaps else None,
        "generated": int(bool(dataset and dataset.provenance.generated)),
        "reasons": candidate.reasons,
        "kind": "dataset" if dataset else "frozen" if candidate is advice.frozen else "published",
        "probe": candidate.probe,
    }


def _print_explanation(advice: Advice) -> None:
    encoders = f", with {advice.training.strategies[0]} encoders" if advice.method == PROBE else ""
    say(f"Method: {advice.method}, on {count(advice.support_images, 'support image')}{encoders}.")
    if advice.method != PROBE and advice.calibration:
        say('"For" and "against" compare a dataset with the others. They explain only its score.')
    if advice.method == PROBE or advice.published:
        say("The probe also counts how clear each answer is, so it can rank a lower percentage higher.")
    if advice.calibration and advice.gaps:
        gaps, random = advice.gaps, advice.calibration.gaps[RANDOM].held_out
        say(
            "On held-out targets, the method's first choice was behind the best dataset by "
            f"{median(gaps):.1f} points (median; mean {fmean(gaps):.1f}), and a random choice by "
            f"{median(random):.1f}. Measured on {advice.calibration.case}. Expect a "
            "larger gap on a new kind of image."
        )
    elif isinstance(advice.training, PublishedPretraining):
        middle, mean = DINO_GAPS[advice.method]
        say(
            f"For {DINOV2} on 23 held-out targets of 25 images, the method's first choice was behind the "
            f"best dataset by {middle} points (median; mean {mean})."
        )
    else:
        say("Its error hasn't been measured on so few images.")
    if advice.keep_frozen:
        say("No source is likely to beat the frozen network by a point.", "yellow")
