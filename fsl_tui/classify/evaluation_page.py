"""An evaluation as one HTML file, which holds its pictures and asks nothing of the network."""

import base64
from collections.abc import Sequence
from importlib import resources
from importlib.metadata import version
from pathlib import Path

import jinja2

from fsl_tui.classify import evaluation_words
from fsl_tui.classify.evaluation import Evaluation
from fsl_tui.core.datasets.items import as_text
from fsl_tui.core.errors import InputError
from fsl_tui.storage.files import OutputKind, check_output, output
from fsl_tui.tables.escaping import printable

PICTURES = 48  # of the mistakes, and as many of unknown classes
_MARK = b'<meta name="generator" content="fsl-tui evaluate'


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(1024)


_PAGE = OutputKind("a page of `evaluate`", _is_page)


def check_destination(path: Path) -> None:
    """Refuse now what `write` would refuse after the evaluation."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"--out writes a web page, and {path} doesn't end in .html. --format prints JSON or CSV."
        )
    check_output(path, _PAGE)


def write(found: Evaluation, path: Path, model: Path, images: Path, notes: Sequence[str] = ()) -> None:
    """The page may be passed on, so it names `model` and `images` without their folders."""
    check_destination(path)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "percent": evaluation_words.percent,
        "span": evaluation_words.span,
        "number": "{:,}".format,
        "text": lambda value: printable(as_text(str(value))),
        "base64": lambda data: base64.b64encode(data).decode(),
    }
    template = resources.files(__package__).joinpath("evaluation.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        found=found,
        words=evaluation_words,
        model=model.name,
        images=images.resolve().name,
        notes=notes,
        most=PICTURES,
        version=version("fsl-tui"),
    )
    with output(path, _PAGE) as partial:
        partial.write_text(page, encoding="utf-8")
