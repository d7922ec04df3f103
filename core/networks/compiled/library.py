"""Compile conv4.c with this machine's C compiler, keep the result in the user's cache, and load it."""

import ctypes
import hashlib
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs
import torch

SOURCE = Path(__file__).with_name("conv4.c")
# Not -march=native, because machines of several kinds may share one cache.
_FLAGS = {"AVX2": ["-DLANES=8", "-mavx2", "-mfma"], "AVX512": ["-DLANES=16", "-mavx512f", "-mfma"]}


def why_not() -> str | None:
    """What keeps this machine from using it. The first call ever compiles it."""
    return found if isinstance(found := _loaded(), str) else None


def library() -> ctypes.CDLL:
    found = _loaded()
    assert not isinstance(found, str), found
    return found


@cache
def _loaded() -> ctypes.CDLL | str:
    flags = _FLAGS.get(torch.backends.cpu.get_cpu_capability())
    if sys.platform != "linux" or not flags:
        return "they are for Linux, on processors with AVX2"
    try:
        return compiled(flags, platformdirs.user_cache_path("fsl-tui") / "kernels")
    except subprocess.CalledProcessError as error:
        return f"the C compiler, cc, failed ({' '.join(error.stderr.split())[:200]})"
    except OSError as error:
        missing = isinstance(error, FileNotFoundError) and error.filename == "cc"
        if missing:
            return "they need a C compiler named cc, such as GCC"
        return f"they can't be kept or loaded ({error}). XDG_CACHE_HOME chooses another cache folder"


def compiled(flags: list[str], folder: Path) -> ctypes.CDLL:
    """A file is named by what it was made of and by its own bytes: loading a damaged one could crash."""
    command = ["cc", "-O3", "-ffp-contract=fast", "-fno-trapping-math", "-shared", "-fPIC", *flags]
    recipe = _digest(" ".join(command).encode() + SOURCE.read_bytes())

    def place(file: Path) -> Path:
        return folder / f"{recipe}-{_digest(file.read_bytes())}.so"

    whole = next((file for file in folder.glob(f"{recipe}-*.so") if file == place(file)), None)
    if whole is None:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as scratch:  # several workers may be at it
            partial = Path(scratch, "conv4.so")
            command += ["-o", str(partial), str(SOURCE)]
            subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
            whole = partial.replace(place(partial))
    return ctypes.CDLL(str(whole))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
