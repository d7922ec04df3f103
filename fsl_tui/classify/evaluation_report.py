"""What `evaluate` reports: sentences about its figures, the terminal's tables, and the web page.

The terminal and the page use the same sentences, which hold the user's text, unescaped.
"""

import base64
import math
import sys
from collections.abc import Iterator, Sequence
from importlib import resources
from importlib.metadata import version
from pathlib import Path

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.text import Text

from fsl_tui.core.classifier.metrics import Evaluation, Share
from fsl_tui.core.datasets.items import as_text
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import short_list
from fsl_tui.core.quantities import count
from fsl_tui.storage.files import OutputKind, check_output, output
from fsl_tui.tables.escaping import printable
from fsl_tui.tables.table import Column, Table, figure_columns
from fsl_tui.tables.terminal import ColourScale, cut, folded, list_title

MOST_NAMED = 5  # in one sentence
PAGE_PICTURES = 48  # of the mistakes, and as many of unknown classes
CLASSES_KEY = (
    "Precision is how often an answer with that class is right. Recall is how many of the class's images "
    "are found."
)
_SHOWN = 10  # rows of a list in the terminal
_LEAST_NAME_WIDTH = 10  # in the confusion matrix
_SHARES = ColourScale(0, 1)
_UNEVEN = 1.2  # the size of the largest class, over that of the smallest
_PAGE_MARK = b'<meta name="generator" content="fsl-tui evaluate'


# What the tables show


def mix_ups(evaluation: Evaluation) -> list[tuple[str, str, str, str]]:
    """Return the rows "class, taken for, images, out of", the commonest first."""
    pairs = [
        (images, (str(true.label), str(predicted.label), f"{images:,}", f"{true.images:,}"))
        for true, row in zip(evaluation.classes, evaluation.confusion, strict=True)
        for predicted, images in zip(evaluation.classes, row, strict=True)
        if images and predicted is not true
    ]
    return [row for _, row in sorted(pairs, key=lambda pair: -pair[0])]


def calibration_rows(evaluation: Evaluation) -> Iterator[tuple[str, str, str, str]]:
    for row in reversed(evaluation.calibration.bins):
        limits = f"{row.low:.0%} to {row.high:.0%}"
        yield limits, f"{row.images:,}", percent(row.probability), percent(row.accuracy)


def shown_classes(evaluation: Evaluation) -> list[int]:
    """Return the numbers of the classes that have an image or an answer."""
    return [number for number, row in enumerate(evaluation.classes) if row.images or row.predicted]


def verdict_rows(evaluation: Evaluation) -> Iterator[list[str]]:
    """Yield how many are sure, unsure and unknown, for each kind of image that there is."""
    assert evaluation.verdicts
    known, unknown = evaluation.verdicts.known_classes, evaluation.verdicts.unknown_classes
    for kind, counts in (("its classes", known), ("unknown classes", unknown)):
        if total := sum(images := (counts.sure, counts.unsure, counts.unknown)):
            yield [kind, *(f"{number:,} ({number / total:.0%})" for number in images)]


def is_uneven(evaluation: Evaluation) -> bool:
    sizes = [figures.images for figures in evaluation.classes if figures.images]
    return max(sizes) > _UNEVEN * min(sizes)


# Sentences


def percent(share: float | None) -> str:
    """Format a share. One that is less than 1 is never rounded up to 100%."""
    return "–" if share is None else f"{share if share == 1 else min(share, 0.999):.1%}"


def span(interval: tuple[float, float] | None) -> str:
    """Format an interval, rounded outwards."""
    if interval is None:
        return "–"
    return f"{math.floor(1000 * interval[0]) / 1000:.1%} to {math.ceil(1000 * interval[1]) / 1000:.1%}"


def _share_text(share: Share) -> str:
    return f"{percent(share.accuracy)} ({span(share.interval)}) of {count(share.images, 'image')}"


def _headline(evaluation: Evaluation) -> str:
    accuracy = percent(evaluation.accuracy)
    right = f"{evaluation.right:,} of {count(evaluation.images, 'image')} right"
    if not evaluation.held_out:
        return f"Accuracy on its own examples: {accuracy}, {right}."
    return f"Accuracy: {accuracy} (95% interval {span(evaluation.interval)}), {right}."


def accuracy_notes(evaluation: Evaluation) -> Iterator[str]:
    if is_uneven(evaluation):
        largest = max(evaluation.classes, key=lambda figures: figures.images)
        yield (
            "Balanced accuracy, in which each class counts equally: "
            f"{percent(evaluation.balanced_accuracy)}. "
            f"Always answering {largest.label} would get {percent(largest.images / evaluation.images)} right."
        )
    else:
        yield f"Chance is {percent(1 / len(evaluation.classes))}."
    if evaluation.held_out and evaluation.independent < evaluation.images:
        yield (
            f"The interval allows for near copies and groups: the {evaluation.images:,} images form "
            f"{count(evaluation.independent, 'independent set')}."
        )
    overlap = evaluation.overlap
    if overlap and overlap.with_examples:
        copies = ", or near copies of them" * bool(overlap.near_copies)
        yield f"With the images that it was fitted on{copies}: {_share_text(overlap.with_examples)}."
    if overlap and overlap.without_related:
        yield f"Without those related to an example: {_share_text(overlap.without_related)}."


