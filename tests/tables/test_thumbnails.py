import numpy as np
import pytest
from rich.cells import cell_len
from rich.console import Console

from fsl_tui.tables.thumbnails import Strip, Thumbnails

RED_OVER_BLUE = np.array([[(255, 0, 0)] * 2, [(0, 0, 255)] * 2], np.uint8)


def lines(thumbnails, width=80, colours="truecolor"):
    return Console(width=width, color_system=colours, no_color=False).render_lines(thumbnails, pad=False)


def text(line):
    return "".join(segment.text for segment in line)


def test_a_cell_shows_the_upper_pixel_on_the_lower():
    label, pixels, captions = lines(
        Thumbnails([Strip("[red]x\x1b", [RED_OVER_BLUE] * 2, ["a", "b"])], side=2)
    )
    assert (text(label), text(pixels), text(captions)) == ("[red]x\\x1b", "▀▀ ▀▀", "a  b ")
    assert (pixels[0].style.color.triplet, pixels[0].style.bgcolor.triplet) == ((255, 0, 0), (0, 0, 255))


@pytest.mark.parametrize("width", [5, 18, 37, 80])
def test_thumbnails_never_wrap(width):
    drawn = lines(Thumbnails([Strip("中" * 90, [np.zeros((40, 40, 1), np.uint8)] * 9)]), width)
    assert len(drawn) == 1 + min(width, 18) // 2
    assert max(cell_len(text(line)) for line in drawn) <= width


def test_without_colour_characters_give_the_shades():
    black_and_white = np.array([[0, 255]] * 2, np.uint8)
    assert text(lines(Thumbnails([Strip("x", [black_and_white])], side=2), colours=None)[1]) == "@ "
