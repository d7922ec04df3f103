"""A model of how long a job's steps take, in seconds on a reference core: one of an AMD EPYC (Zen 3).

planning/estimate.py scales these figures to the user's machine.
"""

from fsl_tui.core.datasets.dataset import DatasetInfo
from fsl_tui.core.datasets.splits import episode_classes
from fsl_tui.core.specs.choices import CONV4, Arch
from fsl_tui.core.specs.jobs import Network, TargetEpisodes
from fsl_tui.core.specs.parts import Outside, Part, PartKind, built_in

# For images of 40 x 40. A pair is a query and a class, which RelationNet's head compares.
_TRAIN_IMAGE, _TRAIN_PAIR, _UPDATE = 1.7e-3, 1.2e-4, 6e-3
_EMBED_IMAGE, _COMPARE_PAIR = 5.8e-4, 2.0e-5
JOB, DINO_IMAGE = 0.05, 1.5e-2
# The planner runs no user's code, so it guesses: a plain Conv-4, and a head of a few operations.
_OUTSIDE_BACKBONE, _OUTSIDE_HEAD = 1.1, 1e-3


def update(network: Network, images: int, pairs: int) -> float:
    """Return the seconds for one training update."""
    return _UPDATE + _scaled(network, images * _TRAIN_IMAGE, pairs * _TRAIN_PAIR)


def prediction(network: Network, images: int, pairs: int) -> float:
    """Return the seconds for a forward pass."""
    return _scaled(network, images * _EMBED_IMAGE, pairs * _COMPARE_PAIR)


def scoring(network: Network, episodes: TargetEpisodes, target: DatasetInfo, once: bool = True) -> float:
    """Return the seconds for all these episodes. With `once`, no image is embedded a second time."""
    images = episodes.count * episodes.way * (episodes.shot + episodes.queries)
    if once:
        images = min(images, sum(target.class_sizes[number] for number in episode_classes(target, episodes)))
    return prediction(network, images, episodes.count * episodes.way**2 * episodes.queries)


def head(name: Part | None) -> float:
    """Return the seconds that a head takes for one episode."""
    if name is None:
        return 0.0
    return _OUTSIDE_HEAD if isinstance(name, Outside) else built_in(PartKind.HEAD)[name].cost


def _scaled(network: Network, encoder: float, relation_head: float) -> float:
    """Scale Conv-4's seconds to this network's backbone and image size."""
    backbone = network.backbone or CONV4
    encoder *= (
        _OUTSIDE_BACKBONE if isinstance(backbone, Outside) else built_in(PartKind.BACKBONE)[backbone].cost
    )
    return (encoder + relation_head * (network.arch == Arch.RELATION)) * (network.image_size / 40) ** 2
