"""Take the README's pictures of the dashboard.

python benchmarks/screenshot.py WORKSPACE [--out docs/dashboard.png]    on one that has run dinov2.toml
python benchmarks/screenshot.py --classify [--out docs/classify.png]    labels the built-in shapes

It draws the dashboard's own screen, cell by cell, in the DejaVu Sans Mono that comes with matplotlib.
"""

import argparse
import asyncio
import tempfile
from contextlib import chdir
from pathlib import Path

import matplotlib
import numpy as np
from labelling import give, open_view, until
from PIL import Image, ImageDraw, ImageFont
from rich.cells import cell_len
from rich.terminal_theme import TerminalTheme
from textual.strip import Strip

from fsl_tui import Lab
from fsl_tui.classify.labelling.image_queue import GLANCE
from fsl_tui.core.datasets.builtin import BUILTINS
from fsl_tui.tui.app import Dashboard
from fsl_tui.tui.study.heatmap_grid import HeatmapGrid
from fsl_tui.tui.study.heatmap_pane import HeatmapPane

COLUMNS, LINES, LABELS = 130, 39, 40
OUTLINES = ("triangle", "square", "pentagon", "circle", "dart", "cross", "star", "sun", "oval", "diamond")
WIDTH, HEIGHT, POINTS, BORDER = 12, 25, 20, 12  # pixels


async def screen(lab: Lab) -> tuple[list[Strip], TerminalTheme]:
    """The heatmap with the most finished runs, with the cursor on the largest gain of a best source."""
    heatmaps = map(lab.reader.heatmap, lab.reader.grids())
    fullest = max(
        heatmaps, key=lambda one: sum(cell.value.seeds for cell in one.cells.values() if cell.value)
    )
    best = [(column.best_source, target) for target, column in fullest.columns.items() if column.best_source]
    source, target = max(best, key=lambda place: fullest.cells[place].value.mean)
    app = Dashboard(lab)
    async with app.run_test(size=(COLUMNS, LINES)) as pilot:
        await pilot.pause(2)
        app.query_one(HeatmapPane).grid = fullest.grid
        await pilot.pause(3)
        table = app.query_one(HeatmapGrid)
        table.move_cursor(
            row=table.heatmap.sources.index(source), column=1 + table.heatmap.targets.index(target)
        )
        await pilot.pause(2)
        return app.screen._compositor.render_strips(), app.ansi_theme


def write_shapes(folder: Path, count: int) -> dict[str, str]:
    """The outline in each file. The built-in shapes come in the order of their outlines."""
    images, truth = BUILTINS["shapes"].make().images, {}
    folder.mkdir()
    for number, own in enumerate(np.random.default_rng(0).permutation(len(images))[:count]):
        Image.fromarray(images[own]).save(path := folder / f"{number:04}.png")
        truth[path.name] = OUTLINES[own * len(OUTLINES) // len(images)]
    return truth


async def labelling_screen(lab: Lab) -> tuple[list[Strip], TerminalTheme]:
    """After the first suggestions have been given their true labels."""
    truth, app = write_shapes(Path("shapes"), 200), Dashboard(lab)
    async with app.run_test(size=(COLUMNS, LINES)) as pilot:
        view = await open_view(pilot, "shapes")
        await until(view, lambda: view.session.estimate)
        for _ in range(LABELS):
            await give(pilot, view, truth)
            await until(view, lambda: view.session.estimate.labels == len(view.session.folder.labels))
            await pilot.pause(GLANCE)
        return app.screen._compositor.render_strips(), app.ansi_theme


def draw(strips: list[Strip], theme: TerminalTheme) -> Image.Image:
    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    fonts = [ImageFont.truetype(folder / f"DejaVuSansMono{weight}.ttf", POINTS) for weight in ("", "-Bold")]
    picture = Image.new("RGB", (strips[0].cell_length * WIDTH, len(strips) * HEIGHT))
    pen = ImageDraw.Draw(picture)
    for line, strip in enumerate(strips):
        x, y = 0, line * HEIGHT
        for text, style, _ in strip:
            ink = style.color.get_truecolor(theme) if style.color else theme.foreground_color
            ground = style.bgcolor.get_truecolor(theme, False) if style.bgcolor else theme.background_color
            ink, ground = (ground, ink) if style.reverse else (ink, ground)
            pen.rectangle((x, y, x + WIDTH * cell_len(text), y + HEIGHT - 1), ground)
            for character in text:
                if character == "▀":  # terminals draw it themselves, without the font's gaps
                    pen.rectangle((x, y, x + WIDTH - 1, y + HEIGHT // 2 - 1), ink)
                else:
                    pen.text((x, y), character, ink, fonts[bool(style.bold)])
                x += WIDTH * cell_len(character)
    framed = Image.new(
        "RGB", (picture.width + 2 * BORDER, picture.height + 2 * BORDER), picture.getpixel((0, 0))
    )
    framed.paste(picture, (BORDER, BORDER))
    return framed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("workspace", type=Path, nargs="?")
    which.add_argument("--classify", action="store_true")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    if arguments.classify:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch), Lab(Path(scratch, "workspace")) as lab:
            name, shown = "classify.png", asyncio.run(labelling_screen(lab))
    else:
        with Lab(arguments.workspace) as lab:
            name, shown = "dashboard.png", asyncio.run(screen(lab))
    draw(*shown).save(arguments.out or Path(__file__).parents[1] / "docs" / name, optimize=True)


if __name__ == "__main__":
    main()
