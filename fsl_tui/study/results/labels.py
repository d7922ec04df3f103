"""What datasets, learners and tasks are called beside their figures.

A *label* keeps the name that users type, and adds marks. A *name* is as a paper would print it.
"""

import re
from collections import Counter
from collections.abc import Iterable

from fsl_tui.core.datasets.catalogue import CATALOGUE
from fsl_tui.core.specs.choices import CONV4, OWN_HEAD, REFERENCES, Recipe, Regime
from fsl_tui.core.specs.runs import DataName, LearnerName, Setting, Variant, with_tuning
from fsl_tui.study.results.learner_names import VERSION

GENERATED = "†"
TRANSDUCTIVE = "transductive"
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


def data_label(name: DataName) -> str:
    return str(name) + GENERATED * name.generated


def learner_label(learner: LearnerName | str, transductive: bool) -> str:
    return f"{learner} ({TRANSDUCTIVE})" if transductive else str(learner)


def task_label(setting: Setting) -> str:
    return f"{setting.n_way}-way {setting.k_shot}-shot"


def learner_names(learners: Iterable[LearnerName]) -> dict[LearnerName, str]:
    """Name each learner. A user's part loses its hash, unless two learners would then have one name."""
    short = {learner: _learner_name(learner, hashes=False) for learner in learners}
    uses = Counter(short.values())
    return {
        learner: name if uses[name] == 1 else _learner_name(learner, hashes=True)
        for learner, name in short.items()
    }


def _learner_name(learner: LearnerName, hashes: bool) -> str:
    def part(name: str) -> str:
        return _PARTS.get(name) or (name if hashes else VERSION.sub("", name))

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
    """Put the published name of each catalogue dataset into a label. Users' datasets keep their names."""
    return re.sub(r"[\w.-]+", lambda word: _DATASETS.get(word[0]) or word[0], label)


def network_name(name: str) -> str:
    """Return the printed name of a published network."""
    return _PARTS.get(name, name)
