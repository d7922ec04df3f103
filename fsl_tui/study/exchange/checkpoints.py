"""Export a run's pre-trained weights as a safetensors file, with Python that loads it.

That Python needs no fsl-tui, except for a published backbone, whose file has only the weights that trained.
"""

import re
from collections.abc import Collection
from importlib import resources
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fsl_tui.core.errors import InputError
from fsl_tui.core.networks import hub
from fsl_tui.core.parts.snapshots import CODE, Snapshot
from fsl_tui.core.specs.choices import Arch
from fsl_tui.core.specs.jobs import AdaptSpec, EvaluateSpec, Network, PretrainSpec
from fsl_tui.core.specs.parts import Outside, outside_parts
from fsl_tui.storage import artifacts
from fsl_tui.storage.db.reading import RunRecord
from fsl_tui.storage.db.tables import State
from fsl_tui.storage.files import OutputKind, output
from fsl_tui.storage.parts import why_not_allowed
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs.kinds import parse_job

if TYPE_CHECKING:
    from fsl_tui.core.networks.base import Backbone

_BLOCK = """\
from collections import OrderedDict
from torch import nn

def block(channels=64, padding=1, pool=True):
    conv = nn.Conv2d(channels, 64, 3, padding=padding, bias=False)
    pooling = nn.MaxPool2d(2) if pool else nn.Identity()
    return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(64), relu=nn.ReLU(), pool=pooling))
"""
_CONV4 = "backbone = nn.Sequential(block(3), block(), block(), block(), nn.Flatten())"
_RELATION_CONV4 = (
    "backbone = nn.Sequential(block(3, 0), block(padding=0), block(pool=False), block(pool=False))"
)
_RELATION_MODULE = """\
# It scores a pair: the sum of a class's support maps, then a query's map, joined along the channels.
judge = nn.Sequential(nn.Linear(method_weights["judge.0.weight"].shape[1], 8), nn.ReLU(), nn.Linear(8, 1))
relation = nn.Sequential(OrderedDict(join=block(128), refine=block(), flatten=nn.Flatten(), judge=judge))
relation.load_state_dict(method_weights)
relation.eval()"""
_SMALL_STEM = "backbone.conv1, backbone.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()"
_TORCHVISION = ("resnet18", "resnet34", "resnet50")
_ENCODER, _METHOD = "encoder.", "fewshot_method."  # prefixes of tensors' names


def export_checkpoint(record: RunRecord, files: Files, out: Path) -> str:
    """Write the file, and return the Python that loads it."""
    spec, run = parse_job(record.job.spec), record.run
    if not (isinstance(spec, EvaluateSpec | AdaptSpec) and spec.pretrain):
        raise InputError(
            f"Run {run.id} ({run.regime}) wasn't pre-trained here, so it has no checkpoint. "
            "Choose a run that has a source in `fsl-tui results`."
        )
    pretrain, network = spec.pretrain, spec.pretrain.network
    if (arrays := artifacts.read(files.checkpoint(pretrain.key))) is None:
        raise InputError(_why_absent(record))
    tensors = {_plain_name(name, network): array for name, array in arrays.items()}
    code = _published_code(out, files) if network.published else _plain_code(network, tensors, out, files)
    facts = {name: str(getattr(run, name)) for name in ("arch", "source", "strategy", "seed")}
    with output(out, OutputKind("a checkpoint that this command wrote", _is_exported)) as partial:
        partial.write_bytes(save(tensors, facts | {"format": "pt", "pretraining": pretrain.to_json()}))
    return code


def load_backbone(path: str | Path, workspace: str | Path | None = None) -> "Backbone":
    """Return the published backbone of an exported checkpoint, with its trained weights, on the CPU."""
    import torch
    from safetensors.torch import load_file

    from fsl_tui.core.learners.learner import build

    with safe_open(path, "numpy") as file:
        network = PretrainSpec.model_validate_json(file.metadata()["pretraining"]).network
    if not network.published:
        raise InputError(f"{path} isn't of a published network. Use the Python that its export printed.")
    if reason := next(filter(None, map(why_not_allowed, outside_parts(network))), None):
        raise InputError(reason)
    files = Files.locate(workspace)
    folder = hub.fetch(network.published, files.weights)
    backbone = build(network, torch.device("cpu"), files.parts, folder).encoder
    backbone.load_state_dict({name: t for name, t in load_file(path).items() if not name.startswith(_METHOD)})
    return backbone


def _published_code(out: Path, files: Files) -> str:
    return (
        f"from {__name__} import load_backbone\n\n"
        f"backbone = load_backbone({str(out.absolute())!r}, workspace={str(files.root)!r})\n"
        "# backbone.embed(backbone.prepare(pictures)).flatten(1) gives (N, D) for a list of Pillow's images"
    )


