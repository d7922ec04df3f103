"""The titles and phrases that commands and screens share, and a heatmap in plain sentences."""

import re
from collections.abc import Collection, Iterable, Iterator
from statistics import fmean

from rich.cells import cell_len
from rich.text import Text

from fsl_tui.core.quantities import count, duration
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.parts import SHOWN_DIGITS
from fsl_tui.core.specs.runs import Setting
from fsl_tui.core.specs.tuning import EPISODE_KEYS
from fsl_tui.core.statistics import Estimate
from fsl_tui.storage.db.reading import Grid
from fsl_tui.storage.db.tables import State
from fsl_tui.study.planning.plan import Plan
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.labels import (
    GENERATED,
    SELF_PT_LABEL,
    first_weights,
    learner_label,
    listed,
    task_label,
    untrained_label,
)
from fsl_tui.study.results.reader import ResultReader
from fsl_tui.study.results.run_table import Figure, grouped
from fsl_tui.study.results.short_names import shortest

NO_RESULTS = "No results yet. Try `fsl-tui demo` or `fsl-tui enqueue`."
_MOST_SUGGESTED = 6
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


def _baseline(heatmap: Heatmap, figure: Figure) -> str | None:
    """Name the run that a figure is a gain over."""
    untrained = untrained_label(heatmap.grid.learner)
    return {Figure.DELTA: "No-PT", Figure.UNTRAINED: untrained, Figure.IDA: "the same run without IDA"}.get(
        figure
    )


def grid_title(grid: Grid, transductive: bool = False) -> str:
    ida = f"with IDA ({grid.ida_recipe} recipe)" if grid.ida else "no IDA"
    return f"{learner_label(grid.learner, transductive)}, {task_label(grid.setting)}, {grid.variant}, {ida}"


def no_heatmap(reader: ResultReader) -> str:
    """Say that no heatmap matches, and what there is instead."""
    if grids := reader.grids()[:_MOST_SUGGESTED]:
        latest = (f"{grid_title(grid)} (setting {grid.setting_id})" for grid in grids)
        return f"No heatmap matches. The latest are: {'; '.join(latest)}."
    return (
        "No finished run matches. `fsl-tui status` shows the jobs." if reader.network_runs() else NO_RESULTS
    )


def heatmap_title(heatmap: Heatmap) -> str:
    return grid_title(heatmap.grid, heatmap.transductive)


def dataset_label(heatmap: Heatmap, name: str) -> str:
    """Return a dataset's label. A large pool that lacks one of the heatmap's datasets is "all but" that."""
    if name == heatmap.own_images:
        return f"{name} ({SELF_PT_LABEL})"
    members = heatmap.data[name].names if name in heatmap.data else ()
    singles = {*heatmap.single_sources, *heatmap.targets}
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
    return ", ".join([*parts, *episode_words(setting)])


def episode_words(setting: Setting) -> list[str]:
    """Return the values of --set that change the test episodes."""
    return [f"{key} {value:g}" for key in EPISODE_KEYS if (value := getattr(setting, key))]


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


def figure_text(heatmap: Heatmap, value: float) -> str:
    return f"{value:.1f}" if heatmap.figure is Figure.ACCURACY else f"{value:+z.1f}"


def half_width(estimate: Estimate) -> float | None:
    """Return the half-width of an interval over seeds. One seed's covers only episodes, so it isn't shown."""
    return estimate.ci95 if estimate.seeds > 1 else None


def interval_text(estimate: Estimate) -> str:
    return "" if (width := half_width(estimate)) is None else f" ± {width:.1f}"


def shortened(names: str, width: int) -> str:
    """Cut the longest words until `names` fits. A part's hash tells learners apart, so it is never cut."""
    short, longest = names, len(names)
    while cell_len(short) > width and longest >= SHOWN_DIGITS:
        short, longest = re.sub(rf"(\w{{{longest}}})\w{{2,}}", r"\1…", names), longest - 1
    return short


