"""The table that `fsl-tui compare` prints, and its verdict in words."""

from collections import Counter
from collections.abc import Iterator

from fsl_tui.core.quantities import count
from fsl_tui.study.display import captions
from fsl_tui.study.display.phrases import count_range, listed
from fsl_tui.study.results.comparison import ALL, LEVEL, ComparisonRow, ComparisonVerdict, MethodComparison
from fsl_tui.study.results.labels import GENERATED, TRANSDUCTIVE, data_label, dataset_name
from fsl_tui.study.results.notes import interval_meaning
from fsl_tui.tables.table import Cell, Column, Table, figure_columns

_BETTER, _WORSE = ComparisonVerdict.BETTER, ComparisonVerdict.WORSE
_OPEN, _SAME = ComparisonVerdict.OPEN, ComparisonVerdict.SAME
_WORDS = {_BETTER: "A wins", _WORSE: "B wins", _OPEN: "open", _SAME: "the same"}
_VERBS = {_BETTER: "beats", _WORSE: "loses to"}
_NARROW = 0.3  # points. An interval narrower than this needs a second decimal


def as_table(result: MethodComparison, for_print: bool = False) -> Table:
    """Return a row for each target and task. `for_print` uses a paper's names, and leaves out advice."""
    (a, b), decimals = _names(result, for_print), _decimals(result)
    tasks = [row.column for row in result.rows if row.column]
    several = len(result.rows) > 1

    def cells(row: ComparisonRow) -> list[object]:
        target = data_label(row.column.target) if row.column else ALL
        target = dataset_name(target) if for_print else target
        if row.column and (task := captions.distinct_task(row.column, tasks)):
            target += f" {task}"
        figures = [f"{accuracy:.{decimals}f}" for accuracy in row.accuracies]
        figures += [_signed(row.estimate.mean, decimals), _bounds(row, decimals), _p(row.p_value)]
        words = _WORDS[row.verdict] + ("" if for_print else _to_settle(row))
        return [target, *figures, Cell(words, bold=row.verdict in _VERBS)]

    columns = [Column(side, "right", optional=True) for side in "AB"]
    columns += figure_columns("A − B", "95% interval", "p (Holm)" if several else "p")
    return Table(
        ["Target", *columns, "Verdict"],
        [cells(row) for row in ([*result.rows, result.overall] if several else result.rows)],
        title=f"A is {a} and B is {b}, by accuracy in percent{captions.shared_task(tasks)}",
        notes=[verdict(result, for_print), " ".join(_caption(result, for_print))],
        rules=[len(result.rows)],
    )


def verdict(result: MethodComparison, for_print: bool = False) -> str:
    """Return who wins overall and by how much. Unless it is `for_print`, it adds what to run next."""
    (a, b), row, decimals = _names(result, for_print), result.overall, _decimals(result)
    if all(part.verdict is _SAME for part in result.rows):
        return f"{a} and {b} have the same accuracy in every episode."
    if row.p_value is None:
        return f"One episode is too few to compare {a} with {b}."
    p = "p < 0.001" if row.p_value < 0.001 else f"p = {_p(row.p_value)}"
    average = " on average" if len(result.rows) > 1 else ""
    evidence = f"{average} (95% interval {_bounds(row, decimals)}, {p})"
    size = f"{abs(row.estimate.mean):.{decimals}f} points"
    side = "behind" if row.estimate.mean < 0 else "ahead"
    if row.verdict in _VERBS:
        words = f"{a} {_VERBS[row.verdict]} {b} by {size}{evidence}."
    else:
        words = f"{a} isn't clearly different from {b}: it is {size} {side}{evidence}."
    sentences = [f"With one seed, {words}" if row.estimate.seeds == 1 else words, *_tally(result)]
    return " ".join([*sentences, *(() if for_print else _advice(result))])


def left_out(result: MethodComparison) -> Iterator[str]:
    """Yield notes on what the comparison lacks. They are for the user, and aren't part of the caption."""
    sides, names = (result.match.ours, result.match.theirs), _names(result, for_print=False)
    for name, whole, paired in zip(names, sides, result.match.paired, strict=True):
        if alone := len(whole.finished) - len(paired.finished):
            yield (
                f"Left out: {count(alone, 'run')} of {name}, whose target, task, seed or source the other "
                "side lacks."
            )
        if whole.unfinished:
            yield f"{name} has {count(whole.unfinished, 'unfinished run')}. `fsl-tui status` says why."
    if settings := " or ".join(map(str, result.other_settings)):
        yield f"Both also ran at another budget. For that, give --setting {settings}."


