"""The parts that a workspace can use: the built-in ones, the installed ones, and its copies of users' own."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from filelock import FileLock

from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.core.parts.snapshots import MANIFEST, Manifest, Snapshot
from fsl_tui.core.specs.part_names import InFile, Stored, installed, parse_part
from fsl_tui.core.specs.parts import BUILT_IN, BuiltIn, Part, PartKind
from fsl_tui.core.specs.study import Study
from fsl_tui.storage import allowances
from fsl_tui.storage.files import Files


@dataclass(frozen=True)
class PartListing:
    kind: PartKind
    name: str  # as it is typed
    origin: str
    about: str


class PartStore:
    def __init__(self, files: Files) -> None:
        self._folder = files.parts

    def listing(self) -> list[PartListing]:
        """The parts that `fsl-tui parts` lists. It runs no code."""
        found = [
            PartListing(part.kind, part.name, "built in", part.about + ", transductive" * part.transductive)
            for part in BUILT_IN
        ]
        found += [
            PartListing(
                kind, name, "installed", f"{point.value}, from {point.dist.name if point.dist else '?'}"
            )
            for kind in PartKind
            for name, point in installed(kind).items()
        ]
        for manifest in self.manifests():
            state = "queued here" + ", not allowed" * bool(allowances.why_not_allowed(manifest.part))
            copied = time.localtime((self._folder / manifest.part.digest).stat().st_mtime)
            about = f"{manifest.package or manifest.entry}:{manifest.attribute}"
            about += time.strftime(", copied on %Y-%m-%d at %H:%M", copied)
            found.append(PartListing(manifest.kind, str(manifest.part), state, about))
        return sorted(found, key=lambda item: list(PartKind).index(item.kind))

    def allow(self, name: str) -> None:
        """Let jobs run the stored part that has this name, such as Net-1a2b3c4d."""
        allowances.allow(self.stored(name).manifest.part)

    def require_allowed(self, study: Study) -> None:
        """For a study that comes from stored runs, whose parts the user hasn't named."""
        for kind, typed in study.parts():
            found = self.find(kind, typed)
            if isinstance(found, Snapshot) and (reason := allowances.why_not_allowed(found.manifest.part)):
                raise InputError(reason)

    def find(self, kind: PartKind, typed: str) -> BuiltIn | Snapshot:
        """It runs no code and changes nothing."""
        match named := parse_part(kind, typed):
            case BuiltIn():
                return named
            case InFile():
                return Snapshot.of_file(kind, named)
            case Stored():
                found = self.stored(typed)
                if found.manifest.kind is not kind:
                    raise InputError(f"{typed} is a {found.manifest.kind}, not a {kind}.")
                return found
        return Snapshot.of_entry_point(kind, named)  # its class is importlib_metadata's if Dask is imported

    def stored(self, name: str) -> Snapshot:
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
            allowances.allow(snapshot.manifest.part)

    def why_new(self, snapshot: Snapshot) -> str | None:
        """A note for a part whose name has been queued here with other code."""
        new, manifests = snapshot.manifest, list(self.manifests())
        earlier = [
            old for old in manifests if (old.kind, old.name, old.entry) == (new.kind, new.name, new.entry)
        ]
        if new in earlier or not earlier:
            return None
        old = earlier[-1]
        before, after = (own.files | (own.editable or {}) for own in (old, new))
        changed = sorted({path for path, _ in before.items() ^ after.items()}) or [str(new.package)]
        again = ", and is pre-trained again" if new.kind in (PartKind.BACKBONE, PartKind.METHOD) else ""
        return (
            f"{', '.join(changed)} changed since {old.part} was queued, so {new.name} is now the "
            f"{new.kind} {new.part}{again}. The earlier results keep their name."
        )

    def damaged(self) -> list[str]:
        return [
            str(own.part) for own in self.manifests() if not Snapshot.read(self._folder / own.part.digest)
        ]

    def manifests(self) -> Iterator[Manifest]:
        """The oldest first."""
        for path in sorted(self._folder.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime_ns):
            try:
                yield Manifest.model_validate_json(path.read_bytes())
            except (OSError, ValueError):
                continue  # a job that needs it says so


def as_part(found: BuiltIn | Snapshot) -> Part:
    return found.name if isinstance(found, BuiltIn) else found.manifest.part