def introduction(heatmap: Heatmap) -> str:
    """Return what a cell is, for a reader who knows none of the paper's terms."""
    setting, learner = heatmap.grid.setting, heatmap.grid.learner
    then = "then trained on those examples (IDA)" if heatmap.grid.ida else "and not trained again (no IDA)"
    no_pt = "a network with no pre-training that is trained on the examples alone"
    untrained = f"{untrained_label(learner)}, a network with {first_weights(learner)}"
    network, own_images = "The network is", ""
    if learner.starts_published:
        no_pt = "the published weights adapted to the support set alone"
        untrained = f"{untrained_label(learner)}, the published weights as they are"
        network = "The network starts from its published weights, is"
    if heatmap.own_images:
        own_images = f" {SELF_PT_LABEL} pre-trains without labels on target images that no episode has."
    cell = {
        Figure.DELTA: f"ΔAcc is its accuracy minus that of No-PT, {no_pt}.",
        Figure.UNTRAINED: f"A cell is its accuracy minus that of {untrained}.",
        Figure.ACCURACY: "A cell is its accuracy.",
        Figure.IDA: "A cell is the accuracy that IDA adds.",
    }
    return (
        f"Each test episode gives {count(setting.k_shot, 'labelled example')} of each of {setting.n_way} "
        f"classes of the target. {network} pre-trained on the source, {then}. {cell[heatmap.figure]}"
        f"{own_images}"
    )


def sentence(heatmap: Heatmap, most: int | None = None) -> str:
    """Sum up the cells of single other sources, or else of pools, or else of ID-PT or Self-PT.

    Accuracies are left out as needed to keep within `most` letters.
    """
    finished = {place: cell for place, cell in heatmap.cells.items() if cell.value}
    if not finished:
        return "No cell has a result yet." if heatmap.pending else "No cell has a result."

    def kind(place: tuple[str, str]) -> tuple[bool, bool, bool]:
        return place[0] == heatmap.own_images, finished[place].in_domain, heatmap.data[place[0]].is_pool

    (own_images, in_domain, _), places = min(grouped(finished, kind).items())
    sources = {dataset_label(heatmap, source) for source, _ in places}
    subject = f"pre-training on {sources.pop() if len(sources) == 1 else 'another dataset'}"
    subject = SELF_PT_LABEL if own_images else "ID-PT" if in_domain else subject
    if heatmap.figure is Figure.IDA:
        subject = f"IDA after {subject}"
    settled = all(cell.state in (State.DONE, State.INFEASIBLE) for cell in heatmap.cells.values())
    complete = settled and not any(heatmap.lacks_seeds(*place) for place in finished)
    opening, bare = subject[0].upper() + subject[1:] if complete else f"So far, {subject}", []
    if heatmap.figure is not Figure.ACCURACY:
        tally = f"{opening} {_tally(heatmap, places)}"
        opening, bare = f"{tally}; it", [f"{tally}."]
    targets = grouped(places, lambda place: place[1])
    accuracy = fmean(fmean(finished[place].accuracy or 0 for place in column) for column in targets.values())
    opening += f" {'averages' if len(places) > 1 else 'reaches'} {accuracy:.1f}% accuracy"
    others = list(_references(heatmap, targets, in_domain, own_images))
    forms = [f"{opening}, against {listed(others[:n])}." for n in range(len(others), 0, -1)]
    forms += [f"{opening}.", *bare]
    return next((form for form in forms if most is None or len(form) <= most), forms[-1])


def _tally(heatmap: Heatmap, places: list[tuple[str, str]]) -> str:
    """Return words such as "beats No-PT in 3 of 4 cells and is unclear in 1"."""
    baseline = "no IDA" if heatmap.figure is Figure.IDA else _baseline(heatmap, heatmap.figure)
    clear = (heatmap.cells[place].value for place in places if not heatmap.may_be_zero(*place))
    gains = [value.mean for value in clear if value and value.mean]
    close = len(places) - len(gains)
    kinds = [
        (sum(gain > 0 for gain in gains), f"beats {baseline}", ""),
        (sum(gain < 0 for gain in gains), f"is worse than {baseline}", "is worse"),
        (close, f"isn't clearly different from {baseline}", "is unclear"),
    ]
    (number, verb, _), *rest = (kind for kind in kinds if kind[0])
    if len(places) == 1:
        return verb
    if not rest:
        return f"{verb} in {'any' if close else 'every'} cell"
    others = (f"{short_verb} in {cells}" for cells, _, short_verb in rest)
    return listed([f"{verb} in {number} of {len(places)} cells", *others])


