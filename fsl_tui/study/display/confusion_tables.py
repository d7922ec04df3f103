"""A run's classes, mix-ups and hardest episodes in a terminal, for five classes and for hundreds."""

from collections.abc import Iterator
from itertools import islice

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from fsl_tui.core.quantities import count
from fsl_tui.study.display.display import Scale, cut
from fsl_tui.study.results.confusion import Confusion, Pair
from fsl_tui.tables.escaping import printable

SHOWN = 10  # rows of a list, unless more are asked for
_MOST_IN_MATRIX, _LABEL_WIDTHS = 40, (10, 32)
_NEVER_MET = "·"
_SHARES = Scale(0, 100)


def summary(found: Confusion, width: int, most: int = SHOWN) -> RenderableType:
    """With the matrix where it fits, and else with the commonest mix-ups."""
    whole = matrix(found, width)
    classes = by_class(found, len(found.classes) if whole else most)
    return Group(classes, "", whole or by_pair(found, most), "", by_episode(found, most))


def by_class(found: Confusion, most: int) -> RenderableType:
    table = _table("class", ">accuracy", ">queries", ">episodes", "most often taken for")
    for own in found.classes[:most]:
        accuracy = "" if own.accuracy is None else f"{own.accuracy:.1%}"
        mistake = f"{own.mistake.predicted} ({own.mistake.queries:,})" if own.mistake else ""
        table.add_row(*map(_text, (own.name, accuracy, f"{own.queries:,}", f"{own.episodes:,}", mistake)))
    return Group(_title("Accuracy by class, the hardest first", most, len(found.classes)), table)


def by_pair(found: Confusion, most: int) -> RenderableType:
    table = _table("class", "taken for", ">queries", ">out of", ">rate")
    for pair in found.mistakes[:most]:
        figures = f"{pair.queries:,}", f"{pair.offered:,}", f"{pair.rate:.0%}"
        table.add_row(*map(_text, (pair.true, pair.predicted, *figures)))
    title = _title("Confused classes, the commonest first", most, len(found.mistakes))
    return Group(title, table if found.mistakes else Text("No query was wrong."), _meeting_note(found))


def by_episode(found: Confusion, most: int) -> RenderableType:
    table = _table(">episode", ">accuracy", "its commonest mistake")
    for own in islice(found.episodes(), most):
        table.add_row(str(own.number), f"{own.accuracy:.1%}", _text(_mistake_words(own.mistake)))
    return Group(_title("Episodes, the hardest first", most, len(found.record.accuracies)), table)


def matrix(found: Confusion, width: int) -> RenderableType | None:
    """None if it doesn't fit. The columns are numbered, unless the names are as short as numbers."""
    if len(found.classes) > _MOST_IN_MATRIX:
        return None
    names = sorted((own.name for own in found.classes), key=found.names.index)
    longest = max(cell_len(printable(name)) for name in names)
    narrowest = max(3, 1 + max(len(f"{100 * pair.rate:.0f}") for pair in found.pairs))
    short = longest <= 3
    narrowest, digits = (max(narrowest, longest + 1), 0) if short else (narrowest, len(f"{len(names)} "))
    label = min(longest, _LABEL_WIDTHS[1], width - digits - narrowest * len(names))
    if label < min(longest, _LABEL_WIDTHS[0]):
        return None
    cell = min(5, (width - digits - label) // len(names))
    rates = {(pair.true, pair.predicted): 100 * pair.rate for pair in found.pairs}

    def row(number: int, true: str) -> Iterator[Text]:
        name = cut(printable(true), label)
        name.align("left", label)
        yield Text.assemble(("" if short else f"{number} ".rjust(digits), "bold"), name)
        for predicted in names:
            if (rate := rates.get((true, predicted))) is None:
                yield Text(_NEVER_MET.rjust(cell), "dim")
            else:
                shade = _SHARES.style(rate if true == predicted else -rate) if rate >= 0.5 else "dim"
                yield Text(f"{rate:>{cell}.0f}", shade)

    columns = map(printable, names) if short else map(str, range(1, len(names) + 1))
    heading = " " * (digits + label) + "".join(" " * (cell - cell_len(own)) + own for own in columns)
    return Group(
        Text("Confusion, in %: rows are the true classes, and columns the answers", "bold"),
        Text(heading, "bold"),
        *(Text.assemble(*row(*own)) for own in enumerate(names, 1)),
        _meeting_note(
            found,
            f" {_NEVER_MET} marks two classes that were never in the same episode."
            * (len(rates) < len(names) ** 2),
        ),
    )


def _meeting_note(found: Confusion, ending: str = "") -> Text:
    way, classes = found.answers.classes.shape[1], len(found.classes)
    if way == classes:
        return Text(f"Every episode has all {way} classes.", "dim")
    return Text(
        f"An episode has {way} of the {count(classes, 'class')}, and a class can be confused only with the "
        "others in its episode. So a rate counts only the episodes that had both, and a class's rates "
        f"needn't add up to 100%.{ending}",
        "dim",
    )


def _mistake_words(pair: Pair | None) -> str:
    return f"{pair.true} taken for {pair.predicted} ({pair.queries} of {pair.offered})" if pair else ""


def _title(words: str, shown: int, total: int) -> Text:
    return Text.assemble((words, "bold"), (f" ({shown:,} of {total:,})" * (shown < total), "dim"))


def _table(*headings: str) -> Table:
    """A heading that starts with > is over figures."""
    columns = (
        Column(own[1:], justify="right", no_wrap=True) if own[0] == ">" else Column(own, overflow="fold")
        for own in headings
    )
    return Table(*columns, box=None, pad_edge=False, header_style="dim")


def _text(words: str) -> Text:
    return Text(printable(words))
