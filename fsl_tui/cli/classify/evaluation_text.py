"""An evaluation in a terminal, for two classes and for a hundred, and as rows."""

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from fsl_tui.classify import evaluation_words as words
from fsl_tui.classify.evaluation import Evaluation
from fsl_tui.classify.evaluation_words import percent, span
from fsl_tui.study.display.display import Scale, cut
from fsl_tui.tables.escaping import printable

_SHOWN = 10
_LEAST_LABEL = 10
_SHARES = Scale(0, 1)


def sections(found: Evaluation, width: int) -> Iterator[RenderableType]:
    yield Group(_text(words.headline(found), "bold"), *map(_text, words.on_accuracy(found)))
    yield _classes(found)
    if confusion := _matrix(found, width) or _mix_ups(found):
        yield confusion
    yield _calibration(found)
    if found.verdicts:
        yield _verdicts(found)
    if found.unknown_classes:
        yield _unknown_classes(found)
    if found.mistakes:
        rows = [
            (own.name, own.label, own.predicted, percent(own.probability)) for own in found.mistakes[:_SHOWN]
        ]
        title = _title("The most confident mistakes", len(found.mistakes))
        yield Group(title, _table(["image", "label", "taken for", ">probability"], rows))


def as_rows(found: Evaluation) -> tuple[list[str], list[list[object]]]:
    """First a row without a class, of all the images. An interval is the accuracy's or the recall's."""
    columns = ["class", "images", "right", "accuracy", "precision", "recall", "f1", "low", "high"]
    columns += [f"taken for {own.label}" for own in found.classes]
    none = (None, None)
    whole = [None, found.images, found.right, found.accuracy, None, None, None, *(found.interval or none)]
    rows: list[list[object]] = [[*whole, *(own.predicted for own in found.classes)]]
    for own, taken in zip(found.classes, found.confusion, strict=True):
        figures = own.precision, own.recall, own.f1, *(own.recall_interval or none)
        rows.append([own.label, own.images, own.right, None, *figures, *taken])
    return columns, rows


def _classes(found: Evaluation) -> RenderableType:
    rows = [
        (own.label, f"{own.images:,}", percent(own.precision), percent(own.recall), span(own.recall_interval))
        for own in map(found.classes.__getitem__, words.in_matrix(found))
    ]
    table = _table(["class", ">images", ">precision", ">recall", ">recall's interval"], rows)
    return Group(_title("By class"), table, _text(words.CLASSES_KEY, "dim"))


def _matrix(found: Evaluation, width: int) -> RenderableType | None:
    """None if it doesn't fit. The columns are numbered, unless their names fit too."""
    shown = words.in_matrix(found)
    names = [printable(str(found.classes[number].label)) for number in shown]
    longest, figures = max(map(cell_len, names)), len(str(max(map(max, found.confusion))))
    widths = [2 + max(figures, cell_len(name)) for name in names]
    headings, marks = names, [""] * len(names)
    if longest + sum(widths) > width:
        headings, digits = [str(n + 1) for n in range(len(names))], len(str(len(names)))
        marks, widths = [f"{own:>{digits}} " for own in headings], [1 + max(figures, digits, 2)] * len(names)
    room = min(longest, width - len(marks[0]) - sum(widths))
    if room < min(longest, _LEAST_LABEL):
        return None

    def row(mark: str, name: str, true: int) -> Text:
        line = Text.assemble((mark, "bold"), cut(name, room))
        line.align("left", len(mark) + room)
        for given, cell in zip(shown, widths, strict=True):
            images = found.confusion[true][given]
            share = images / max(1, found.classes[true].images) * (1 if given == true else -1)
            line.append(f"{images or '·':>{cell}}", _SHARES.style(share) if images else "dim")
        return line

    heading = "".join(" " * (cell - cell_len(own)) + own for own, cell in zip(headings, widths, strict=True))
    return Group(
        _title("Confusion matrix: rows are the true classes, and columns the model's answers"),
        Text(" " * (len(marks[0]) + room) + heading, "dim"),
        *(
            row(mark, name, true)
            for mark, name, true in zip(marks, names, shown, strict=True)
            if found.classes[true].images
        ),
    )


def _mix_ups(found: Evaluation) -> RenderableType | None:
    if not (pairs := words.mix_ups(found)):
        return None
    rows = [(own.label, own.predicted, f"{own.images:,}", f"{own.out_of:,}") for own in pairs[:_SHOWN]]
    return Group(
        _title("The commonest confusions", len(pairs)),
        _table(["class", "taken for", ">images", ">out of"], rows),
        _text("The confusion matrix is too wide to show. --out FILE.html and --format csv have it.", "dim"),
    )


def _calibration(found: Evaluation) -> RenderableType:
    rows = [
        (
            f"{own.low:.0%} to {own.high:.0%}",
            f"{own.images:,}",
            percent(own.probability),
            percent(own.accuracy),
        )
        for own in reversed(found.calibration.bins)
    ]
    table = _table(["probability", ">images", ">expected right", ">right"], rows)
    return Group(_title("Calibration"), table, _text(words.on_calibration(found)))


def _verdicts(found: Evaluation) -> RenderableType:
    rows = [
        (name, *(f"{images:,} ({images / sum(tally):.0%})" for images in tally))
        for name, tally in words.tallies(found)
    ]
    table = _table(["images of", ">sure", ">unsure", ">unknown"], rows)
    return Group(_title("Verdicts"), table, *map(_text, words.on_verdicts(found)))


def _unknown_classes(found: Evaluation) -> RenderableType:
    headings = ["class", ">images", "most often taken for", *[">caught"] * bool(found.verdicts)]
    rows = [
        (own.label, f"{own.images:,}", own.taken_for, f"{own.caught or 0:,}")[: len(headings)]
        for own in found.unknown_classes[:_SHOWN]
    ]
    return Group(
        _title("Classes that the model doesn't know", len(found.unknown_classes)), _table(headings, rows)
    )


def _title(title: str, rows: int = 0) -> Text:
    return Text.assemble((title, "bold"), (f" ({_SHOWN} of {rows:,})" * (rows > _SHOWN), "dim"))


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A heading that starts with > is over figures. Long names go on in the next line, and are never cut."""
    columns = [Column(own.lstrip(">"), overflow="fold") for own in headings]
    for column, heading in zip(columns, headings, strict=True):
        if heading.startswith(">"):
            column.justify, column.no_wrap = "right", True
    table = Table(*columns, box=None, pad_edge=False, header_style="dim")
    for row in rows:
        table.add_row(*map(_text, row))
    return table


def _text(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)
