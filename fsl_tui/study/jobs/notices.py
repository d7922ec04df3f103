"""Tell the user of a GPU that can't be used.

The supervisor leaves such notices in a file for the commands, which don't import torch.
"""

import os
import platform
import shutil
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from fsl_tui.core.errors import JobError, unused_gpu
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs.worker_process import survey

_MOST_NOTICES = 5


def read(files: Files) -> list[str]:
    """Return the notices of the supervisor that is running, or that ran last."""
    try:
        return _file(files).read_text(encoding="utf-8", errors="replace").splitlines()
    except OSError:
        return []


def add(files: Files, note: str) -> bool:
    """Store a notice, and return whether it is new."""
    known, line = read(files), " ".join(note.split())
    if is_new := line not in known and len(known) < _MOST_NOTICES:
        with _file(files).open("a", encoding="utf-8") as file:
            print(line, file=file)
    return is_new


def clear(files: Files) -> None:
    _file(files).unlink(missing_ok=True)


def before_work(files: Files, device: DeviceChoice) -> list[str]:
    """Return a note for each unusable GPU, before any supervisor has run.

    Asking starts a worker, so a machine that has passed isn't asked again until it changes.
    """
    if device == DeviceChoice.CPU or not (tool := shutil.which("nvidia-smi")):
        return []
    driver = Path(tool).stat().st_mtime_ns  # it comes with the driver
    machine = f"{platform.node()} {driver} {version('torch')} {os.environ.get('CUDA_VISIBLE_DEVICES')}"
    passed = _file(files).with_name("gpus-passed.txt")
    with suppress(OSError):
        if passed.read_bytes() == machine.encode():
            return []
    try:
        ready = survey()
    except JobError:  # the jobs will fail with its cause
        return []
    if not (notes := [unused_gpu(trouble, ready.devices[0]) for trouble in ready.troubles]):
        with suppress(OSError):  # a read-only workspace can be planned for
            clear(files)
            passed.parent.mkdir(exist_ok=True)
            passed.write_bytes(machine.encode())
    return notes


def _file(files: Files) -> Path:
    return files.supervisor_log.with_name("notices.txt")
