"""The runs of one budget, and which of them the paper's figures may average."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.choices import REFERENCES, ClusterFeatures, Recipe, Strategy
from fsl_tui.core.specs.runs import DataName, LearnerName, RunKey, Setting, Variant
from fsl_tui.storage.reading import Grid, RunState
from fsl_tui.storage.tables import State
from fsl_tui.study.results import heatmap
from fsl_tui.study.results.heatmap import Figure, Heatmap
from fsl_tui.study.results.labels import learner_label
from fsl_tui.study.results.means import ReadEpisodes, grouped
from fsl_tui.study.results.published import beside
from fsl_tui.study.results.superseded import superseded_among

SUPERVISED = Variant(Strategy.SUPERVISED)
PAPERS_CLUSTERS = (5, 20, 250, 1000)


@dataclass(frozen=True)
class Kind:
    """A way to pre-train and adapt, which a figure sets against others at the same places."""

    variant: Variant
    recipe: str | None = None  # of IDA

    @classmethod
    def of(cls, run: RunKey) -> "Kind":
        assert run.variant
        return cls(run.variant, run.recipe)

    def at(self, place: RunKey) -> RunKey:
        return replace(place, variant=self.variant, recipe=self.recipe)


class Runs:
    """Runs in any state, whose settings differ only in the way and the shot."""

    def __init__(
        self,
        runs: Iterable[RunState],
        read: ReadEpisodes,
        only: LearnerName | None = None,
        published: Sequence[RunState] = (),
    ) -> None:
        """`published` may be of any budget, since training changes none of them."""
        self.published = published
        self.by_key, self.read, self._only = {item.key: item for item in runs}, read, only
        self.pretrained = [item for item in self.by_key.values() if item.key.source]

    @property
    def setting(self) -> Setting:
        """One of the budget's."""
        return self.pretrained[0].key.setting

    @cached_property
    def setting_ids(self) -> set[int]:
        return {item.run.setting_id for item in self.pretrained}

    @cached_property
    def datasets(self) -> set[DataName]:
        """The targets and the sources, pools among them."""
        return {name for item in self.pretrained for name in (item.key.target, item.key.source) if name}

    @cached_property
    def published_beside(self) -> list[RunKey]:
        """Those of `published` that stand beside a column."""
        columns = grouped(
            (item.key for item in self.pretrained), lambda run: (run.setting, run.learner, run.target)
        )
        rows = (row for own in columns.values() for row in beside(own, self.published).values())
        return list(dict.fromkeys(item.key for row in rows for item in row.values()))

    def with_baselines(self, pretrained: Iterable[RunState]) -> list[RunState]:
        """Add the Untrained and No-PT runs that these are measured against."""
        keys = {key for item in pretrained for key in (item.key, item.key.untrained, item.key.no_pt)}
        return [self.by_key[key] for key in keys if key in self.by_key]

    @cached_property
    def results(self) -> Counter[LearnerName]:
        """For every learner, the number of its heatmaps' cells that have a ΔAcc."""
        cells = {replace(item.key, seed=0) for item in self.pretrained if has_gain(item)}
        found = Counter({item.key.learner: 0 for item in self.pretrained})
        found.update(cell.learner for cell in cells)
        return found

    @cached_property
    def learners(self) -> list[LearnerName]:
        """Those that the paper's figures average over: its own networks, or else one learner alone."""
        if self._only:
            return [self._only]
        candidates = [learner for learner, cells in self.results.items() if cells] or list(self.results)
        papers = sorted(learner for learner in self.results if learner.is_papers)
        return papers if set(papers) & set(candidates) else [max(candidates, key=self.results.__getitem__)]

    @cached_property
    def averaged(self) -> list[RunState]:
        """The pre-trained runs of `learners`."""
        return [item for item in self.pretrained if item.key.learner in self.learners]

    @cached_property
    def transductive(self) -> set[LearnerName]:
        return {item.key.learner for item in self.by_key.values() if item.transductive}

    def label(self, learner: LearnerName) -> str:
        return learner_label(learner, learner in self.transductive)

    @cached_property
    def recipe(self) -> Recipe:
        """The paper's, unless only ours has been run."""
        used = {item.key.recipe for item in self.averaged}
        return Recipe.AUGMENTED if Recipe.AUGMENTED in used and Recipe.PAPER not in used else Recipe.PAPER

    @cached_property
    def kinds(self) -> list[Kind]:
        """Those with a feasible run. A K that no source can fill mustn't displace the others."""
        return list(dict.fromkeys(Kind.of(i.key) for i in self.averaged if i.state is not State.INFEASIBLE))

    def strategies(self, recipe: str | None = None) -> list[Kind]:
        """The paper's three, UCKM at its default or largest K, and ours where it has been run."""
        variants = (kind.variant for kind in self.kinds if kind.recipe == recipe)
        uckm = [variant for variant in variants if variant.strategy is Strategy.UCKM]
        largest = max(
            uckm, key=lambda v: (v.clusters is None, v.clusters), default=Variant.default(Strategy.UCKM)
        )
        ours = Kind(Variant(Strategy.CONTRASTIVE), recipe)
        sources = (item.key.source for item in self.averaged if Kind.of(item.key) == ours)
        singles = any(source and not source.is_pool for source in sources)
        return [*(Kind(v, recipe) for v in (SUPERVISED, Variant(Strategy.UIAUG), largest)), *[ours] * singles]

    def sweep(self) -> list[Variant]:
        """UCKM at each K that was asked for, the fewest clusters first; or the paper's sweep."""
        swept = {kind.variant for kind in self.kinds if kind.variant.clusters}
        pca = {variant for variant in swept if variant.features is ClusterFeatures.PCA}
        variants = sorted(pca or swept, key=lambda variant: variant.clusters or 0)
        papers = [Variant(Strategy.UCKM, k, ClusterFeatures.PCA) for k in PAPERS_CLUSTERS]
        return variants if len(variants) > 1 else papers

    def is_settled(self, run: RunKey) -> bool:
        """Whether it has all its gains, or is infeasible."""
        item = self.by_key.get(run)
        if item is None or item.state is State.INFEASIBLE:
            return item is not None
        return has_gain(item) and (
            not run.ida or bool(item.comparison and item.comparison.ida_gain is not None)
        )

    def heatmaps(self) -> Iterator[Heatmap]:
        """Of ΔAcc, for every learner but one that has failed and has nothing to show."""
        failed = {item.key.learner for item in self.pretrained if item.state is State.FAILED}
        broken = failed - {item.key.learner for item in self.pretrained if item.score}
        for own in grouped(
            (item for item in self.pretrained if item.key.learner not in broken),
            lambda item: Grid.of(item.key, item.run.setting_id).family,
        ).values():
            grid = Grid.of(own[0].key, own[0].run.setting_id)
            baselines = dict.fromkeys(key for item in own for key in (item.key.untrained, item.key.no_pt))
            runs = [*own, *(self.by_key[key] for key in baselines)]
            episodes = self.read(heatmap.jobs_to_read(grid, runs, self.published))
            yield heatmap.build(grid, Figure.DELTA, runs, episodes, self.published)


