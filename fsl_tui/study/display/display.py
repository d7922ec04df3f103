"""How results read in a terminal, for both the commands and the dashboard.

Everything is built as Text, never as markup, so that brackets in a user's names stay brackets.
"""

import re
from dataclasses import dataclass

from rich.cells import cell_len
from rich.style import Style
from rich.text import Text

from fsl_tui.core.quantities import count, duration
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.parts import SHOWN_DIGITS
from fsl_tui.core.specs.runs import JOIN, Setting
from fsl_tui.core.stats import Estimate
from fsl_tui.storage.reading import Grid
from fsl_tui.storage.tables import State
from fsl_tui.study.jobs.plan import Plan
from fsl_tui.study.results.heatmap import Figure, Heatmap, Mean
from fsl_tui.study.results.labels import GENERATED, learner_label, task_label
from fsl_tui.tables.colours import SCALE_COLOURS as SCALE_COLOURS  # forward
from fsl_tui.tables.colours import ColourScale
from fsl_tui.tables.terminal import cut as cut  # forward

STATE_STYLES = {
    State.QUEUED: "dim",
    State.RUNNING: "bold cyan",
    State.DONE: "green",
    State.FAILED: "bold red",
    State.CANCELLED: "magenta",
    State.INFEASIBLE: "dim italic",
}
_STATE_WORDS = {State.CANCELLED: "stopped", State.INFEASIBLE: "n/a", State.DONE: "no pair"}
_SHORT_WORDS = {
    State.RUNNING: "busy",
    State.CANCELLED: "halted",
    State.DONE: "done",
}  # for the narrowest cells
POOLED = "all the others"
# No mark is a star, which would be read as significance.
UNSURE, BEST, TIED, SEEN = "?", "▲", "△", "!"
NARROWEST = len("[+10.0]")


def grid_title(grid: Grid, transductive: bool = False) -> str:
    ida = f"with IDA ({grid.ida_recipe} recipe)" if grid.ida else "no IDA"
    return f"{learner_label(grid.learner, transductive)}, {task_label(grid.setting)}, {grid.variant}, {ida}"


def heatmap_title(heatmap: Heatmap) -> str:
    return grid_title(heatmap.grid, heatmap.transductive)


def budget_line(heatmap: Heatmap) -> str:
    ids = sorted({cell.runs[0].run.setting_id for cell in heatmap.cells.values()})
    names = ", ".join(heatmap.versions_apart)
    return (
        f"Setting{'s' * (len(ids) > 1)} {' and '.join(map(str, ids))}: {budget_words(heatmap.grid.setting)}"
        + (names and f", versions of one image kept apart (in {names})")
    )


def budget_words(setting: Setting) -> str:
    return (
        f"{setting.pretrain_episodes:,} training, {setting.test_episodes:,} test, "
        f"{count(setting.adapt_episodes, 'adapted episode')} of {count(setting.adapt_steps, 'update')}"
        + ("" if setting.image_size == DEFAULT_IMAGE_SIZE else f", {setting.image_size} px")
        + ", standard protocol" * bool(setting.protocol)
        + (f", imbalance {setting.imbalance:g}" if setting.imbalance else "")
    )


def plan_line(plan: Plan) -> str:
    fates = (("cached", "cached"), ("queued", "already queued"), ("infeasible", "infeasible"))
    rest = "".join(f", {plan.count(fate):,} {word}" for fate, word in fates if plan.count(fate))
    line = f"{count(plan.count('new'), 'new job')}{rest}."
    if plan.seconds:
        rough = "" if plan.measured else ", a rough guess until longer jobs have run here"
        rough = ", from a short trial of this machine" if plan.timed else rough
        line += f" Estimated time: {duration(plan.seconds)}{rough}."
    return line


def with_interval(estimate: Estimate, signed: bool = True) -> str:
    text = f"{estimate.mean:+z.1f}" if signed else f"{estimate.mean:.1f}"
    text += "" if estimate.ci95 is None else f" ± {estimate.ci95:.1f}"
    return text + (
        "" if estimate.seed_sd is None else f" (SD {estimate.seed_sd:.1f} over {estimate.seeds} seeds)"
    )


def dataset_label(heatmap: Heatmap, name: str) -> str:
    """A large pool that leaves out one of the heatmap's datasets is called after that one."""
    members = heatmap.data[name].names if name in heatmap.data else ()
    left_out = {one for one in heatmap.sources + heatmap.targets if not heatmap.data[one].is_pool} - {
        *members
    }
    label = f"all but {left_out.pop()}" if len(members) > 3 and len(left_out) == 1 else name
    return label + GENERATED if name in heatmap.generated else label


