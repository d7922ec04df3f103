"""Copy a part's code under a hash of it. Jobs run this copy, whatever happens to the original.

The hash covers:

- the part's kind and name, and its file's name and every byte;
- each `.py` file beside or below it that it imports in an `import` statement, directly or not;
- if its folder has an `__init__.py`, the same for its whole package and for the files beside the package;
- the data files that it lists, as in `PART_FILES = ["weights.pt", "config/*.json"]`;
- the modules that it imports from editable installs and `PYTHONPATH`. They aren't copied, so a job fails if
  they have changed since it was queued.

The folder's name, released packages, downloads and files that are read by their full path aren't part of it.

A listed file is opened relative to `__file__`. A job runs in an empty folder, so a part that needs an
unlisted file, or imports a neighbour through `importlib`, fails and says why. A part may have up to 2,000
files and 200 MB.

The hash of a part in an installed package covers the package's version, its module, and the modules of that
package that it imports. It runs where it is installed, and a job fails if the code has changed since it was
queued.
"""

import ast
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.machinery import PathFinder
from importlib.metadata import EntryPoint
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.core.hashing import short_hash
from fsl_tui.core.specs.base import Spec
from fsl_tui.core.specs.parts import InFile, Outside, PartKind

MANIFEST, CODE = "part.json", "code"
DATA_FILES = "PART_FILES"
MOST_FILES, MOST_BYTES = 2000, 200_000_000


class PartManifest(Spec):
    """All that a part's hash covers."""

    kind: PartKind
    name: str
    entry: str  # the file that defines it
    attribute: str
    files: dict[str, str]  # SHA-256, by path
    package: str | None = None  # with its version, if the part is an entry point
    editable: dict[str, str] | None = None  # SHA-256 of the modules that it imports from outside its copy

    @property
    def part(self) -> Outside:
        return Outside(name=self.name, digest=short_hash(self.to_json()))


@dataclass(frozen=True)
class Snapshot:
    """A part's files, as they were at one moment."""

    manifest: PartManifest
    contents: Mapping[str, bytes]  # by path

    @classmethod
    def of_file(cls, kind: PartKind, named: InFile) -> "Snapshot":
        """Read the part that was typed as FILE.py:Name."""
        typed = Path(os.path.expanduser(named.path))  # noqa: PTH111 (Path's raises on an unknown ~user)
        source = SourceFile.read(typed)
        source.require(named.name)
        source = SourceFile(typed.resolve(), source.content, source.tree)
        # Imports start in the file's folder or, if that is in a package, in the folder above that.
        root = next(folder for folder in source.path.parents if not (folder / "__init__.py").is_file())
        files = _gather(source, root, partial(_folders_near, source.path, root))
        return cls._of(files, root, source.path, kind=kind, name=named.name, attribute=named.name)

    @classmethod
    def of_entry_point(cls, kind: PartKind, point: EntryPoint) -> "Snapshot":
        """Read an installed part. Its files are hashed too, since an editable install keeps its version."""
        (root, file), top = locate(point), point.module.partition(".")[0]
        files = _gather(SourceFile.read(file), root, lambda name: [root] if name == top else [])
        package = f"{point.dist.name} {point.dist.version}" if point.dist else top
        return cls._of(
            files, root, file, kind=kind, name=point.name, attribute=point.attr or "", package=package
        )

    @classmethod
    def _of(cls, files: Mapping[Path, bytes], root: Path, entry: Path, **fields: Any) -> "Snapshot":
        contents = dict(sorted((path.relative_to(root).as_posix(), data) for path, data in files.items()))
        fields |= {"files": hashes(contents), "editable": hashes(_editable_imports(files, root)) or None}
        return cls(PartManifest(entry=entry.relative_to(root).as_posix(), **fields), contents)

    def as_in(self, part: object) -> "Snapshot":
        """Drop the editable modules from the hash if that gives `part`, as in models of format 2."""
        narrower = self.manifest.model_copy(update={"editable": None})
        return Snapshot(narrower, self.contents) if narrower.part == part else self

    @classmethod
    def read(cls, folder: Path) -> "Snapshot | None":
        """Return the snapshot in a folder, or None unless its hash is the folder's name."""
        try:
            manifest = PartManifest.model_validate_json((folder / MANIFEST).read_bytes())
            if manifest.part.digest != folder.name or not all(map(_is_below, manifest.files)):
                return None
            contents = {path: (folder / CODE / path).read_bytes() for path in manifest.files}
        except (OSError, ValueError):
            return None
        return cls(manifest, contents) if hashes(contents) == manifest.files else None

    def write(self, stored: Path) -> None:
        """Write it into a folder below `stored`. A copy that was cut off fails `read`, and is replaced."""
        folder = stored / self.manifest.part.digest
        if Snapshot.read(folder) is None:
            files = {f"{CODE}/{path}": data for path, data in self.contents.items()}
            for path, content in (files | {MANIFEST: self.manifest.to_json().encode()}).items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(content)


