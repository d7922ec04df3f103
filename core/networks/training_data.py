"""Whether a published network may have been trained on a target. If it was, its row flatters it."""

import re

from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.specs.published import PublishedNetwork
from fsl_tui.core.specs.published_names import DINOV2, REPOSITORIES, SIGLIP2

# Words in a repository's name, as timm's tags and the publishers use them.
_IMAGENET = re.compile(r"[_.-]in(1|12|21|22)k|imagenet")
_WEB_SCALE = re.compile(
    r"dinov[23]|lvd\d|siglip|webli|clip|laion|openai|datacomp|dfn|jft|_ig1b|swag|s[w]?sl_"
)
_HOLDS_IMAGENET = re.compile(r"dinov2|lvd142m")


def training_overlap(network: PublishedNetwork, target: Dataset) -> str | None:
    """One sentence, from the network's name. None where the target's images are generated here."""
    if target.provenance.generated:
        return None
    known = REPOSITORIES[network.name] if network.name in (DINOV2, SIGLIP2) else network.repository
    words, origin = (known or "").lower(), (target.provenance.origin or target.name).lower()
    imagenet, name = _IMAGENET.search(words) or _HOLDS_IMAGENET.search(words), network.name
    if imagenet and "imagenet" in origin:
        return f"{name} was trained on ImageNet, which holds the images and classes of {target.name}."
    if _WEB_SCALE.search(words):
        return f"{name} was trained on images from the web, which may include those of a public dataset."
    if imagenet and "cifar" in origin:
        return f"{name} was trained on ImageNet, which has many of the classes of {target.name}."
    if imagenet:
        return (
            f"{name} was trained on ImageNet, which may hold a target's classes if they are everyday things."
        )
    if "imagenet" in origin:
        return f"The training data of {name} is unknown here. It is often ImageNet, which holds the target."
    return f"The training data of {name} is unknown here, and may include the target."
