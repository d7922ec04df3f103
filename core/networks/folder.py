"""A folder of a model's files, as transformers and timm save them."""

import hashlib
import json
from pathlib import Path
from typing import Any

from fsl_tui.core.errors import InputError, require_regular
from fsl_tui.core.specs.published import ModelFile

CONFIG = "config.json"


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def file(self, *names: str) -> ModelFile | None:
        """The first of these that it has."""
        return next((described(self.path / name) for name in names if (self.path / name).is_file()), None)

    def settings(self, file: ModelFile) -> dict[str, Any]:
        try:
            found = json.loads((self.path / file.name).read_bytes())
        except ValueError:
            found = None
        if not isinstance(found, dict):
            raise InputError(f"The {file.name} of {self} isn't a JSON object. Save or download it again.")
        return found


def described(path: Path, name: str | None = None) -> ModelFile:
    require_regular(path)
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            return ModelFile(name=name or path.name, sha256=digest, size=file.tell())
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None


def is_whole(folder: Path, file: ModelFile) -> bool:
    return Folder(folder).file(file.name) == file
