"""Fit source selection on the gains that a workspace has measured."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import fmean

from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Notify
from fsl_tui.core.networks.loading import use_dino
from fsl_tui.core.quantities import count
from fsl_tui.core.selection.calibration import Calibration
from fsl_tui.core.selection.descriptors import CATEGORY, DESCRIPTORS, Family
from fsl_tui.core.selection.validation import Observation, validate, without
from fsl_tui.core.specs.choices import Strategy
from fsl_tui.core.specs.runs import DataName, LearnerName, Setting, Variant
from fsl_tui.storage.files import check_folder
from fsl_tui.study.advice import calibration_files as calibrations
from fsl_tui.study.advice.describing import Describer
from fsl_tui.study.advice.probing import probe_encoders
from fsl_tui.study.advice.target import Target
from fsl_tui.study.advice.wishes import Pretraining, Wishes
from fsl_tui.study.lab import Lab
from fsl_tui.study.queue_control import Wait
from fsl_tui.study.results.budgets import superseded_among
from fsl_tui.study.results.run_table import is_single_other

PAPERS_STRATEGIES = (Strategy.SUPERVISED, Strategy.UIAUG, Strategy.UCKM)
FEWEST_PAIRS = 12  # left after any one dataset is held out: five datasets, each the source of the others

Gains = dict[tuple[str, str], dict[int, float]]  # by (target, source), then by seed


@dataclass(frozen=True)
class Calibrated:
    calibrations: list[Calibration]  # the one with the most descriptors first
    observations: list[Observation]


def calibrate(
    lab: Lab,
    wishes: Wishes,
    *,
    target_images: int | None = None,
    draws: int = 3,
    dino: bool | None = None,
    out: Path | None = None,
    wait: Wait | None = None,
    notify: Notify = lambda _: None,
) -> Calibrated:
    """Fit with and without DINOv2 and the category, as far as each can be had, and save every fit."""
    if out:
        check_folder(out, calibrations.CALIBRATION_FILE)
    training, gains = _measured_gains(lab, wishes, notify)
    setting = training.setting
    most = setting.n_way * setting.k_shot
    target_images = target_images or most
    if not 2 <= target_images <= most:
        raise InputError(
            f"--target-images {target_images} is impossible: a support set here has 2 to {most}."
        )
    _check_enough(gains, training, draws)
    dino = use_dino(dino, notify)

    describer, observations = Describer(lab, training, target_images, dino), []
    for name, draw in itertools.product(dict.fromkeys(target for target, _ in gains), range(draws)):
        by_source = {source: by_seed for (target, source), by_seed in gains.items() if target == name}
        seeds = sorted(set[int]().union(*by_source.values()))
        seed = seeds[draw % len(seeds)]
        sources = [lab.data.get(source) for source in by_source if seed in by_source[source]]
        shot = -(-target_images // setting.n_way)
        target = Target.of_dataset(lab, lab.data.get(name), setting.n_way, shot, seed, draw)
        describer.add(target, sources, seed, draw)
        for source in sources:
            probed = probe_encoders(lab.files, target, training.specs(source, seed)).score
            observations.append(
                Observation(name, source.name, draw, by_source[source.name][seed], {}, probed)
            )
    described = describer.run(wishes.device, wait or lab.wait)
    observations = [
        replace(pair, descriptors=values) for pair, values in zip(observations, described, strict=True)
    ]

    category = all(CATEGORY in pair.descriptors for pair in observations)
    if not category:
        notify("The domain category is left out, since some datasets have none (`data add --domain`).")
    fitted = [
        _fit(observations, training, target_images, draws, with_dino, with_category)
        for with_dino, with_category in itertools.product({dino: 0, False: 0}, {category: 0, False: 0})
    ]
    for calibration in fitted:
        calibrations.save(calibration, out or lab.files.calibrations, users_folder=bool(out))
    return Calibrated(fitted, observations)


def _fit(
    observations: list[Observation],
    training: Pretraining,
    images: int,
    draws: int,
    dino: bool,
    category: bool,
) -> Calibration:
    names = [
        name
        for name, descriptor in DESCRIPTORS.items()
        if (dino or descriptor.family is not Family.DINO_OVERLAP) and (category or name != CATEGORY)
    ]
    validated = validate(observations, names)
    return Calibration(
        target_images=images,
        dino=dino,
        category=category,
        arch=training.arch,
        setting=training.setting,
        strategies=training.strategies,
        datasets=tuple(sorted({name for pair in observations for name in (pair.target, pair.source)})),
        pairs=len({(pair.target, pair.source) for pair in observations}),
        draws=draws,
        correlations=validated.whole.correlations,
        factor=validated.whole.factor,
        gaps=validated.gaps,
        picks=validated.picks,
    )


def _measured_gains(lab: Lab, wishes: Wishes, notify: Notify) -> tuple[Pretraining, Gains]:
    """Return the pre-training to calibrate for, and each pair's mean gain over its strategies.

    Of the settings that the wishes allow, it takes the one with the most pairs, and then the most runs.
    """
    wanted = (wishes.strategy,) if wishes.strategy else PAPERS_STRATEGIES
    variants = list(map(Variant.default, wanted))
    present = {item.name for item in lab.data.listing()} - {*lab.data.lost()}

    @cache
    def is_held(data: DataName) -> bool:
        return str(data) in present and (lab.data.get(str(data)).info.content,) == data.contents

    allowed = cache(wishes.allow)
    measured: dict[Setting, dict[tuple[str, str, int], dict[str, float]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    runs = lab.reader.runs()
    is_superseded = superseded_among(item.key for item in runs if item.comparison)
    for item in runs:
        # The gain over Untrained differs from ΔAcc by a constant a target, and lacks that constant's noise.
        run, gain = item.key, item.comparison.delta_acc_untrained if item.comparison else None
        if gain is None or not (run.source and run.variant) or run.ida or not is_single_other(run):
            continue
        asked = run.learner == LearnerName(wishes.arch) and run.variant in variants and allowed(run.setting)
        if asked and is_held(run.target) and is_held(run.source) and not is_superseded(run):
            shared = run.setting.shared
            measured[shared][str(run.target), str(run.source), run.seed][run.variant.strategy] = gain

    def size(setting: Setting) -> tuple[int, int]:
        return len({pair[:2] for pair in measured[setting]}), sum(map(len, measured[setting].values()))

    setting = max(measured, key=size, default=wishes.setting())
    tried = set[str]().union(*measured[setting].values())
    strategies = tuple(strategy for strategy in wanted if strategy in tried) or wanted
    if strategies != wanted:
        notify(f"The paper averages {', '.join(wanted)}. Only {', '.join(strategies)} is measured here.")
    gains: Gains = defaultdict(dict)
    for (target, source, seed), by_strategy in sorted(measured[setting].items()):
        if len(by_strategy) == len(strategies):
            gains[target, source][seed] = fmean(by_strategy.values())
    return Pretraining(wishes.arch, setting, strategies), gains


def _check_enough(gains: Gains, training: Pretraining, draws: int) -> None:
    """Raise InputError if holding a target out would leave too few pairs to fit on."""
    pairs = [Observation(target, source, 0, 0.0, {}) for target, source in gains]
    fewest = min((len(without(pairs, pair.target)) for pair in pairs), default=0)
    if fewest < FEWEST_PAIRS:
        raise InputError(
            f"The workspace has gains for {count(len(pairs), 'source-target pair')}, too few: "
            f"{FEWEST_PAIRS} must be left when a target is held out, which takes five datasets or more. "
            f"Queue them with `fsl-tui enqueue --all-targets --all-sources{training.flags}`."
        )
    if fewest * draws <= len(DESCRIPTORS):
        needed = len(DESCRIPTORS) // fewest + 1
        raise InputError(
            f"{count(draws, 'draw')} would give fewer rows than descriptors. Use --draws {needed}."
        )
