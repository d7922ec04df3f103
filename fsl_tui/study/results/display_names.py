"""Learners, strategies and datasets as a paper would print them."""

import re
from collections import Counter
from collections.abc import Iterable

from fsl_tui.core.datasets.catalogue import CATALOGUE
from fsl_tui.core.specs.choices import CONV4, OWN_HEAD, REFERENCES, Recipe, Regime
from fsl_tui.core.specs.runs import LearnerName, Variant, with_tuning
from fsl_tui.study.results.learner_names import VERSION

_PARTS = {
    "proto": "ProtoNet",
    "matching": "MatchingNet",
    "relation": "RelationNet",
    "classification": "Classifier",
    "r2d2": "R2D2",
    "feat": "FEAT",
    "nearest-mean": "nearest mean",
    "simpleshot": "SimpleShot",
    "finetune": "fine-tuning",
    "bd-cspn": "BD-CSPN",
    "laplacianshot": "LaplacianShot",
    "tim": "TIM",
    "alpha-tim": "α-TIM",
    "pt-map": "PT-MAP",
    **{f"resnet{depth}": f"ResNet-{depth}" for depth in (12, 18, 34, 50)},
    "pixels": "Raw pixels",
    "dinov2-small": "DINOv2-S",
    "siglip2-base": "SigLIP 2-B",
}
_STRATEGIES = {"supervised": "supervised", "uiaug": "UIAug", "uckm": "UCKM", "contrastive": "contrastive"}
_DATASETS = {entry.name: entry.provenance.origin for entry in CATALOGUE}


def learner_names(learners: Iterable[LearnerName]) -> dict[LearnerName, str]:
    """A user's part loses its hash, unless two of these would then have one name."""
    short = {learner: _learner(learner, versions=False) for learner in learners}
    uses = Counter(short.values())
    return {own: name if uses[name] == 1 else _learner(own, versions=True) for own, name in short.items()}


def _learner(learner: LearnerName, versions: bool) -> str:
    def part(name: str) -> str:
        return _PARTS.get(name) or (name if versions else VERSION.sub("", name))

    published = learner.method in REFERENCES
    name = part(learner.backbone if published else learner.method)
    name = learner.backbone if learner.method == Regime.OUTSIDE else name
    name += "" if learner.head == OWN_HEAD else f" + {part(learner.head)}"
    name += "" if published or learner.backbone == CONV4 else f" ({part(learner.backbone)})"
    return with_tuning(f"{name} ", learner.tuning).rstrip()


def strategy_name(variant: Variant | str) -> str:
    strategy, space, options = str(variant).partition(" ")
    return _STRATEGIES.get(strategy, strategy) + space + options


def recipe_name(recipe: str) -> str:
    return "IDA" if recipe == Recipe.PAPER else f"IDA ({recipe})"


def dataset_name(label: str) -> str:
    """Of a dataset or a pool, with any marks and words around it. A user's own datasets keep their names."""
    return re.sub(r"[\w.-]+", lambda word: _DATASETS.get(word[0]) or word[0], label)


def network_name(name: str) -> str:
    """Of a published network."""
    return _PARTS.get(name, name)
