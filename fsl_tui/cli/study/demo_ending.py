"""How `demo` ends: what it found in the stored results, and what to try next."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from fsl_tui.cli.output import console
from fsl_tui.cli.study.heatmap_table import prose
from fsl_tui.core.quantities import count
from fsl_tui.storage.reading import RunState
from fsl_tui.study.jobs.plan import Receipt
from fsl_tui.study.lab import Lab
from fsl_tui.study.results.headline import Difference, Headline, headline

NEXT_STEPS = {
    "If you do research on few-shot learning:": {
        "fsl-tui enqueue --target oMNIST --all-sources --seeds 3 --wait": "more seeds",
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


def print_demo_ending(lab: Lab, receipt: Receipt) -> None:
    keys = {new.run for new in receipt.plan.graph.runs}
    runs, out = [item for item in lab.runs() if item.key in keys and item.score], console()
    if len(runs) == len(keys):
        paragraphs = [*_findings(headline(runs, lab.accuracies)), _caution(runs)]
    else:
        paragraphs = [
            f"Nothing yet: {len(runs)} of its {len(keys)} runs have finished. `fsl-tui demo --no-ui` waits "
            "for the rest, and then says what it found."
        ]
    out.print(Text("\nWhat the demo found", "bold"))
    for words in paragraphs:
        out.print(prose(words, out.width), end="\n\n")
    out.print(Text("What to try next", "bold"))
    for reader, commands in NEXT_STEPS.items():
        out.print(Text(reader))
        for command, purpose in commands.items():
            out.print(Text.assemble(f"  {command}", (f"  # {purpose}", "dim")), soft_wrap=True)
    out.print()
    out.print(prose(_CLOSING, out.width))


def _findings(found: Headline) -> Iterator[str]:
    if found.bias.overall.holds_zero:
        lesson = "So this demo doesn't show whether the usual benchmarks, which use ID-PT, promise too much."
    elif found.bias.overall.mean > 0:
        lesson = "The usual benchmarks use ID-PT, so here they promise too much for new kinds of images."
    else:
        lesson = "The usual benchmarks use ID-PT, so here they don't promise too much."
    in_domain = _compared(found.bias, "pre-training on another dataset (OOD-PT)")
    yield f"1. Pre-training on the target's other classes (ID-PT) was {in_domain}. {lesson}"
    yield f"2. OOD-PT was {_compared(found.over_untrained, 'a network with random weights (Untrained)')}."
    no_pt = _compared(found.over_no_pt, "training only on each test episode's few examples (No-PT)")
    yield f"3. OOD-PT was {no_pt}." + (
        " So a negative cell in the heatmap isn't an error." if found.over_no_pt.overall.mean < 0 else ""
    )


def _compared(found: Difference, other: str) -> str:
    gain, width = found.overall, found.overall.ci95 or 0
    interval = f"95% interval {gain.mean - width:+z.1f} to {gain.mean + width:+z.1f}"
    verdict = "not clearly different from" if gain.holds_zero else "better than"
    if gain.mean < 0 and not gain.holds_zero:
        verdict = "worse than"
    targets = f"single datasets {found.lowest:+z.1f} to {found.highest:+z.1f}"
    return f"{verdict} {other}: {gain.mean:+z.1f} points of accuracy on average ({interval}; {targets})"


def _caution(runs: Sequence[RunState]) -> str:
    setting, targets = runs[0].key.setting, {item.key.target for item in runs}
    return (
        f"Take these as a first look, not as results to quote. They are means over {len(targets)} small "
        f"datasets, {sum(target.generated for target in targets)} of them drawn by a program. Pre-training "
        f"had only {count(setting.pretrain_episodes, 'episode')}, and No-PT was tested on only "
        f"{setting.adapt_episodes} per dataset. There was {count(len({i.key.seed for i in runs}), 'seed')}, "
        "so the intervals cover only the choice of test episodes: another seed or dataset may give results "
        "outside them."
    )
