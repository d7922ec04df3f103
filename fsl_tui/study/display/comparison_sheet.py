"""A comparison as a table, and its verdict in words."""

from collections import Counter
from collections.abc import Iterator

from fsl_tui.core.quantities import count
from fsl_tui.study.display import contender_words
from fsl_tui.study.display.contender_words import listed, span
from fsl_tui.study.results.contests.comparing import ALL, LEVEL, Comparison, Difference, Verdict
from fsl_tui.study.results.display_names import dataset_name
from fsl_tui.study.results.labels import GENERATED, TRANSDUCTIVE, data_label, interval_meaning
from fsl_tui.tables.sheets import Entry, Heading, Sheet

_WORDS = {Verdict.BETTER: "A wins", Verdict.WORSE: "B wins", Verdict.OPEN: "open", Verdict.SAME: "the same"}
_VERBS = {Verdict.BETTER: "beats", Verdict.WORSE: "loses to"}
_NARROW = 0.3  # points. An interval narrower than this needs a second decimal


def comparison_sheet(found: Comparison, for_print: bool = False) -> Sheet:
    """`for_print` uses a paper's names, and leaves out what to run next."""
    a, b = _names(found, for_print)
    tasks = {row.column.task for row in found.rows if row.column}
    ways = {row.column.way for row in found.rows if row.column}
    task = f", {min(tasks)}" if len(tasks) == 1 else f", {min(ways)}-way" * (len(ways) == 1)
    rows, decimals = [*found.rows, *[found.overall] * (len(found.rows) > 1)], _decimals(found)

    def entries(row: Difference) -> list[Entry]:
        target = data_label(row.column.target) if row.column else ALL
        target = dataset_name(target) if for_print else target
        if row.column and len(tasks) > 1:
            target += f" {row.column.task}" if len(ways) > 1 else f" {row.column.shot}-shot"
        figures = [f"{own:.{decimals}f}" for own in row.accuracies]
        figures += [_signed(row.estimate.mean, decimals), _bounds(row, decimals), _p(row.p_value)]
        words = _WORDS[row.verdict] + ("" if for_print else _to_settle(row))
        return [*map(Entry, [target, *figures]), Entry(words, bold=row.verdict in _VERBS)]

    headings = [Heading(text, minor=True) for text in "AB"]
    headings += map(Heading, ("A − B", "95% interval", "p (Holm)" if len(found.rows) > 1 else "p"))
    return Sheet(
        title=f"A is {a} and B is {b}, by accuracy in percent{task}",
        headings=[Heading("Target", left=True), *headings, Heading("Verdict", left=True)],
        rows=list(map(entries, rows)),
        notes=[verdict(found, for_print), " ".join(_method(found, for_print))],
        rules=[len(found.rows)],
    )


def verdict(found: Comparison, for_print: bool = False) -> str:
    (a, b), row, decimals = _names(found, for_print), found.overall, _decimals(found)
    if all(own.verdict is Verdict.SAME for own in found.rows):
        return f"{a} and {b} have the same accuracy in every episode."
    if row.p_value is None:
        return f"One episode is too few to compare {a} with {b}."
    p = "p < 0.001" if row.p_value < 0.001 else f"p = {_p(row.p_value)}"
    evidence = f"{' on average' * (len(found.rows) > 1)} (95% interval {_bounds(row, decimals)}, {p})"
    size, side = (
        f"{abs(row.estimate.mean):.{decimals}f} points",
        "behind" if row.estimate.mean < 0 else "ahead",
    )
    if row.verdict in _VERBS:
        words = f"{a} {_VERBS[row.verdict]} {b} by {size}{evidence}."
    else:
        words = f"{a} isn't clearly different from {b}: it is {size} {side}{evidence}."
    sentences = [f"With one seed, {words}" if row.estimate.seeds == 1 else words, *_tally(found)]
    return " ".join([*sentences, *(() if for_print else _advice(found))])


def left_out(found: Comparison) -> Iterator[str]:
    """For the user, and no part of the table."""
    sides, names = (found.match.ours, found.match.theirs), _names(found, for_print=False)
    for name, whole, paired in zip(names, sides, found.match.paired, strict=True):
        if alone := len(whole.finished) - len(paired.finished):
            yield (
                f"Left out: {count(alone, 'run')} of {name}, whose target, task, seed or source the other "
                "side lacks."
            )
        if whole.unfinished:
            yield f"{name} has {count(whole.unfinished, 'unfinished run')}. `fsl-tui status` says why."
    if settings := " or ".join(map(str, found.other_settings)):
        yield f"Both also ran at another budget. For that, give --setting {settings}."


