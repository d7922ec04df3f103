"""A checkpoint's tensors under plain torch's names, and the Python that builds that module."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path, PurePosixPath

from fsl_tui.core.errors import InputError
from fsl_tui.core.parts.snapshots import CODE, Snapshot
from fsl_tui.core.specs.choices import Arch
from fsl_tui.core.specs.jobs import Network
from fsl_tui.core.specs.parts import Outside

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
RELATION_MODULE = """\
# It scores a pair: the sum of a class's support maps, then a query's map, joined along the channels.
judge = nn.Sequential(nn.Linear(method_weights["judge.0.weight"].shape[1], 8), nn.ReLU(), nn.Linear(8, 1))
relation = nn.Sequential(OrderedDict(join=block(128), refine=block(), flatten=nn.Flatten(), judge=judge))
relation.load_state_dict(method_weights)
relation.eval()"""
_SMALL_STEM = "backbone.conv1, backbone.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()"


@dataclass(frozen=True)
class Plain:
    lines: str  # they define `backbone`
    rename: Callable[[str], str] = lambda name: name.removeprefix("module.")


def has_plain_relation_module(network: Network) -> bool:
    return network.arch == Arch.RELATION and network.backbone is None


def plain_backbone(network: Network, parts: Path) -> Plain:
    """No code is run, neither torch's nor a user's."""
    backbone, settings = network.backbone, dict(network.backbone_settings or ())
    if backbone is None:
        return Plain(f"{_BLOCK}\n{_RELATION_CONV4 if network.arch == Arch.RELATION else _CONV4}")
    if isinstance(backbone, Outside):
        return Plain(_own_code(backbone, parts, f"**{settings!r}" if settings else ""))
    if backbone == "resnet12":  # torchvision has none, and ours needs nothing but torch
        source = resources.files("fsl_tui.core.networks") / "resnet12.py"
        return Plain(source.read_text(encoding="utf-8").partition("\n\n")[2] + "\n\nbackbone = ResNet12()")
    if backbone not in ("resnet18", "resnet34", "resnet50"):
        raise InputError(f"This release of fsl-tui has no backbone {backbone!r}. Upgrade it.")
    lines = [
        "from torch import nn\nfrom torchvision import models\n",
        f"backbone = models.{backbone}()\nbackbone.fc = nn.Identity()",
        *[_SMALL_STEM] * bool(settings.get("small_stem", True)),
    ]
    return Plain("\n".join(lines), _as_in_torchvision)


def _as_in_torchvision(name: str) -> str:
    name = name.replace("module.stem.0.", "conv1.").replace("module.stem.1.", "bn1.")
    return re.sub(r"^module\.blocks\.(\d)", lambda found: f"layer{int(found[1]) + 1}", name)


def _own_code(part: Outside, parts: Path, arguments: str) -> str:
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
    made = f"backbone = import_module({module!r}).{manifest.attribute}({arguments})"
    return f"from importlib import import_module\n{where}\n{made}"
