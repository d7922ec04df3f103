"""The Recommend tab: the measured ranking of a target's sources, and the predicted one."""

import json
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.timer import Timer
from textual.widgets import OptionList, Static

from fsl_tui.core.specs.choices import CONV4, Arch
from fsl_tui.core.specs.published import typed_as
from fsl_tui.core.specs.runs import LearnerName
from fsl_tui.core.specs.study import Study
from fsl_tui.storage.db.dataset_store import Listing
from fsl_tui.storage.db.reading import Grid
from fsl_tui.study.advice.job_limit import read_refusal
from fsl_tui.study.display.phrases import heatmap_title
from fsl_tui.study.display.ranking import ranked_values, ranking
from fsl_tui.study.lab import Lab
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.labels import GENERATED
from fsl_tui.tui.background import CommandResult
from fsl_tui.tui.pane import Pane
from fsl_tui.tui.study.heatmap_grid import HeatmapGrid
from fsl_tui.tui.study.heatmap_pane import HeatmapPane
from fsl_tui.tui.widgets import Choices, FitWidth

_METHODS = {
    "auto": "probe if all sources are pre-trained, otherwise factor",
    "probe": "how well each source's encoder separates the images",
    "factor": "the paper's score, which needs no pre-training",
}
_BACKBONE_METHODS = {  # for a heatmap of a published network
    "probe": "how well the network separates the images after pre-training on each source",
    "similarity": "how alike the frozen network finds the images, which needs no pre-training",
}
_TOP = 3
_NETWORKS = ("published", "frozen")  # the kinds of row that are no dataset
_BUDGETS = ("pretrain_episodes", "test_episodes", "adapt_episodes", "adapt_steps")
_REST_SECONDS = 0.4  # that the cursor stays on a target before its cached scores are looked for


@dataclass(frozen=True)
class _Prediction:
    """What `recommend` answered."""

    rows: list[dict[str, Any]]
    messages: str

    @property
    def top(self) -> list[str]:
        return [row["source"] for row in self.rows if row.get("kind") not in _NETWORKS][:_TOP]


