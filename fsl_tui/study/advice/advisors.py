"""Rank the candidates for one target: by the probe, by descriptors, or for a published backbone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING

from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.datasets.splits import SourcePool
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Notify
from fsl_tui.core.selection.calibration import (
    FACTOR,
    PROBE,
    SIMILARITY,
    Calibration,
    frozen_suffices,
)
from fsl_tui.core.selection.descriptors import CATEGORY, DESCRIPTORS, Family, reasons
from fsl_tui.core.specs.choices import Strategy
from fsl_tui.core.specs.jobs import PretrainSpec
from fsl_tui.study.advice import calibrations
from fsl_tui.study.advice.measuring import (
    RankedNetwork,
    RunJobs,
    describe,
    has_dino,
    probe_encoders,
    rank_networks,
)
from fsl_tui.study.advice.ranking import AUTO, Advice, Ranked
from fsl_tui.study.advice.target import (
    Pretraining,
    PublishedPretraining,
    SourceCandidates,
    Target,
    Wishes,
)
from fsl_tui.study.lab import Lab
from fsl_tui.study.planning.graph import JobGraph
from fsl_tui.study.planning.published_rows import PublishedRows

if TYPE_CHECKING:
    from fsl_tui.study.advice.backbone_scores import BackboneScores, StoredImages


@dataclass
class Advisor:
    """Ranks the candidates for one target, by the probe or by descriptors."""

    lab: Lab
    target: Target
    candidates: SourceCandidates
    wishes: Wishes
    run: RunJobs
    notify: Notify

    def advise(self, method: str, dino: bool | None) -> Advice:
        """Rank the datasets. `auto` takes the probe if its encoders are cached, or no calibration suits."""
        if method in (AUTO, PROBE) and (cached := self._cached_training()):
            return self._by_probe(cached)
        if method == PROBE or (method == AUTO and not self._calibrations()):
            return self._by_probe(self._wished(Strategy.SUPERVISED))
        return self._by_descriptors(FACTOR if method == AUTO else method, dino)

    def add_networks(self, networks: PublishedRows, advice: Advice) -> Advice:
        """Add the networks to the advice. They have no descriptors, so the probe compares them with datasets.

        All are probed on the same images. Under another method, only its first dataset is pre-trained.
        """
        notify = self.notify
        target = self.target.without_lone_images()
        if len(target.support) < 2:
            remedy = "Add images." if target.path or self.wishes.shot != 1 else "Use --shot 2."
            notify(f"Published networks aren't ranked: that needs two classes with two images each. {remedy}")
            return advice
        if target.size < self.target.size:
            notify("The probe leaves out the classes with one image, where networks can't be compared.")
        published = rank_networks(self.lab, networks, target, self.run, notify)
        training, (first, *others) = self.training_of(advice), advice.ranking
        if advice.method == PROBE:
            again = replace(self, target=target)._by_probe(training)
            return replace(again, calibration=advice.calibration, gaps=advice.gaps, published=published)
        notify(f"To compare {first.source.name} with the published networks, its encoder is probed too.")
        (probed,) = self._probed(target, training, [first.source])
        first = replace(first, probe=probed.score, reasons=f"{first.reasons}; {probed.reasons}")
        return replace(advice, ranking=[first, *others], published=published)

    def _wished(self, *otherwise: Strategy) -> Pretraining:
        """Return the pre-training that the user asked for, with these strategies if they named none."""
        strategies = (self.wishes.strategy,) if self.wishes.strategy else otherwise
        return Pretraining(self.wishes.arch, self.wishes.setting(), strategies)

    def training_of(self, advice: Advice) -> Pretraining:
        """Return the first dataset's pre-training. A calibration's may differ in task and strategies."""
        if advice.method == PROBE:
            return advice.training
        return self._wished(self._wished(*Strategy).specs(advice.ranking[0].source)[0].strategy)

    def _cached_training(self) -> Pretraining | None:
        """Return the latest pre-training that the wishes allow and that every candidate has been through."""
        wishes, wished = self.wishes, self._wished()
        settings = [grid.setting for grid in self.lab.reader.grids() if wishes.allow(grid.setting)]
        for setting in dict.fromkeys([wishes.setting(), *settings]):
            for strategy in [wishes.strategy] if wishes.strategy else Strategy:
                training = replace(wished, setting=setting, strategies=(strategy,))
                specs = [spec for source in self.candidates.sources for spec in training.specs(source)]
                if specs and all(self.lab.files.checkpoint(spec.key).exists() for spec in specs):
                    return training
        return None

    def _by_probe(self, training: Pretraining) -> Advice:
        ranking = self._probed(self.target, training, self.candidates.keep_usable(training))
        calibration = next(iter(self._calibrations(training.strategies[0])), None)
        gaps = calibration.gaps[PROBE].held_out if calibration and PROBE in calibration.gaps else []
        return Advice(ranking, PROBE, self.target.size, training, calibration, gaps=gaps)

    def _probed(self, target: Target, training: Pretraining, sources: Sequence[Dataset]) -> list[Ranked]:
        """Pre-train on each source unless that is cached, and rank the sources by the probe."""
        graph, name = (
            JobGraph(),
            training.learner.name if isinstance(training, PublishedPretraining) else None,
        )
        for source in sources:
            for spec in training.specs(source):
                graph.add_pretraining(spec, SourcePool((source,)), name=name)
        self.run(graph)
        ranking = []
        for source in sources:
            score, accuracy = self._probe(target, training.specs(source))
            ranking.append(Ranked(source, score, _probe_reason(target, accuracy), score))
        return _ordered(ranking)

    def _probe(self, target: Target, encoders: Sequence[PretrainSpec]) -> tuple[float, str]:
        return probe_encoders(self.lab.files, target, encoders)

    def _calibrations(self, strategy: Strategy | None = None) -> list[Calibration]:
        """Return the calibrations of the one case that suits best. The workspace's beat those that ship."""
        wishes, setting = self.wishes, self.wishes.setting()
        strategy = strategy or wishes.strategy
        local = calibrations.load(self.lab.files.calibrations)

        def suitability(c: Calibration) -> tuple[object, ...]:
            task = (c.setting.n_way, c.setting.k_shot) == (setting.n_way, setting.k_shot)
            alike = c.strategies == (strategy,) if strategy else len(c.strategies)
            tie_break = c.strategies, c.setting.key
            return c.target_images, c.arch is wishes.arch, task, c in local, alike, tie_break

        valid = [c for c in local + calibrations.shipped() if c.target_images <= self.target.size]
        best = max(map(suitability, valid), default=None)
        return [c for c in valid if suitability(c) == best]

    def _by_descriptors(self, method: str, dino: bool | None) -> Advice:
        usable = self._usable_calibrations(method, dino)
        calibration, images = usable[0], usable[0].target_images
        training = Pretraining(calibration.arch, calibration.setting, calibration.strategies)
        sources = self.candidates.keep_usable(self._wished(*Strategy), training)
        draws = [(self.target, sources, 0, 0)]
        described = describe(self.lab, draws, training, images, calibration.dino, self.run)
        if method == FACTOR:
            parts = list(map(calibration.factor.contributions, described))
        else:
            sign = -1 if calibration.correlations[method] < 0 else 1
            parts = [{method: sign * values[method]} for values in described]
        ranking = [
            Ranked(source, sum(contributions.values()), why)
            for source, contributions, why in zip(sources, parts, reasons(parts, described), strict=True)
        ]
        gaps = [gap for rival in usable for gap in rival.gaps[method].held_out]
        return Advice(_ordered(ranking), method, images, training, calibration, gaps=gaps)

    def _usable_calibrations(self, method: str, dino: bool | None) -> list[Calibration]:
        """Return the calibrations that can be computed. The first did best on held-out targets."""
        if not (suitable := self._calibrations()):
            raise InputError(f"No calibration suits {self.target.size} target images. Use --method probe.")
        if not all(dataset.provenance.domain for dataset in (self.target.dataset, *self.candidates.sources)):
            if method == CATEGORY:
                raise InputError("--method domain needs a domain for the target (--domain) and every source.")
            suitable = [c for c in suitable if not c.category]
        if method in DESCRIPTORS and DESCRIPTORS[method].family is Family.DINO_OVERLAP:
            if dino is False:
                raise InputError(f"--method {method} is measured with DINOv2, so it can't go with --no-dino.")
            dino = True
        suitable = [c for c in suitable if method in c.gaps and dino in (None, c.dino)]
        if not suitable:
            raise InputError(f"No calibration suits --method {method} here. Run `fsl-tui calibrate`.")
        suitable.sort(key=lambda c: (fmean(c.gaps[method].held_out), c.dino))
        if suitable[0].dino and dino is None and not has_dino():
            self.notify("The datasets are compared without DINOv2. --dino downloads it (88 MB).")
            dino = False
        elif suitable[0].dino:
            from fsl_tui.core.networks.loading import use_dino  # it imports torch

            dino = use_dino(dino, self.notify)
        return [c for c in suitable if dino is not False or not c.dino]


