"""Commands that read results."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Annotated, Any

from typer import Argument, Option

from fsl_tui.cli.output import Format, FormatOption, console, print_rows, say
from fsl_tui.cli.study.filters import NameFilter
from fsl_tui.cli.study.heatmap_table import heatmap_table
from fsl_tui.cli.study.narrowing import offer_narrowing
from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import Arch, Recipe, Strategy
from fsl_tui.core.specs.runs import JOIN, LearnerName
from fsl_tui.storage.reading import Grid, Machine
from fsl_tui.study.display.display import grid_title
from fsl_tui.study.display.published_table import published_table
from fsl_tui.study.lab import Lab
from fsl_tui.study.results import mixing
from fsl_tui.study.results.heatmap import Figure, Heatmap
from fsl_tui.study.results.labels import GENERATED, TRANSDUCTIVE
from fsl_tui.study.results.learner_names import find_learners, find_recipes

ARCHS, _RECIPES = (f"<{'|'.join(names)}|NAME>" for names in (Arch, Recipe))
ArchFilter = Annotated[
    str | None,
    Option(
        metavar=ARCHS,
        help="Only this learner, as in proto or proto/HEAD@BACKBONE. With --head or --backbone, it names "
        "only the method.",
    ),
]
HeadFilter = Annotated[
    str | None, Option(metavar="NAME", help="Only this head. A name without its hash matches every version.")
]
BackboneFilter = Annotated[
    str | None,
    Option(metavar="NAME", help="Only this backbone. A name without its hash matches every version."),
]
WayFilter = Annotated[
    int | None, Option(min=2, max=10**6, metavar="N", help="Only runs with N classes per episode.")
]
ShotFilter = Annotated[
    int | None, Option(min=1, max=10**6, metavar="K", help="Only runs with K examples per class.")
]
StrategyFilter = Annotated[Strategy | None, Option(case_sensitive=False, help="Only this strategy.")]
SettingFilter = Annotated[
    int | None, Option(min=1, max=10**9, metavar="ID", help="Only this setting, by its number in `results`.")
]

_NOTHING_YET = "No results yet. Try `fsl-tui demo` or `fsl-tui enqueue`."
_BRIEF = f"""
    run_id AS run, setting_id AS setting,
    target || CASE WHEN target_generated THEN '{GENERATED}' ELSE '' END AS target,
    source || CASE WHEN source_generated THEN '{GENERATED}' ELSE '' END AS source,
    regime, strategy || coalesce(' K=' || clusters, '') AS strategy,
    arch || CASE WHEN transductive THEN ' ({TRANSDUCTIVE})' ELSE '' END AS arch,
    n_way AS way, k_shot AS shot, seed, ida_recipe AS adapted, n_episodes AS episodes,
    accuracy, ci95"""
_CELL_COLUMNS = (
    *("setting_id", "target", "source", "regime", "strategy", "clusters", "cluster_features", "arch"),
    *("n_way", "k_shot", "ida", "ida_recipe", "figure", "state"),
    *("value", "ci95", "seed_sd", "seeds", "n_episodes"),
    *("best", "target_generated", "source_generated", "reason"),
    *("method", "head", "backbone", "transductive"),
    *("accuracy", "may_be_zero", "tied_with_best", "episode_ci95"),
)


def results(
    lab: Lab,
    name: NameFilter = None,
    target: Annotated[str | None, Option(metavar="NAME", help="Only this target.")] = None,
    source: Annotated[str | None, Option(metavar="NAME", help="Only this source.")] = None,
    arch: ArchFilter = None,
    head: HeadFilter = None,
    backbone: BackboneFilter = None,
    way: WayFilter = None,
    shot: ShotFilter = None,
    strategy: StrategyFilter = None,
    seed: Annotated[int | None, Option(min=0, max=2**32, metavar="S", help="Only this seed.")] = None,
    setting: SettingFilter = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """List finished runs. CSV and JSON have every column of the `results` view."""
    lab.wake()
    lab = lab.within(name)
    wanted = {
        "target": target and name_in_results(lab, target),
        "source": source and name_in_results(lab, source),
        "n_way": way,
        "k_shot": shot,
        "strategy": strategy,
        "seed": seed,
        "setting_id": setting,
    }
    conditions = {f"results.{column} = ?": value for column, value in wanted.items() if value is not None}
    if (arch, head, backbone) != (None, None, None):
        with lab.query("SELECT DISTINCT method, head, backbone FROM results") as found:
            stored = [*(LearnerName(*row) for row in found.rows), *(grid.learner for grid in lab.grids())]
        learners = find_learners(stored, arch, head, backbone)
        conditions["results.arch IN (SELECT value FROM json_each(?))"] = json.dumps(list(map(str, learners)))
    where = " AND ".join(["1", *conditions])
    columns = _BRIEF if form is Format.TABLE else "*"
    with lab.query(
        f"SELECT {columns} FROM results WHERE {where} ORDER BY run_id", list(conditions.values())
    ) as found:
        rows = list(found.rows)
    if rows or form is not Format.TABLE:
        _print_runs(lab, found.columns, rows, form)
    if not rows:
        say("No finished run matches." if conditions or name else _NOTHING_YET)
    elif form is Format.TABLE and any(str(cell).endswith(GENERATED) for row in rows for cell in row):
        say(f"{GENERATED} generated data", "dim")


def print_runs_of(lab: Lab, job_ids: Sequence[int], form: Format) -> None:
    columns, listed = _BRIEF if form is Format.TABLE else "*", ", ".join(map(str, job_ids))
    with lab.query(f"SELECT {columns} FROM results WHERE job_id IN ({listed}) ORDER BY run_id") as found:
        rows = list(found.rows)
    _print_runs(lab, found.columns, rows, form)


def _print_runs(lab: Lab, columns: Sequence[str], rows: Sequence[Sequence[Any]], form: Format) -> None:
    print_rows(columns, rows, form)
    say_if_mixed(lab.machines(row[0] for row in rows))


def say_if_mixed(machines: Collection[Machine]) -> None:
    for note in mixing.notes(machines):
        say(note, "yellow")


def name_in_results(lab: Lab, typed: str) -> str:
    """Results may outlive their dataset, so the names in them count too."""
    with lab.query(
        "SELECT target FROM results UNION SELECT source FROM results WHERE source NOTNULL"
    ) as found:
        names = [name for (name,) in found.rows]
    if typed in names:
        return typed
    try:
        return JOIN.join(sorted(set(map(lab.data.resolve, typed.split(JOIN))), key=str.casefold))
    except InputError as error:
        near = suggestion(typed, names)
        raise InputError(f"No result has a dataset named {typed!r}.{near}") if near else error from None


def heatmap(
    lab: Lab,
    name: NameFilter = None,
    figure: Annotated[
        Figure,
        Option(
            case_sensitive=False,
            help="What a cell shows: the gain over No-PT (ΔAcc), the gain over Untrained, the accuracy, or "
            "the gain from IDA.",
        ),
    ] = Figure.DELTA,
    arch: ArchFilter = None,
    head: HeadFilter = None,
    backbone: BackboneFilter = None,
    way: WayFilter = None,
    shot: ShotFilter = None,
    strategy: StrategyFilter = None,
    clusters: Annotated[int | None, Option(metavar="K", help="Only UCKM with this --clusters.")] = None,
    ida: Annotated[bool | None, Option(help="Only runs with IDA, or only those without.")] = None,
    ida_recipe: Annotated[str | None, Option(metavar=_RECIPES, help="Only this IDA recipe.")] = None,
    setting: SettingFilter = None,
    everything: Annotated[bool, Option("--all", help="Every matching heatmap, not just the latest.")] = False,
    intervals: Annotated[bool, Option("--intervals", help="Put each cell's 95% interval under it.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Print a heatmap of sources by targets. It is the latest one that matches the options."""
    lab.wake()
    lab = lab.within(name)
    if figure is Figure.IDA and ida is False:
        raise InputError("--figure ida compares adapted runs with frozen ones, so it can't go with --no-ida.")
    wanted = (way, shot, strategy, clusters, True if figure is Figure.IDA else ida)
    grids = lab.grids()
    learners = find_learners(
        [*(grid.learner for grid in grids), *(item.key.learner for item in lab.published_runs())],
        arch,
        head,
        backbone,
    )
    stored = (grid.ida_recipe for grid in grids if grid.ida_recipe)
    recipes = None if ida_recipe is None else find_recipes(stored, ida_recipe)
    exact = {grid.family for grid in grids if grid.setting_id == setting}
    matching = [
        grid
        for grid in grids
        if grid.learner in learners
        and (setting in (None, grid.setting_id) or (setting in grid.setting_ids and grid.family not in exact))
        and (recipes is None or grid.ida_recipe in recipes)
        and all(asked in (None, has) for asked, has in zip(wanted, _facets(grid), strict=True))
    ]
    # ΔAcc without IDA is the headline figure, so a frozen grid goes before the adapted ones.
    shown = matching if everything else sorted(matching, key=lambda grid: grid.ida)[:1]
    offer_narrowing(lab, print_heatmaps(lab, shown, figure, form, intervals))
    if not grids and (published := lab.published_runs()):
        if form is Format.TABLE:
            console().print(published_table(published))
        else:
            say(
                "There is no heatmap, since no run has a source. `fsl-tui results` lists the published and "
                "outside rows."
            )
    elif not matching:
        others = "; ".join(f"{grid_title(grid)} (setting {grid.setting_id})" for grid in grids[:6])
        say(f"No heatmap matches. The latest are: {others}." if grids else _NOTHING_YET)
    elif len(matching) > len(shown):
        say(f"There is more: {count(len(matching) - 1, 'other heatmap')}. Use --all or the filters.", "dim")


