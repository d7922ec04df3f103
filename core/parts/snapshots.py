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

import os
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fsl_tui.core.errors import InputError
from fsl_tui.core.hashing import short_hash
from fsl_tui.core.parts.scanning import SourceFile, beside, editable_imports, gather, root_of
from fsl_tui.core.specs.base import Spec
from fsl_tui.core.specs.parts import InFile, Outside, PartKind

MANIFEST, CODE = "part.json", "code"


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
        root = root_of(source.path)
        files = gather(source, root, beside(source.path))
        return cls._of(files, root, source.path, kind=kind, name=named.name, attribute=named.name)

    @classmethod
    def of_entry_point(cls, kind: PartKind, point: EntryPoint) -> "Snapshot":
        """Read an installed part. Its files are hashed too, since an editable install keeps its version."""
        (root, file), top = locate(point), point.module.partition(".")[0]
        files = gather(SourceFile.read(file), root, lambda name: [root] if name == top else [])
        package = f"{point.dist.name} {point.dist.version}" if point.dist else top
        return cls._of(
            files, root, file, kind=kind, name=point.name, attribute=point.attr or "", package=package
        )

    @classmethod
    def _of(cls, files: Mapping[Path, bytes], root: Path, entry: Path, **fields: Any) -> "Snapshot":
        contents = dict(sorted((path.relative_to(root).as_posix(), data) for path, data in files.items()))
        fields |= {"files": hashes(contents), "editable": hashes(editable_imports(files, root)) or None}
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