def calibration_note(evaluation: Evaluation) -> str:
    probability, accuracy = evaluation.calibration.probability, evaluation.accuracy
    note = f"Its answers have a mean probability of {percent(probability)}, and {percent(accuracy)} are right"
    if evaluation.interval and not evaluation.interval[0] <= probability <= evaluation.interval[1]:
        note += f", so it is {'too confident' if probability > accuracy else 'too cautious'}"
    return f"{note}. The expected calibration error is {100 * evaluation.calibration.error:.1f} points."


def verdict_notes(evaluation: Evaluation) -> Iterator[str]:
    if not (verdicts := evaluation.verdicts):
        return
    aim, strangers = f"{100 * verdicts.precision:g}%", verdicts.unknown_classes
    if sure := verdicts.sure:
        yield f"Sure answers are right in {_share_text(sure)}. The aim is {aim}."
        if strangers.sure:
            yield f"That counts {count(strangers.sure, 'sure answer')} for unknown classes as wrong."
        if sure.interval[1] < verdicts.precision:
            yield "That falls short, so don't rely on `sure` for such images. Add some to the examples."
    else:
        yield f"No answer is sure at a precision of {aim}. Add examples, or lower --precision."
    if evaluation.strangers:
        caught = f"{strangers.unknown:,} of {count(len(evaluation.strangers), 'image')}"
        yield f"The verdict `unknown` catches {caught} of unknown classes."


def caveats(evaluation: Evaluation) -> Iterator[str]:
    """Yield the warnings about images that were left out, or that may flatter the model."""
    if (overlap := evaluation.overlap) is None:
        yield (
            "This model (format 1) keeps no record of its examples, so make sure that these images aren't "
            "among them. Verdicts need a new `fit`."
        )
    elif not evaluation.held_out:
        yield (
            "The model was fitted on all these images, or on near copies of them, so the figures say "
            "nothing of new ones. Test it on images that it hasn't seen."
        )
    elif names := overlap.examples:
        yield (
            f"The model was fitted on {count(len(names), 'image')} here, which the figures leave out: "
            f"{short_list(names, MOST_NAMED)}."
        )
    if overlap and evaluation.held_out and (names := overlap.near_copies):
        yield (
            "Images that nearly copy an example are no fair test. "
            f"The figures leave out {len(names):,}: {short_list(names, MOST_NAMED)}."
        )
    if overlap and (names := overlap.same_group):
        yield (
            "Images that share a group with an example may flatter the model. "
            f"The figures include {len(names):,}: {short_list(names, MOST_NAMED)}."
        )
    if unknown := [figures.label for figures in evaluation.unknown_classes]:
        yield (
            f"The model doesn't know {count(len(unknown), 'class')}, so the accuracy leaves out "
            f"{count(len(evaluation.strangers), 'image')}: {short_list(unknown, MOST_NAMED)}."
        )
    if untested := [figures.label for figures in evaluation.classes if not figures.images]:
        listed = short_list(untested, MOST_NAMED)
        yield f"No image tests {len(untested):,} of its {len(evaluation.classes):,} classes: {listed}."


# The page


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return _PAGE_MARK in file.read(1024)


_PAGE = OutputKind("a page of `evaluate`", _is_page)


