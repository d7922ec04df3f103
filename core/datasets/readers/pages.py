"""Read page images with a box round each symbol, from lines of text, Capitan's JSON, or PAGE XML.

- Text: `img/X.jpg` and `label_char/X.txt`, with a line of `label left top right bottom` per symbol, in
  pixels. `--layout pages` takes text files from any folder.
- Capitan: `images/X.JPG` and `json/X.JPG.json`. A symbol is an `agnostic_symbol_type` and a `bounding_box`,
  under `pages`, `regions` of type `staff`, and `symbols`.
- PAGE XML: the image and an `.xml` file. A symbol is a `Glyph` with `Coords` and `TextEquiv`.

Empty boxes are skipped, and others are clipped to the page. The paper's datasets lose their classes under 50
images, as in the paper, unless `--min-images` sets another bound.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple
from xml.etree import ElementTree

from fsl_tui.core.datasets import limits
from fsl_tui.core.datasets.items import (
    NO_CLASS,
    UNREADABLE,
    Box,
    ImageListing,
    Layout,
    LeftOut,
    as_label,
    as_text,
)
from fsl_tui.core.datasets.readers.tree import FileTree
from fsl_tui.core.datasets.walk import is_image, suffix
from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count


class _Symbol(NamedTuple):
    place: str  # in its file
    label: str
    box: Box


_Page = tuple[str, list[_Symbol]]  # the name that the box file gives its image, and the symbols


def read_pages(tree: FileTree) -> ImageListing | None:
    """Return None without box files."""
    files = [name for name in tree.ending_in(*_PARSERS) if _holds_boxes(tree, name)]
    if not files:
        return None
    tree.understood.update(files)
    listing = ImageListing(Layout.PAGES, "", [])
    pages = set()
    for name in files:
        written, symbols = _PARSERS[suffix(name)](tree, name)
        images = tree.index.find(written, name) or tree.index.find(PurePosixPath(name).stem, name)
        if len(images) > 1:
            raise InputError(f"{name} may belong to {images[0]} or to {images[1]}. Keep one of them.")
        if not images:
            listing.left_out.append(LeftOut(as_text(name), UNREADABLE, "its page image is missing"))
            continue
        if images[0] in tree.excluded:
            continue
        pages.add(images[0])
        for place, label, box in symbols:
            where = as_text(f"{name}, {place}")
            if box[2] <= box[0] or box[3] <= box[1]:
                listing.left_out.append(LeftOut(where, "empty box"))
            elif not label:
                listing.left_out.append(LeftOut(where, NO_CLASS))
            else:
                listing.items.append(tree.item(images[0], label, where, box))
        limits.check_count(len(listing.items))
    if not listing.items:
        kind = {".json": "symbol in a region of type 'staff'", ".xml": "Glyph"}.get(suffix(files[0]), "box")
        cause = f"have no {kind} with a label and an area" if pages else "have no page image beside them"
        raise InputError(f"its box files, such as {files[0]}, {cause}.")
    listing.description = f"{count(len(pages), 'page')} with boxes"
    bare = (image for image in tree.images if image not in pages)
    listing.left_out += [LeftOut(as_text(image), NO_CLASS, "it has no box file") for image in bare]
    return listing


def _holds_boxes(tree: FileTree, name: str) -> bool:
    """Tell a box file from the .txt, .json and .xml files that other programs leave beside images."""
    path = PurePosixPath(name)
    if suffix(name) == ".txt":
        is_asked = tree.layout is Layout.PAGES
        return path.parent.name.lower() == "label_char" or (is_asked and tree.index.has(path.stem))
    if tree.index.has(path.stem) and not (tree.root / name).stat().st_size:
        return True  # as a failed export leaves it
    if suffix(name) == ".json":
        return is_image(path.stem) and b'"regions"' in (tree.root / name).read_bytes()
    with (tree.root / name).open("rb") as file:
        return b"PcGts" in file.read(4096)


def _parse_lines(tree: FileTree, name: str) -> _Page:
    symbols = []
    for number, line in enumerate(tree.text(name).split("\n"), 1):
        if fields := line.split():
            try:
                if "\0" in line:  # damage, which must not become a label
                    raise ValueError
                left, top, right, bottom = (int(float(field)) for field in fields[1:])
            except (ValueError, OverflowError):
                raise InputError(
                    f"line {number} of {name} is {line.strip()[:60]!r}. It must be a label and four numbers "
                    "(left, top, right, bottom), with spaces between them."
                ) from None
            symbols.append(_Symbol(f"line {number}", as_label(fields[0]), (left, top, right, bottom)))
    return PurePosixPath(name).stem, symbols


def _parse_capitan(tree: FileTree, name: str) -> _Page:
    text = tree.text(name)
    try:
        return PurePosixPath(name).stem, list(_staff_symbols(text))
    except json.JSONDecodeError as error:
        raise InputError(f"{name} isn't whole JSON ({error}).") from None
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(
            f"{name} must nest pages, regions and symbols, each with a bounding_box of the numbers fromX, "
            f"fromY, toX and toY ({type(error).__name__}: {error})."
        ) from None


def _staff_symbols(text: str) -> Iterator[_Symbol]:
    regions = (region for page in json.loads(text)["pages"] for region in page.get("regions") or [])
    staves = (region for region in regions if str(region.get("type")).strip().lower() == "staff")
    symbols = (symbol for staff in staves for symbol in staff.get("symbols") or [])
    for number, symbol in enumerate(symbols, 1):
        edges = symbol.get("bounding_box")
        left, top, right, bottom = (
            int(float(edges[key])) if edges else 0 for key in ("fromX", "fromY", "toX", "toY")
        )
        label = as_label(str(symbol.get("agnostic_symbol_type") or ""))
        yield _Symbol(f"symbol {number}", label, (left, top, right, bottom))


def _parse_page_xml(tree: FileTree, name: str) -> _Page:
    try:
        root = ElementTree.parse(tree.root / name).getroot()
        glyphs = [_parse_glyph(glyph) for glyph in root.iterfind(".//{*}Glyph")]
    except (ElementTree.ParseError, ValueError, LookupError, OverflowError) as error:
        raise InputError(f"{name} isn't whole PAGE XML ({error}).") from None
    page = root.find("{*}Page")
    return "" if page is None else page.get("imageFilename", ""), glyphs


def _parse_glyph(glyph: ElementTree.Element) -> _Symbol:
    """Return a glyph with the box around its outline. Before 2013, each point was an element."""
    pairs = [pair for coords in glyph.iterfind("{*}Coords") for pair in coords.get("points", "").split()]
    pairs += [f"{point.get('x')},{point.get('y')}" for point in glyph.iterfind("{*}Coords/{*}Point")]
    xs, ys = ([int(float(pair.split(",")[axis])) for pair in pairs] for axis in (0, 1))
    box = (min(xs), min(ys), max(xs) + 1, max(ys) + 1) if pairs else (0, 0, 0, 0)
    return _Symbol(f"glyph {glyph.get('id')}", as_label(glyph.findtext("{*}TextEquiv/{*}Unicode", "")), box)


_PARSERS: dict[str, Callable[[FileTree, str], _Page]] = {
    ".txt": _parse_lines,
    ".json": _parse_capitan,
    ".xml": _parse_page_xml,
}
