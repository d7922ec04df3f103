"""A workspace's copies of the networks that users bring as files. Those from the hub stay in its cache."""

import shutil
from collections.abc import Iterable

from fsl_tui.core.errors import InputError
from fsl_tui.core.networks.finding import FoundNetwork
from fsl_tui.core.networks.hub import describe_file, is_whole
from fsl_tui.storage.files import atomic
from fsl_tui.storage.workspace import Files


def keep(files: Files, networks: Iterable[FoundNetwork]) -> None:
    """Copy the networks' files, so that jobs don't need the originals. A damaged copy is written again."""
    for found in networks:
        folder = files.weights / found.network.digest
        for file in () if found.network.repository else found.network.files:
            if not is_whole(folder, file):
                with atomic(folder / file.name) as partial:
                    shutil.copyfile(found.paths[file.name], partial)
                    if describe_file(partial) != file:
                        raise InputError(f"{found.paths[file.name]} changed while it was read. Try again.")