def check_page_destination(path: Path) -> None:
    """Refuse now what `write_page` would refuse after the evaluation."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"--out writes a web page, and {path} doesn't end in .html. --format prints JSON or CSV."
        )
    check_output(path, _PAGE)


def write_page(evaluation: Evaluation, path: Path, model: Path, images: Path, notes: Sequence[str]) -> None:
    """Write one HTML file with its pictures. It may be passed on, so it gives no full paths."""
    import jinja2  # only --out needs it

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "percent": percent,
        "span": span,
        "number": "{:,}".format,
        "text": lambda value: printable(as_text(str(value))),
        "base64": lambda data: base64.b64encode(data).decode(),
    }
    template = resources.files(__package__).joinpath("evaluation_report.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        evaluation=evaluation,
        report=sys.modules[__name__],  # for the functions above
        model=model.name,
        images=images.resolve().name,
        notes=notes,
        most=PAGE_PICTURES,
        version=version("fsl-tui"),
    )
    with output(path, _PAGE) as partial:
        partial.write_text(page, encoding="utf-8")


# The terminal


def sections(evaluation: Evaluation, width: int) -> Iterator[RenderableType]:
    """Yield the parts of the report, for a terminal of this width. They suit two classes or a hundred."""
    yield Group(_text(_headline(evaluation), "bold"), *map(_text, accuracy_notes(evaluation)))
    rows: list[Sequence[str]] = []
    for row in (evaluation.classes[number] for number in shown_classes(evaluation)):
        shares = percent(row.precision), percent(row.recall), span(row.recall_interval)
        rows.append((str(row.label), f"{row.images:,}", *shares))
    columns: list[Column | str] = [
        "class",
        *figure_columns("images", "precision", "recall", "recall's interval"),
    ]
    yield Group(list_title("By class"), folded(Table(columns, rows)), _text(CLASSES_KEY, "dim"))

    if matrix := _matrix(evaluation, width):
        yield matrix
    elif pairs := mix_ups(evaluation):
        columns = ["class", "taken for", *figure_columns("images", "out of")]
        hint = "The confusion matrix is too wide to show. --out FILE.html and --format csv have it."
        yield Group(_first_rows("The commonest confusions", columns, pairs), _text(hint, "dim"))

    rows = list(calibration_rows(evaluation))
    columns = ["probability", *figure_columns("images", "expected right", "right")]
    yield Group(_first_rows("Calibration", columns, rows), _text(calibration_note(evaluation)))

    if evaluation.verdicts:
        columns = ["images of", *figure_columns("sure", "unsure", "unknown")]
        rows = list(verdict_rows(evaluation))
        yield Group(_first_rows("Verdicts", columns, rows), *map(_text, verdict_notes(evaluation)))
    if unknown := evaluation.unknown_classes:
        caught = figure_columns("caught") if evaluation.verdicts else []
        columns = ["class", *figure_columns("images"), "most often taken for", *caught]
        rows = [
            (str(row.label), f"{row.images:,}", str(row.taken_for), f"{row.caught or 0:,}") for row in unknown
        ]
        yield _first_rows(
            "Classes that the model doesn't know", columns, [row[: len(columns)] for row in rows]
        )
    if mistakes := evaluation.mistakes:
        columns = ["image", "label", "taken for", *figure_columns("probability")]
        rows = [(row.name, str(row.label), str(row.predicted), percent(row.probability)) for row in mistakes]
        yield _first_rows("The most confident mistakes", columns, rows)


def _first_rows(title: str, columns: Sequence[Column | str], rows: Sequence[Sequence[str]]) -> Group:
    return Group(list_title(title, _SHOWN, len(rows)), folded(Table(columns, rows[:_SHOWN])))


def _matrix(evaluation: Evaluation, width: int) -> RenderableType | None:
    """Return the confusion matrix, or None if it is too wide. Long headings give way to numbers."""
    shown = shown_classes(evaluation)
    names = [printable(str(evaluation.classes[number].label)) for number in shown]
    longest, digits = max(map(cell_len, names)), len(str(max(map(max, evaluation.confusion))))
    headings, prefixes, widths = names, [""] * len(names), [2 + max(digits, cell_len(name)) for name in names]
    if longest + sum(widths) > width:
        headings = [str(number) for number in range(1, len(names) + 1)]
        prefixes = [f"{heading:>{len(headings[-1])}} " for heading in headings]
        widths = [1 + max(digits, len(headings[-1]), 2)] * len(names)
    name_width = min(longest, width - len(prefixes[0]) - sum(widths))
    if name_width < min(longest, _LEAST_NAME_WIDTH):
        return None

    padded = (
        " " * (room - cell_len(heading)) + heading for heading, room in zip(headings, widths, strict=True)
    )
    lines = [Text(" " * (len(prefixes[0]) + name_width) + "".join(padded), "dim")]
    for prefix, name, true in zip(prefixes, names, shown, strict=True):
        if not (total := evaluation.classes[true].images):
            continue
        lines.append(line := Text.assemble((prefix, "bold"), cut(name, name_width)))
        line.align("left", len(prefix) + name_width)
        for predicted, room in zip(shown, widths, strict=True):
            images = evaluation.confusion[true][predicted]
            share = images / total * (1 if predicted == true else -1)
            line.append(f"{images or '·':>{room}}", _SHARES.style(share) if images else "dim")
    title = list_title("Confusion matrix: rows are the true classes, and columns the model's answers")
    return Group(title, *lines)


def _text(sentence: str, style: str = "") -> Text:
    return Text(printable(sentence), style)


def csv_rows(evaluation: Evaluation) -> tuple[list[str], list[list[object]]]:
    """Return the columns, a row for all images, and one per class. A class's interval is its recall's."""
    columns = ["class", "images", "right", "accuracy", "precision", "recall", "f1", "low", "high"]
    columns += [f"taken for {figures.label}" for figures in evaluation.classes]
    overall = [None, evaluation.images, evaluation.right, evaluation.accuracy, None, None, None]
    predicted = [figures.predicted for figures in evaluation.classes]
    rows: list[list[object]] = [[*overall, *(evaluation.interval or (None, None)), *predicted]]
    for figures, taken_for in zip(evaluation.classes, evaluation.confusion, strict=True):
        shares = figures.precision, figures.recall, figures.f1, *(figures.recall_interval or (None, None))
        rows.append([figures.label, figures.images, figures.right, None, *shares, *taken_for])
    return columns, rows
