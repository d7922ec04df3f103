"""The `heatmap` command."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from rich.text import Text
from typer import Option

from fsl_tui.cli.output import Format, FormatOption, console, print_rows, say
from fsl_tui.cli.study.common import (
    NO_RESULTS,
    IdaFilter,
    LearnerFilters,
    NameFilter,
    SettingFilter,
    filter_option,
    warn_if_mixed,
    with_lab,
)
from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count, duration
from fsl_tui.core.specs.choices import Recipe
from fsl_tui.core.specs.study_files import command
from fsl_tui.storage.db.reading import Grid, Machine
from fsl_tui.study.display.heatmap_table import heatmap_table, published_table
from fsl_tui.study.display.phrases import grid_title
from fsl_tui.study.lab import Lab
from fsl_tui.study.results.follow_up import narrowing
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.run_table import Figure
from fsl_tui.study.results.typed_names import find_learners, find_recipes
from fsl_tui.tables.escaping import printable

_MOST_SUGGESTED = 6
_CELL_COLUMNS = (
    *("setting_id", "target", "source", "regime", "strategy", "clusters", "cluster_features", "arch"),
    *("n_way", "k_shot", "ida", "ida_recipe", "figure", "state"),
    *("value", "ci95", "seed_sd", "seeds", "n_episodes"),
    *("best", "target_generated", "source_generated", "reason"),
    *("method", "head", "backbone", "transductive"),
    *("accuracy", "may_be_zero", "tied_with_best", "episode_ci95"),
)


@dataclass(frozen=True)
class GridFilters(LearnerFilters):
    clusters: Annotated[int | None, filter_option("K", "Only UCKM with this --clusters.")] = None
    ida: IdaFilter = None
    ida_recipe: Annotated[
        str | None, filter_option(f"<{'|'.join(Recipe)}|NAME>", "Only this IDA recipe.")
    ] = None
    setting: SettingFilter = None

    def select(self, grids: Sequence[Grid], lab: Lab) -> list[Grid]:
        """Return the grids that pass every filter."""
        known = [*(grid.learner for grid in grids), *(run.key.learner for run in lab.reader.published_runs())]
        learners = find_learners(known, self.arch, self.head, self.backbone)
        stored_recipes = (grid.ida_recipe for grid in grids if grid.ida_recipe)
        recipes = None if self.ida_recipe is None else find_recipes(stored_recipes, self.ida_recipe)
        # A grid that only borrows cells from the setting counts if no grid of its family has that setting.
        exact_families = {grid.family for grid in grids if grid.setting_id == self.setting}
        return [
            grid
            for grid in grids
            if grid.learner in learners
            and (recipes is None or grid.ida_recipe in recipes)
            and self.way in (None, grid.setting.n_way)
            and self.shot in (None, grid.setting.k_shot)
            and self.strategy in (None, grid.variant.strategy)
            and self.clusters in (None, grid.variant.clusters)
            and self.ida in (None, grid.ida)
            and (
                self.setting in (None, grid.setting_id)
                or (self.setting in grid.setting_ids and grid.family not in exact_families)
            )
        ]


@with_lab
def heatmap(
    lab: Lab,
    *,
    name: NameFilter = None,
    filters: GridFilters,
    figure: Annotated[
        Figure,
        Option(
            case_sensitive=False,
            help="What a cell shows: the gain over No-PT (ΔAcc), the gain over Untrained, the accuracy, or "
            "the gain from IDA.",
        ),
    ] = Figure.DELTA,
    everything: Annotated[bool, Option("--all", help="Every matching heatmap, not just the latest.")] = False,
    intervals: Annotated[bool, Option("--intervals", help="Put each cell's 95% interval under it.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Print a heatmap of sources by targets. It is the latest one that matches the options."""
    lab.queue.wake()
    lab = lab.within(name)
    if figure is Figure.IDA and filters.ida is False:
        raise InputError("--figure ida compares adapted runs with frozen ones, so it can't go with --no-ida.")
    grids = lab.reader.grids()
    matching = (replace(filters, ida=True) if figure is Figure.IDA else filters).select(grids, lab)
    # ΔAcc without IDA is the headline figure, so a frozen grid goes before the adapted ones.
    shown = matching if everything else sorted(matching, key=lambda grid: grid.ida)[:1]
    if form is Format.TABLE:
        offer_narrower_intervals(lab, print_heatmaps(lab, shown, figure, intervals))
    else:
        print_cells(lab, shown, form, figure)
    if not grids and (published := lab.reader.published_runs()):
        if form is Format.TABLE:
            console().print(published_table(published))
        else:
            say(
                "There is no heatmap, since no run has a source. `fsl-tui results` lists the published and "
                "outside rows."
            )
    elif not matching:
        latest = (f"{grid_title(grid)} (setting {grid.setting_id})" for grid in grids[:_MOST_SUGGESTED])
        say(f"No heatmap matches. The latest are: {'; '.join(latest)}." if grids else NO_RESULTS)
    elif len(matching) > len(shown):
        say(f"There is more: {count(len(matching) - 1, 'other heatmap')}. Use --all or the filters.", "dim")


