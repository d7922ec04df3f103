"""A run's classes, confused pairs and hardest episodes in a terminal, for five classes and for hundreds."""

from collections.abc import Iterator
from itertools import islice

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.text import Text

from fsl_tui.core.quantities import count
from fsl_tui.study.results.confusion import ClassPair, Confusion
from fsl_tui.tables.colours import ColourScale
from fsl_tui.tables.escaping import printable
from fsl_tui.tables.table import Table, figure_columns
from fsl_tui.tables.terminal import cut, folded, list_title

SHOWN = 10  # rows of a list, unless more are asked for
_MOST_IN_MATRIX = 40
_NARROWEST_LABEL, _WIDEST_LABEL, _WIDEST_CELL = 10, 32, 5
_NEVER_MET = "·"
_RATE_COLOURS = ColourScale(0, 100)


def summary(confusion: Confusion, width: int, most: int = SHOWN) -> RenderableType:
    """Return all three lists. The confusion matrix replaces the list of pairs if it fits `width`."""
    matrix = _matrix(confusion, width)
    classes = by_class(confusion, len(confusion.classes) if matrix else most)
    return Group(classes, "", matrix or by_pair(confusion, most), "", by_episode(confusion, most))


def by_class(confusion: Confusion, most: int) -> RenderableType:
    rows = (
        (
            result.name,
            "" if result.accuracy is None else f"{result.accuracy:.1%}",
            f"{result.queries:,}",
            f"{result.episodes:,}",
            f"{result.mistake.predicted} ({result.mistake.queries:,})" if result.mistake else "",
        )
        for result in confusion.classes[:most]
    )
    table = Table(["class", *figure_columns("accuracy", "queries", "episodes"), "most often taken for"], rows)
    title = list_title("Accuracy by class, the hardest first", most, len(confusion.classes))
    return Group(title, folded(table))


def by_pair(confusion: Confusion, most: int) -> RenderableType:
    rows = (
        (pair.true, pair.predicted, f"{pair.queries:,}", f"{pair.offered:,}", f"{pair.rate:.0%}")
        for pair in confusion.mistakes[:most]
    )
    table = Table(["class", "taken for", *figure_columns("queries", "out of", "rate")], rows)
    return Group(
        list_title("Confused classes, the commonest first", most, len(confusion.mistakes)),
        folded(table) if confusion.mistakes else Text("No query was wrong."),
        _note_on_rates(confusion),
    )


def by_episode(confusion: Confusion, most: int) -> RenderableType:
    rows = (
        (episode.number, f"{episode.accuracy:.1%}", _mistake_words(episode.mistake))
        for episode in islice(confusion.episodes(), most)
    )
    table = Table([*figure_columns("episode", "accuracy"), "its commonest mistake"], rows)
    title = list_title("Episodes, the hardest first", most, len(confusion.record.accuracies))
    return Group(title, folded(table))


def _mistake_words(pair: ClassPair | None) -> str:
    return f"{pair.true} taken for {pair.predicted} ({pair.queries} of {pair.offered})" if pair else ""


def _matrix(confusion: Confusion, width: int) -> RenderableType | None:
    """Return the matrix, or None if it doesn't fit. Its columns are numbered, unless the names are short."""
    if len(confusion.classes) > _MOST_IN_MATRIX:
        return None
    names = sorted((result.name for result in confusion.classes), key=confusion.names.index)
    rates = {(pair.true, pair.predicted): 100 * pair.rate for pair in confusion.pairs}
    longest_name = max(cell_len(printable(name)) for name in names)
    numbered = longest_name > 3
    number_width = len(f"{len(names)} ") if numbered else 0
    longest_rate = max(len(f"{rate:.0f}") for rate in rates.values())
    narrowest_cell = 1 + max(2, longest_rate, 0 if numbered else longest_name)
    label_width = min(longest_name, _WIDEST_LABEL, width - number_width - narrowest_cell * len(names))
    if label_width < min(longest_name, _NARROWEST_LABEL):
        return None
    cell_width = min(_WIDEST_CELL, (width - number_width - label_width) // len(names))

    def row(number: int, true: str) -> Iterator[Text]:
        label = cut(printable(true), label_width)
        label.align("left", label_width)
        yield Text.assemble((f"{number} ".rjust(number_width) if numbered else "", "bold"), label)
        for predicted in names:
            if (rate := rates.get((true, predicted))) is None:
                yield Text(_NEVER_MET.rjust(cell_width), "dim")
            else:
                style = _RATE_COLOURS.style(rate if true == predicted else -rate) if rate >= 0.5 else "dim"
                yield Text(f"{rate:>{cell_width}.0f}", style)

    headings = map(str, range(1, len(names) + 1)) if numbered else map(printable, names)
    heading = "".join(" " * (cell_width - cell_len(text)) + text for text in headings)
    key = f" {_NEVER_MET} marks two classes that were never in the same episode."
    return Group(
        Text("Confusion, in %: rows are the true classes, and columns the answers", "bold"),
        Text(" " * (number_width + label_width) + heading, "bold"),
        *(Text.assemble(*row(number, name)) for number, name in enumerate(names, 1)),
        _note_on_rates(confusion, key if len(rates) < len(names) ** 2 else ""),
    )


def _note_on_rates(confusion: Confusion, ending: str = "") -> Text:
    way, classes = confusion.answers.classes.shape[1], len(confusion.classes)
    if way == classes:
        return Text(f"Every episode has all {way} classes.", "dim")
    return Text(
        f"An episode has {way} of the {count(classes, 'class')}, and a class can be confused only with the "
        "others in its episode. So a rate counts only the episodes that had both, and a class's rates "
        f"needn't add up to 100%.{ending}",
        "dim",
    )