def _names(found: Comparison, for_print: bool) -> list[str]:
    return contender_words.row_names([found.match.ours, found.match.theirs], for_print)


def _tally(found: Comparison) -> Iterator[str]:
    if (rows := len(found.rows)) > 1:
        tally = Counter(row.verdict for row in found.rows)
        noun = "target" if len({row.column and row.column.target for row in found.rows}) == rows else "row"
        wins, losses, left = (tally[own] or "none" for own in (Verdict.BETTER, Verdict.WORSE, Verdict.OPEN))
        yield (
            f"In separate tests, which need more evidence, it wins {wins} of {count(rows, noun)}, loses "
            f"{losses} and leaves {left} open."
        )


def _advice(found: Comparison) -> Iterator[str]:
    row, seeds, ways = found.overall, found.overall.estimate.seeds, []
    adapted = found.match.ours.recipe or found.match.theirs.recipe
    if more := row.more_seeds:
        ways.append(f"{count(more, 'more seed')} (--seeds {seeds + more})")
    if more := row.more_episodes:
        option = "--adapt-episodes" if adapted else "--test-episodes"
        ways.append(f"{count(more, 'more episode')} ({option} {row.episodes + more})")
    if ways:
        yield f"If the difference is really this large, about {' or '.join(ways)} would likely settle it."
        yield "Choose the number once: adding more until a test passes makes false wins likely."
    elif row.verdict is Verdict.OPEN and len({own.estimate.seeds for own in found.rows}) > 1:
        yield "The targets have different seeds, which widens the interval. Run the same seeds on all."
    elif row.verdict is Verdict.OPEN:
        yield "No study is large enough to settle so small a difference."
    if seeds == 1:
        yield "A claim about the methods needs several seeds: run both on three or more (--seeds 3)."


def _method(found: Comparison, for_print: bool) -> Iterator[str]:
    sides, names = found.match.paired, _names(found, for_print)
    seeds, episodes = {row.estimate.seeds for row in found.rows}, {row.episodes for row in found.rows}
    yield from contender_words.trainings(sides, names, for_print)
    yield f"Each row compares them on the same {span(seeds, 'seed')} of {span(episodes, 'episode')}."
    if len(found.rows) > 1:
        yield "A row is open unless its p-value, Holm-corrected for the number of rows, is under 0.05."
        yield "Intervals aren't corrected, so an open row's interval may exclude zero."
        yield "The last row is their mean, which needs no correction and holds for these targets only."
        if not for_print and any(map(_to_settle, found.rows)):
            yield "An open verdict is followed by the extra seeds or episodes that would likely settle it."
    yield interval_meaning(seeds)
    if together := [name for name, own in zip(names, sides, strict=True) if own.transductive]:
        yield f"{listed(together)} saw all of an episode's queries at once ({TRANSDUCTIVE})."
    targets = [row.column.target for row in found.rows if row.column]
    if any(target.generated for target in targets) or any(GENERATED in s for o in sides for s in o.sources):
        yield f"{GENERATED} is generated data."
    yield from contender_words.overlaps(sides, targets)
    yield from found.mixed


def _to_settle(row: Difference) -> str:
    if row.more_seeds:
        return f": +{count(row.more_seeds, 'seed')}"
    return f": +{count(row.more_episodes, 'episode')}" if row.more_episodes else ""


def _decimals(found: Comparison) -> int:
    return 2 if any(0 < (row.estimate.ci95 or 0) < _NARROW for row in (*found.rows, found.overall)) else 1


def _signed(points: float, decimals: int) -> str:
    return f"{points:+z.{decimals}f}".replace("-", "−")


def _bounds(row: Difference, decimals: int) -> str:
    mean, width = row.estimate.mean, row.estimate.ci95
    return "" if width is None else f"{_signed(mean - width, decimals)} to {_signed(mean + width, decimals)}"


def _p(value: float | None) -> str:
    if value is None:
        return ""
    return "<0.001" if value < 0.001 else f"{value:.{4 if round(value, 3) == LEVEL else 3}f}"
