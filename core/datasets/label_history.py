"""The versions that a table of labels has had, which tell a spreadsheet's edits from what it never saw.

A spreadsheet saves the whole table as it was when opened, plus its edits. The version that is most like the
saved table is taken for the one that it opened, and the tab's later changes are made again.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

Rows = Mapping[str, str]  # labels by image. A row without a label has ""
Changes = Mapping[str, str | None]  # None removes the row


class TableVersion(NamedTuple):
    is_ours: bool  # made by the tab, and not by another program
    changes: dict[str, str | None]


_VERSIONS = TypeAdapter(list[TableVersion])


def changed(rows: Rows, changes: Changes) -> dict[str, str]:
    """Return the rows after the changes. The changed ones come last."""
    kept = {name: label for name, label in rows.items() if name not in changes}
    return kept | {name: label for name, label in changes.items() if label is not None}


def difference(before: Rows, after: Rows) -> dict[str, str | None]:
    return {name: after.get(name) for name in {**before, **after} if before.get(name) != after.get(name)}


@dataclass(frozen=True)
class History:
    versions: list[TableVersion] = field(default_factory=list)
    rows: Rows = field(default_factory=dict)  # of the last version

    @classmethod
    def of(cls, content: bytes) -> "History":
        """Read a history. A damaged one is empty, since the table holds the labels."""
        try:
            versions = _VERSIONS.validate_json(content)
        except ValidationError:
            return cls()
        return cls(versions, changed({}, _together(versions)))

    def content(self) -> bytes:
        return _VERSIONS.dump_json(self.versions)

    def then(self, rows: Rows, is_ours: bool) -> "History":
        """Return the history with these rows as its last version."""
        changes = difference(self.rows, rows)
        return History([*self.versions, TableVersion(is_ours, changes)], rows) if changes else self

    def given(self) -> dict[str, str]:
        """Return the last label that the tab gave each image."""
        return changed({}, _together([version for version in self.versions if version.is_ours]))

    def missed_by(self, saved: Rows) -> dict[str, str | None]:
        """Return the tab's changes that a saved table lacks because it began as an older version."""
        if saved == self.rows:
            return {}
        seen = self._most_like(saved)
        opened = _together(self.versions[:seen])
        later = _together([version for version in self.versions[seen:] if version.is_ours])
        return {
            name: self.rows.get(name)
            for name in later
            if saved.get(name) == opened.get(name) != self.rows.get(name)
        }

    def _most_like(self, saved: Rows) -> int:
        """Return how many versions lead to the one that needs the fewest edits. The earliest wins a tie."""

        def edits(name: str, label: str | None) -> int:
            """Typing a label counts double: people delete rows more often than they repeat our labels."""
            return 0 if saved.get(name) == label else 2 if name in saved else 1

        rows, totals = dict[str, str | None](), [0]
        for _, changes in self.versions:
            totals.append(
                totals[-1] + sum(edits(n, new) - edits(n, rows.get(n)) for n, new in changes.items())
            )
            rows |= changes
        return totals.index(min(totals))


def _together(versions: list[TableVersion]) -> dict[str, str | None]:
    return {name: label for _, changes in versions for name, label in changes.items()}


def why_outdated(table: Path, saved: Rows) -> str | None:
    """Return a note if a spreadsheet has saved the table without the Classify tab's latest labels."""
    real = Path(os.path.realpath(table))
    try:
        history = History.of(real.with_name(f".{real.name}.history").read_bytes())
    except OSError:
        return None
    saved = {name.removeprefix("./"): label for name, label in saved.items()}
    if saved.keys().isdisjoint(history.rows) or not (missed := history.missed_by(saved)):
        return None
    return (
        f"{table.name} was saved without {len(missed):,} of the changes that you made in the Classify tab. "
        "Open the folder there to restore them, and run this again."
    )
