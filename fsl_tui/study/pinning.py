"""Write the study file that repeats some runs, pinned to the hashes of their data, parts and weights."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from fsl_tui.core.parts.snapshots import PartManifest
from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.parts import Stored, parse_part
from fsl_tui.core.specs.published import typed_as
from fsl_tui.core.specs.study import DATA, PART_FIELDS, PARTS, WEIGHTS, Pin, Study
from fsl_tui.core.specs.study_files import to_toml
from fsl_tui.storage.db.datasets import used_by
from fsl_tui.storage.db.reading import RunState
from fsl_tui.storage.parts import PartStore
from fsl_tui.study.results import follow_up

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
    """Return the TOML that repeats these runs. Outside scores can't be repeated, and are left out."""
    runs = list(runs)
    pretrained = [item.key for item in runs if item.key.source]
    published = [item for item in runs if item.key.regime is Regime.PUBLISHED]
    typed_names = {item.run.backbone: typed_as(item.run.backbone) for item in published}
    repeatable = [item for item in published if typed_names[item.run.backbone]]
    studies = follow_up.studies(pretrained) + follow_up.published_studies(item.key for item in repeatable)

    stored_parts = {
        part
        for study in studies
        for kind, part in study.parts()
        if isinstance(parse_part(kind, part), Stored)
    }
    manifests = _unambiguous_manifests(stored_parts, parts)
    pins = {Pin(DATA, *dataset) for dataset in used_by([*pretrained, *(item.key for item in repeatable)])}
    pins |= {Pin(PARTS, manifest.name, manifest.part.digest) for manifest in manifests.values()}
    for item in repeatable:
        if item.run.weights_hash:
            pins.add(Pin(WEIGHTS, str(typed_names[item.run.backbone]), item.run.weights_hash))
    # A name that stands for two things can't be pinned to either.
    uses = Counter((pin.kind, pin.name) for pin in pins)
    unique_pins = tuple(sorted(pin for pin in pins if uses[pin.kind, pin.name] == 1))

    remarks = [
        *[_IN_FILES] * any(not manifest.package for manifest in manifests.values()),
        *[_OUTSIDE] * any(item.key.regime is Regime.OUTSIDE for item in runs),
        *[_BY_HASH] * bool(stored_parts - set(manifests)),
        *(_LOCAL_NETWORK.format(network) for network in sorted(typed_names) if not typed_names[network]),
    ]
    pinned = [_with_original_names(study, manifests, name=name, pins=unique_pins) for study in studies]
    return "\n".join([*remarks, to_toml(pinned)])


def _unambiguous_manifests(stored_parts: set[str], parts: PartStore) -> dict[str, PartManifest]:
    """Return the manifests of the parts that are in the workspace, and that the runs use in one version."""
    versions = Counter(part.rpartition("-")[0] for part in stored_parts)
    single = {part for part in stored_parts if versions[part.rpartition("-")[0]] == 1}
    return {str(manifest.part): manifest for manifest in parts.manifests() if str(manifest.part) in single}


def _with_original_names(study: Study, manifests: dict[str, PartManifest], **fields: Any) -> Study:
    """Return the study with `fields`, and with its parts named by entry point or file, and not by hash."""
    origins = {
        name: manifest.name if manifest.package else f"{manifest.entry}:{manifest.attribute}"
        for name, manifest in manifests.items()
    }
    for field in PART_FIELDS:
        fields[field] = tuple(origins.get(name, name) for name in getattr(study, field))
    return study.model_copy(update=fields)
