"""Rank the sources for a target. Nothing here reads a measured gain or a query's label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.datasets.readers.options import ReadOptions
from fsl_tui.core.datasets.sources import SourcePool
from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.core.feedback import Notify
from fsl_tui.core.selection.calibration import FACTOR, PROBE, Calibration
from fsl_tui.core.selection.descriptors import CATEGORY, DESCRIPTORS, Family, reasons
from fsl_tui.core.specs.choices import Strategy
from fsl_tui.core.specs.published import DINOV2
from fsl_tui.study.advice import calibration_files
from fsl_tui.study.advice.describing import Describer
from fsl_tui.study.advice.published import NetworkCandidates, has_dino, networks_on_this_machine
from fsl_tui.study.advice.ranking import Advice, Ranked, command_line, enqueue_words, fit_words
from fsl_tui.study.advice.target import SourceCandidates, Target
from fsl_tui.study.advice.wishes import Pretraining, Wishes, one_or_many
from fsl_tui.study.lab import Lab
from fsl_tui.study.planning.graph import JobGraph
from fsl_tui.study.planning.plan import check_device
from fsl_tui.study.queue_control import Wait

AUTO = "auto"
METHODS = (AUTO, FACTOR, PROBE, *DESCRIPTORS)


def recommend(
    lab: Lab,
    target: str | Path,
    method: str = AUTO,
    wishes: Wishes | None = None,
    *,
    domain: str | None = None,
    dino: bool | None = None,
    published: Sequence[str] = (),
    all_published: bool | None = None,
    hints: ReadOptions | None = None,
    wait: Wait | None = None,
    notify: Notify = lambda _: None,
) -> Advice:
    """Rank the sources for `target`, which is a dataset's name or the path of labelled images.

    `published` names networks to rank too, and `all_published` adds those that are on this machine. They are
    added by default under the methods auto and probe, unless one is named or `dino` is False.

    In the answer, `ranking` has the datasets, `published` the networks, and `candidates` both in one order.

        from fsl_tui import Lab, Wishes, recommend

        with Lab() as lab:
            advice = recommend(lab, "examples/", wishes=Wishes(shot=1))
            print(advice.method, [(r.source.name, r.score, r.reasons) for r in advice.ranking])
            print([(n.name, n.probe) for n in advice.published], advice.command)
    """
    if method not in METHODS:
        raise InputError(
            f"There is no method {method!r}.{suggestion(method, METHODS)} Use {', '.join(METHODS)}."
        )
    wishes, published = wishes or Wishes(), one_or_many(published)
    check_device(wishes.device)
    if all_published is None:
        all_published = method in (AUTO, PROBE) and not published and dino is not False
    if all_published:
        published += tuple(
            name for name in networks_on_this_machine(lab, notify) if (name, dino) != (DINOV2, False)
        )
    networks = NetworkCandidates(lab, published)
    support = _read_target(lab, target, wishes, hints, bool(networks), notify).in_domain(domain)
    candidates = SourceCandidates(lab, support, wishes.sources, notify)
    advisor = _Advisor(lab, support, candidates, wishes, wait or lab.wait, notify)
    advice = advisor.advise(method, dino)
    for option in ["--domain"] * bool(domain) + ["--dino"] * bool(dino) if advice.method == PROBE else ():
        notify(f"{option} has no effect on the probe. It is for --method {FACTOR}.")
    if networks:
        advice = advisor.add_networks(networks, advice)
    elif all_published:
        notify(
            "No published network is on this machine, though one often beats every dataset. --published "
            f"{DINOV2} downloads one (88 MB) and ranks it too."
        )
    if method == AUTO and advice.method != PROBE and len(advice.ranking) > 1:
        notify("--method probe compares the datasets directly. It first pre-trains on each.")
    return replace(advice, command=advisor.next_command(advice, hints, dino))


def _read_target(
    lab: Lab, typed: str | Path, wishes: Wishes, hints: ReadOptions | None, larger: bool, notify: Notify
) -> Target:
    """Read a dataset or a path. A bare word is a dataset if one has that name: ./digits is the folder."""
    if isinstance(typed, str):
        try:
            dataset = lab.data.get(lab.data.resolve(typed, notify))
        except InputError:
            if not Path(typed).exists() and Path(typed).name == typed:
                raise
        else:
            setting = wishes.setting()
            return Target.of_dataset(lab, dataset, setting.n_way, setting.k_shot, larger=larger)
    return Target.of_path(Path(typed), hints, larger, notify)


@dataclass
class _Advisor:
    """Ranks the candidates for one target, by the probe or by descriptors."""

    lab: Lab
    target: Target
    candidates: SourceCandidates
    wishes: Wishes
    wait: Wait
    notify: Notify

    def advise(self, method: str, dino: bool | None) -> Advice:
        """Rank the datasets. `auto` takes the probe if its encoders are cached, or no calibration suits."""
        if method in (AUTO, PROBE) and (cached := self._cached_training()):
            return self._by_probe(cached)
        if method == PROBE or (method == AUTO and not self._calibrations()):
            return self._by_probe(self._wished(Strategy.SUPERVISED))
        return self._by_descriptors(FACTOR if method == AUTO else method, dino)

    def add_networks(self, networks: NetworkCandidates, advice: Advice) -> Advice:
        """Add the networks to the advice. They have no descriptors, so the probe compares them with datasets.

        All are probed on the same images. Under another method, only its first dataset is pre-trained.
        """
        notify, target = self.notify, self.target.without_lone_images()
        if len(target.support) < 2:
            remedy = "Add images." if target.path or self.wishes.shot != 1 else "Use --shot 2."
            notify(f"Published networks aren't ranked: that needs two classes with two images each. {remedy}")
            return advice
        if target.size < self.target.size:
            notify("The probe leaves out the classes with one image, where networks can't be compared.")
        published = networks.rank(target, self.wishes.device, self.wait, notify)
        training, (first, *others) = self._training_of(advice), advice.ranking
        if advice.method == PROBE:
            ranking = self._probed(target, training, self.candidates.sources)
            return replace(advice, ranking=ranking, support_images=target.size, published=published)
        notify(f"To compare {first.source.name} with the published networks, its encoder is probed too.")
        (probed,) = self._probed(target, training, [first.source])
        first = replace(first, probe=probed.score, reasons=f"{first.reasons}; {probed.reasons}")
        return replace(advice, ranking=[first, *others], published=published)

    def next_command(self, advice: Advice, hints: ReadOptions | None, dino: bool | None) -> str | None:
        """Return the command to run next: `fit` for a folder, and `enqueue` for a dataset."""
        target, training = self.target, self._training_of(advice)
        words = (
            fit_words(target.path, hints, advice, training, dino)
            if target.path
            else enqueue_words(target.dataset, advice, training)
        )
        return command_line(self.lab.files, self.wishes.device, *words) if words else None

    def _wished(self, *otherwise: Strategy) -> Pretraining:
        """Return the pre-training that the user asked for, with these strategies if they named none."""
        wishes = self.wishes
        return Pretraining(
            wishes.arch, wishes.setting(), (wishes.strategy,) if wishes.strategy else otherwise
        )

    def _training_of(self, advice: Advice) -> Pretraining:
        """Return the first dataset's pre-training. A calibration's may differ in task and strategies."""
        if advice.method == PROBE:
            return advice.training
        return self._wished(self._wished(*Strategy).specs(advice.ranking[0].source)[0].strategy)

    def _cached_training(self) -> Pretraining | None:
        """Return the latest pre-training that the wishes allow and that every candidate has been through."""
        wishes = self.wishes
        settings = [grid.setting for grid in self.lab.reader.grids() if wishes.allow(grid.setting)]
        for setting in dict.fromkeys([wishes.setting(), *settings]):
            for strategy in [wishes.strategy] if wishes.strategy else Strategy:
                training = Pretraining(wishes.arch, setting, (strategy,))
                specs = [spec for source in self.candidates.sources for spec in training.specs(source)]
                if specs and all(self.lab.files.checkpoint(spec.key).exists() for spec in specs):
                    return training
        return None

    def _by_probe(self, training: Pretraining) -> Advice:
        ranking = self._probed(self.target, training, self.candidates.keep_usable(training))
        calibration = next(iter(self._calibrations(training.strategies[0])), None)
        return Advice(ranking, PROBE, self.target.size, training, calibration)

    def _probed(self, target: Target, training: Pretraining, sources: Sequence[Dataset]) -> list[Ranked]:
        """Pre-train on each source unless that is cached, and rank the sources by the probe."""
        graph = JobGraph()
        for source in sources:
            for spec in training.specs(source):
                graph.add_pretraining(spec, SourcePool((source,)))
        self.lab.run(graph, self.wishes.device, self.wait)

        from fsl_tui.study.advice.probing import probe_encoders  # other methods leave torch to the workers

        alone = any(len(samples) == 1 for samples in target.support)
        images = "your examples and their altered copies" if alone else "your examples"
        ranking = []
        for source in sources:
            result = probe_encoders(self.lab.files, target, training.specs(source))
            ranking.append(Ranked(source, result.score, result.in_words(images), result.score))
        return _ordered(ranking)

    def _calibrations(self, strategy: Strategy | None = None) -> list[Calibration]:
        """Return the calibrations of the one case that suits best. The workspace's beat those that ship."""
        wishes, setting = self.wishes, self.wishes.setting()
        strategy = strategy or wishes.strategy
        local = calibration_files.load(self.lab.files.calibrations)

        def suitability(c: Calibration) -> tuple[object, ...]:
            task = (c.setting.n_way, c.setting.k_shot) == (setting.n_way, setting.k_shot)
            alike = c.strategies == (strategy,) if strategy else len(c.strategies)
            return (
                c.target_images,
                c.arch is wishes.arch,
                task,
                c in local,
                alike,
                c.strategies,
                c.setting.key,
            )

        valid = [c for c in local + calibration_files.shipped() if c.target_images <= self.target.size]
        best = max(map(suitability, valid), default=None)
        return [c for c in valid if suitability(c) == best]

    def _by_descriptors(self, method: str, dino: bool | None) -> Advice:
        calibration, rivals = self._calibration_for(method, dino)
        training = Pretraining(calibration.arch, calibration.setting, calibration.strategies)
        sources = self.candidates.keep_usable(self._wished(*Strategy), training)
        describer = Describer(self.lab, training, calibration.target_images, calibration.dino)
        describer.add(self.target, sources)
        described = describer.run(self.wishes.device, self.wait)
        if method == FACTOR:
            parts = [calibration.factor.contributions(values) for values in described]
        else:
            sign = -1 if calibration.correlations[method] < 0 else 1
            parts = [{method: sign * values[method]} for values in described]
        ranking = [
            Ranked(source, sum(contributions.values()), why)
            for source, contributions, why in zip(sources, parts, reasons(parts, described), strict=True)
        ]
        return Advice(
            _ordered(ranking), method, calibration.target_images, training, calibration, rivals=rivals
        )

    def _calibration_for(self, method: str, dino: bool | None) -> tuple[Calibration, list[Calibration]]:
        """Return the usable calibration that did best on held-out targets, and those that it beat."""
        if not (suitable := self._calibrations()):
            raise InputError(
                f"No calibration suits a target of {self.target.size} images. Use --method probe."
            )
        if not all(dataset.provenance.domain for dataset in (self.target.dataset, *self.candidates.sources)):
            if method == CATEGORY:
                raise InputError(
                    "--method domain needs a domain for the target (--domain) and for each source."
                )
            suitable = [c for c in suitable if not c.category]
        if method in DESCRIPTORS and DESCRIPTORS[method].family is Family.DINO_OVERLAP:
            if dino is False:
                raise InputError(f"--method {method} is measured with DINOv2, so it can't go with --no-dino.")
            dino = True
        suitable = [c for c in suitable if method in c.gaps and dino in (None, c.dino)]
        if not suitable:
            raise InputError(
                f"No calibration has --method {method} with these options. Run `fsl-tui calibrate`."
            )
        suitable.sort(key=lambda c: (fmean(c.gaps[method].held_out), c.dino))
        if suitable[0].dino and not self._takes_dino(dino):
            suitable = [c for c in suitable if not c.dino]
        return suitable[0], suitable[1:]

    def _takes_dino(self, wanted: bool | None) -> bool:
        if wanted is None and not has_dino():
            self.notify("The datasets are compared without DINOv2. --dino downloads it (88 MB).")
            return False
        from fsl_tui.core.networks.loading import use_dino  # it imports torch

        return use_dino(wanted, self.notify)


def _ordered(ranking: list[Ranked]) -> list[Ranked]:
    return sorted(ranking, key=lambda ranked: (-ranked.score, ranked.source.name))
