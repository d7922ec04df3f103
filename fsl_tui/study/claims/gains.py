"""Claims 1 to 5: what pre-training gains, and what changes that."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fsl_tui.core.specs.choices import Arch, Recipe
from fsl_tui.core.statistics import difference_of_groups
from fsl_tui.study.claims import paper
from fsl_tui.study.claims.evidence import Evidence, covers
from fsl_tui.study.claims.verdicts import MATCHING, ClaimResult, Interval, Level
from fsl_tui.study.results.budgets import PAPERS_CLUSTERS, SUPERVISED, BudgetRuns, Scheme
from fsl_tui.study.results.complete_grids import CompleteGrid
from fsl_tui.study.results.run_table import Figure

DELTA, IDA = Figure.DELTA.of, Figure.IDA.of


def _adapted(_: BudgetRuns) -> list[Scheme]:
    return [Scheme(SUPERVISED, Recipe.PAPER)]


def _papers_strategies(budget: BudgetRuns) -> list[Scheme]:
    """Return supervised, UIAug and UCKM."""
    return budget.strategies()[:3]


def main_grid(evidence: Evidence) -> CompleteGrid:
    """Return the supervised, frozen grid. It has its diagonal, unless that hasn't been run."""
    grid = evidence.select(in_domain=True)
    return grid if grid.runs else evidence.select()


def in_domain_bias(evidence: Evidence) -> Iterator[ClaimResult]:
    grid = evidence.select(in_domain=True)
    in_domain = Level.of("ID-PT", grid.in_domain, DELTA, paper.ID_PT)
    ood = Level.of("OOD-PT", grid.ood, DELTA, paper.OOD_PT)
    bias = in_domain.minus(ood)
    yield ClaimResult.of("1a", "ID-PT beats mean OOD-PT", bias, covers(grid), [in_domain, ood])

    datasets = evidence.lab.data.listing()
    names = [data.name for data in datasets if (data.provenance.domain or "").casefold() == paper.NATURAL]
    is_natural = bias.values.index.get_level_values("target").isin(names)
    other = Level("other", bias.values[~is_natural], paper.BIAS_OTHER)
    natural = Level("natural", bias.values[is_natural], paper.BIAS_NATURAL)
    gap = other.minus(natural)
    result = ClaimResult("1b", "The bias is less on natural images", gap.name, gap.paper)
    if not (other.values.empty or natural.values.empty):
        value = Interval.of(difference_of_groups(np.array(other.by_target), np.array(natural.by_target)))
        result = replace(result, value=value, covers=covers(grid), levels=[other, natural])
    yield result


def over_baselines(evidence: Evidence, frozen: CompleteGrid, pixels: Level) -> Iterator[ClaimResult]:
    adapted = evidence.select(_adapted)
    over_no_pt = Level.of("OOD-PT − No-PT", frozen.ood, DELTA, paper.OOD_PT)
    yield ClaimResult.of("2a", "OOD-PT beats No-PT", over_no_pt, covers(frozen))
    over_no_pt = Level.of("adapted OOD-PT − No-PT", adapted.ood, DELTA, paper.OOD_PT_WITH_IDA)
    yield ClaimResult.of("2b", "OOD-PT with IDA beats No-PT", over_no_pt, covers(adapted))
    over_untrained = Level.of("OOD-PT − Untrained", frozen.ood, Figure.UNTRAINED.of)
    yield ClaimResult.of("2c", "OOD-PT beats Untrained", over_untrained, covers(frozen))
    over_pixels = Level.of("OOD-PT", frozen.ood, Figure.ACCURACY.of).minus(pixels)
    yield ClaimResult.of("2d", "OOD-PT beats raw pixels", over_pixels, covers(frozen))