def locate(point: EntryPoint) -> tuple[Path, Path]:
    """Return the folder above an entry point's package, and its module's file, without importing it."""
    top, *rest = point.module.split(".")
    spec = find_spec(top)
    paths = [Path(spec.origin)] if spec and spec.origin and not rest else []
    for folder in (spec and spec.submodule_search_locations) or ():
        paths += [Path(folder, *rest, "__init__.py"), Path(folder, *rest).with_suffix(".py")]
    for path in paths:
        if path.suffix == ".py" and path.is_file():
            return path.parents[len(rest) + (path.stem == "__init__")], path
    raise InputError(
        f"The entry point {point.name} names the module {point.module}, which has no Python file. "
        "Install its package again."
    )


def hashes(contents: Mapping[str, bytes]) -> dict[str, str]:
    return {path: short_hash(data, length=64) for path, data in sorted(contents.items())}


def _is_below(path: str) -> bool:
    return not Path(path).anchor and ".." not in Path(path).parts


# Finding the files that belong to a part, without running it


@dataclass(frozen=True)
class SourceFile:
    """A parsed Python file."""

    path: Path
    content: bytes
    tree: ast.Module

    @classmethod
    def read(cls, path: Path) -> "SourceFile":
        content = _read(path)
        try:
            return cls(path, content, ast.parse(content))
        except (SyntaxError, ValueError) as error:
            line = f", line {number}" if (number := getattr(error, "lineno", None)) else ""
            raise InputError(f"{path}{line} isn't valid Python: {error.args[0]}.") from None

    def require(self, name: str) -> None:
        """Raise InputError unless the file binds this name somewhere. Loading it later is the exact test."""
        bound = set()
        for node in ast.walk(self.tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.alias):
                bound.add(getattr(node, "asname", None) or node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                bound.add(node.id)
        if not bound & {name, "*", "__getattr__"}:
            names = [node.name for node in self.tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
            listed = f" It defines {', '.join(names)}." if names else ""
            raise InputError(f"{self.path} has no {name}.{suggestion(name, names) or listed}")

    def imports(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each module that the file may import, as its number of leading dots and its other names."""
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                yield from ((0, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                package = node.module.split(".") if node.module else []
                yield from ((node.level, [*package, alias.name]) for alias in node.names)

    def data_files(self) -> Iterator[Path]:
        """Yield the files that match the patterns in PART_FILES."""
        for node in self.tree.body:
            targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
            if isinstance(node, ast.Assign | ast.AnnAssign) and getattr(targets[0], "id", "") == DATA_FILES:
                yield from self._matching(node.value, f"{self.path}, line {node.lineno}: {DATA_FILES}")

    def _matching(self, patterns: ast.expr | None, where: str) -> Iterator[Path]:
        items = patterns.elts if isinstance(patterns, ast.List | ast.Tuple) else [None]
        for item in items:
            if not (isinstance(item, ast.Constant) and isinstance(item.value, str) and item.value):
                raise InputError(f'{where} must be a plain list of names, such as ["weights.pt", "*.json"].')
            if not _is_below(item.value):
                raise InputError(f"{where} names {item.value}, which isn't in or below this file's folder.")
            matches = sorted(path for path in self.path.parent.glob(item.value) if path.is_file())
            if not matches:
                raise InputError(f"{where} names {item.value}, and there is no such file.")
            yield from matches


def _gather(entry: SourceFile, root: Path, folders: Callable[[str], Iterable[Path]]) -> dict[Path, bytes]:
    """Return the contents of a file, of every file that it imports however indirectly, and of their data.

    `folders` gives the places to look for a top-level name. What isn't there is an installed package.
    """
    packages = _module_files(root, entry.path.parent.relative_to(root).parts)
    contents, waiting = {entry.path: entry.content}, [entry]

    def add(paths: Iterable[Path], is_code: bool) -> None:
        for path in paths:
            if path not in contents:
                waiting.extend([SourceFile.read(path)] if is_code else [])
                contents[path] = waiting[-1].content if is_code else _read(path)
            if len(contents) > MOST_FILES or sum(map(len, contents.values())) > MOST_BYTES:
                raise InputError(_too_large(entry.path))

    add(packages, is_code=True)
    while waiting:
        source = waiting.pop()
        for dots, names in source.imports():
            starts = source.path.parents[dots - 1 : dots] if dots else folders(names[0])
            chains = (list(_module_files(start, names)) for start in starts if start.is_relative_to(root))
            add(next(filter(None, chains), []), is_code=True)
        add(source.data_files(), is_code=False)
    return contents


def _folders_near(file: Path, root: Path, name: str) -> list[Path]:
    """Return the folders near a file in which to look for a top-level name.

    As for a script, a module in the root hides an installed one. A mere folder, such as wandb/, doesn't.
    """
    if name not in sys.builtin_module_names and (any(_module_files(root, [name])) or not is_installed(name)):
        return [root, file.parent]
    return []


def _editable_imports(files: Collection[Path], root: Path) -> dict[str, bytes]:
    """Return the code that a part's files import from editable installs and PYTHONPATH, however indirectly.

    It stays where it is, and is keyed by its path from the top of its package.
    """
    copied = {path.relative_to(root).parts[0].removesuffix(".py") for path in files} | {"fsl_tui"}
    code = (SourceFile.read(path) for path in files if path.suffix == ".py")
    waiting: list[tuple[Path | None, SourceFile]] = [(None, source) for source in code]
    contents: dict[str, bytes] = {}
    while waiting:
        base, source = waiting.pop()
        for dots, names in source.imports():
            top = base if dots else None if names[0] in copied else folder_above(names[0])
            if top is None or {"site-packages", "dist-packages"} & set(top.parts):
                continue
            for path in _module_files(source.path.parents[dots - 1] if dots else top, names):
                if path.is_relative_to(top) and (key := path.relative_to(top).as_posix()) not in contents:
                    waiting.append((top, SourceFile.read(path)))
                    contents[key] = waiting[-1][1].content
    return contents


def folder_above(name: str) -> Path | None:
    """Return the folder from which a top-level module would be imported, without importing it."""
    try:
        spec = None if name in sys.stdlib_module_names else find_spec(name)
    except ValueError:  # such as __main__
        return None
    places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
    return next((Path(place).parent for place in places if place), None)


def is_installed(name: str) -> bool:
    """Return whether a worker could import this module. Its import path never holds the current folder."""
    spec = PathFinder.find_spec(name, [entry for entry in sys.path if Path(entry).absolute() != Path.cwd()])
    return spec is not None and spec.origin is not None


def _module_files(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    """Yield the files that run when a.b.c is imported from this folder."""
    for name in names:
        if (package := folder / name / "__init__.py").is_file():
            yield package
        elif (module := folder / f"{name}.py").is_file():
            yield module
            return
        folder /= name


def _read(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise InputError(f"There is no file {path}.")
        if path.stat().st_size > MOST_BYTES:
            raise InputError(_too_large(path))
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None


def _too_large(path: Path) -> str:
    return (
        f"{path} makes the part too large to copy: the limits are {MOST_FILES:,} files and "
        f"{MOST_BYTES // 10**6} MB. Install large code as a package, and read large files by their full path."
    )
