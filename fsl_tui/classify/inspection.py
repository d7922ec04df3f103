"""What a model file says of itself."""

from collections import Counter
from typing import Any

from fsl_tui.core.classifier.features import CLASSICAL, DINO, ENCODER, PIXELS, SIGLIP
from fsl_tui.core.classifier.members import Ensemble, MemberSpec
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.classifier.model_file import FORMAT
from fsl_tui.core.datasets.versions import listed_sets

_NO_WEIGHTS = "none needed: it has no trained weights"
_LICENCES = {CLASSICAL: _NO_WEIGHTS, PIXELS: _NO_WEIGHTS, DINO: "Apache 2.0", SIGLIP: "Apache 2.0"}


def facts(model: Model) -> dict[str, Any]:
    """As JSON. What a model of format 1 didn't keep is None."""
    sizes = Counter(record.label for record in model.examples.records) if model.examples else None
    specs = (
        {m.spec.name: m.spec for m in model.members.members} if isinstance(model.members, Ensemble) else {}
    )
    accuracy = model.estimate.accuracy
    return {
        "format": model.format or FORMAT,
        "versions": dict(model.written_by),
        "classes": [{"label": label, "examples": sizes and sizes[label]} for label in model.classes],
        "members": [
            {
                "name": name,
                "weight": weight,
                "size": specs[name].size if specs else None,
                "licence": _licence(name, specs.get(name)),
            }
            for name, weight in model.head.weights.items()
        ],
        "unlabelled": len(model.examples.unlabelled or ()) if model.examples else None,
        "others": len(model.examples.others or ()) if model.examples else None,
        "near_copies": _near_copies(model),
        "estimate": accuracy and accuracy.model_dump(),
    }


def _near_copies(model: Model) -> list[list[str]] | None:
    """Return the names in each set, unless the companion file that has them is absent."""
    if model.examples is None or model.examples.why_unnamed or model.bursts is None:
        return None
    records = model.examples.records
    return sorted(sorted(records[n].name for n in own) for own in listed_sets(model.bursts.numpy()))


def _licence(name: str, spec: MemberSpec | None) -> str:
    if name in _LICENCES:
        return _LICENCES[name]
    if name.startswith(ENCODER):
        return f"the terms of the dataset {name.removeprefix(ENCODER)}, on which it was trained here"
    if spec and spec.network and spec.network.repository:
        return f"as on the model card of {spec.network.repository}"
    return "that of the weights that you gave"
