"""The report's tables with paired intervals: the learners, the strategies and pools, and the IDA recipes."""

from collections.abc import Iterator

from fsl_tui.core.quantities import count
from fsl_tui.study.report.items import ReportItem, commands, coverage
from fsl_tui.study.results.budgets import FROZEN, SUPERVISED, BudgetRuns, Scheme
from fsl_tui.study.results.complete_grids import select
from fsl_tui.study.results.notes import interval_meaning
from fsl_tui.study.results.paired_tables import ida_table, learner_table, strategy_table

_BEST = "The best source is each target's best in hindsight, by its mean over seeds."


def items(budget: BudgetRuns) -> Iterator[ReportItem]:
    yield _learners(budget)
    yield _strategies(budget)
    yield _recipes(budget)


def _intervals(budget: BudgetRuns) -> str:
    columns = budget.pretrained.by(lambda key: (key.learner, key.target)).values()
    meaning = interval_meaning({len(column.values("seed")) for column in columns})
    return f"Each ± is the 95% interval of the difference before it, paired by episode. {meaning}"


def _learners(budget: BudgetRuns) -> ReportItem:
    name, title, learners = "table-learners", "The learners side by side", learner_table(budget)
    if learners.table.empty:
        return ReportItem.missing(name, title, select(budget, [FROZEN]))
    caption = (
        f"Accuracy in percent without IDA, on {count(budget.setting.test_episodes, 'test episode')} per run. "
        "A target's learners are compared on the sources and seeds that all of them have, and a mean is "
        f"over the targets that all of them have. {_BEST} No-PT is estimated as Untrained plus No-PT's gain "
        f"over it on {count(budget.setting.adapt_episodes, 'episode')}. {_intervals(budget)}"
    )
    if budget.transductive:
        caption += " A transductive learner sees all of an episode's queries at once, and the others don't."
    if learners.published:
        caption += " A published network has the row's head, and the same targets, seeds and episodes."
        if any(column.startswith("outside@") for column in learners.published):
            caption += " Outside scores are those of a model in other code, on the same episodes."
        caption += "".join(
            f" {sentence}" for sentences in learners.overlaps.values() for sentence in sentences
        )
    if learners.unmatched:
        names = ", ".join(map(str, learners.unmatched))
        caption += f" Left out of the targets where they share no source and seed with the others: {names}."
    return ReportItem(name, title, caption, learners.table)


def _strategies(budget: BudgetRuns) -> ReportItem:
    name, title = "table-strategies", "The strategies, pre-trained on another dataset"
    grid = select(budget, [scheme for scheme in budget.strategies() if scheme in budget.schemes] or [FROZEN])
    if not grid.runs:
        return ReportItem.missing(name, title, grid)
    caption = (
        f"Accuracy in percent, as the mean over targets. {_BEST} A pool is all the target's other sources "
        f"together. {_intervals(budget)} {coverage(grid)}"
    )
    return ReportItem(name, title, caption, strategy_table(grid), commands=commands(grid))


def _recipes(budget: BudgetRuns) -> ReportItem:
    name, title, recipes = "table-ida", "IDA and No-PT, by recipe", ida_table(budget)
    if recipes.table.empty:
        lacking = commands(select(budget, [Scheme(SUPERVISED, budget.recipe)]))
        return ReportItem(name, title, "It needs finished runs with --ida.", commands=lacking)
    caption = (
        f"Accuracy in percent on the {count(budget.setting.adapt_episodes, 'adapted episode')} of each "
        f"target and {count(recipes.seeds, 'seed')}, averaged over the runs that were queued: compare rows "
        "only where their counts of runs agree. Each built-in recipe has its own No-PT, and any other is "
        f"measured against the paper's. {_intervals(budget)}"
    )
    if recipes.unfinished:
        caption += f" Left out as unfinished: {count(recipes.unfinished, 'group')}."
    return ReportItem(name, title, caption, recipes.table)