def networks_and_ways(evidence: Evidence) -> Iterator[ClaimResult]:
    grid = evidence.select(across=["arch"])
    by_arch = {arch: Level.of(arch, grid.ood.where(arch=arch), DELTA, across="arch") for arch in Arch}
    proto = by_arch[Arch.PROTO]
    for claim, arch in (("3a", Arch.MATCHING), ("3b", Arch.RELATION)):
        statement = f"Prototypical gains more than {arch.capitalize()}"
        yield ClaimResult.of(
            claim, statement, proto.minus(by_arch[arch]), covers(grid), [proto, by_arch[arch]]
        )

    grid = evidence.select(across=["way"])
    few, many = (
        Level.of(f"{way}-way", grid.ood.where(way=way), DELTA, gain, "way")
        for way, gain in paper.BY_WAY.items()
    )
    yield ClaimResult.of("3c", "Gains shrink at 20-way", few.minus(many), covers(grid), [few, many])


def adaptation(evidence: Evidence) -> Iterator[ClaimResult]:
    grid = evidence.select(_adapted, in_domain=True)
    ood = Level.of("OOD-PT", grid.ood, IDA, paper.IDA_OOD_PT)
    in_domain = Level.of("ID-PT", grid.in_domain, IDA, paper.IDA_ID_PT)
    statement = "IDA helps OOD-PT more than ID-PT"
    yield ClaimResult.of("4a", statement, ood.minus(in_domain), covers(grid), [ood, in_domain])

    grid = evidence.select(_adapted, in_domain=True, across=["shot"])
    for claim, regime, runs, papers in (
        ("4b", "OOD-PT", grid.ood, paper.IDA_OOD_PT_BY_SHOT),
        ("4c", "ID-PT", grid.in_domain, paper.IDA_ID_PT_BY_SHOT),
    ):
        shots = [Level.of(f"{k}-shot", runs.where(shot=k), IDA, papers.get(k), "shot") for k in (1, 5, 10)]
        statement = f"IDA helps {regime} more with more shots"
        yield ClaimResult.of(claim, statement, shots[-1].minus(shots[0]), covers(grid), shots)


def label_free(evidence: Evidence) -> Iterator[ClaimResult]:
    grid = evidence.select(_papers_strategies)
    supervised, uiaug, uckm = (
        Level.of(
            str(scheme.variant), scheme.select(grid.ood), DELTA, paper.BY_STRATEGY[scheme.variant.strategy]
        )
        for scheme in _papers_strategies(grid.budget)
    )
    statement = "UIAug matches supervised"
    yield ClaimResult.of(
        "5a", statement, uiaug.minus(supervised), covers(grid), [supervised, uiaug], MATCHING
    )
    yield ClaimResult.of(
        "5b", "UCKM trails supervised", supervised.minus(uckm), covers(grid), [supervised, uckm]
    )

    # A sweep keeps only the sources that can fill every K. Without its largest K, it may have more of them.
    whole, shorter = (evidence.select(partial(_cluster_sweep, dropped=dropped)) for dropped in (0, 1))
    yield _improvement("5c", "UCKM improves with K", whole, _cluster_sweep(whole.budget, 0))
    schemes = _cluster_sweep(shorter.budget, 1)
    if len(shorter.ood.values("source")) > len(whole.ood.values("source")) and len(schemes) > 1:
        yield _improvement("5d", "UCKM improves with K, on more sources", shorter, schemes)


def _cluster_sweep(budget: BudgetRuns, dropped: int) -> list[Scheme]:
    """Return UCKM at each K, without the `dropped` largest."""
    variants = budget.cluster_sweep()
    return [Scheme(variant) for variant in variants[: len(variants) - dropped]]


def _improvement(claim: str, statement: str, grid: CompleteGrid, schemes: list[Scheme]) -> ClaimResult:
    """Test the claim that the largest K beats the smallest."""
    levels = [Level.of(f"K={scheme.variant.clusters}", scheme.select(grid.ood), DELTA) for scheme in schemes]
    as_in_paper = tuple(scheme.variant.clusters for scheme in schemes) == PAPERS_CLUSTERS
    gain = replace(levels[-1].minus(levels[0]), paper=paper.BEST_OVER_WORST_K if as_in_paper else None)
    return ClaimResult.of(claim, statement, gain, covers(grid), levels)
