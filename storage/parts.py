"""A workspace's copies of users' parts, and the record of which parts this user has allowed to run.

That record is kept outside the workspace, since a workspace may have come from someone else.
"""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock

from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.core.parts.snapshots import MANIFEST, PartManifest, Snapshot
from fsl_tui.core.specs.parts import (
    BUILT_IN,
    BuiltIn,
    InFile,
    Outside,
    Part,
    PartKind,
    Stored,
    installed,
    parse_part,
)
from fsl_tui.core.specs.study import Study
from fsl_tui.storage.workspace import Files


@dataclass(frozen=True)
class PartListing:
    kind: PartKind
    name: str  # as it is typed
    origin: str
    about: str


class PartStore:
    """Finds the parts that a workspace can use: built in, installed, in a file, or copied there earlier."""

    def __init__(self, files: Files) -> None:
        self._folder = files.parts

    def listing(self) -> list[PartListing]:
        """Return the parts that `fsl-tui parts` lists, without running their code."""
        rows = [
            PartListing(part.kind, part.name, "built in", part.about + ", transductive" * part.transductive)
            for part in BUILT_IN
        ]
        for kind in PartKind:
            for name, point in installed(kind).items():
                package = point.dist.name if point.dist else "?"
                rows.append(PartListing(kind, name, "installed", f"{point.value}, from {package}"))
        for manifest in self.manifests():
            state = "queued here" + ", not allowed" * bool(why_not_allowed(manifest.part))
            copied = time.localtime((self._folder / manifest.part.digest).stat().st_mtime)
            about = f"{manifest.package or manifest.entry}:{manifest.attribute}"
            about += time.strftime(", copied on %Y-%m-%d at %H:%M", copied)
            rows.append(PartListing(manifest.kind, str(manifest.part), state, about))
        return sorted(rows, key=lambda row: list(PartKind).index(row.kind))

    def allow(self, name: str) -> None:
        """Let jobs run the stored part that has this name, such as Net-1a2b3c4d."""
        allow(self.stored(name).manifest.part)

    def require_allowed(self, study: Study) -> None:
        """Refuse a study with a part that isn't allowed. It is for studies that are rebuilt from runs."""
        for kind, typed in study.parts():
            part = self.find(kind, typed)
            if isinstance(part, Snapshot) and (reason := why_not_allowed(part.manifest.part)):
                raise InputError(reason)

    def find(self, kind: PartKind, typed: str) -> BuiltIn | Snapshot:
        """Return the part that a typed name refers to. This runs no code and changes nothing."""
        match named := parse_part(kind, typed):
            case BuiltIn():
                return named
            case InFile():
                return Snapshot.of_file(kind, named)
            case Stored():
                part = self.stored(typed)
                if part.manifest.kind is not kind:
                    raise InputError(f"{typed} is a {part.manifest.kind}, not a {kind}.")
                return part
        return Snapshot.of_entry_point(kind, named)  # its class is importlib_metadata's if Dask is imported

    def stored(self, name: str) -> Snapshot:
        """Return the workspace's copy that has this name, such as Net-1a2b3c4d."""
        known = {str(manifest.part): manifest.part for manifest in self.manifests()}
        if name not in known:
            raise InputError(
                f"This workspace has no copy of a part {name}.{suggestion(name, known)} "
                "`fsl-tui parts` lists its copies. Name any other part as FILE.py:Name."
            )
        if snapshot := Snapshot.read(self._folder / known[name].digest):
            return snapshot
        raise InputError(f"The copy of {name} is damaged. Queue its study again, naming the part's file.")

    def keep(self, snapshots: Iterable[Snapshot]) -> None:
        """Copy parts that the user has named, and allow them to run."""
        for snapshot in snapshots:
            with FileLock(self._folder.with_suffix(".lock")):
                snapshot.write(self._folder)
            allow(snapshot.manifest.part)

    def why_new(self, snapshot: Snapshot) -> str | None:
        """Return a note on what changed, if a part of this name was queued here with other code."""
        new = snapshot.manifest
        identity = new.kind, new.name, new.entry
        earlier = [old for old in self.manifests() if (old.kind, old.name, old.entry) == identity]
        if new in earlier or not earlier:
            return None
        old = earlier[-1]
        before, after = (manifest.files | (manifest.editable or {}) for manifest in (old, new))
        changed = sorted({path for path, _ in before.items() ^ after.items()}) or [str(new.package)]
        again = ", and is pre-trained again" if new.kind in (PartKind.BACKBONE, PartKind.METHOD) else ""
        return (
            f"{', '.join(changed)} changed since {old.part} was queued, so {new.name} is now the "
            f"{new.kind} {new.part}{again}. The earlier results keep their name."
        )

    def damaged(self) -> list[str]:
        """Return the names of the copies that no longer match their hashes."""
        parts = (manifest.part for manifest in self.manifests())
        return [str(part) for part in parts if not Snapshot.read(self._folder / part.digest)]

    def manifests(self) -> Iterator[PartManifest]:
        """Yield the manifest of each copy, the oldest first."""
        for path in sorted(self._folder.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime_ns):
            try:
                yield PartManifest.model_validate_json(path.read_bytes())
            except (OSError, ValueError):
                continue  # a job that needs it says so


def as_part(part: BuiltIn | Snapshot) -> Part:
    """Return the part as a specification names it."""
    return part.name if isinstance(part, BuiltIn) else part.manifest.part


def allow(part: Outside) -> None:
    """Record that this user lets the part's code run."""
    mark = _mark(part)
    try:
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    except OSError as error:
        raise InputError(
            f"Can't note in {mark.parent} that you allow {part}: {error.strerror}. "
            "Set XDG_STATE_HOME to a folder that you can write to."
        ) from None


def why_not_allowed(part: Outside) -> str | None:
    """Return the refusal for a part that this user hasn't allowed, or None."""
    if _mark(part).exists():
        return None
    return (
        f"{part} is code that you haven't allowed on this machine. If you trust it, run "
        f"`fsl-tui parts allow {part}`. `fsl-tui parts show {part}` prints it."
    )


def _mark(part: Outside) -> Path:
    return platformdirs.user_state_path("fsl-tui") / "allowed-parts" / part.digest