class BackboneAdvisor(Advisor):
    """Ranks the candidates for a published backbone. No method needs a calibration."""

    def advise(self, method: str, dino: bool | None) -> Advice:
        training = self._training
        self.wishes = replace(self.wishes, image_size=training.setting.image_size)
        for note in training.rows.notes:
            self.notify(note)
        if method in (AUTO, PROBE):
            return self._by_probe(self._cached_training() or training)
        ranking, support = [], self._support(self.target)
        for source in self.candidates.keep_usable(training):
            if method == SIMILARITY:
                score = self._scores.similarity(source.info.content, support)
                why = f"to the frozen network, its nearest images have a cosine of {score:.2f} with yours"
            else:
                score = self._scores.brightness(source.info.content, support)
                why = f"its brightness differs from the target's by {-score:.0%} of the range"
            ranking.append(Ranked(source, score, why))
        return Advice(_ordered(ranking), method, self.target.size, training, None)

    @cached_property
    def _training(self) -> PublishedPretraining:
        return PublishedPretraining.of(self.lab, self.wishes, self.target.dataset)

    @cached_property
    def _scores(self) -> "BackboneScores":
        from fsl_tui.study.advice.backbone_scores import BackboneScores  # it imports torch

        return BackboneScores(self.lab.files, self._training.network())

    def _support(self, target: Target) -> "StoredImages":
        from fsl_tui.study.advice.backbone_scores import StoredImages

        return StoredImages.support(self.lab.files, target)

    def _wished(self, *otherwise: Strategy) -> Pretraining:
        return self._training

    def _probe(self, target: Target, encoders: Sequence[PretrainSpec]) -> tuple[float, str]:
        return self._scores.probes(next(iter(encoders), None), [self._support(target)])[0]

    def _by_probe(self, training: Pretraining) -> Advice:
        target = self.target
        ranking = self._probed(target, training, self.candidates.keep_usable(training))
        score, accuracy = self._probe(target, ())
        frozen = RankedNetwork(self._training.backbone, score, f"frozen; {_probe_reason(target, accuracy)}")
        # Altered copies are another task than the one on which the rule was tested.
        keep = not target.has_lone_images and frozen_suffices(score, ranking[0].score)
        return Advice(ranking, PROBE, target.size, training, None, frozen=frozen, keep_frozen=keep)


def _probe_reason(target: Target, accuracy: str) -> str:
    images = "your examples and their altered copies" if target.has_lone_images else "your examples"
    return f"leave-one-out accuracy on {images}: {accuracy}"


def _ordered(ranking: list[Ranked]) -> list[Ranked]:
    return sorted(ranking, key=lambda ranked: (-ranked.score, ranked.source.name))
