"""Load the function or class that a specification names, whether it is built in or a user's."""

import builtins
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from fsl_tui.core.errors import InputError
from fsl_tui.core.parts.snapshots import (
    CODE,
    PartManifest,
    Snapshot,
    folder_above,
    hashes,
    is_installed,
    locate,
)
from fsl_tui.core.parts.watching import LOADING_TIME_LIMIT, LoadedPart, PartError, watched
from fsl_tui.core.specs.parts import Outside, Part, PartKind, PartSettings, built_in, installed

_CORE = Path(__file__).parents[1]

_loaded: dict[Path, LoadedPart] = {}  # by the snapshot's folder
_imported: dict[str, str] = {}  # the hashes that files without a copy had when they were imported


def load(
    kind: PartKind, part: Part, stored: Path | None = None, settings: PartSettings | None = None
) -> LoadedPart:
    """Return a part, ready to call with its settings. `stored` is the folder of a workspace's snapshots."""
    loaded = _outside(kind, part, stored) if isinstance(part, Outside) else _built_in(kind, part)
    return replace(loaded, settings=settings or ())


def _built_in(kind: PartKind, name: str) -> LoadedPart:
    if name not in built_in(kind):
        raise PartError(f"This release of fsl-tui has no {kind} {name!r}. Upgrade it.")
    path, _, attribute = built_in(kind)[name].target.partition(":")
    module = import_module(f"fsl_tui.core.{path}")
    file = Path(str(module.__file__))
    return LoadedPart(kind, name, _CORE, frozenset([file]), file, getattr(module, attribute))


def _outside(kind: PartKind, part: Outside, stored: Path | None) -> LoadedPart:
    assert stored
    folder = stored / part.digest
    if (snapshot := Snapshot.read(folder)) is None:
        raise PartError(
            f"The copy of the {kind} {part} in {folder} is missing or damaged. "
            "Queue the study again, naming the part's file."
        )
    manifest = snapshot.manifest
    _require_editable_unchanged(manifest)
    root, module = _locate_installed(manifest) if manifest.package else (folder / CODE, None)
    if folder not in _loaded:
        _loaded[folder] = _import_outside(snapshot, root, module)
    return _loaded[folder]


def _import_outside(snapshot: Snapshot, root: Path, module: str | None) -> LoadedPart:
    """Run a user's code: the installed `module` if there is one, and otherwise the snapshot."""
    manifest = snapshot.manifest
    files = frozenset(root / path for path in manifest.files)
    part = LoadedPart(manifest.kind, str(manifest.part), root, files, root / manifest.entry)
    _forget_edited((manifest.files if module else {}) | (manifest.editable or {}))
    with watched(part, at_least=LOADING_TIME_LIMIT):
        home = import_module(module) if module else _PrivatePackage(snapshot, root).entry()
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


def _locate_installed(manifest: PartManifest) -> tuple[Path, str]:
    """Return the root folder and the module of an entry point, if its code is unchanged.

    It runs where it is installed, and not from a copy, since a package may have compiled code and data.
    """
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


def _require_editable_unchanged(manifest: PartManifest) -> None:
    for path, digest in (manifest.editable or {}).items():
        folder = folder_above(_top_package(path))
        file = folder and folder / path
        if not (file and file.is_file() and hashes({path: file.read_bytes()})[path] == digest):
            raise PartError(
                f"The {manifest.kind} {manifest.part} imports {path}, which has changed since the job was "
                "queued, or isn't installed where the job runs. Queue the study again, for the code as it is."
            )


def _forget_edited(files: dict[str, str]) -> None:
    """Drop packages from `sys.modules` if their files were edited since this process imported them."""
    if any(_imported.get(path, digest) != digest for path, digest in files.items()):
        tops = set(map(_top_package, files))
        for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
            del sys.modules[name]
    _imported.update(files)


def _top_package(path: str) -> str:
    return path.partition("/")[0].removesuffix(".py")


class _PrivatePackage(MetaPathFinder, Loader):
    """Imports a snapshot's modules as a separate package.

    A worker serves many parts, each of which may have a `utils.py`, and two may be versions of one file. So a
    snapshot never goes on `sys.path`. Its modules get an `import` that looks among its files first.
    """

    def __init__(self, snapshot: Snapshot, root: Path) -> None:
        self._snapshot, self._root = snapshot, root
        self._name = f"_part_{snapshot.manifest.part.digest}_{len(sys.meta_path)}"
        self._files = {self._module(path): path for path in snapshot.contents if path.lower().endswith(".py")}
        folders = {folder for path in self._files.values() for folder in PurePosixPath(path).parents}
        self._packages = {self._module(f"{folder}/__init__.py") for folder in folders}
        self._builtins = vars(builtins) | {"__import__": self._import}

    def entry(self) -> ModuleType:
        """Import and return the module that defines the part."""
        sys.meta_path.insert(0, self)
        return import_module(self._module(self._snapshot.manifest.entry))

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        if not self._has(fullname):
            return None
        file = self._files.get(fullname)
        origin = str(self._root / file) if file else None
        spec = ModuleSpec(fullname, self, origin=origin, is_package=fullname in self._packages)
        spec.has_location = file is not None
        return spec

    def exec_module(self, module: ModuleType) -> None:
        """Run the bytes that were checked against the hash, and never a cached compilation."""
        if file := self._files.get(module.__name__):
            code = compile(self._snapshot.contents[file], self._root / file, "exec", dont_inherit=True)
            vars(module)["__builtins__"] = self._builtins
            exec(code, vars(module))

    def _has(self, name: str) -> bool:
        return name in self._files or name in self._packages

    def _module(self, path: str) -> str:
        names = PurePosixPath(path).with_suffix("").parts
        return ".".join([self._name, *(name.replace(".", "_") for name in names if name != "__init__")])

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        """Replace `__import__`. It searches in the same order as when the snapshot was made."""
        top, entry = name.partition(".")[0], self._module(self._snapshot.manifest.entry)
        for package in (self._name, entry.rpartition(".")[0]) if level == 0 else ():
            local = f"{package}.{top}"
            if self._has(local) and (package == self._name or not is_installed(top)):
                module = builtins.__import__(f"{package}.{name}", fromlist=fromlist or ())
                return module if fromlist else sys.modules[local]
        return builtins.__import__(name, globals, locals, fromlist or (), level)