def _names(result: MethodComparison, for_print: bool) -> list[str]:
    return captions.row_names([result.match.ours, result.match.theirs], for_print)


def _tally(result: MethodComparison) -> Iterator[str]:
    if (rows := len(result.rows)) > 1:
        tally = Counter(row.verdict for row in result.rows)
        noun = "target" if len({row.column and row.column.target for row in result.rows}) == rows else "row"
        wins, losses, left = (tally[kind] or "none" for kind in (_BETTER, _WORSE, _OPEN))
        yield (
            f"In separate tests, which need more evidence, it wins {wins} of {count(rows, noun)}, loses "
            f"{losses} and leaves {left} open."
        )


def _advice(result: MethodComparison) -> Iterator[str]:
    """Yield what more to run, if that would settle the comparison."""
    row, seeds, remedies = result.overall, result.overall.estimate.seeds, []
    adapted = result.match.ours.recipe or result.match.theirs.recipe
    if more := row.more_seeds:
        remedies.append(f"{count(more, 'more seed')} (--seeds {seeds + more})")
    if more := row.more_episodes:
        option = "--adapt-episodes" if adapted else "--test-episodes"
        remedies.append(f"{count(more, 'more episode')} ({option} {row.episodes + more})")
    if remedies:
        yield f"If the difference is really this large, about {' or '.join(remedies)} would likely settle it."
        yield "Choose the number once: adding more until a test passes makes false wins likely."
    elif row.verdict is _OPEN and len({part.estimate.seeds for part in result.rows}) > 1:
        yield "The targets have different seeds, which widens the interval. Run the same seeds on all."
    elif row.verdict is _OPEN:
        yield "No study is large enough to settle so small a difference."
    if seeds == 1:
        yield "A claim about the methods needs several seeds: run both on three or more (--seeds 3)."


def _caption(result: MethodComparison, for_print: bool) -> Iterator[str]:
    sides, names = result.match.paired, _names(result, for_print)
    seeds, episodes = {row.estimate.seeds for row in result.rows}, {row.episodes for row in result.rows}
    yield from captions.trainings(sides, names, for_print)
    sample = f"{count_range(seeds, 'seed')} of {count_range(episodes, 'episode')}"
    yield f"Each row compares them on the same {sample}."
    if len(result.rows) > 1:
        yield "A row is open unless its p-value, Holm-corrected for the number of rows, is under 0.05."
        yield "Intervals aren't corrected, so an open row's interval may exclude zero."
        yield "The last row is their mean, which needs no correction and holds for these targets only."
        if not for_print and any(map(_to_settle, result.rows)):
            yield "An open verdict is followed by the extra seeds or episodes that would likely settle it."
    yield interval_meaning(seeds)
    if transductive := [name for name, side in zip(names, sides, strict=True) if side.transductive]:
        yield f"{listed(transductive)} saw all of an episode's queries at once ({TRANSDUCTIVE})."
    targets = [row.column.target for row in result.rows if row.column]
    sources = (source for side in sides for source in side.sources)
    if any(target.generated for target in targets) or any(GENERATED in source for source in sources):
        yield f"{GENERATED} is generated data."
    yield from captions.overlaps(sides, targets)
    yield from result.mixed


def _to_settle(row: ComparisonRow) -> str:
    if row.more_seeds:
        return f": +{count(row.more_seeds, 'seed')}"
    return f": +{count(row.more_episodes, 'episode')}" if row.more_episodes else ""


def _decimals(result: MethodComparison) -> int:
    return 2 if any(0 < (row.estimate.ci95 or 0) < _NARROW for row in (*result.rows, result.overall)) else 1


def _signed(points: float, decimals: int) -> str:
    return f"{points:+z.{decimals}f}".replace("-", "−")


def _bounds(row: ComparisonRow, decimals: int) -> str:
    mean, width = row.estimate.mean, row.estimate.ci95
    return "" if width is None else f"{_signed(mean - width, decimals)} to {_signed(mean + width, decimals)}"


def _p(value: float | None) -> str:
    """Format a p-value. One that would round to the level itself gets a fourth decimal."""
    if value is None:
        return ""
    return "<0.001" if value < 0.001 else f"{value:.{4 if round(value, 3) == LEVEL else 3}f}"