@dataclass(frozen=True)
class Row:
    label: str
    sources: dict[str, str]  # by target, in the heatmap's order

    @property
    def places(self) -> list[tuple[str, str]]:
        return [(source, target) for target, source in self.sources.items()]


def rows(heatmap: Heatmap) -> list[Row]:
    """A row a source. Pools of all but their one target would make a diagonal, so they share a row."""
    singles = sorted(
        {name for source in heatmap.sources for name in heatmap.data[source].names}, key=str.casefold
    )
    others = {target: JOIN.join(name for name in singles if name != target) for target in heatmap.targets}
    elsewhere = {source for source, target in heatmap.cells if source != others[target]}
    pools = {source for source in heatmap.sources if heatmap.data[source].is_pool} & {
        *others.values()
    } - elsewhere
    shared = pools if len(pools) > 1 else set()
    own = (source for source in heatmap.sources if source not in shared)
    found = [Row(dataset_label(heatmap, source), dict.fromkeys(heatmap.targets, source)) for source in own]
    return found + [Row(POOLED + GENERATED * bool(shared & heatmap.generated), others)] * bool(shared)


def shortened(names: str, width: int) -> str:
    """The longest words are cut first. A version's eight digits, which tell learners apart, never are."""
    short, most = names, len(names)
    while cell_len(short) > width and most >= SHOWN_DIGITS:
        short, most = re.sub(rf"(\w{{{most}}})\w{{2,}}", r"\1…", names), most - 1
    return short


def colour_scale(heatmap: Heatmap) -> ColourScale:
    """Return a scale around zero for gains, and from chance upwards for accuracy."""
    if heatmap.figure is Figure.ACCURACY:
        chance = 100 / heatmap.grid.setting.n_way
        return ColourScale(chance, 100 - chance)
    values = (cell.value for cell in heatmap.cells.values())
    return ColourScale(
        0, max([1.0, *(abs(value.mean) for value in values if value and not value.holds_zero)])
    )


class Scale(ColourScale):  # forward: use ColourScale and colour_scale
    of = staticmethod(colour_scale)


def cell_width(heatmap: Heatmap, room: int) -> int:
    """Wide enough for any figure, and for the targets' names as far as `room` columns allow."""
    figures = (_marked(heatmap, *place, TIED) for place, cell in heatmap.cells.items() if cell.value)
    least = max([NARROWEST, *(len(own) + (not own.startswith("[")) for own in figures)])
    names = max(cell_len(dataset_label(heatmap, target)) for target in heatmap.targets)
    return max(least, min(room // len(heatmap.targets), names + 1))


def cell_text(
    heatmap: Heatmap, source: str, target: str, scale: ColourScale, width: int, paired: bool = True
) -> Text:
    """Without `paired`, ties are left unmarked: finding them imports scipy."""
    cell = heatmap.cells.get((source, target))
    if cell is None:
        return Text("· ".rjust(width), "dim")
    if cell.value is None:
        return padded(state_text(cell.state, width), width)
    column = heatmap.columns[target]
    best = column.best_source == source
    rank = BEST if best else TIED if paired and source in column.tied else ""
    style = scale.style(scale.centre if heatmap.may_be_zero(source, target) else cell.value.mean)
    return Text(_marked(heatmap, source, target, rank).rjust(width), style + Style(bold=best))


def _marked(heatmap: Heatmap, source: str, target: str, rank: str) -> str:
    cell = heatmap.cells[source, target]
    assert cell.value
    number = UNSURE * heatmap.may_be_zero(source, target) + figure_text(heatmap, cell.value.mean)
    short = "~" * heatmap.lacks_seeds(source, target)
    return f"[{number}]{short}" if cell.in_domain else number + (rank + short or " ")


def state_text(state: State, width: int) -> Text:
    word = _STATE_WORDS.get(state, state)
    return Text(f"{word if len(word) < width else _SHORT_WORDS.get(state, word)} ", STATE_STYLES[state])


def padded(text: Text, width: int) -> Text:
    """On the left."""
    return Text(text.plain.rjust(width), text.style)


def figure_text(heatmap: Heatmap, value: float) -> str:
    return f"{value:.1f}" if heatmap.figure is Figure.ACCURACY else f"{value:+z.1f}"


def mean_text(heatmap: Heatmap, mean: Mean | None, width: int) -> Text:
    words = "· " if mean is None else figure_text(heatmap, mean.value) + (" " if mean.complete else "~")
    return Text(words.rjust(width), "bold")
