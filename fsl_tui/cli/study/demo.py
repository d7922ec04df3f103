"""The `demo` command."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Annotated

from rich.text import Text
from typer import Option

from fsl_tui.cli.common import has_terminal
from fsl_tui.cli.dashboard import open_dashboard
from fsl_tui.cli.output import Format, console
from fsl_tui.cli.study.common import with_lab
from fsl_tui.cli.study.enqueue import submit, wait_and_print
from fsl_tui.cli.study.heatmap import print_heatmaps
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.statistics import Estimate
from fsl_tui.storage.db.reading import RunState
from fsl_tui.study.demo import DEMO
from fsl_tui.study.lab import Lab
from fsl_tui.study.planning.plan import Receipt
from fsl_tui.study.results.run_table import Figure, RunTable, error_bar, over_draws, paired_differences
from fsl_tui.tables.terminal import paragraph

NEXT_STEPS = {
    "If you do research on few-shot learning:": {
        "fsl-tui enqueue --target oMNIST --all-sources --until best --wait": "find its best source",
        "fsl-tui parts new head mine.py": "start your own classifier head",
        "fsl-tui report --out report": "figures and LaTeX tables",
    },
    "If you have a few labelled images, in one folder per class:": {
        "fsl-tui fit examples/ --out mine.model": "make a classifier",
        "fsl-tui predict mine.model new/ --verdict": "label new images with it",
    },
}
_CLOSING = (
    "`fit` doesn't use the demo's small networks, and estimates its own accuracy. `fsl-tui` opens the "
    "dashboard: there, 9 helps you to label images, and ? explains the terms."
)


@with_lab
def demo(
    lab: Lab,
    no_ui: Annotated[
        bool, Option("--no-ui", help="Show progress in the terminal, and don't open the dashboard.")
    ] = False,
) -> None:
    """Run a small study on the built-in datasets. It ends with what it found, and what to try next."""
    receipt = submit(lab, DEMO)
    if no_ui or not has_terminal():
        wait_and_print(lab, receipt, Format.TABLE)
    else:
        open_dashboard(lab)
        print_heatmaps(lab, receipt.grids)
    _print_ending(lab, receipt)


def _print_ending(lab: Lab, receipt: Receipt) -> None:
    keys = {new.run for new in receipt.plan.graph.runs}
    runs, out = [run for run in lab.reader.runs() if run.key in keys and run.score], console()
    if len(runs) == len(keys):
        paragraphs = [*_findings(RunTable.of(runs, lab.reader.accuracies)), _caution(runs)]
    else:
        paragraphs = [
            f"Nothing yet: {len(runs)} of its {len(keys)} runs have finished. `fsl-tui demo --no-ui` waits "
            "for the rest, and then says what it found."
        ]
    out.print(Text("\nWhat the demo found", "bold"))
    for words in paragraphs:
        out.print(paragraph(words, out.width), end="\n\n")
    out.print(Text("What to try next", "bold"))
    for reader, commands in NEXT_STEPS.items():
        out.print(Text(reader))
        for command, purpose in commands.items():
            out.print(Text.assemble(f"  {command}", (f"  # {purpose}", "dim")), soft_wrap=True)
    out.print()
    out.print(paragraph(_CLOSING, out.width))


def _findings(runs: RunTable) -> Iterator[str]:
    """Yield the three main differences, as means over the targets. OOD-PT is the mean over sources."""
    others = runs.where(regime=Regime.OOD_PT)
    bias, words = _compared(runs, _bias, "pre-training on another dataset (OOD-PT)")
    if not bias.is_clear:
        lesson = "So this demo doesn't show whether the usual benchmarks, which use ID-PT, promise too much."
    elif bias.mean > 0:
        lesson = "The usual benchmarks use ID-PT, so here they promise too much for new kinds of images."
    else:
        lesson = "The usual benchmarks use ID-PT, so here they don't promise too much."
    yield f"1. Pre-training on the target's other classes (ID-PT) was {words}. {lesson}"
    _, words = _compared(
        others, partial(_gain, Figure.UNTRAINED), "a network with random weights (Untrained)"
    )
    yield f"2. OOD-PT was {words}."
    no_pt = "training only on each test episode's few examples (No-PT)"
    delta, words = _compared(others, partial(_gain, Figure.DELTA), no_pt)
    comfort = " So a negative cell in the heatmap isn't an error." if delta.mean < 0 else ""
    yield f"3. OOD-PT was {words}.{comfort}"


def _bias(runs: RunTable) -> Estimate:
    in_domain, others = (runs.where(regime=regime).sample() for regime in (Regime.ID_PT, Regime.OOD_PT))
    return over_draws(paired_differences(in_domain, others))


def _gain(figure: Figure, runs: RunTable) -> Estimate:
    return Estimate(runs.mean(figure.of), error_bar(runs, figure.of), len(runs), len(runs.values("seed")))


def _compared(runs: RunTable, gain_of: Callable[[RunTable], Estimate], other: str) -> tuple[Estimate, str]:
    """Return the mean gain, and words such as "better than `other`" with the figures that support them."""
    gain, means = gain_of(runs), [gain_of(target).mean for target in runs.by("target").values()]
    clearly = "worse than" if gain.mean < 0 else "better than"
    verdict = clearly if gain.is_clear else "not clearly different from"
    width = gain.ci95 or 0
    interval = f"95% interval {gain.mean - width:+z.1f} to {gain.mean + width:+z.1f}"
    spread = f"{interval}; single datasets {min(means):+z.1f} to {max(means):+z.1f}"
    return gain, f"{verdict} {other}: {gain.mean:+z.1f} points of accuracy on average ({spread})"


def _caution(runs: Sequence[RunState]) -> str:
    setting = runs[0].key.setting
    targets, seeds = {run.key.target for run in runs}, {run.key.seed for run in runs}
    return (
        f"Take these as a first look, not as results to quote. They are means over {len(targets)} small "
        f"datasets, {sum(target.generated for target in targets)} of them drawn by a program. Pre-training "
        f"had only {count(setting.pretrain_episodes, 'episode')}, and No-PT was tested on only "
        f"{setting.adapt_episodes} per dataset. The intervals cover chance over {count(len(seeds), 'seed')}, "
        "but another dataset may give results outside them."
    )
