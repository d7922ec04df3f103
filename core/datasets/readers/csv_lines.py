"""Moved to core/text.py."""

from collections.abc import Callable

from fsl_tui.core.text import Line as Line  # forward
from fsl_tui.core.text import find_separator
from fsl_tui.core.text import read_lines as read_lines  # forward


def separator_of(name: str, text: str, names_image: Callable[[str], bool]) -> str | None:
    return find_separator(text, names_image)
