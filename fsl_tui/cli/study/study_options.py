"""The options that describe the runs of a study. `enqueue` takes them all, and `episodes export` some."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from fsl_tui.cli.common import Options
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.choices import ClusterFeatures, DeviceChoice, Protocol, Strategy
from fsl_tui.core.specs.parts import built_in
from fsl_tui.core.specs.published import FORMS
from fsl_tui.core.specs.study import PART_FIELDS, Preset, flag_of
from fsl_tui.core.specs.tuning import Tuning

# The headings of the help.
_DATA, _LEARNERS, _EPISODES, _TRAINING, _BUDGET = "Datasets", "Learners", "Episodes", "Training", "Budget"
_BY_PRESET = "Default: set by --preset."


def _option(heading: str | None, field: str, metavar: str | None, about: str) -> Any:
    """Return the option for a field of Study, under the flag that Study's own messages use for it."""
    return Option(flag_of(field), metavar=metavar, help=about, case_sensitive=False, rich_help_panel=heading)


def _part_option(heading: str, field: str, about: str) -> Any:
    return _option(heading, field, f"<{'|'.join(built_in(PART_FIELDS[field]))}|PART>", about)


Ways = Annotated[list[int] | None, _option(_EPISODES, "ways", "N", "Classes per episode. Default: 5.")]
Shots = Annotated[
    list[int] | None,
    _option(_EPISODES, "shots", "K", "Support images (labelled examples) per class. Default: 5."),
]
TestQueries = Annotated[
    int | None,
    _option(
        _EPISODES,
        "test_queries",
        "N",
        "Queries (images to classify) per class in a test episode, at most. Default: 15.",
    ),
]
ImageSize = Annotated[
    int | None,
    _option(
        _EPISODES,
        "image_size",
        "PIXELS",
        f"The width and height of the images. Default: {DEFAULT_IMAGE_SIZE}, or with --protocol standard the "
        "size that is usual for the target.",
    ),
]
PresetOption = Annotated[
    Preset | None,
    _option(
        _BUDGET,
        "preset",
        None,
        "How much to train and test: a little (quick, the default), or as much as the paper.",
    ),
]
SeedCount = Annotated[
    int | None, _option(_BUDGET, "seeds", "N", f"Repeat each run with the seeds 0 to N-1. {_BY_PRESET}")
]
Seeds = Annotated[list[int] | None, _option(_BUDGET, "seed", "N", "Use this seed. May be repeated.")]
TestEpisodes = Annotated[int | None, _option(_BUDGET, "test_episodes", "N", _BY_PRESET)]


@dataclass(frozen=True)
class StudyOptions(Options):
    """One option for each field of Study, under that field's name."""

    name: Annotated[str | None, _option(None, "name", "NAME", "A name to find the study by later.")] = None
    device: Annotated[
        DeviceChoice | None,
        _option(
            None,
            "device",
            None,
            "Where to compute. auto (the default) takes a GPU (CUDA or MPS) if there is one.",
        ),
    ] = None

    targets: Annotated[list[str] | None, _option(_DATA, "targets", "NAME", "A dataset to test on.")] = None
    sources: Annotated[
        list[str] | None,
        _option(_DATA, "sources", "NAME", "A dataset to pre-train on, or several together (a pool): a+b+c."),
    ] = None
    all_targets: Annotated[
        bool | None, _option(_DATA, "all_targets", None, "Test on every ready dataset.")
    ] = None
    all_sources: Annotated[
        bool | None, _option(_DATA, "all_sources", None, "Pre-train on every ready dataset.")
    ] = None

    archs: Annotated[
        list[str] | None,
        _part_option(_LEARNERS, "archs", "The method, which trains the backbone. Default: proto."),
    ] = None
    backbones: Annotated[
        list[str] | None,
        _part_option(_LEARNERS, "backbones", "The network that turns images into features. Default: conv4."),
    ] = None
    heads: Annotated[
        list[str] | None,
        _part_option(
            _LEARNERS,
            "heads",
            "The rule that classifies the features at test time. Default: the method's own.",
        ),
    ] = None
    published: Annotated[
        list[str] | None,
        _option(
            _LEARNERS,
            "published",
            "NETWORK",
            f"Also test a network that others have trained, or the raw pixels: {FORMS}.",
        ),
    ] = None

    ways: Ways = None
    shots: Shots = None
    test_queries: TestQueries = None
    image_size: ImageSize = None

    preset: PresetOption = None
    seeds: SeedCount = None
    seed: Seeds = None
    pretrain_episodes: Annotated[int | None, _option(_BUDGET, "pretrain_episodes", "N", _BY_PRESET)] = None
    test_episodes: TestEpisodes = None
    adapt_episodes: Annotated[
        int | None,
        _option(
            _BUDGET,
            "adapt_episodes",
            "N",
            f"How many of the test episodes No-PT and IDA run on. {_BY_PRESET}",
        ),
    ] = None
    adapt_steps: Annotated[
        int | None,
        _option(
            _BUDGET,
            "adapt_steps",
            "N",
            f"Training steps of No-PT and IDA in each episode, over all three stages. {_BY_PRESET}",
        ),
    ] = None

    protocol: Annotated[
        Protocol | None,
        _option(
            _TRAINING,
            "protocol",
            None,
            "How to train. paper (the default) follows the paper. standard follows the field, and keeps the "
            "weights that do best on validation classes.",
        ),
    ] = None
    strategies: Annotated[
        list[Strategy] | None,
        _option(
            _TRAINING,
            "strategies",
            f"<{'|'.join(Strategy)}>",
            "How to pre-train. supervised (the default) uses the source's labels, and the others need none.",
        ),
    ] = None
    clusters: Annotated[
        list[int] | None,
        _option(
            _TRAINING,
            "clusters",
            "K",
            "The number of clusters for --strategy uckm. Default: up to 1,000, depending on the source's "
            "size.",
        ),
    ] = None
    cluster_features: Annotated[
        ClusterFeatures | None,
        _option(
            _TRAINING,
            "cluster_features",
            None,
            "What --strategy uckm clusters: the pixels' principal components (pca, the default) or DINOv2's "
            "features.",
        ),
    ] = None
    ida: Annotated[
        bool | None,
        Option(
            help="Also run in-domain adaptation (IDA): more training on each test episode's examples. "
            "Default: no.",
            rich_help_panel=_TRAINING,
        ),
    ] = None
    ida_recipes: Annotated[
        list[str] | None, _part_option(_TRAINING, "ida_recipes", "How --ida adapts. Default: paper.")
    ] = None
    sets: Annotated[
        list[str] | None,
        _option(
            _TRAINING,
            "sets",
            "KEY=VALUE",
            "Change a value such as the learning rate. Repeat a key to try several values. The keys are "
            f"{', '.join(Tuning.model_fields)}, and those of a part, as in ridge.penalty=1.",
        ),
    ] = None
    train_queries: Annotated[
        int | None,
        _option(
            _TRAINING,
            "train_queries",
            "N",
            "Queries per class in a training episode. Default: 1, or 15 with --protocol standard.",
        ),
    ] = None
    episodes_per_update: Annotated[
        int | None,
        _option(_TRAINING, "episodes_per_update", "N", "Pre-training episodes per update. Default: 1."),
    ] = None
