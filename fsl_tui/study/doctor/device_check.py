"""`doctor --device`: run a small job of each kind on a device, and compare it with float32 on the CPU.

The report is meant to be sent to us, so it names no user, host or folder.
"""

import platform
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory

import numpy as np
import torch
from safetensors.torch import save_file

from fsl_tui.core.answers import Answers
from fsl_tui.core.datasets.importing import Pack
from fsl_tui.core.devices import CPU_FLOAT32, Compute, device_troubles, devices_for
from fsl_tui.core.engine.adaptation import recipe_for
from fsl_tui.core.engine.cuda import WARM_UP_CALLS
from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.extras import OFFLINE_VARIABLE
from fsl_tui.core.feedback import Monitor
from fsl_tui.core.learners.learner import build
from fsl_tui.core.learners.recipes import AUGMENTED_VIEWS
from fsl_tui.core.networks.hub import describe_file
from fsl_tui.core.networks.resnet12 import ResNet12
from fsl_tui.core.quantities import duration, size
from fsl_tui.core.randomness import Stream
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.choices import Arch, DeviceChoice, Recipe, Strategy
from fsl_tui.core.specs.jobs import (
    Adaptation,
    AdaptSpec,
    ClusterSpec,
    DescribeDinoSpec,
    DescribeSpec,
    Embedding,
    EmbedPublishedSpec,
    EmbedSpec,
    EvaluatePublishedSpec,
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
from fsl_tui.core.specs.outcomes import Outcome
from fsl_tui.core.specs.published import Library, PublishedNetwork
from fsl_tui.storage import artifacts, dataset_files
from fsl_tui.storage.artifacts import Arrays
from fsl_tui.storage.workspace import Files
from fsl_tui.study.doctor.workspace_check import Diagnosis, Health
from fsl_tui.study.jobs import kinds
from fsl_tui.study.jobs.worker_process import Assignment, Died, Event, Failed, Finished, WorkerProcess

_CLASSES, _PER_CLASS, _WAY, _SHOT = 12, 12, 3, 2
_SIZE, _RESNET, _RESNET_SIZE = 24, "resnet12", 16
_STEPS = 2 * WARM_UP_CALLS  # half of them are replays of a CUDA graph
# So slow that the gradients stay those of the first weights, and rounding doesn't grow from step to step.
_SLOW, _STILL = Optimiser(rate=1e-5, weight_decay=0), Optimiser(rate=0)
_LEAST_AGREEMENT = 0.5  # a cosine between updates. Rounding lowers it from 1, and unrelated updates have 0

SILENT_SECONDS = 300.0  # after so long without an event, a worker counts as hung

# The largest differences that rounding explains. Adam takes a full step even on a gradient that is mere
# rounding, so on a CPU bfloat16 changes the updates by up to 0.66. No update gives 1, and unrelated ones 1.4.
_UPDATE_LIMITS = {"float32": 0.3, "bfloat16": 0.8}
_FEATURE_LIMITS = {"float32": 0.05, "bfloat16": 0.3}
_ANSWER_LIMIT = 0.1  # guessing would change two answers in three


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


def check_device(choice: DeviceChoice, notify: Callable[[str], object]) -> Iterator[Diagnosis]:
    """Yield facts about the machine, and then the result of each trial on each device of the chosen kind."""
    yield from _software()
    troubles = device_troubles() if choice in (DeviceChoice.AUTO, DeviceChoice.CUDA) else []
    yield from (Diagnosis("cuda", Health.FAULT, trouble) for trouble in troubles)
    try:
        devices = devices_for(choice)
    except InputError:
        if troubles:
            return
        raise
    with TemporaryDirectory(prefix="fsl-tui-check-") as folder, closing(_Workers()) as workers:
        runner = _TrialRunner(Files(Path(folder)), workers)
        trials = prepare_trials(runner.files)
        for device in devices:
            compute = Compute.on(device)
            yield _hardware(compute)
            for number, trial in enumerate(trials, 1):
                notify(f"{device}, {number} of {len(trials)}: {trial.name}")
                # The rounding of bfloat16 would hide a small error in a GPU's training.
                if trial.untrained and device != "cpu" and compute.dtype is not torch.float32:
                    yield Diagnosis(f"{trial.name}, in float32", *runner.judge(trial, device, float32=True))
                yield Diagnosis(trial.name, *runner.judge(trial, device, float32=False))


def _software() -> Iterator[Diagnosis]:
    build = torch.version.hip and f"ROCm {torch.version.hip}"
    build = build or (torch.version.cuda and f"CUDA {torch.version.cuda}")
    facts = {
        "fsl-tui": version("fsl-tui"),
        "system": f"{platform.platform()}, Python {platform.python_version()}, NumPy {version('numpy')}",
        "PyTorch": f"{torch.__version__}, built {f'for {build}' if build else 'without CUDA'}",
    }
    return (Diagnosis(name, Health.INFO, fact) for name, fact in facts.items())


def _hardware(compute: Compute) -> Diagnosis:
    details = [compute.hardware, compute.precision]
    if compute.device.type == "cuda":
        gpu = torch.cuda.get_device_properties(compute.device)
        details += [size(gpu.total_memory), f"compute capability {gpu.major}.{gpu.minor}"]
    return Diagnosis(str(compute.device), Health.INFO, ", ".join(details))


# The trials. Their images and weights are made up here.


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
    return dataset_files.write_content(files, samples).info.content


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
    of_source = EmbedSpec(images=source)
    of_support = EmbedSpec(images=ImageSample(content=support, whole=True))
    described = DescribeSpec(profile=profile, source=source, strategies=(strategy,), episodes=2)
    by_dino = DescribeDinoSpec(support=of_support, source=of_source)
    return [
        DeviceTrial("profile", profile, untrained),
        DeviceTrial("describe", described),
        DeviceTrial("embed: DINOv2", of_source, needs_dino=True),
        DeviceTrial("describe: DINOv2", by_dino, needs_dino=True),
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


# Running the jobs


@dataclass(frozen=True)
class _Result:
    outcome: Outcome
    arrays: Arrays  # from the job's file, if it wrote one


class _Workers:
    """Runs one job at a time in the queue's kind of worker, so that a crash or a hang can be reported."""

    def __init__(self) -> None:
        self._workers: dict[str, tuple[WorkerProcess, SimpleQueue[Event]]] = {}  # by device

    def run(self, assignment: Assignment) -> Finished | Failed | Died:
        if assignment.device not in self._workers:
            events: SimpleQueue[Event] = SimpleQueue()
            worker = WorkerProcess(events.put, assignment.device, **{OFFLINE_VARIABLE: "1"})
            self._workers[assignment.device] = worker, events
        worker, events = self._workers[assignment.device]
        worker.send(assignment)
        try:
            while not isinstance(event := events.get(timeout=SILENT_SECONDS), Finished | Failed | Died):
                pass
        except Empty:
            event = Died(cause=f"it was stopped after {duration(SILENT_SECONDS)} of silence.")
        # After some errors, a GPU's context can run nothing more.
        spoilt = isinstance(event, Failed) and (event.fatal or assignment.device != "cpu")
        if spoilt or isinstance(event, Died):
            worker.kill()
            del self._workers[assignment.device]
        return event

    def close(self) -> None:
        for worker, _ in self._workers.values():
            worker.kill()


class _TrialRunner:
    """Runs trials in a scratch workspace that keeps only the CPU's files, so no trial inherits an error."""

    def __init__(self, files: Files, workers: _Workers) -> None:
        self.files, self._workers = files, workers
        self._references: dict[str, _Result] = {}  # by job key

    def judge(self, trial: DeviceTrial, device: str, float32: bool) -> tuple[Health, str]:
        """Run a trial on the device, and return its state with a sentence on the difference from the CPU."""
        try:
            reference = self._reference(trial.spec)
            untrained = self._reference(trial.untrained) if trial.untrained else None
        except JobError as error:
            if trial.needs_dino and "DINOv2" in str(error):
                return Health.SKIPPED, "DINOv2's weights aren't on this machine, or can't be loaded"
            return Health.FAULT, f"it fails on the CPU: {error}"
        try:
            result = self._attempt(trial.spec, device, float32)
        except JobError as error:
            return Health.FAULT, str(error)
        what, gap, limit = _difference(result, reference, untrained)
        if not np.isfinite(gap):
            return Health.FAULT, f"{what} aren't finite numbers"
        detail = f"{what} differ from the CPU's by {gap:.1%} (limit {limit:.0%})"
        return Health.OK if gap <= limit else Health.FAULT, f"{detail}, in {result.outcome.seconds:.1f} s"

    def _reference(self, spec: JobSpec) -> _Result:
        """Return the CPU's result in float32, after running the jobs that it needs."""
        if spec.key not in self._references:
            for needed in kinds.needs(spec):
                self._reference(needed)
            self._references[spec.key] = self._run(spec, "cpu", float32=True)
        return self._references[spec.key]

    def _attempt(self, spec: JobSpec, device: str, float32: bool) -> _Result:
        """Run a job on the device, and then put the CPU's file back."""
        output = kinds.output(spec, self.files)
        kept = output.replace(output.with_suffix(".kept")) if output else None
        try:
            return self._run(spec, device, float32)
        finally:
            if output and kept:
                kept.replace(output)

    def _run(self, spec: JobSpec, device: str, float32: bool) -> _Result:
        root, output = str(self.files.root), kinds.output(spec, self.files)
        end = self._workers.run(
            Assignment(spec=spec.model_dump_json(), device=device, root=root, float32=float32)
        )
        self.files.progress(spec.key).unlink(missing_ok=True)
        if not isinstance(end, Finished):
            raise JobError(_without_folders("its worker died: " * isinstance(end, Died) + end.cause, root))
        return _Result(end.outcome, (artifacts.read(output) if output else None) or {})


def _without_folders(cause: str, scratch: str) -> str:
    """Return an error's first line without the scratch and home folders, which often hold the user's name."""
    line = cause.strip().partition("\n")[0].removesuffix(".").replace(scratch, "TEMP")
    return line.replace(home, "~") if len(home := str(Path.home())) > 1 else line


# Comparing the results


def _difference(result: _Result, reference: _Result, untrained: _Result | None) -> tuple[str, float, float]:
    """Return what is compared, how much it differs, and the limit. Unrelated results differ by about 1."""
    precision = result.outcome.environment.precision
    if untrained:
        gap = _update_difference(result.arrays, reference.arrays, untrained.arrays)
        return "the updates", gap, _UPDATE_LIMITS[precision]
    if result.outcome.scores and reference.outcome.scores:
        given = Answers.from_blocks(result.outcome.scores.answers).given
        expected = Answers.from_blocks(reference.outcome.scores.answers).given
        return "the answers", float(np.mean(given != expected)), _ANSWER_LIMIT
    if descriptors := reference.outcome.descriptors:
        # Some descriptors count neighbours, and jump at the least change. So take the mean, not the worst.
        pairs = [(result.outcome.descriptors[name], value) for name, value in descriptors.items()]
        gaps = [abs(a - b) / max(abs(a), abs(b), 1e-3) for a, b in pairs]
        return "the descriptors", float(np.mean(gaps)), _ANSWER_LIMIT
    values, expected = result.arrays["values"], reference.arrays["values"]
    if expected.dtype.kind == "i":
        return "the clusters", float(np.mean(values != expected)), _ANSWER_LIMIT
    mean = expected.mean(0)  # without centring, giving every image the same features could pass
    return "the features", _relative_error(values - mean, expected - mean), _FEATURE_LIMITS[precision]


def _update_difference(trained: Arrays, reference: Arrays, untrained: Arrays) -> float:
    """Return the relative error of the change in weights, for the worst module, such as the encoder."""
    modules = defaultdict(list)
    for name in untrained:
        if "running_" not in name and "num_batches" not in name:  # BatchNorm's move even without learning
            modules[name.partition(".")[0]].append(name)

    def change(after: Arrays, names: list[str]) -> np.ndarray:
        return np.concatenate([(after[name] - untrained[name]).ravel() for name in names])

    errors = [_relative_error(change(trained, names), change(reference, names)) for names in modules.values()]
    return float(np.max(errors))


def _relative_error(values: np.ndarray, expected: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return float(np.linalg.norm(values - expected) / np.linalg.norm(expected))
