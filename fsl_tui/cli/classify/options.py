"""The arguments and options that the classifier's commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fsl_tui.cli.common import DinoOption, Options
from fsl_tui.core.specs.choices import Quality

BEST_DOWNLOAD = "1.5 GB"

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A file that `fit` wrote.")]
LabelledPath = Annotated[
    Path, Argument(metavar="FOLDER", help="Labelled images, in any layout that `data add` reads.")
]
Backbone = Annotated[
    str | None, Option(metavar="FILE.py:Name", help="The code of your own network, if the model has one.")
]
Other = Annotated[
    Path | None,
    Option(
        metavar="FOLDER",
        help="Images that belong to none of the classes. Similar images then get the verdict `unknown`.",
    ),
]
Precision = Annotated[
    float | None, Option(metavar="SHARE", help="How often the verdict `sure` should be right. Default: 0.95.")
]


@dataclass(frozen=True)
class GroupOptions(Options):
    heading = "Groups"

    group_column: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The column of the label table that says which images belong together, such as the patient.",
        ),
    ] = None
    group_pattern: Annotated[
        str | None,
        Option(metavar="REGEX", help="Finds the group, such as the patient, in a file's name or path."),
    ] = None


@dataclass(frozen=True)
class MemberOptions(Options):
    heading = "Networks"

    quality: Annotated[
        Quality,
        Option(
            case_sensitive=False,
            help="best adds the SigLIP 2 network: often more accurate, but slower, and a download of "
            f"{BEST_DOWNLOAD}.",
        ),
    ] = Quality.FAST
    dino: DinoOption = None
    published: Annotated[
        list[str] | None, Option(metavar="NAME", help="Add this published network, named as for `enqueue`.")
    ] = None
    size: Annotated[
        int | None,
        Option(metavar="PIXELS", help="The width and height at which published networks see an image."),
    ] = None
    sources: Annotated[
        list[str] | None,
        Option(
            "--source",
            metavar="NAME",
            help="Pre-train a small encoder and the published network on this dataset. `fit` keeps the "
            "latter only if it helps on held-out examples.",
        ),
    ] = None
    cached_encoders: Annotated[
        bool,
        Option(
            "--cached-encoders",
            help="Use every dataset's pre-trained networks that the workspace has, as --source would.",
        ),
    ] = False
    exclude_sources: Annotated[
        list[str] | None,
        Option("--exclude-source", metavar="NAME", help="Leave this dataset out of --cached-encoders."),
    ] = None
    pretrain_episodes: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Pre-training episodes. Default: 800 for an encoder, 200 for a published network.",
        ),
    ] = None
