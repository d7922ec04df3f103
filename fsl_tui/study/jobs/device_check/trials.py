"""The small jobs, and the images and weights that they read. Nothing here comes from the user."""

from dataclasses import dataclass

import numpy as np
import torch
from safetensors.torch import save_file

from fsl_tui.core.datasets.npz import Pack
from fsl_tui.core.engine.cuda_graphs import WARM_UP_CALLS
from fsl_tui.core.learners.adaptations.recipes import AUGMENTED_VIEWS
from fsl_tui.core.networks.folder import described
from fsl_tui.core.networks.resnet12 import ResNet12
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.choices import Arch, Recipe, Strategy
from fsl_tui.core.specs.jobs import (
    Adaptation,
    AdaptSpec,
    ClusterSpec,
    DescribeDinoSpec,
    DescribeSpec,
    EmbedSpec,
    EvaluateSpec,
    ImageSample,
    JobSpec,
    Network,
    Optimiser,
    PretrainSpec,
    ProfileSpec,
    TargetEpisodes,
    Views,
)
from fsl_tui.core.specs.published import (
    Embedding,
    EmbedPublishedSpec,
    EvaluatePublishedSpec,
    Library,
    PublishedNetwork,
)
from fsl_tui.storage import datasets
from fsl_tui.storage.files import Files

_CLASSES, _PER_CLASS, _WAY, _SHOT = 12, 12, 3, 2
_SIZE, _RESNET, _RESNET_SIZE = 24, "resnet12", 16
_STEPS = 2 * WARM_UP_CALLS  # half of them are replays of a CUDA graph
# So slow that the gradients stay those of the first weights, and rounding doesn't grow from step to step.
_SLOW, _STILL = Optimiser(rate=1e-5, weight_decay=0), Optimiser(rate=0)


@dataclass(frozen=True)
class Trial:
    name: str
    spec: JobSpec
    # The same job with no learning. The change from it is compared, so that doing nothing can't pass.
    untrained: JobSpec | None = None
    optional: bool = False  # it needs weights that may not be on this machine


def prepare(files: Files) -> list[Trial]:
    """Each comes after those that it needs."""
    data, support = _dataset(files, _CLASSES, _PER_CLASS), _dataset(files, _WAY, _SHOT + 1)
    episodes = TargetEpisodes(target=data, seed=0, way=_WAY, shot=_SHOT, queries=8, count=20)
    clusters = ClusterSpec(source=data, seed=0, clusters=2 * _WAY, min_size=_SHOT + 1, dimensions=8)
    proto = _pretraining("ProtoNet", Arch.PROTO, data)
    trained = proto.spec
    assert isinstance(trained, PretrainSpec)
    frozen = EvaluateSpec(network=trained.network, pretrain=trained, episodes=episodes)
    return [
        Trial("cluster", clusters),
        proto,
        _pretraining(
            "MatchingNet, UCKM", Arch.MATCHING, data, strategy=Strategy.UCKM, clusterings=(clusters,)
        ),
        _pretraining("RelationNet, UIAug", Arch.RELATION, data, strategy=Strategy.UIAUG, views=Views()),
        _pretraining("ResNet-12", Arch.PROTO, data, _RESNET),
        Trial("evaluate", frozen),
        Trial("evaluate: ridge head", frozen.model_copy(update={"head": "ridge"})),
        _adapting(trained, episodes, Recipe.PAPER, None),
        _adapting(trained, episodes, Recipe.AUGMENTED, AUGMENTED_VIEWS),
        *_selection(trained, support),
        *_published(files, episodes),
    ]


def _dataset(files: Files, classes: int, per_class: int) -> str:
    """Each class is a pattern, and each image that pattern under so much noise that a loss remains."""
    random, labels = np.random.RandomState(classes), np.arange(classes).repeat(per_class)
    coarse = random.uniform(40, 215, (classes, 5, 5, 3))[labels] + random.normal(
        0, 70, (len(labels), 5, 5, 3)
    )
    fine = np.kron(coarse, np.ones((1, 8, 8, 1)))
    images = (fine + random.normal(0, 10, fine.shape)).clip(0, 255).astype(np.uint8)
    samples = Pack(images, [f"{label:02}" for label in labels], None).samples(DEFAULT_IMAGE_SIZE)
    return datasets.write_content(files, samples, DEFAULT_IMAGE_SIZE, None).info.content


def _pretraining(name: str, arch: Arch, source: str, backbone: str | None = None, **more: object) -> Trial:
    network = Network(arch=arch, backbone=backbone, seed=0, image_size=_RESNET_SIZE if backbone else _SIZE)
    spec = PretrainSpec(
        network=network, sources=(source,), seed=0, way=_WAY, shot=_SHOT, episodes=_STEPS, optimiser=_SLOW
    ).model_copy(update=more)
    return Trial(f"pretrain: {name}", spec, spec.model_copy(update={"episodes": 0}))


def _adapting(trained: PretrainSpec, episodes: TargetEpisodes, recipe: Recipe, views: Views | None) -> Trial:
    spec, untrained = (
        AdaptSpec(
            network=trained.network,
            pretrain=trained,
            episodes=episodes.model_copy(update={"count": 3}),  # on CUDA, a stack
            adaptation=Adaptation(recipe=recipe, steps=_STEPS, stages=1, optimiser=optimiser, views=views),
        )
        for optimiser in (Optimiser(rate=3e-4), _STILL)
    )
    return Trial(f"adapt: {recipe} recipe", spec, untrained)


def _selection(trained: PretrainSpec, support: str) -> list[Trial]:
    profile, untrained = (
        ProfileSpec(
            support=support,
            network=Network(arch=Arch.PROTO, seed=0),
            adaptation=Adaptation(steps=_STEPS, optimiser=optimiser),
            autoencoder_steps=steps,
        )
        for optimiser, steps in ((_SLOW, 2), (_STILL, 0))
    )
    source = ImageSample(content=trained.sources[0], size=16)
    strategy = trained.model_copy(update={"network": profile.network})
    theirs, ours = EmbedSpec(images=source), EmbedSpec(images=ImageSample(content=support, whole=True))
    return [
        Trial("profile", profile, untrained),
        Trial("describe", DescribeSpec(profile=profile, source=source, strategies=(strategy,), episodes=2)),
        Trial("embed: DINOv2", theirs, optional=True),
        Trial("describe: DINOv2", DescribeDinoSpec(support=ours, source=theirs), optional=True),
    ]


def _published(files: Files, episodes: TargetEpisodes) -> list[Trial]:
    """A ResNet with random weights stands in for a published network."""
    path = files.weights / ("0" * 32) / "weights.safetensors"
    path.parent.mkdir(parents=True)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        save_file(ResNet12().state_dict(), path)
    network = PublishedNetwork(
        name=_RESNET,
        digest=path.parent.name,
        library=Library.TORCH,
        files=(described(path),),
        backbone=_RESNET,
    )
    embedding = Embedding(network=network, dataset=episodes.target, image_size=_RESNET_SIZE)
    embed = EmbedPublishedSpec(embedding=embedding, classes=tuple(range(_CLASSES)))
    scored = EvaluatePublishedSpec(
        episodes=episodes, head="logistic", embedding=embedding, shards=(embed.classes,)
    )
    return [Trial("embed: published network", embed), Trial("evaluate: published network", scored)]
