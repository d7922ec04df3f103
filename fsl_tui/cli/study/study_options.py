"""The options of `enqueue` that describe runs: one for each field of Study, under that field's name."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

from typer import Option

from fsl_tui.cli.common import Options
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.choices import ClusterFeatures, DeviceChoice, Protocol, Strategy
from fsl_tui.core.specs.parts import built_in
from fsl_tui.core.specs.published_names import FORMS
from fsl_tui.core.specs.study import PART_FIELDS, Preset, flag_of
from fsl_tui.core.specs.tuning import Tuning

_KEYS = ", ".join(Tuning.model_fields)
_PRESETS = "Default: set by --preset."


def _choice(field: str, choices: type[StrEnum], about: str) -> Any:
    return Option(flag_of(field), case_sensitive=False, metavar=f"<{'|'.join(choices)}>", help=about)


def _part(field: str, about: str) -> Any:
    return Option(flag_of(field), metavar=f"<{'|'.join(built_in(PART_FIELDS[field]))}|PART>", help=about)


def _value(field: str, metavar: str, about: str) -> Any:
    return Option(flag_of(field), metavar=metavar, help=about)


@dataclass(frozen=True)
class StudyOptions(Options):
    name: Annotated[str | None, _value("name", "NAME", "A name to find the study by later.")] = None
    targets: Annotated[list[str] | None, _value("targets", "NAME", "A dataset to test on.")] = None
    sources: Annotated[
        list[str] | None,
        _value("sources", "NAME", "A dataset to pre-train on, or several together (a pool): a+b+c."),
    ] = None
    all_targets: Annotated[bool | None, Option("--all-targets", help="Test on every ready dataset.")] = None
    all_sources: Annotated[bool | None, Option("--all-sources", help="Pre-train on every ready dataset.")] = (
        None
    )
    archs: Annotated[
        list[str] | None, _part("archs", "The method, which trains the backbone. Default: proto.")
    ] = None
    backbones: Annotated[
        list[str] | None, _part("backbones", "The network that turns images into features. Default: conv4.")
    ] = None
    heads: Annotated[
        list[str] | None,
        _part("heads", "The rule that classifies the features at test time. Default: the method's own."),
    ] = None
    published: Annotated[
        list[str] | None,
        _value(
            "published",
            "NETWORK",
            f"Also test a network that others have trained, or the raw pixels: {FORMS}.",
        ),
    ] = None
    ways: Annotated[list[int] | None, _value("ways", "N", "Classes per episode. Default: 5.")] = None
    shots: Annotated[
        list[int] | None, _value("shots", "K", "Support images (labelled examples) per class. Default: 5.")
    ] = None
    strategies: Annotated[
        list[Strategy] | None,
        _choice(
            "strategies",
            Strategy,
            "How to pre-train. supervised (the default) uses the source's labels, and the others need none.",
        ),
    ] = None
    clusters: Annotated[
        list[int] | None,
        Option(
            metavar="K",
            help="The number of clusters for --strategy uckm. Default: up to 1,000, depending on the "
            "source's size.",
        ),
    ] = None
    cluster_features: Annotated[
        ClusterFeatures | None,
        Option(
            case_sensitive=False,
            help="What --strategy uckm clusters: the pixels' principal components (pca, the default) or "
            "DINOv2's features.",
        ),
    ] = None
    ida: Annotated[
        bool | None,
        Option(
            help="Also run in-domain adaptation (IDA): more training on each test episode's examples. "
            "Default: no."
        ),
    ] = None
    ida_recipes: Annotated[list[str] | None, _part("ida_recipes", "How --ida adapts. Default: paper.")] = None
    sets: Annotated[
        list[str] | None,
        _value(
            "sets",
            "KEY=VALUE",
            "Change a value such as the learning rate. Repeat a key to try several values. The keys are "
            f"{_KEYS}, and those of a part, as in ridge.penalty=1.",
        ),
    ] = None
    protocol: Annotated[
        Protocol | None,
        Option(
            case_sensitive=False,
            help="How to train. paper (the default) follows the paper. standard follows the field, and "
            "keeps the weights that do best on validation classes.",
        ),
    ] = None
    preset: Annotated[
        Preset | None,
        Option(
            case_sensitive=False,
            help="How much to train and test: a little (quick, the default), or as much as the paper.",
        ),
    ] = None
    seeds: Annotated[
        int | None, Option(metavar="N", help=f"Repeat each run with the seeds 0 to N-1. {_PRESETS}")
    ] = None
    seed: Annotated[list[int] | None, Option(metavar="N", help="Use this seed. May be repeated.")] = None
    pretrain_episodes: Annotated[int | None, Option(metavar="N", help=_PRESETS)] = None
    test_episodes: Annotated[int | None, Option(metavar="N", help=_PRESETS)] = None
    adapt_episodes: Annotated[
        int | None,
        Option(metavar="N", help=f"How many of the test episodes No-PT and IDA run on. {_PRESETS}"),
    ] = None
    adapt_steps: Annotated[
        int | None,
        Option(
            metavar="N",
            help=f"Training steps of No-PT and IDA in each episode, over all three stages. {_PRESETS}",
        ),
    ] = None
    image_size: Annotated[
        int | None,
        Option(
            metavar="PIXELS",
            help=f"The width and height of the images. Default: {DEFAULT_IMAGE_SIZE}, or with --protocol "
            "standard the size that is usual for the target.",
        ),
    ] = None
    test_queries: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Queries (images to classify) per class in a test episode, at most. Default: 15.",
        ),
    ] = None
    train_queries: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Queries per class in a training episode. Default: 1, or 15 with --protocol standard.",
        ),
    ] = None
    episodes_per_update: Annotated[
        int | None, Option(metavar="N", help="Pre-training episodes per update. Default: 1.")
    ] = None
    device: Annotated[
        DeviceChoice | None,
        Option(
            case_sensitive=False,
            help="Where to compute. auto (the default) takes a GPU (CUDA or MPS) if there is one.",
        ),
    ] = None