def _plain_code(network: Network, tensors: Collection[str], out: Path, files: Files) -> str:
    lines = [
        "from safetensors.torch import load_file",
        _plain_backbone(network, files.parts),
        f"weights = load_file({str(out.absolute())!r})",
    ]
    if any(name.startswith(_METHOD) for name in tensors):
        lines += [
            f"names = [name for name in weights if name.startswith({_METHOD!r})]",
            f"method_weights = {{name.removeprefix({_METHOD!r}): weights.pop(name) for name in names}}",
        ]
    size = network.image_size
    lines += [
        "backbone.load_state_dict(weights)",
        f"backbone.eval()  # it takes (N, 3, {size}, {size}): RGB in [0, 1], with no other normalisation",
    ]
    if network.arch == Arch.RELATION and network.backbone is None:
        lines.append(_RELATION_MODULE)
    return "\n".join(lines)


def _is_exported(path: Path) -> bool:
    try:
        with safe_open(path, "numpy") as file:
            return "pretraining" in (file.metadata() or {})
    except SafetensorError:
        return False


def _why_absent(record: RunRecord) -> str:
    if record.job.state != State.DONE:
        cause = f" {record.job.error}" if record.job.error else ""
        return f"Run {record.run.id} is {record.job.state}, and has no checkpoint.{cause}"
    if not record.job.attempt:
        return (
            f"Run {record.run.id} was imported without its checkpoint. Import a bundle that "
            "`fsl-tui study export --checkpoints` wrote."
        )
    return (
        f"The checkpoint of run {record.run.id} isn't in this workspace, or is damaged. "
        "`fsl-tui doctor --repair` trains it again."
    )


def _plain_name(name: str, network: Network) -> str:
    """Return what the plain backbone, or the dictionary of a method's weights, calls one of our tensors."""
    if not name.startswith(_ENCODER):
        return _METHOD + name
    name = name.removeprefix(_ENCODER)
    if network.backbone not in _TORCHVISION:
        return name.removeprefix("module.")
    name = name.replace("module.stem.0.", "conv1.").replace("module.stem.1.", "bn1.")
    return re.sub(r"^module\.blocks\.(\d)", lambda match: f"layer{int(match[1]) + 1}", name)


def _plain_backbone(network: Network, parts: Path) -> str:
    """Return Python that defines `backbone`. No code is run for this, torch's or a user's."""
    backbone, settings = network.backbone, dict(network.backbone_settings or ())
    if backbone is None:
        return f"{_BLOCK}\n{_RELATION_CONV4 if network.arch == Arch.RELATION else _CONV4}"
    if isinstance(backbone, Outside):
        return _users_backbone(backbone, parts, f"**{settings!r}" if settings else "")
    if backbone == "resnet12":  # torchvision has none, and ours needs nothing but torch
        source = resources.files("fsl_tui.core.networks") / "resnet12.py"
        return source.read_text(encoding="utf-8").partition("\n\n")[2] + "\n\nbackbone = ResNet12()"
    if backbone not in _TORCHVISION:
        raise InputError(f"This release of fsl-tui has no backbone {backbone!r}. Upgrade it.")
    imports = "from torch import nn\nfrom torchvision import models"
    stem = f"\n{_SMALL_STEM}" if settings.get("small_stem", True) else ""
    return f"{imports}\n\nbackbone = models.{backbone}()\nbackbone.fc = nn.Identity(){stem}"


def _users_backbone(part: Outside, parts: Path, arguments: str) -> str:
    """Return Python that builds a user's backbone, from its package or from the workspace's copy."""
    snapshot = Snapshot.read(parts / part.digest)
    if snapshot is None or not all(map(str.isidentifier, snapshot.manifest.attribute.split("."))):
        raise InputError(
            f"This workspace has no whole copy of the backbone {part}. Queue its study again, naming the "
            "part's file."
        )
    manifest, root = snapshot.manifest, parts / part.digest / CODE
    entry = PurePosixPath(manifest.entry)
    module = ".".join(entry.with_suffix("").parts).removesuffix(".__init__")
    if manifest.package:
        where = f"\n# It was trained with {manifest.package!r}."
    else:
        folders = [str(folder) for folder in dict.fromkeys([root, root / entry.parent])]
        where = (
            f"import sys\n\nsys.path[:0] = {folders!r}  # the workspace's copy of the code that was trained"
        )
    build = f"backbone = import_module({module!r}).{manifest.attribute}({arguments})"
    return f"from importlib import import_module\n{where}\n{build}"
