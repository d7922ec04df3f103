"""The folders that were labelled last, with the settings that their label tables don't hold."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from fsl_tui.classify.labelling.messages import NetworkChoice
from fsl_tui.storage.files import atomic
from fsl_tui.storage.workspace import Files

_MOST = 50


class FolderSettings(BaseModel):
    folder: Path
    labels: Path | None = None  # None for the usual place
    networks: NetworkChoice = NetworkChoice.USUAL
    keys: dict[str, str] = {}  # by class
    model: Path | None = None


_RECENT = TypeAdapter(list[FolderSettings])


def home(files: Files) -> Path:
    """Return the folder of the list. It also takes the label tables of folders that can't be written."""
    return files.root / "labelling"


def folders(files: Files) -> list[FolderSettings]:
    """Return the recent folders, the latest first."""
    with suppress(OSError, ValueError):
        return _RECENT.validate_json((home(files) / "recent.json").read_bytes())
    return []


def remember(files: Files, settings: FolderSettings) -> None:
    """Put the folder first in the list. The labels are safe without this, so a failure is ignored."""
    others = [other for other in folders(files) if other.folder != settings.folder]
    with suppress(OSError, ValueError), atomic(home(files) / "recent.json") as partial:
        partial.write_bytes(_RECENT.dump_json([settings, *others][:_MOST]))
