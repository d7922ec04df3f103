"""The images of a folder that are to be given labels, or to serve without any."""

from pathlib import Path
from typing import NamedTuple

from fsl_tui.core.datasets.items import LeftOut, as_text
from fsl_tui.core.datasets.readers.choosing import choose_examples
from fsl_tui.core.datasets.readers.hints import Hints
from fsl_tui.core.datasets.readers.tree import Tree
from fsl_tui.core.errors import InputError


class Listed(NamedTuple):
    paths: list[Path]  # each starts with the folder as it was given
    left_out: list[LeftOut]
    notes: list[str]  # for the user: what was left out unasked, and patterns that match nothing


def list_images(folder: Path, hints: Hints | None = None) -> Listed:
    """No labels are read. Of the hints, only include, exclude and keep_all count."""
    hints = hints or Hints()
    try:
        tree = Tree(folder, keep_all=hints.keep_all)
        choose_examples(tree, hints)
    except InputError as error:
        raise InputError(f"Can't read {folder}: {error}") from None
    notes = [*tree.notes, *filter(None, [tree.open_choice])]
    left_out = [*tree.aside.values(), *tree.excluded.values()]
    return Listed([folder / image for image in tree.images], left_out, list(map(as_text, notes)))
