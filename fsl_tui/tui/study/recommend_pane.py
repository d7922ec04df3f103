"""The Recommend tab: ranked sources for a target, beside the gains that have been measured."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from rich.table import Column, Table
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.widgets import OptionList, Static

from fsl_tui.core.specs.choices import CONV4, Arch
from fsl_tui.core.specs.published import typed_as
from fsl_tui.core.specs.runs import LearnerName
from fsl_tui.core.specs.study import Study
from fsl_tui.storage.db.dataset_store import Listing
from fsl_tui.storage.db.reading import Grid
from fsl_tui.study.display.phrases import heatmap_title
from fsl_tui.study.lab import Lab
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.labels import GENERATED
from fsl_tui.tui.background import CommandResult
from fsl_tui.tui.pane import Pane
from fsl_tui.tui.widgets import Choices

_METHODS = {
    "auto": "probe if all sources are pre-trained, otherwise factor",
    "probe": "how well each source's encoder separates the images",
    "factor": "the paper's score, which needs no pre-training",
}
_BACKBONE_METHODS = {  # for a heatmap of a published network
    "probe": "how well the network separates the images after pre-training on each source",
    "similarity": "how alike the frozen network finds the images, which needs no pre-training",
}
_PARTS = ("ranking", "messages", "reasons")
_TOP = 3
_NETWORKS = ("published", "frozen")  # the kinds of row that are no dataset
_BUDGETS = ("pretrain_episodes", "test_episodes", "adapt_episodes", "adapt_steps")


class RecommendPane(Pane):
    """Ranks sources for the network, strategy and setting of the heatmap in view."""

    DEFAULT_CSS = """
    RecommendPane Choices { width: 20; }
    RecommendPane VerticalScroll { padding-left: 1; }
    RecommendPane #ranking, RecommendPane #messages { margin: 1 0; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("m", "next_method", "Method", tooltip="Next method"),
        Binding("e", "queue_top", "Queue the top three"),
    ]
    _methods, _method = _METHODS, "auto"
    _queue_top: Callable[[], None] | None = None

    def __init__(self, title: str, lab: Lab, id: str, grid: Callable[[], Grid | None]) -> None:
        super().__init__(title, lab, id)
        self._grid = grid

    def content(self) -> ComposeResult:
        targets = Choices[str](classes="side")
        targets.border_title = "Target"
        yield Horizontal(
            targets,
            VerticalScroll(Static(self._introduction(), id="about"), *(Static(id=part) for part in _PARTS)),
        )

    def enter(self) -> None:
        self.query_one(OptionList).focus()
        self._follow(self._grid())
        self.background.call("datasets", self.lab.data.listing, self._list, awaited=True)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "queue_top" or self._queue_top is not None

    def action_next_method(self) -> None:
        methods = list(self._methods)
        self._choose(methods[(methods.index(self._method) + 1) % len(methods)])

    def action_queue_top(self) -> None:
        assert self._queue_top
        self._queue_top()

    def _follow(self, grid: Grid | None) -> None:
        """Offer the methods that suit the heatmap's backbone."""
        methods = _BACKBONE_METHODS if grid and grid.learner.starts_published else _METHODS
        if methods is not self._methods:
            self._methods = methods
            self._choose(next(iter(methods)))

    def _choose(self, method: str) -> None:
        self._method = method
        self.background.cancel("rank")
        self._clear(self._introduction())

    def _introduction(self) -> Text:
        text = Text(
            "Choose a target and press Enter. Sources are ranked from just a few of its labelled images.\n"
        )
        for method, meaning in self._methods.items():
            chosen = method == self._method
            text.append(f"\n{'▸' if chosen else ' '} {method}", "bold" if chosen else "")
            text.append(f"\n  {meaning}", "dim")
        return text

    def _clear(self, heading: Text) -> None:
        self._queue_top = None
        self.refresh_bindings()
        self.write("#about", heading)
        for part in _PARTS:
            self.write(f"#{part}", "")

    def _list(self, listing: list[Listing]) -> None:
        labelled = (item for item in listing if item.classes > 1)
        self.query_one(Choices).offer(
            {item.name: Text(item.name + GENERATED * item.provenance.generated) for item in labelled}
        )

    @on(OptionList.OptionSelected)
    def _rank(self) -> None:
        target, grid = self.query_one(Choices).chosen, self._grid()
        self._follow(grid)
        words = ["recommend", f"--target={target}", "--method", self._method, "--format", "json"]
        words += ["--all-published"] * (self._methods is _METHODS and self._method != "factor")
        if grid:
            learner, setting = _ranked_for(grid), grid.setting
            task = {
                "arch": learner.method,
                "strategy": grid.variant.strategy,
                "way": setting.n_way,
                "shot": setting.k_shot,
            }
            task |= setting.model_dump(include=set(_BUDGETS))
            if learner.starts_published:
                task |= {"backbone": typed_as(learner.backbone) or learner.backbone}
                task |= {"image_size": setting.image_size}
            words += [f"--{name.replace('_', '-')}={value}" for name, value in task.items()]
        self._clear(Text(f"Ranking sources for {target}…", "bold"))

        def ended(end: CommandResult) -> None:
            self.write("#messages", "\n".join(line for line in end.messages if not line.startswith("[")))
            if end.succeeded:
                rows = json.loads(end.output)
                self.background.call(
                    "gains",
                    lambda: self.lab.reader.heatmap(grid) if grid else None,
                    lambda heatmap: self._show(target, rows, heatmap),
                )
            else:
                self.write("#about", f"No ranking for {target}.", "bold red")

        self.background.command(
            "rank", self.lab.files.root, words, lambda line: self.write("#messages", line, "dim"), ended
        )

    def _show(self, target: str, rows: list[dict[str, Any]], heatmap: Heatmap | None) -> None:
        top = [row["source"] for row in rows if row.get("kind") not in _NETWORKS][:_TOP]
        if heatmap:
            self._queue_top = partial(self.queue_cells, heatmap.grid, {target: top})
        else:
            self._queue_top = lambda: self.queue_study(self.named(Study(targets=target, sources=top)))
        self.refresh_bindings()
        task = f"\n{heatmap_title(heatmap)}" if heatmap else ""
        if heatmap and (learner := _ranked_for(heatmap.grid)) != heatmap.grid.learner:
            kind = ", one of the paper's networks" * learner.is_papers
            task += f"\nThe scores are for {learner}{kind}."
        self.write(
            "#about", Text.assemble((f"Sources for {target}, by {rows[0]['method']}", "bold"), (task, "dim"))
        )
        figures = (Column(heading, justify="right", no_wrap=True) for heading in ("score", "measured ΔAcc"))
        table = Table(
            Column("", justify="right"),
            Column("source", overflow="fold"),
            *figures,
            box=None,
            pad_edge=False,
        )
        reasons = Table.grid(Column(justify="right"), Column(), padding=(0, 2))
        for row in rows:
            network = row.get("kind") in _NETWORKS
            cell = None if network or not heatmap else heatmap.cells.get((row["source"], target))
            table.add_row(
                str(row["rank"]),
                Text.assemble(
                    (row["source"] + GENERATED * row["generated"], "bold" * (row["source"] in top)),
                    (f" ({row.get('kind')})" * network, "dim"),
                ),
                "·" if row["score"] is None else f"{row['score']:.2f}",
                f"{cell.value.mean:+z.1f}" if cell and cell.value else "·",
            )
            reasons.add_row(str(row["rank"]), Text.assemble((row["source"], "bold"), f": {row['reasons']}"))
        self.query_one("#ranking", Static).update(table)
        self.query_one("#reasons", Static).update(reasons)


def _ranked_for(grid: Grid) -> LearnerName:
    """Return the nearest learner that `recommend` takes: a paper's method on Conv-4 or published weights."""
    learner = grid.learner
    method = learner.method if learner.method in tuple(Arch) else Arch.PROTO
    return LearnerName(method, backbone=learner.backbone if learner.starts_published else CONV4)
