"""Read and write calibrations: a workspace's, and those that ship with the package."""

from collections.abc import Iterable
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

from pydantic import ValidationError

from fsl_tui.core.errors import InputError
from fsl_tui.core.selection.calibration import Calibration
from fsl_tui.storage.files import OutputKind, atomic, output


def file_name(calibration: Calibration) -> str:
    """Name a calibration by its case, so that a later one of the same case replaces it."""
    task = f"{calibration.setting.n_way}way{calibration.setting.k_shot}shot"
    parts = [calibration.arch, task, *calibration.strategies, f"{calibration.target_images}images"]
    return "-".join(parts + ["dino"] * calibration.dino + ["category"] * calibration.category) + ".json"


def _is_calibration(path: Path) -> bool:
    try:
        Calibration.model_validate_json(path.read_bytes())
    except ValidationError:
        return False
    return True


CALIBRATION_FILE = OutputKind("a calibration", _is_calibration)


def save(calibration: Calibration, folder: Path, users_folder: bool = False) -> None:
    """Write a calibration. In a user's folder, it replaces no file but a calibration."""
    path = folder / file_name(calibration)
    with output(path, CALIBRATION_FILE) if users_folder else atomic(path) as partial:
        partial.write_text(calibration.model_dump_json() + "\n", encoding="utf-8")


def fullest(calibrations: Iterable[Calibration]) -> Calibration:
    """Return the calibration with the most pairs, and then the most strategies, images and descriptors."""
    return max(calibrations, key=lambda c: (c.pairs, len(c.strategies), c.target_images, c.dino, c.category))


def shipped() -> list[Calibration]:
    """Return the calibrations that come with the package."""
    return load(resources.files("fsl_tui.core.selection") / "calibrations")


def load(folder: Traversable) -> list[Calibration]:
    """Return the calibrations in a folder, which may be missing."""
    calibrations = []
    for file in sorted(folder.iterdir() if folder.is_dir() else (), key=lambda file: file.name):
        if file.name.endswith(".json"):
            try:
                calibrations.append(Calibration.model_validate_json(file.read_bytes()))
            except ValidationError:
                raise InputError(
                    f"{file} is damaged or from a newer fsl-tui. Delete it, and run `fsl-tui calibrate`."
                ) from None
    return calibrations
