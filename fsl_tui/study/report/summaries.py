"""The tables with paired intervals: the learners, the strategies and pools, and the IDA recipes."""

from collections.abc import Iterator

from fsl_tui.core.quantities import count
from fsl_tui.study.report.captions import MISSING, commands, coverage
from fsl_tui.study.report.exhibit import Exhibit
from fsl_tui.study.results.budgets import SUPERVISED, Kind, Runs
from fsl_tui.study.results.complete_grids import select
from fsl_tui.study.results.ida_table import ida_table
from fsl_tui.study.results.labels import interval_meaning
from fsl_tui.study.results.learner_table import learner_table
from fsl_tui.study.results.means import grouped
from fsl_tui.study.results.strategy_table import strategy_table

_BEST = "The best source is each target's best in hindsight, by its mean over seeds."


def exhibits(runs: Runs) -> Iterator[Exhibit]:
    yield _learners(runs)
    yield _strategies(runs)
    yield _recipes(runs)


def _intervals(runs: Runs) -> str:
    columns = grouped(runs.pretrained, lambda item: (item.key.learner, item.key.target)).values()
    meaning = interval_meaning({len({item.key.seed for item in own}) for own in columns})
    return f"Each ± is the 95% interval of the difference before it, paired by episode. {meaning}"


def _learners(runs: Runs) -> Exhibit:
    name, title, found = "table-learners", "The learners side by side", learner_table(runs)
    if found.table.empty:
        return Exhibit(name, title, MISSING, commands=commands(select(runs, [Kind(SUPERVISED)])))
    caption = (
        f"Accuracy in percent without IDA, on {count(runs.setting.test_episodes, 'test episode')} per run. "
        "A target's learners are compared on the sources and seeds that all of them have, and a mean is "
        f"over the targets that all of them have. {_BEST} No-PT is estimated as Untrained plus No-PT's gain "
        f"over it on {count(runs.setting.adapt_episodes, 'episode')}. {_intervals(runs)}"
    )
    if runs.transductive:
        caption += " A transductive learner sees all of an episode's queries at once, and the others don't."
    if found.published:
        caption += " A published network has the row's head, and the same targets, seeds and episodes."
        if any(column.startswith("outside@") for column in found.published):
            caption += " Outside scores are those of a model in other code, on the same episodes."
        caption += "".join(f" {words}" for own in found.overlaps.values() for words in own)
    if found.unmatched:
        names = ", ".join(map(str, found.unmatched))
        caption += f" Left out of the targets where they share no source and seed with the others: {names}."
    return Exhibit(name, title, caption, found.table)


def _strategies(runs: Runs) -> Exhibit:
    name, title = "table-strategies", "The strategies, pre-trained on another dataset"
    found = select(runs, [kind for kind in runs.strategies() if kind in runs.kinds] or [Kind(SUPERVISED)])
    if not found.runs:
        return Exhibit(name, title, MISSING, commands=commands(found))
    caption = (
        f"Accuracy in percent, as the mean over targets. {_BEST} A pool is all the target's other sources "
        f"together. {_intervals(runs)} {coverage(runs, found)}"
    )
    return Exhibit(name, title, caption, strategy_table(runs, found.runs), commands=commands(found))


def _recipes(runs: Runs) -> Exhibit:
    name, title, found = "table-ida", "IDA and No-PT, by recipe", ida_table(runs)
    if found.table.empty:
        lacking = commands(select(runs, [Kind(SUPERVISED, runs.recipe)]))
        return Exhibit(name, title, "It needs finished runs with --ida.", commands=lacking)
    caption = (
        f"Accuracy in percent on the {count(runs.setting.adapt_episodes, 'adapted episode')} of each target "
        f"and {count(found.seeds, 'seed')}, averaged over the runs that were queued: compare rows only where "
        "their counts of runs agree. Each built-in recipe has its own No-PT, and any other is measured "
        f"against the paper's. {_intervals(runs)}"
    )
    caption += f" Left out as unfinished: {count(found.unfinished, 'group')}." if found.unfinished else ""
    return Exhibit(name, title, caption, found.table)
