"""The study file that repeats some runs, with the hashes of what they used."""

from collections.abc import Iterable
from typing import Any

from fsl_tui.core.parts.snapshots import Manifest
from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.part_names import Stored, parse_part
from fsl_tui.core.specs.pins import DATA, PARTS, WEIGHTS, Pin
from fsl_tui.core.specs.published_names import typed_as
from fsl_tui.core.specs.study import PART_FIELDS, Study
from fsl_tui.core.specs.study_files import to_toml
from fsl_tui.storage.parts import PartStore
from fsl_tui.storage.reading import RunState
from fsl_tui.study.exchange.bundles.overview import data_of
from fsl_tui.study.results import repeating
from fsl_tui.study.results.means import grouped

_IN_FILES = """\
# Put the parts' files beside this one. Without a file, the workspace's copy of the pinned code is used.
"""
_BY_HASH = """\
# A name that ends in a hash is a workspace's copy of a part, and needs --allow NAME. In another workspace,
# write FILE.py:Name in its place: the same code gets the same hash. `fsl-tui parts show NAME` prints it.
"""
_OUTSIDE = "# The study also has outside scores, which this file can't repeat.\n"
_LOCAL_NETWORK = "# The published network {} came from a folder or a file. Add its path to `published`.\n"


def study_file(runs: Iterable[RunState], parts: PartStore, name: str | None = None) -> str:
    """Outside scores are left out, since nothing here can repeat them."""
    runs = list(runs)
    pretrained = [item.key for item in runs if item.key.source]
    published = [item for item in runs if item.key.regime is Regime.PUBLISHED]
    typed = {item.run.backbone: typed_as(item.run.backbone) for item in published}
    named = [item for item in published if typed[item.run.backbone]]
    studies = repeating.studies(pretrained) + repeating.published_studies(item.key for item in named)

    hashed = {
        own for study in studies for kind, own in study.parts() if isinstance(parse_part(kind, own), Stored)
    }
    manifests = _sole_versions(hashed, parts)
    pins = (
        *(Pin(DATA, *pair) for pair in data_of([*pretrained, *(item.key for item in named)])),
        *(Pin(PARTS, own.name, own.part.digest) for own in manifests.values()),
        *(Pin(WEIGHTS, str(typed[i.run.backbone]), i.run.weights_hash) for i in named if i.run.weights_hash),
    )
    # A name that stands for two things can't be pinned to either.
    by_name = grouped(set(pins), lambda pin: (pin.kind, pin.name))
    pins = tuple(sorted(own[0] for own in by_name.values() if len(own) == 1))
    remarks = [
        *[_IN_FILES] * any(not own.package for own in manifests.values()),
        *[_OUTSIDE] * any(item.key.regime is Regime.OUTSIDE for item in runs),
        *[_BY_HASH] * bool(hashed - set(manifests)),
        *(_LOCAL_NETWORK.format(network) for network in sorted(typed) if not typed[network]),
    ]
    return "\n".join(
        [*remarks, to_toml([_by_origin(study, manifests, name=name, pins=pins) for study in studies])]
    )


def _sole_versions(hashed: set[str], parts: PartStore) -> dict[str, Manifest]:
    """Of the parts that the workspace has a copy of, and of which the runs have one version only."""
    versions = grouped(hashed, lambda name: name.rpartition("-")[0])
    sole = [names[0] for names in versions.values() if len(names) == 1]
    return {str(own.part): own for own in parts.manifests() if str(own.part) in sole}


def _by_origin(study: Study, manifests: dict[str, Manifest], **fields: Any) -> Study:
    origins = {
        name: own.name if own.package else f"{own.entry}:{own.attribute}" for name, own in manifests.items()
    }
    for field in PART_FIELDS:
        fields[field] = tuple(origins.get(name, name) for name in getattr(study, field))
    return study.model_copy(update=fields)
