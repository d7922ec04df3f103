"""The `confusion` command."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from itertools import islice
from typing import Annotated, Any

from rich.text import Text
from typer import Argument, Option

from fsl_tui.cli.output import Format, FormatOption, console, print_rows, say
from fsl_tui.study.display import confusion_tables
from fsl_tui.study.lab import Lab
from fsl_tui.study.results.confusion import Confusion
from fsl_tui.tables.escaping import printable


class By(StrEnum):
    CLASS = "class"
    PAIR = "pair"
    EPISODE = "episode"


_TABLES = {
    By.CLASS: confusion_tables.by_class,
    By.PAIR: confusion_tables.by_pair,
    By.EPISODE: confusion_tables.by_episode,
}


def confusion(
    lab: Lab,
    run: Annotated[int, Argument(metavar="RUN", help="The run's number in `fsl-tui results`.")],
    by: Annotated[
        By | None,
        Option(
            case_sensitive=False,
            help="Show only this list. Default: all three in a table, and the pairs in CSV and JSON.",
        ),
    ] = None,
    top: Annotated[
        int | None,
        Option(
            min=1,
            max=10**9,
            metavar="N",
            help="Show the N worst rows of each list. Default: 10, or all in CSV and JSON.",
        ),
    ] = None,
    rescore: Annotated[
        bool, Option("--rescore", help="Score the run again if an older release didn't store its answers.")
    ] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Show a run's mistakes. It lists accuracy by class, confused classes and the hardest episodes."""
    lab.wake()
    if rescore:
        lab.rescore(run, lambda message: say(message, "dim"))
    found = lab.confusion(run)
    if form is not Format.TABLE:
        columns, rows = _rows(found, by or By.PAIR, worst_first=top is not None)
        print_rows(columns, islice(rows, top), form)
        return
    out, record, most = console(), found.record, top or confusion_tables.SHOWN
    out.print(Text(printable(f"Run {run}: {record.job.label}"), "bold"))
    out.print(f"{record.accuracies.mean():.1%} accuracy on {len(found.answers.given):,} queries\n")
    out.print(_TABLES[by](found, most) if by else confusion_tables.summary(found, out.width, most))


def _rows(found: Confusion, by: By, worst_first: bool) -> tuple[Sequence[str], Iterable[Sequence[Any]]]:
    """As the views class_results, confusion and hardest_episodes have them."""
    run = found.record.run.id
    if by is By.CLASS:
        return ("run_id", "class", "episodes", "queries", "correct", "accuracy"), (
            (run, own.name, own.episodes, own.queries, own.correct, own.accuracy) for own in found.classes
        )
    if by is By.PAIR:
        return ("run_id", "class", "predicted", "queries", "offered", "rate"), (
            (run, own.true, own.predicted, own.queries, own.offered, own.rate)
            for own in (found.mistakes if worst_first else found.pairs)
        )
    way = found.answers.classes.shape[1]
    return ("run_id", "rank", "episode", "accuracy", *(f"class_{n}" for n in range(1, way + 1))), (
        (run, own.rank, own.number, own.accuracy, *own.classes) for own in found.episodes()
    )
