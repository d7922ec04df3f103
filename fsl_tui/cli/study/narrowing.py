"""Tell the user how to narrow a heatmap's intervals."""

from collections.abc import Sequence
from dataclasses import replace

from rich.text import Text

from fsl_tui.cli.output import console, say
from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count, duration
from fsl_tui.core.specs.study_files import command
from fsl_tui.study.lab import Lab
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.narrowing import narrowing
from fsl_tui.tables.escaping import printable


def offer_narrowing(lab: Lab, heatmaps: Sequence[Heatmap]) -> None:
    """Give the command that would narrow the first one's intervals, and its cost."""
    if not heatmaps or (found := narrowing(heatmaps)) is None:
        return
    grid, episodes = heatmaps[0].grid, found.more_episodes
    cause = (
        f"No-PT ran on only {count(grid.setting.adapt_episodes, 'episode')}. That doesn't change the "
        "order of the sources"
        if episodes
        else "two seeds say little about how much seeds differ"
    )
    cell = "In the first heatmap, a" if len({own.grid.setting.shared for own in heatmaps}) > 1 else "A"
    words = f"{cell} cell's 95% interval is about ± {found.width:.1f}, mostly because {cause}."
    say("")
    try:
        for study in found.studies:
            lab.parts.require_allowed(study)  # typing the command would let another person's code run
        plan = lab.plan(*found.studies)
    except InputError as error:  # or its data has left the workspace
        say(f"{words} A larger study can't be queued here: {error}", "dim")
        return
    renewed = {new.target for new in plan.graph.runs if new.setting.versions_apart}
    if old := sorted(renewed.intersection(heatmaps[0].targets) - set(heatmaps[0].versions_apart)):
        say(
            f"{words} These episodes of {', '.join(old)} may show two versions of one image, and new runs "
            "aren't paired with them. Queue the whole study again first.",
            "dim",
        )
        return
    longer = grid.setting.model_copy(update={"adapt_episodes": episodes})
    stored = next(
        (own for own in lab.grids() if own == replace(grid, setting=longer, setting_id=own.setting_id)), None
    )
    if stored and not plan.seconds:
        say(f"{words} --setting {stored.setting_id} has No-PT on {episodes} episodes.", "dim")
        return
    reuse = "reuses all pre-training and " * all(
        job.fate != "new" for job in plan.jobs if job.job.kind == "pretrain"
    )
    say(
        f"{words} With {f'{episodes} episodes' if episodes else 'a third seed'} it would be about ± "
        f"{found.expected_width:.1f}. This {reuse}takes about {duration(plan.seconds)}:",
        "dim",
    )
    for study in found.studies:
        named = study.model_copy(update={"name": lab.study})
        console(stderr=True).print(Text(printable(f"  {command(named)} --wait")), soft_wrap=True)
