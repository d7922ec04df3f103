"""From a part's name in a specification to its function or class, whether it is built in or a user's."""

import sys
from dataclasses import replace
from functools import reduce
from importlib import import_module
from pathlib import Path

from fsl_tui.core.errors import InputError
from fsl_tui.core.parts.importing import PrivatePackage
from fsl_tui.core.parts.scanning import folder_above
from fsl_tui.core.parts.snapshots import CODE, Manifest, Snapshot, hashes, locate
from fsl_tui.core.parts.watching import LOADING_TIME_LIMIT, Loaded, PartError, watched
from fsl_tui.core.specs.part_names import installed
from fsl_tui.core.specs.parts import Outside, Part, PartKind, PartSettings, built_in

_CORE = Path(__file__).parents[1]

_loaded: dict[Path, Loaded] = {}  # by the snapshot's folder
_imported: dict[str, str] = {}  # the hashes that files without a copy had when they were imported


def load(
    kind: PartKind, part: Part, stored: Path | None = None, settings: PartSettings | None = None
) -> Loaded:
    """`stored` is the folder of a workspace's snapshots."""
    return replace(_load(kind, part, stored), settings=settings or ())


def _load(kind: PartKind, part: Part, stored: Path | None) -> Loaded:
    if not isinstance(part, Outside):
        return _built_in(kind, part)
    assert stored
    folder = stored / part.digest
    if (snapshot := Snapshot.read(folder)) is None:
        raise PartError(
            f"The copy of the {kind} {part} in {folder} is missing or damaged. "
            "Queue the study again, naming the part's file."
        )
    _require_editable_unchanged(snapshot.manifest)
    root, module = _installed(snapshot.manifest) if snapshot.manifest.package else (folder / CODE, None)
    if folder not in _loaded:
        _loaded[folder] = _outside(snapshot, root, module)
    return _loaded[folder]


def _built_in(kind: PartKind, name: str) -> Loaded:
    if name not in built_in(kind):
        raise PartError(f"This release of fsl-tui has no {kind} {name!r}. Upgrade it.")
    path, _, attribute = built_in(kind)[name].target.partition(":")
    module = import_module(f"fsl_tui.core.{path}")
    file = Path(str(module.__file__))
    return Loaded(kind, name, _CORE, frozenset([file]), file, getattr(module, attribute))


def _outside(snapshot: Snapshot, root: Path, module: str | None) -> Loaded:
    manifest = snapshot.manifest
    files = frozenset(root / path for path in manifest.files)
    part = Loaded(manifest.kind, str(manifest.part), root, files, root / manifest.entry)
    _forget_edited((manifest.files if module else {}) | (manifest.editable or {}))
    with watched(part, at_least=LOADING_TIME_LIMIT):
        home = import_module(module) if module else PrivatePackage(snapshot, root).entry()
    try:
        part = replace(part, value=reduce(getattr, manifest.attribute.split("."), home))
    except AttributeError:
        raise part.fault(f"isn't there: the file defines no {manifest.attribute} at its top level") from None
    if not callable(part.value):
        raise part.fault(f"must be a function or a class, and is of the type {type(part.value).__name__}")
    limit = getattr(part.value, "time_limit", 1)
    if not (isinstance(limit, int | float) and 0 < limit < 1e9):
        raise part.fault(f"has the time_limit {limit!r}. Make it a number of seconds")
    return part


def _installed(manifest: Manifest) -> tuple[Path, str]:
    """An entry point runs where it is installed, since a package may have compiled code and data."""
    installed.cache_clear()
    point, named = installed(manifest.kind).get(manifest.name), f"The {manifest.kind} {manifest.part}"
    if point is None:
        raise PartError(f"{named} is from {manifest.package}, which isn't installed where the job runs.")
    try:
        if Snapshot.of_entry_point(manifest.kind, point).manifest == manifest:
            return locate(point)[0], point.module
    except InputError as error:
        raise PartError(f"{named} can't be loaded. {error}") from None
    raise PartError(
        f"{named} is from {manifest.package}, whose code has changed since the job was queued. "
        "Queue the study again, for the code as it is now."
    )


def _require_editable_unchanged(manifest: Manifest) -> None:
    for path, digest in (manifest.editable or {}).items():
        folder = folder_above(_top(path))
        file = folder and folder / path
        if not (file and file.is_file() and hashes({path: file.read_bytes()})[path] == digest):
            raise PartError(
                f"The {manifest.kind} {manifest.part} imports {path}, which has changed since the job was "
                "queued, or isn't installed where the job runs. Queue the study again, for the code as it is."
            )


def _forget_edited(files: dict[str, str]) -> None:
    """Have packages imported again if this process imported them before they were edited."""
    if any(_imported.get(path, digest) != digest for path, digest in files.items()):
        tops = set(map(_top, files))
        for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
            del sys.modules[name]
    _imported.update(files)


def _top(path: str) -> str:
    return path.partition("/")[0].removesuffix(".py")