def _references(
    heatmap: Heatmap, targets: Collection[str], in_domain: bool, own_images: bool
) -> Iterator[str]:
    """Yield the accuracy of the other regimes and of the best published network, if all `targets` have it."""

    def mean(accuracies: Iterable[float | None]) -> float | None:
        known = [accuracy for accuracy in accuracies if accuracy is not None]
        return fmean(known) if len(known) == len(targets) else None

    columns = [heatmap.columns[target] for target in targets]
    own_cells = (heatmap.cells.get((target, target)) for target in targets if not in_domain)
    self_cells = (
        heatmap.cells.get((heatmap.own_images or "", target)) for target in targets if not own_images
    )
    regimes = {
        "ID-PT": mean(cell.accuracy for cell in own_cells if cell),
        SELF_PT_LABEL: mean(cell.accuracy for cell in self_cells if cell),
        "No-PT": mean(column.no_pt.mean for column in columns if column.no_pt),
        untrained_label(heatmap.grid.learner): mean(column.floor for column in columns),
    }
    for name, accuracy in regimes.items():
        if accuracy is not None and name != _baseline(heatmap, heatmap.figure):
            yield f"{accuracy:.1f}% for {name}"
    networks = []
    for name in heatmap.published:
        rows = (column.published.get(name) for column in columns)
        if (accuracy := mean(row.accuracy for row in rows if row and row.complete)) is not None:
            networks.append((name, accuracy))
    if networks:
        name, accuracy = max(networks, key=lambda network: network[1])
        rows = (column.published.get(name) for column in heatmap.columns.values())
        caveat = ", which may have seen the target" if any(row and row.overlap for row in rows) else ""
        yield f"{accuracy:.1f}% for {shortest(heatmap.published)[name]}{caveat}"


def cell_line(heatmap: Heatmap, source: str, target: str) -> str:
    """Return a cell as a sentence: its figure with the interval, or why it has none."""
    cell, no_pt = heatmap.cells.get((source, target)), heatmap.columns[target].no_pt
    words = f"{dataset_label(heatmap, source)} → {dataset_label(heatmap, target)}: "
    if cell is None:
        return f"{words}not run."
    if cell.value is None:
        return f"{words}{cell.state}. {cell.reason or ''}".rstrip()
    words += with_interval(cell.value, signed=heatmap.figure is not Figure.ACCURACY)
    fewer = no_pt and heatmap.figure is Figure.DELTA and no_pt.n < cell.value.n
    return f"{words} on {count(cell.value.n, 'episode')}{f', No-PT on {no_pt.n}' if no_pt and fewer else ''}."


def cell_sum(heatmap: Heatmap, source: str, target: str, in_full: bool = False) -> str:
    """Return a cell's gain as a difference of two accuracies. `in_full` adds where No-PT's comes from."""
    figure = Figure.DELTA if heatmap.figure is Figure.ACCURACY else heatmap.figure
    baselines = {run.key: run.score for run in heatmap.columns[target].baselines}
    cell, terms, estimated = heatmap.cells.get((source, target)), [], []
    for run in cell.runs if cell else ():
        if run.score and (value := figure.of(run)):
            terms.append((100 * run.score.accuracy, value.mean))
            no_pt, floor = baselines.get(run.key.no_pt), baselines.get(run.key.untrained)
            if figure is Figure.DELTA and no_pt and floor and no_pt.n_episodes < run.score.n_episodes:
                estimated.append((100 * no_pt.accuracy, 100 * floor.accuracy))
    if not terms:
        return ""
    learner, name = heatmap.grid.learner, _baseline(heatmap, figure)
    name = f"{name} (no pre-training)" if figure is Figure.DELTA and not learner.starts_published else name
    # Rounded one by one, the terms could miss their sum by a last digit. So some are derived from the others.
    accuracy, gain = (round(fmean(seeds), 2) for seeds in zip(*terms, strict=True))
    words = f"{accuracy:.2f}% − {accuracy - gain:.2f}% for {name} = {gain:+z.2f}."
    if not (in_full and estimated):
        return words
    measured, untrained = (round(fmean(seeds), 2) for seeds in zip(*estimated, strict=True))
    lead, setting, label = accuracy - gain - untrained, heatmap.grid.setting, untrained_label(learner)
    return (
        f"{words} No-PT ran only on the first {count(setting.adapt_episodes, 'episode')}, with "
        f"{measured:.2f}% where {label} had {measured - lead:.2f}%. On all {setting.test_episodes:,} it is "
        f"estimated as {label}'s {untrained:.2f}% {'−' if lead < 0 else '+'} {abs(lead):.2f}."
    )
