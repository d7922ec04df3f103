"""The tables that `evaluate` prints. They suit two classes as well as a hundred."""

from collections.abc import Iterator

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.text import Text

from fsl_tui.classify import evaluation_report as report
from fsl_tui.classify.evaluation_report import Evaluation, percent, span
from fsl_tui.tables.colours import ColourScale
from fsl_tui.tables.escaping import printable
from fsl_tui.tables.table import Column, Table, figure_columns
from fsl_tui.tables.terminal import cut, folded, list_title

_SHOWN = 10  # rows of a list
_LEAST_NAME_WIDTH = 10  # in the confusion matrix
_SHARES = ColourScale(0, 1)


def sections(evaluation: Evaluation, width: int) -> Iterator[RenderableType]:
    """Yield the parts of the report, for a terminal of this width."""
    yield Group(_text(report.headline(evaluation), "bold"), *map(_text, report.accuracy_notes(evaluation)))
    yield _by_class(evaluation)
    if confusion := _matrix(evaluation, width) or _mix_ups(evaluation):
        yield confusion
    yield _calibration(evaluation)
    if evaluation.verdicts:
        yield _verdicts(evaluation)
    if evaluation.unknown_classes:
        yield _unknown_classes(evaluation)
    if evaluation.mistakes:
        yield _mistakes(evaluation)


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


def _by_class(evaluation: Evaluation) -> RenderableType:
    shown = [evaluation.classes[number] for number in report.shown_classes(evaluation)]
    rows = [
        (
            str(row.label),
            f"{row.images:,}",
            percent(row.precision),
            percent(row.recall),
            span(row.recall_interval),
        )
        for row in shown
    ]
    table = Table(["class", *figure_columns("images", "precision", "recall", "recall's interval")], rows)
    return Group(list_title("By class"), folded(table), _text(report.CLASSES_KEY, "dim"))


def _matrix(evaluation: Evaluation, width: int) -> RenderableType | None:
    """Return the confusion matrix, or None if it is too wide. Long headings give way to numbers."""
    shown = report.shown_classes(evaluation)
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


def _mix_ups(evaluation: Evaluation) -> RenderableType | None:
    if not (pairs := report.mix_ups(evaluation)):
        return None
    rows = [
        (str(pair.label), str(pair.predicted), f"{pair.images:,}", f"{pair.out_of:,}")
        for pair in pairs[:_SHOWN]
    ]
    return Group(
        list_title("The commonest confusions", _SHOWN, len(pairs)),
        folded(Table(["class", "taken for", *figure_columns("images", "out of")], rows)),
        _text("The confusion matrix is too wide to show. --out FILE.html and --format csv have it.", "dim"),
    )


def _calibration(evaluation: Evaluation) -> RenderableType:
    rows = [
        (
            f"{row.low:.0%} to {row.high:.0%}",
            f"{row.images:,}",
            percent(row.probability),
            percent(row.accuracy),
        )
        for row in reversed(evaluation.calibration.bins)
    ]
    table = Table(["probability", *figure_columns("images", "expected right", "right")], rows)
    return Group(list_title("Calibration"), folded(table), _text(report.calibration_note(evaluation)))


def _verdicts(evaluation: Evaluation) -> RenderableType:
    rows = [
        (kind, *(f"{images:,} ({images / sum(counts):.0%})" for images in counts))
        for kind, counts in report.verdict_rows(evaluation)
    ]
    table = Table(["images of", *figure_columns("sure", "unsure", "unknown")], rows)
    return Group(list_title("Verdicts"), folded(table), *map(_text, report.verdict_notes(evaluation)))


def _unknown_classes(evaluation: Evaluation) -> RenderableType:
    caught = figure_columns("caught") if evaluation.verdicts else []
    columns: list[Column | str] = ["class", *figure_columns("images"), "most often taken for", *caught]
    rows = [
        (str(row.label), f"{row.images:,}", str(row.taken_for), f"{row.caught or 0:,}")[: len(columns)]
        for row in evaluation.unknown_classes[:_SHOWN]
    ]
    title = list_title("Classes that the model doesn't know", _SHOWN, len(evaluation.unknown_classes))
    return Group(title, folded(Table(columns, rows)))


def _mistakes(evaluation: Evaluation) -> RenderableType:
    rows = [
        (mistake.name, str(mistake.label), str(mistake.predicted), percent(mistake.probability))
        for mistake in evaluation.mistakes[:_SHOWN]
    ]
    title = list_title("The most confident mistakes", _SHOWN, len(evaluation.mistakes))
    return Group(title, folded(Table(["image", "label", "taken for", *figure_columns("probability")], rows)))


def _text(sentence: str, style: str = "") -> Text:
    return Text(printable(sentence), style)
