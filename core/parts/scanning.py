"""Read a part's source without running it: what it defines, and which files near it belong to it."""

import ast
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from fsl_tui.core.errors import InputError, suggestion

DATA_FILES = "PART_FILES"
MOST_FILES, MOST_BYTES = 2000, 200_000_000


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
            if Path(item.value).anchor or ".." in Path(item.value).parts:
                raise InputError(
                    f"{where} names {item.value}. Name only files in or below this file's folder."
                )
            matches = sorted(path for path in self.path.parent.glob(item.value) if path.is_file())
            if not matches:
                raise InputError(f"{where} names {item.value}, and there is no such file.")
            yield from matches


def root_of(file: Path) -> Path:
    """Return where a file's imports start: its folder or, if that is in a package, the folder above that."""
    return next(folder for folder in file.parents if not (folder / "__init__.py").is_file())


def gather(entry: SourceFile, root: Path, folders: Callable[[str], Iterable[Path]]) -> dict[Path, bytes]:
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


def beside(file: Path) -> Callable[[str], Iterator[Path]]:
    """Return the `folders` for `gather` that find the modules near a file.

    As for a script, a module in the root hides an installed one. A mere folder, such as wandb/, doesn't.
    """
    root = root_of(file)

    def folders(name: str) -> Iterator[Path]:
        if name in sys.builtin_module_names:
            return
        is_module = next(_module_files(root, [name]), None) is not None
        if is_module or not is_installed(name):
            yield from dict.fromkeys([root, file.parent])

    return folders


def editable_imports(files: Collection[Path], root: Path) -> dict[str, bytes]:
    """Return the code that a part's files import from editable installs and PYTHONPATH, however indirectly.

    It stays where it is, and is keyed by its path from the top of its package.
    """
    copied = {path.relative_to(root).parts[0].removesuffix(".py") for path in files} | {"fsl_tui"}
    waiting: list[tuple[Path | None, SourceFile]] = [
        (None, SourceFile.read(p)) for p in files if p.suffix == ".py"
    ]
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
