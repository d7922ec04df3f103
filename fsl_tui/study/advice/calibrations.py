"""Calibration files: a workspace's own, and those that ship with the package."""

from collections.abc import Iterable
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

from pydantic import ValidationError

from fsl_tui.core.errors import InputError
from fsl_tui.core.selection.calibration import Calibration
from fsl_tui.storage.files import OutputKind, atomic, output


def file_name(calibration: Calibration) -> str:
    """A later calibration of the same case replaces the earlier one."""
    c = calibration
    parts = [c.arch, f"{c.setting.n_way}way{c.setting.k_shot}shot", *c.strategies, f"{c.target_images}images"]
    return "-".join(parts + ["dino"] * c.dino + ["category"] * c.category) + ".json"


def _is_calibration(path: Path) -> bool:
    try:
        Calibration.model_validate_json(path.read_bytes())
    except ValidationError:
        return False
    return True


CALIBRATION_FILE = OutputKind("a calibration", _is_calibration)


def save(calibration: Calibration, folder: Path, users_folder: bool = False) -> None:
    path = folder / file_name(calibration)
    with output(path, CALIBRATION_FILE) if users_folder else atomic(path) as partial:
        partial.write_text(calibration.model_dump_json() + "\n", encoding="utf-8")


def fullest(some: Iterable[Calibration]) -> Calibration:
    return max(some, key=lambda c: (c.pairs, len(c.strategies), c.target_images, c.dino, c.category))


def shipped() -> list[Calibration]:
    return load(resources.files("fsl_tui.core.selection") / "calibrations")


def load(folder: Traversable) -> list[Calibration]:
    found = []
    for file in sorted(folder.iterdir() if folder.is_dir() else (), key=lambda file: file.name):
        if file.name.endswith(".json"):
            try:
                found.append(Calibration.model_validate_json(file.read_bytes()))
            except ValidationError:
                raise InputError(
                    f"{file} is damaged or from a newer fsl-tui. Delete it, and run `fsl-tui calibrate`."
                ) from None
    return found