def _facets(grid: Grid) -> tuple[object, ...]:
    task, variant = (grid.setting.n_way, grid.setting.k_shot), grid.variant
    return *task, variant.strategy, variant.clusters, grid.ida


def print_heatmaps(
    lab: Lab,
    grids: Sequence[Grid],
    figure: Figure = Figure.DELTA,
    form: Format = Format.TABLE,
    intervals: bool = False,
) -> list[Heatmap]:
    """Gives those that it drew."""
    heatmaps = (lab.heatmap(grid, figure) for grid in grids)
    if form is not Format.TABLE:
        machines = set[Machine]()

        def rows() -> Iterator[list[Any]]:
            for drawn in heatmaps:
                machines.update(drawn.machines)
                yield from _cell_rows(drawn)

        print_rows(_CELL_COLUMNS, rows(), form)
        say_if_mixed(machines)
        return []
    out, shown = console(), list[Heatmap]()
    for drawn in heatmaps:
        out.print()
        explained = any(own.grid.ida == drawn.grid.ida for own in shown)
        out.print(heatmap_table(drawn, out.width, intervals, explain=not explained))
        shown.append(drawn)
    return shown


def _cell_rows(drawn: Heatmap) -> Iterator[list[Any]]:
    grid, variant = drawn.grid, drawn.grid.variant
    for (source, target), cell in drawn.cells.items():
        run, value, best = cell.runs[0].run, cell.value, drawn.columns[target].best_source == source
        yield [
            *(run.setting_id, target, source, run.regime, variant.strategy, run.clusters, variant.features),
            *(grid.arch, grid.setting.n_way, grid.setting.k_shot, int(grid.ida), grid.ida_recipe),
            *(drawn.figure, cell.state),
            *((value.mean, value.ci95, value.seed_sd, value.seeds, value.n) if value else [None] * 5),
            *(int(best), int(target in drawn.generated), int(source in drawn.generated), cell.reason),
            *(grid.learner.method, grid.learner.head, grid.learner.backbone, int(drawn.transductive)),
            *(
                cell.accuracy,
                int(drawn.may_be_zero(source, target)),
                int(source in drawn.columns[target].tied),
                value and value.episode_ci95,
            ),
        ]


def sql(
    lab: Lab,
    query: Annotated[str, Argument(help="For example: SELECT target, source, delta_acc FROM gains")],
    name: NameFilter = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Run a read-only SQL query on the results."""
    lab.wake()
    with lab.within(name).query(query) as found:
        print_rows(found.columns, found.rows, form)
