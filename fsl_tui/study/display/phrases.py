"""The titles and short phrases that several tables and screens share."""

import re

from rich.cells import cell_len
from rich.text import Text

from fsl_tui.core.quantities import count, duration
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.parts import SHOWN_DIGITS
from fsl_tui.core.specs.runs import Setting
from fsl_tui.core.statistics import Estimate
from fsl_tui.storage.db.reading import Grid
from fsl_tui.storage.db.tables import State
from fsl_tui.study.planning.plan import Plan
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.labels import GENERATED, learner_label, task_label

STATE_STYLES = {
    State.QUEUED: "dim",
    State.RUNNING: "bold cyan",
    State.DONE: "green",
    State.FAILED: "bold red",
    State.CANCELLED: "magenta",
    State.INFEASIBLE: "dim italic",
}
_STATE_WORDS = {State.CANCELLED: "stopped", State.INFEASIBLE: "n/a", State.DONE: "no pair"}
_SHORT_STATE_WORDS = {State.RUNNING: "busy", State.CANCELLED: "halted", State.DONE: "done"}


def state_text(state: State, width: int) -> Text:
    """Return the word that stands in a cell without a figure. A narrow cell gets a shorter word."""
    word = _STATE_WORDS.get(state, state)
    return Text(f"{word if len(word) < width else _SHORT_STATE_WORDS.get(state, word)} ", STATE_STYLES[state])


def grid_title(grid: Grid, transductive: bool = False) -> str:
    ida = f"with IDA ({grid.ida_recipe} recipe)" if grid.ida else "no IDA"
    return f"{learner_label(grid.learner, transductive)}, {task_label(grid.setting)}, {grid.variant}, {ida}"


def heatmap_title(heatmap: Heatmap) -> str:
    return grid_title(heatmap.grid, heatmap.transductive)


def dataset_label(heatmap: Heatmap, name: str) -> str:
    """Return a dataset's label. A large pool that lacks one of the heatmap's datasets is "all but" that."""
    members = heatmap.data[name].names if name in heatmap.data else ()
    singles = {other for other in heatmap.sources + heatmap.targets if not heatmap.data[other].is_pool}
    lacking = singles.difference(members)
    label = f"all but {lacking.pop()}" if len(members) > 3 and len(lacking) == 1 else name
    return label + GENERATED if name in heatmap.generated else label


def budget_words(setting: Setting) -> str:
    parts = [
        f"{setting.pretrain_episodes:,} training",
        f"{setting.test_episodes:,} test",
        f"{count(setting.adapt_episodes, 'adapted episode')} of {count(setting.adapt_steps, 'update')}",
    ]
    if setting.image_size != DEFAULT_IMAGE_SIZE:
        parts.append(f"{setting.image_size} px")
    if setting.protocol:
        parts.append("standard protocol")
    if setting.imbalance:
        parts.append(f"imbalance {setting.imbalance:g}")
    return ", ".join(parts)


def plan_line(plan: Plan) -> str:
    """Return how many jobs a plan adds, and how long they should take."""
    fates = (("cached", "cached"), ("queued", "already queued"), ("infeasible", "infeasible"))
    rest = "".join(f", {plan.count(fate):,} {word}" for fate, word in fates if plan.count(fate))
    line = f"{count(plan.count('new'), 'new job')}{rest}."
    if not plan.seconds:
        return line
    if plan.timed:
        basis = ", from a short trial of this machine"
    else:
        basis = "" if plan.measured else ", a rough guess until longer jobs have run here"
    return f"{line} Estimated time: {duration(plan.seconds)}{basis}."


def with_interval(estimate: Estimate, signed: bool = True) -> str:
    """Return text such as "+3.2 ± 0.8 (SD 0.5 over 3 seeds)"."""
    text = f"{estimate.mean:+z.1f}" if signed else f"{estimate.mean:.1f}"
    if estimate.ci95 is not None:
        text += f" ± {estimate.ci95:.1f}"
    if estimate.seed_sd is not None:
        text += f" (SD {estimate.seed_sd:.1f} over {estimate.seeds} seeds)"
    return text


def shortened(names: str, width: int) -> str:
    """Cut the longest words until `names` fits. A part's hash tells learners apart, so it is never cut."""
    short, longest = names, len(names)
    while cell_len(short) > width and longest >= SHOWN_DIGITS:
        short, longest = re.sub(rf"(\w{{{longest}}})\w{{2,}}", r"\1…", names), longest - 1
    return short


from fsl_tui.study.results.labels import BEST as BEST  # forward  # noqa  # isort: skip


from fsl_tui.study.results.labels import TIED as TIED  # forward  # noqa  # isort: skip


from fsl_tui.study.results.labels import UNSURE as UNSURE  # forward  # noqa  # isort: skip


from fsl_tui.study.results.labels import SEEN as SEEN  # forward  # noqa  # isort: skip


from fsl_tui.study.results.labels import INCOMPLETE as INCOMPLETE  # forward  # noqa  # isort: skip


from fsl_tui.study.results.labels import SEES_QUERIES as SEES_QUERIES  # forward  # noqa  # isort: skip
