"""The learners of a study: each choice of parts, under each combination of `--set` that reaches it."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.core.parts.settings import settings_of
from fsl_tui.core.parts.snapshots import Snapshot
from fsl_tui.core.specs.choices import OWN_HEAD
from fsl_tui.core.specs.jobs import Network, Reading
from fsl_tui.core.specs.parts import BLOCKS, BuiltIn, Part, PartKind, PartSettings
from fsl_tui.core.specs.revised import for_spec
from fsl_tui.core.specs.runs import LearnerName, Setting, with_tuning
from fsl_tui.core.specs.study import Study
from fsl_tui.core.specs.tuning import Tuning, as_text, combinations, general
from fsl_tui.storage.parts import as_part

Found = Mapping[tuple[PartKind, str], BuiltIn | Snapshot]  # by what was typed


@dataclass(frozen=True)
class Chosen:
    """A part with its own settings."""

    part: Part
    settings: PartSettings | None = None

    @property
    def tuning(self) -> list[str]:
        name = self.part if isinstance(self.part, str) else self.part.name
        return [f"{name}.{key}={as_text(value)}" for key, value in self.settings or ()]

    def spec_settings(self, shot: int) -> PartSettings | None:
        return for_spec(self.part, self.settings, shot)

    def __str__(self) -> str:
        return with_tuning(str(self.part), ",".join(self.tuning))


@dataclass(frozen=True)
class Lineup:
    method: Chosen
    backbone: Chosen
    head: Chosen
    tuning: Tuning  # its imbalance belongs to the setting, and is no part of the learner's name

    @cached_property
    def name(self) -> LearnerName:
        own = self.tuning.without("imbalance").changes()
        words = [f"{key}={as_text(value)}" for key, value in own.items()]
        words += [word for chosen in (self.method, self.backbone, self.head) for word in chosen.tuning]
        return LearnerName(
            str(self.method.part), str(self.head.part), str(self.backbone.part), ",".join(words)
        )

    @property
    def reading(self) -> Reading | None:
        own = Reading(blocks=self.tuning.blocks, batchnorm=self.tuning.batchnorm)
        return None if own == Reading() else own

    def network(self, seed: int, setting: Setting) -> Network:
        of_method = self.method.spec_settings(self.tuning.train_shot or setting.k_shot)
        return Network.of(self.method.part, self.backbone.part, seed, setting.image_size).model_copy(
            update={"method_settings": of_method, "backbone_settings": self.backbone.settings}
        )


def lineups(study: Study, found: Found) -> list[Lineup]:
    _check_names(study, found)
    every = []
    for sets in combinations(study.sets):
        choices = (
            _chosen(study, kind, found, sets) for kind in (PartKind.METHOD, PartKind.BACKBONE, PartKind.HEAD)
        )
        for method, backbone, head in itertools.product(*choices):
            tuning = general(sets).without("blocks") if head.part == OWN_HEAD else general(sets)
            if study.has_sources and isinstance(backbone.part, str) and max(tuning.blocks or [0]) > BLOCKS:
                raise InputError(
                    f"--set blocks={sets['blocks']} is impossible: {backbone.part} has {BLOCKS} blocks. "
                    f"Use numbers from 1 to {BLOCKS}."
                )
            every.append(Lineup(method, backbone, head, tuning))
    return list(dict.fromkeys(every))


def recipes(study: Study, found: Found) -> list[Chosen | None]:
    """None is the frozen run."""
    each = (_chosen(study, PartKind.ADAPTATION, found, sets) for sets in combinations(study.sets))
    return [None, *dict.fromkeys(itertools.chain(*each))] if study.ida else [None]


def _chosen(study: Study, kind: PartKind, found: Found, sets: Mapping[str, str]) -> Sequence[Chosen]:
    def with_settings(part: BuiltIn | Snapshot) -> Chosen:
        pairs = ((*key.rpartition("."), value) for key, value in sets.items())
        typed = {key: value for name, _, key, value in pairs if name == _name(part)}
        return Chosen(as_part(part), settings_of(part, typed))

    return [with_settings(found[named]) for named in study.parts() if named[0] is kind]


def _check_names(study: Study, found: Found) -> None:
    names = [_name(found[named]) for named in study.parts()]
    for key in combinations(study.sets)[0]:
        name = key.rpartition(".")[0]
        if name and name not in names:
            raise InputError(
                f"--set {key} is for a part named {name}, and the study has none.{suggestion(name, names)} "
                f"Its parts are {', '.join(dict.fromkeys(names))}."
            )


def _name(part: BuiltIn | Snapshot) -> str:
    return part.name if isinstance(part, BuiltIn) else part.manifest.name