def print_heatmaps(
    lab: Lab, grids: Iterable[Grid], figure: Figure = Figure.DELTA, intervals: bool = False
) -> list[Heatmap]:
    """Print and return the grids' heatmaps. The first with IDA and the first without explain the terms."""
    out, printed = console(), list[Heatmap]()
    for grid in grids:
        drawn = lab.reader.heatmap(grid, figure)
        explained = any(earlier.grid.ida == drawn.grid.ida for earlier in printed)
        out.print()
        out.print(heatmap_table(drawn, out.width, intervals, explain=not explained))
        printed.append(drawn)
    return printed


def print_cells(lab: Lab, grids: Iterable[Grid], form: Format, figure: Figure = Figure.DELTA) -> None:
    """Print the grids' heatmaps as CSV or JSON, with a row for each cell."""
    machines = set[Machine]()

    def rows() -> Iterator[list[Any]]:
        for grid in grids:
            drawn = lab.reader.heatmap(grid, figure)
            machines.update(drawn.machines)
            yield from _cell_rows(drawn)

    print_rows(_CELL_COLUMNS, rows(), form)
    warn_if_mixed(machines)


def _cell_rows(drawn: Heatmap) -> Iterator[list[Any]]:
    grid, variant = drawn.grid, drawn.grid.variant
    for (source, target), cell in drawn.cells.items():
        run, value, column = cell.runs[0].run, cell.value, drawn.columns[target]
        best, tied = column.best_source == source, source in column.tied
        yield [
            *(run.setting_id, target, source, run.regime, variant.strategy, run.clusters, variant.features),
            *(grid.arch, grid.setting.n_way, grid.setting.k_shot, int(grid.ida), grid.ida_recipe),
            *(drawn.figure, cell.state),
            *((value.mean, value.ci95, value.seed_sd, value.seeds, value.n) if value else [None] * 5),
            *(int(best), int(target in drawn.generated), int(source in drawn.generated), cell.reason),
            *(grid.learner.method, grid.learner.head, grid.learner.backbone, int(drawn.transductive)),
            *(cell.accuracy, int(drawn.may_be_zero(source, target)), int(tied), value and value.episode_ci95),
        ]


def offer_narrower_intervals(lab: Lab, heatmaps: Sequence[Heatmap]) -> None:
    """Print the command that would narrow the first heatmap's intervals, and what it would cost."""
    if not heatmaps or (remedy := narrowing(heatmaps)) is None:
        return
    grid, episodes = heatmaps[0].grid, remedy.more_episodes
    cause = (
        f"No-PT ran on only {count(grid.setting.adapt_episodes, 'episode')}. That doesn't change the "
        "order of the sources"
        if episodes
        else "two seeds say little about how much seeds differ"
    )
    which = "In the first heatmap, a" if len({drawn.grid.setting.shared for drawn in heatmaps}) > 1 else "A"
    problem = f"{which} cell's 95% interval is about ± {remedy.width:.1f}, mostly because {cause}."
    say("")
    try:
        for study in remedy.studies:
            lab.parts.require_allowed(study)  # typing the command would let another person's code run
        plan = lab.plan(*remedy.studies)
    except InputError as error:  # or its data has left the workspace
        say(f"{problem} A larger study can't be queued here: {error}", "dim")
        return
    now_apart = {new.target for new in plan.graph.runs if new.setting.versions_apart}
    if outdated := sorted(now_apart.intersection(heatmaps[0].targets) - set(heatmaps[0].versions_apart)):
        say(
            f"{problem} These episodes of {', '.join(outdated)} may show two versions of one image, and new "
            "runs aren't paired with them. Queue the whole study again first.",
            "dim",
        )
        return
    longer = grid.setting.model_copy(update={"adapt_episodes": episodes})
    wanted = replace(grid, setting=longer, setting_id=0)
    stored = [other for other in lab.reader.grids() if replace(other, setting_id=0) == wanted]
    if stored and not plan.seconds:
        say(f"{problem} --setting {stored[0].setting_id} has No-PT on {episodes} episodes.", "dim")
        return
    pretrains = any(planned.fate == "new" for planned in plan.jobs if planned.job.kind == "pretrain")
    say(
        f"{problem} With {f'{episodes} episodes' if episodes else 'a third seed'} it would be about ± "
        f"{remedy.expected_width:.1f}. This {'' if pretrains else 'reuses all pre-training and '}takes "
        f"about {duration(plan.seconds)}:",
        "dim",
    )
    for study in remedy.studies:
        named = study.model_copy(update={"name": lab.study})
        console(stderr=True).print(Text(printable(f"  {command(named)} --wait")), soft_wrap=True)
