"""The small jobs with which `doctor` tries a device. Their images and weights are made up here."""

from dataclasses import dataclass

import numpy as np
import torch
from safetensors.torch import save_file

from fsl_tui.core.datasets.assemble import Pack
from fsl_tui.core.devices import CPU_FLOAT32, Compute
from fsl_tui.core.engine.adaptation import recipe_for
from fsl_tui.core.engine.cuda import WARM_UP_CALLS
from fsl_tui.core.errors import JobError
from fsl_tui.core.learners.learner import build
from fsl_tui.core.learners.recipes import AUGMENTED_VIEWS
from fsl_tui.core.monitor import Monitor
from fsl_tui.core.networks.hub import describe_file
from fsl_tui.core.networks.resnet12 import ResNet12
from fsl_tui.core.randomness import Stream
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
from fsl_tui.storage import dataset_files
from fsl_tui.storage.workspace import Files

_CLASSES, _PER_CLASS, _WAY, _SHOT = 12, 12, 3, 2
_SIZE, _RESNET, _RESNET_SIZE = 24, "resnet12", 16
_STEPS = 2 * WARM_UP_CALLS  # half of them are replays of a CUDA graph
# So slow that the gradients stay those of the first weights, and rounding doesn't grow from step to step.
_SLOW, _STILL = Optimiser(rate=1e-5, weight_decay=0), Optimiser(rate=0)
_LEAST_AGREEMENT = 0.5  # a cosine between updates. Rounding lowers it from 1, and unrelated updates have 0


@dataclass(frozen=True)
class DeviceTrial:
    name: str
    spec: JobSpec
    # The same job without learning. The change from it is compared, so that doing nothing can't pass.
    untrained: JobSpec | None = None
    needs_dino: bool = False  # DINOv2's weights may not be on this machine


def require_right_training(compute: Compute) -> None:
    """Raise JobError unless a short adaptation of the paper's three networks agrees with the CPU's.

    This is the quick trial of a plain `doctor`. It needs no worker and no file, so it runs on a full disk.
    """
    for arch in Arch:
        changes = _weight_change(arch, compute), _weight_change(arch, CPU_FLOAT32)
        if not torch.cosine_similarity(*changes, dim=0) > _LEAST_AGREEMENT:
            raise JobError(f"it trains the {arch} network differently from float32 on the CPU")


def _weight_change(arch: Arch, compute: Compute) -> torch.Tensor:
    """Adapt a stack of two copies, long enough to replay a CUDA graph, and return how one of them moved."""
    model = build(Network(arch=arch, seed=0, image_size=_SIZE), compute.device)
    supports = torch.rand(2, _WAY, _SHOT, _SIZE, _SIZE, 3, generator=torch.Generator().manual_seed(0))
    recipe, streams = recipe_for(Adaptation(steps=3 * WARM_UP_CALLS, stages=1)), [Stream(0), Stream(1)]
    with compute.in_force():
        ((_, adapted),) = recipe.adapt(model, supports.to(compute.device), streams, compute, Monitor())
    pairs = zip(adapted.parameters(), model.parameters(), strict=True)
    return torch.cat([(after - before).detach().flatten() for after, before in pairs]).cpu()


def prepare_trials(files: Files) -> list[DeviceTrial]:
    """Write the trials' images and weights into a scratch workspace, and return the trials."""
    data, support = _dataset(files, _CLASSES, _PER_CLASS), _dataset(files, _WAY, _SHOT + 1)
    episodes = TargetEpisodes(target=data, seed=0, way=_WAY, shot=_SHOT, queries=8, count=20)
    clusters = ClusterSpec(source=data, seed=0, clusters=2 * _WAY, min_size=_SHOT + 1, dimensions=8)
    proto = _pretraining("ProtoNet", Arch.PROTO, data)
    trained = proto.spec
    assert isinstance(trained, PretrainSpec)
    frozen = EvaluateSpec(network=trained.network, pretrain=trained, episodes=episodes)
    return [
        DeviceTrial("cluster", clusters),
        proto,
        _pretraining(
            "MatchingNet, UCKM", Arch.MATCHING, data, strategy=Strategy.UCKM, clusterings=(clusters,)
        ),
        _pretraining("RelationNet, UIAug", Arch.RELATION, data, strategy=Strategy.UIAUG, views=Views()),
        _pretraining("ResNet-12", Arch.PROTO, data, _RESNET),
        DeviceTrial("evaluate", frozen),
        DeviceTrial("evaluate: ridge head", frozen.model_copy(update={"head": "ridge"})),
        _adapting(trained, episodes, Recipe.PAPER, None),
        _adapting(trained, episodes, Recipe.AUGMENTED, AUGMENTED_VIEWS),
        *_selection(trained, support),
        *_published(files, episodes),
    ]