def has_gain(item: RunState) -> bool:
    return item.comparison is not None and item.comparison.delta_acc is not None


def by_budget(
    runs: Sequence[RunState],
    read: ReadEpisodes,
    setting_id: int | None = None,
    targets: Collection[str] = (),
    learner: LearnerName | None = None,
) -> tuple[list[Runs], list[int]]:
    """The budgets that match, the one with the most results first; and the settings outside that one."""
    if not runs:
        raise InputError("There are no runs to report yet. Try `fsl-tui demo` or `fsl-tui enqueue`.")
    published = [item for item in runs if item.key.regime in REFERENCES]
    if len(published) == len(runs):
        raise InputError(
            "There are only published or outside rows, which `fsl-tui heatmap` prints. A report needs "
            "sources too: enqueue the study again with --all-sources."
        )
    wanted = (item for item in runs if not targets or str(item.key.target) in targets)
    is_superseded = superseded_among(item.key for item in runs if item.key.source)
    named = (item.key for item in runs if item.run.setting_id == setting_id)
    outdated = {run.target for run in named if is_superseded(run)}

    def stands_apart(run: RunKey) -> bool:
        """A target's old episodes do, unless `setting_id` asks for them. Its new ones do then."""
        return bool(run.setting.versions_apart) if run.target in outdated else is_superseded(run)

    columns = grouped(wanted, lambda item: (item.run.setting_id, item.run.target)).values()
    budgets = [
        Runs((item for column in own for item in column), read, learner, published)
        for own in grouped(
            columns, lambda column: (column[0].key.setting.budget, stands_apart(column[0].key))
        ).values()
    ]
    budgets = [own for own in budgets if own.pretrained and learner in (None, *own.results)]
    allowed = [own for own in budgets if setting_id in (None, *own.setting_ids)]
    if not allowed:
        which = "" if setting_id is None else f" in setting {setting_id}"
        raise InputError(
            f"There are no such runs{which} to report. `fsl-tui heatmap --all` shows what there is."
        )
    allowed.sort(key=lambda own: own.results[learner] if learner else own.results.total(), reverse=True)
    return allowed, sorted(n for own in budgets if own is not allowed[0] for n in own.setting_ids)
