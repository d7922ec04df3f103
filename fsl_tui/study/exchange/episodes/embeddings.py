"""Read an embeddings file, and run our heads on it."""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fsl_tui.core.datasets import limits
from fsl_tui.core.datasets.importing import Progress
from fsl_tui.core.datasets.npz import read_member
from fsl_tui.core.engine.monitor import Monitor
from fsl_tui.core.errors import InputError, OutOfMemory, require_regular
from fsl_tui.core.randomness import Indices
from fsl_tui.study.exchange.episodes.draws import Draw, images_of
from fsl_tui.study.exchange.episodes.faults import Faults, quoted
from fsl_tui.study.exchange.episodes.folders import EPISODES, IMAGES
from fsl_tui.study.exchange.episodes.pictures import file_name
from fsl_tui.study.exchange.episodes.predictions import base_name
from fsl_tui.study.jobs.lineups import Chosen

_FORM = (
    f"It needs `images`, the paths as {EPISODES} has them, and `embeddings`, with a row for each: "
    "np.savez(FILE, images=list(paths), embeddings=features)."
)


@dataclass(frozen=True, eq=False)
class Embeddings:
    numbers: Indices  # of the images, in order
    values: NDArray[np.float32]  # (images, height, width, channels)

    @classmethod
    def of(cls, numbers: Indices, given: NDArray[Any], what: object) -> "Embeddings":
        """`given` has vectors, or maps of (channels, height, width)."""
        if (
            given.dtype.kind not in "fiu"
            or given.ndim not in (2, 4)
            or len(given) != len(numbers)
            or not given.size
        ):
            raise InputError(
                f"{what} has {given.dtype} values of the shape {given.shape}. It needs numbers of the shape "
                f"({len(numbers)}, features), or ({len(numbers)}, channels, height, width)."
            )
        with np.errstate(over="ignore"):
            values = given.astype(np.float32, copy=False)
        if broken := int((~np.isfinite(values.reshape(len(values), -1))).any(1).sum()):
            raise InputError(
                f"{what} holds NaN or infinity for {broken:,} of the images. Nothing was stored."
            )
        return cls(numbers, values[:, None, None] if values.ndim == 2 else np.moveaxis(values, 1, -1))


def read_embeddings(path: Path, every: Sequence[Draw], wanted: Sequence[Draw]) -> Embeddings:
    """Those of the images of `wanted`. It may hold any other image of the target as well."""
    paths, values = _paths_and_values(path)
    data, faults, rows = every[0].data, Faults(), dict[int, int]()
    numbers = {file_name(data, number): number for number in range(len(data.labels))}
    for row, text in enumerate(paths):
        if (number := numbers.get(base_name(text))) is None:
            faults.add("Unexpected rows", f"row {row}, {quoted(text)}")
        elif rows.setdefault(number, row) != row:
            faults.add("Repeated rows", f"row {row} repeats row {rows[number]} ({quoted(text)})")
    used = images_of(wanted)
    for number in used.tolist():
        if number not in rows:
            faults.add("Missing rows", f"{IMAGES}/{file_name(data, number)}")
    faults.check(path, f"It needs one row for each image that {EPISODES} names, support or query.")
    return Embeddings.of(used, values[[rows[number] for number in used.tolist()]], path)


def _paths_and_values(path: Path) -> tuple[list[str], NDArray[Any]]:
    """The names of the two arrays don't matter, if they are the only ones that could be meant."""
    arrays = _arrays(path)
    if (
        arrays
        and all(name.endswith(".png") for name in arrays)
        and len({a.shape for a in arrays.values()}) == 1
    ):
        return list(arrays), np.stack(list(arrays.values()))
    texts = {name: own for name, own in arrays.items() if own.dtype.kind in "US" and own.ndim == 1}
    numbers = {name: own for name, own in arrays.items() if own.ndim > 1}
    paths, values = (
        next(iter(found.values())) if len(found) == 1 else found.get(name)
        for found, name in ((texts, "images"), (numbers, "embeddings"))
    )
    if paths is None or values is None:
        held = ", ".join(f"{name} {own.shape}" for name, own in list(arrays.items())[:5]) or "nothing"
        raise InputError(f"{path} holds {held}. {_FORM}")
    if len(paths) != len(values):
        raise InputError(f"{path} has {len(paths):,} paths and {len(values):,} embeddings. {_FORM}")
    return [own.decode(errors="replace") if isinstance(own, bytes) else own for own in paths.tolist()], values


def _arrays(path: Path) -> dict[str, NDArray[Any]]:
    require_regular(path)
    try:
        with zipfile.ZipFile(path) as archive:
            limits.check_unpacked(sum(member.file_size for member in archive.infolist()))
            return {
                member.filename.removesuffix(".npy"): read_member(archive, member)
                for member in archive.infolist()
            }
    except OutOfMemory:
        raise
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        if "allow_pickle" in str(error):
            cause = "holds pickled Python objects, as a column of pandas is, and those are never loaded"
        else:
            cause = f"can't be read as an .npz file ({str(error).removesuffix('.')})"
        raise InputError(f"{path} {cause}. {_FORM}") from None


@dataclass
class _Showing(Monitor):
    step: str
    progress: Progress

    def advance(self, done: int, total: int) -> None:
        self.progress(self.step, done, total)


def by_head(
    found: Embeddings, draw: Draw, chosen: Chosen, parts: Path, progress: Progress
) -> tuple[Indices, bool]:
    """The head's answers, as a job on the CPU would give them, and whether it is transductive."""
    import torch

    from fsl_tui.core.engine.devices import Compute
    from fsl_tui.core.learners.heads.asking import Head
    from fsl_tui.core.networks.scoring import answers
    from fsl_tui.core.parts.contracts import globals_kept, set_apart
    from fsl_tui.study.jobs.execute import THREADS

    def features(numbers: Indices) -> torch.Tensor:
        return torch.from_numpy(found.values[np.searchsorted(found.numbers, numbers)])

    monitor = _Showing(f"{chosen}, seed {draw.seed}", progress)
    with set_apart(), globals_kept():
        torch.set_num_threads(THREADS)
        head = Head.load(chosen.part, parts, chosen.settings)
        compute = Compute(torch.device("cpu"), torch.float32)
        return answers(features, draw.episodes, head, compute, monitor), head.transductive