def _dataset(files: Files, classes: int, per_class: int) -> str:
    """Store a dataset and return its hash. Each class is a pattern, under enough noise to leave a loss."""
    random, labels = np.random.RandomState(classes), np.arange(classes).repeat(per_class)
    patterns = random.uniform(40, 215, (classes, 5, 5, 3))
    coarse = patterns[labels] + random.normal(0, 70, (len(labels), 5, 5, 3))
    fine = np.kron(coarse, np.ones((1, 8, 8, 1)))
    images = (fine + random.normal(0, 10, fine.shape)).clip(0, 255).astype(np.uint8)
    samples = Pack(images, [f"{label:02}" for label in labels], None).samples(DEFAULT_IMAGE_SIZE)
    return dataset_files.write_content(files, samples, DEFAULT_IMAGE_SIZE, None).info.content


def _pretraining(
    name: str, arch: Arch, source: str, backbone: str | None = None, **more: object
) -> DeviceTrial:
    network = Network(arch=arch, backbone=backbone, seed=0, image_size=_RESNET_SIZE if backbone else _SIZE)
    spec = PretrainSpec(
        network=network, sources=(source,), seed=0, way=_WAY, shot=_SHOT, episodes=_STEPS, optimiser=_SLOW
    ).model_copy(update=more)
    return DeviceTrial(f"pretrain: {name}", spec, spec.model_copy(update={"episodes": 0}))


def _adapting(
    trained: PretrainSpec, episodes: TargetEpisodes, recipe: Recipe, views: Views | None
) -> DeviceTrial:
    spec, untrained = (
        AdaptSpec(
            network=trained.network,
            pretrain=trained,
            episodes=episodes.model_copy(update={"count": 3}),  # on CUDA, a stack
            adaptation=Adaptation(recipe=recipe, steps=_STEPS, stages=1, optimiser=optimiser, views=views),
        )
        for optimiser in (Optimiser(rate=3e-4), _STILL)
    )
    return DeviceTrial(f"adapt: {recipe} recipe", spec, untrained)


def _selection(trained: PretrainSpec, support: str) -> list[DeviceTrial]:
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
    of_source, of_support = (
        EmbedSpec(images=source),
        EmbedSpec(images=ImageSample(content=support, whole=True)),
    )
    return [
        DeviceTrial("profile", profile, untrained),
        DeviceTrial(
            "describe", DescribeSpec(profile=profile, source=source, strategies=(strategy,), episodes=2)
        ),
        DeviceTrial("embed: DINOv2", of_source, needs_dino=True),
        DeviceTrial(
            "describe: DINOv2", DescribeDinoSpec(support=of_support, source=of_source), needs_dino=True
        ),
    ]


def _published(files: Files, episodes: TargetEpisodes) -> list[DeviceTrial]:
    """Return the trials of a published network. A ResNet with random weights stands in for one."""
    path = files.weights / ("0" * 32) / "weights.safetensors"
    path.parent.mkdir(parents=True)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        save_file(ResNet12().state_dict(), path)
    network = PublishedNetwork(
        name=_RESNET,
        digest=path.parent.name,
        library=Library.TORCH,
        files=(describe_file(path),),
        backbone=_RESNET,
    )
    embedding = Embedding(network=network, dataset=episodes.target, image_size=_RESNET_SIZE)
    embed = EmbedPublishedSpec(embedding=embedding, classes=tuple(range(_CLASSES)))
    scored = EvaluatePublishedSpec(
        episodes=episodes, head="logistic", embedding=embedding, shards=(embed.classes,)
    )
    return [
        DeviceTrial("embed: published network", embed),
        DeviceTrial("evaluate: published network", scored),
    ]