class RecommendPane(Pane):
    """Ranks sources for the network, strategy and setting of the heatmap in view."""

    DEFAULT_CSS = """
    RecommendPane Choices { width: 20; }
    RecommendPane VerticalScroll { padding-left: 1; }
    RecommendPane #measured, RecommendPane #predicted { margin-top: 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("m", "next_method", "Method", tooltip="Next method"),
        Binding("e", "queue_top", "Queue the top three"),
    ]
    _methods, _method = _METHODS, "auto"
    _heatmap: Heatmap | None = None
    _target: str | None = None
    _resting: Timer | None = None

    def __init__(self, title: str, lab: Lab, id: str, heatmap: HeatmapPane) -> None:
        super().__init__(title, lab, id)
        self._heatmap_pane = heatmap
        self._predictions: dict[tuple[str, ...], _Prediction] = {}  # by the command's words

    def content(self) -> ComposeResult:
        targets = Choices[str](classes="side")
        targets.border_title = "Target"
        parts = (Static(id=part) for part in ("about", "measured", "predicted"))
        yield Horizontal(targets, VerticalScroll(*parts))

    def enter(self) -> None:
        self.query_one(OptionList).focus()
        lab, pane = self.lab, self._heatmap_pane
        grid, target = pane.grid, pane.query_one(HeatmapGrid).target if pane.heatmap else None

        def show(listing: list[Listing], heatmap: Heatmap | None) -> None:
            self._heatmap, self._target = heatmap, None
            methods = _BACKBONE_METHODS if grid and grid.learner.starts_published else _METHODS
            if methods is not self._methods:
                self._methods, self._method = methods, next(iter(methods))
            labelled = (item for item in listing if item.classes > 1)
            labels = {item.name: Text(item.name + GENERATED * item.provenance.generated) for item in labelled}
            self.query_one(Choices).offer(labels, *filter(None, [target]))
            self._moved()

        self.background.cancel("gains")
        self.background.call(
            "load",
            lambda: (lab.data.listing(), lab.reader.heatmap(grid) if grid else None),
            lambda loaded: show(*loaded),
            awaited=True,
        )

    def reload(self) -> None:
        def show(heatmap: Heatmap) -> None:
            self._heatmap = heatmap
            self._show_measured()

        if self._heatmap and self._heatmap.pending and not self.background.is_busy("load"):
            read = partial(self.lab.reader.heatmap, self._heatmap.grid)
            self.background.call("gains", read, show, skip_if_busy=True)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "queue_top" or self._words in self._predictions

    def action_next_method(self) -> None:
        methods = list(self._methods)
        self._method = methods[(methods.index(self._method) + 1) % len(methods)]
        self._show_known()

    def action_queue_top(self) -> None:
        assert self._target
        top = self._predictions[self._words].top
        if heatmap := self._heatmap:
            seeds = ({run.key.seed for run in cell.runs} for cell in heatmap.cells.values())
            self.queue_cells(heatmap.grid, {self._target: top}, min(seeds, key=len, default={0}))
        else:
            self.queue_study(self.named(Study(targets=self._target, sources=top)))

    @property
    def _words(self) -> tuple[str, ...]:
        """The command that predicts a ranking for the chosen target, method and heatmap."""
        words = ("recommend", f"--target={self._target}", "--method", self._method, "--format", "json")
        return (*words, *_task_options(self._heatmap.grid)) if self._heatmap else words

    @on(OptionList.OptionHighlighted)
    def _moved(self) -> None:
        targets = self.query_one(Choices)
        if targets.option_count and targets.chosen != self._target:
            self._target = targets.chosen
            title = f"\n{heatmap_title(self._heatmap)}" if self._heatmap else ""
            self.write("#about", Text.assemble((f"Sources for {self._target}", "bold"), (title, "dim")))
            self._show_measured()
            self._show_known()

    def _show_measured(self) -> None:
        heatmap, target = self._heatmap, self._target
        if heatmap and target and target in heatmap.columns and ranked_values(heatmap, target):
            heading = Text.assemble(("Measured: ", "bold"), heatmap.caption)
            bars = FitWidth(partial(ranking, heatmap, target))
            self.query_one("#measured", Static).update(Group(heading, bars))
        else:
            self.write("#measured", Text.assemble(("Measured: ", "bold"), "nothing yet"))

    def _show_known(self) -> None:
        """Show the prediction if it is at hand. Otherwise offer one, and look for it in the cache."""
        self._stop_predicting()
        self.refresh_bindings()
        if prediction := self._predictions.get(self._words):
            self.query_one("#predicted", Static).update(_predicted(prediction, self._heatmap))
            return
        text = Text.assemble(("Predicted: ", "bold"), "press Enter. It asks before it queues work.")
        for method, meaning in self._methods.items():
            chosen = method == self._method
            text.append(f"\n{'▸' if chosen else ' '} {method}", "bold" if chosen else "")
            text.append(f"\n  {meaning}", "dim")
        self.write("#predicted", text)
        if self._heatmap and self._methods is _METHODS:  # a published network is slow even when it is cached
            self._resting = self.set_timer(_REST_SECONDS, partial(self._predict, asked=False))

    def _stop_predicting(self) -> None:
        self.background.cancel("rank")
        if self._resting:
            self._resting.stop()

    @on(OptionList.OptionSelected)
    def _selected(self) -> None:
        self._moved()
        self._predict()

    def _predict(self, most_jobs: int = 0, asked: bool = True) -> None:
        """Run `recommend`. If it needs more jobs than `most_jobs`, ask the user, and run it again.

        Unless the user `asked` for it, only a ranking that is cached is shown, and nothing else is said.
        """
        self._stop_predicting()
        words = self._words
        networks = ["--all-published"] * (asked and self._methods is _METHODS and self._method != "factor")

        def say(words: str, style: str = "dim") -> None:
            if asked:
                self.write("#predicted", Text.assemble(("Predicted: ", "bold"), (words, style)))

        def ended(end: CommandResult) -> None:
            messages = "\n".join(line for line in end.messages if not line.startswith("["))
            if end.succeeded:
                self._predictions[words] = _Prediction(json.loads(end.output), messages)
                self._show_known()
            elif asked and (refusal := read_refusal(end.messages)):
                cost, jobs = refusal
                if words in self._predictions:
                    self._show_known()
                    cost = "This adds the published networks. " * bool(networks) + cost
                else:
                    say(f"not yet. {cost} Press Enter to be asked again.", "")
                self.confirm("Queue this work?", cost, partial(self._predict, jobs))
            else:
                say(f"no ranking.\n{messages}", "red")

        say("ranking the sources…")
        command = [*words, *networks, f"--max-jobs={most_jobs}"]
        self.background.command("rank", self.lab.files.root, command, say, ended)


def _predicted(prediction: _Prediction, heatmap: Heatmap | None) -> Group:
    """Return the scores, and then the reasons for them."""
    heading = Text.assemble(("Predicted: ", "bold"), f"score by {prediction.rows[0]['method']}")
    if heatmap and (learner := _ranked_for(heatmap.grid)) != heatmap.grid.learner:
        kind = ", one of the paper's networks" * learner.is_papers
        heading.append(f"\nThe scores are for {learner}{kind}.", "dim")
    number = partial(Column, justify="right", no_wrap=True)
    scores = Table.grid(number(min_width=2), Column(overflow="fold"), number(), padding=(0, 1))
    reasons = Table.grid(number(min_width=2), Column(), padding=(0, 1))
    for row in prediction.rows:
        name = Text(row["source"] + GENERATED * row["generated"], "bold" * (row["source"] in prediction.top))
        name.append(f" ({row.get('kind')})" * (row.get("kind") in _NETWORKS), "dim")
        rank = Text(str(row["rank"]), "dim")
        scores.add_row(rank, name, "·" if row["score"] is None else f"{row['score']:.2f}")
        reasons.add_row(rank, Text.assemble((row["source"], "bold"), f": {row['reasons']}"))
    return Group(heading, scores, Text(), Text(prediction.messages, "dim"), Text(), reasons)


def _task_options(grid: Grid) -> list[str]:
    """Return the options of `recommend` that say how a heatmap's sources are pre-trained."""
    learner, setting = _ranked_for(grid), grid.setting
    task: dict[str, object] = {"arch": learner.method, "strategy": grid.variant.strategy}
    task |= {"way": setting.n_way, "shot": setting.k_shot} | setting.model_dump(include=set(_BUDGETS))
    if learner.starts_published:
        task |= {"backbone": typed_as(learner.backbone) or learner.backbone, "image_size": setting.image_size}
    return [f"--{name.replace('_', '-')}={value}" for name, value in task.items()]


def _ranked_for(grid: Grid) -> LearnerName:
    """Return the nearest learner that `recommend` takes: a paper's method on Conv-4 or published weights."""
    learner = grid.learner
    method = learner.method if learner.method in tuple(Arch) else Arch.PROTO
    return LearnerName(method, backbone=learner.backbone if learner.starts_published else CONV4)
