"""What a caption says of the runs behind its figure."""

from fsl_tui.core.quantities import count
from fsl_tui.core.specs.study_files import command
from fsl_tui.study.results.budgets import Runs
from fsl_tui.study.results.complete_grids import Selection
from fsl_tui.study.results.labels import interval_meaning

MISSING = "The runs for it are missing, unfinished or infeasible."


def commands(found: Selection) -> list[str]:
    return list(map(command, found.lacking))


def error_bars(found: Selection, of: str = "") -> str:
    seeds = found.frame.groupby("target").seed.nunique()
    return f"Error bars are 95% intervals{of}. {interval_meaning(set(seeds))}"


def coverage(runs: Runs, found: Selection) -> str:
    if not found.runs:
        return MISSING
    keys, frame, left_out = [item.key for item in found.runs], found.frame, found.left_out
    learners = ", ".join(map(runs.label, sorted({key.learner for key in keys})))
    ways, shots = ("/".join(map(str, sorted(set(frame[facet])))) for facet in ("way", "shot"))
    sources = {key.source for key in keys if key.source != key.target}
    recipes = dict.fromkeys(key.recipe for key in keys)
    episodes = [f"{count(runs.setting.test_episodes, 'test episode')} per run without IDA"] * (
        None in recipes
    )
    adapted = " and ".join(["No-PT", *(f"IDA ({recipe} recipe)" for recipe in recipes if recipe)])
    episodes += [f"{count(runs.setting.adapt_episodes, 'episode')} for {adapted}"]
    caption = (
        f"It covers {count(frame.target.nunique(), 'target')} and {count(len(sources), 'source')}; "
        f"{learners}; {ways}-way; {shots}-shot; {count(frame.seed.nunique(), 'seed')}; "
        f"{', and '.join(episodes)}."
    )
    if left_out.infeasible:
        caption += f" Left out: {count(left_out.infeasible, 'infeasible combination')}."
    if left_out.unmatched:
        compared = " and ".join(found.across).replace("arch", "network")
        unmatched = count(left_out.unmatched, "combination")
        caption += f" Left out because they weren't run for every {compared}: {unmatched}."
    if left_out.incomplete:
        caption += f" Left out as incomplete: {count(left_out.incomplete, 'other combination')}."
    return caption
