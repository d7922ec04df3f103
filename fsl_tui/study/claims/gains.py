"""Claims 1 to 5: what pre-training gains, and what changes that."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fsl_tui.core.specs.choices import Arch, Recipe
from fsl_tui.core.stats import difference_of_groups
from fsl_tui.study.claims import paper
from fsl_tui.study.claims.evidence import Evidence, Grounds
from fsl_tui.study.claims.findings import MATCHING, Finding
from fsl_tui.study.results.budgets import PAPERS_CLUSTERS, SUPERVISED, Kind, Runs
from fsl_tui.study.results.levels import Level, Value

DELTA, IDA = "delta_acc", "ida_gain"


def frozen(_: Runs) -> list[Kind]:
    return [Kind(SUPERVISED)]


def adapted(_: Runs) -> list[Kind]:
    return [Kind(SUPERVISED, Recipe.PAPER)]


def papers_strategies(runs: Runs) -> list[Kind]:
    """Supervised, UIAug and UCKM."""
    return runs.strategies()[:3]


def main_grid(evidence: Evidence) -> Grounds:
    """Supervised and frozen: with its diagonal, unless that hasn't been run."""
    whole = evidence.select(frozen, in_domain=True)
    return evidence.select(frozen) if whole.frame.empty else whole


def in_domain_bias(evidence: Evidence) -> Iterator[Finding]:
    grounds = evidence.select(frozen, in_domain=True)
    own = Level.of("ID-PT", grounds.in_domain(), DELTA, paper.ID_PT)
    others = Level.of("OOD-PT", grounds.ood(), DELTA, paper.OOD_PT)
    bias = own.less(others)
    yield grounds.finding("1a", "ID-PT beats mean OOD-PT", bias, [own, others])

    statement, listing = "The bias is less on natural images", evidence.lab.data.listing()
    natural = [item.name for item in listing if (item.provenance.domain or "").casefold() == paper.NATURAL]
    among = bias.values.index.get_level_values("target").isin(natural)
    larger = Level("other", bias.values[~among], paper.BIAS_OTHER)
    smaller = Level("natural", bias.values[among], paper.BIAS_NATURAL)
    gap = larger.less(smaller)
    if larger.values.empty or smaller.values.empty:
        yield Finding("1b", statement, gap.name, gap.paper)
        return
    value = Value.of(difference_of_groups(np.array(larger.by_target), np.array(smaller.by_target)))
    yield Finding(
        "1b", statement, gap.name, gap.paper, value, covers=grounds.covers, levels=[larger, smaller]
    )


def over_baselines(evidence: Evidence, pixels: Level) -> Iterator[Finding]:
    grounds, with_ida = main_grid(evidence), evidence.select(adapted)
    over_no_pt = Level.of("OOD-PT − No-PT", grounds.ood(), DELTA, paper.OOD_PT)
    yield grounds.finding("2a", "OOD-PT beats No-PT", over_no_pt, [])
    over_no_pt = Level.of("adapted OOD-PT − No-PT", with_ida.ood(), DELTA, paper.OOD_PT_WITH_IDA)
    yield with_ida.finding("2b", "OOD-PT with IDA beats No-PT", over_no_pt, [])
    over_untrained = Level.of("OOD-PT − Untrained", grounds.ood(), "over_untrained")
    yield grounds.finding("2c", "OOD-PT beats Untrained", over_untrained, [])
    over_pixels = Level.of("OOD-PT", grounds.ood(), "accuracy").less(pixels)
    yield grounds.finding("2d", "OOD-PT beats raw pixels", over_pixels, [])


def networks_and_ways(evidence: Evidence) -> Iterator[Finding]:
    grounds = evidence.select(frozen, across="arch")
    by_arch = {arch: Level.of(arch, grounds.ood(arch=arch), DELTA, across="arch") for arch in Arch}
    proto = by_arch[Arch.PROTO]
    for claim, arch in (("3a", Arch.MATCHING), ("3b", Arch.RELATION)):
        statement = f"Prototypical gains more than {arch.capitalize()}"
        yield grounds.finding(claim, statement, proto.less(by_arch[arch]), [proto, by_arch[arch]])

    grounds = evidence.select(frozen, across="way")
    few, many = (
        Level.of(f"{n}-way", grounds.ood(way=n), DELTA, gain, "way") for n, gain in paper.BY_WAY.items()
    )
    yield grounds.finding("3c", "Gains shrink at 20-way", few.less(many), [few, many])


def adaptation(evidence: Evidence) -> Iterator[Finding]:
    grounds = evidence.select(adapted, in_domain=True)
    others = Level.of("OOD-PT", grounds.ood(), IDA, paper.IDA_OOD_PT)
    own = Level.of("ID-PT", grounds.in_domain(), IDA, paper.IDA_ID_PT)
    yield grounds.finding("4a", "IDA helps OOD-PT more than ID-PT", others.less(own), [others, own])

    grounds = evidence.select(adapted, in_domain=True, across="shot")
    for claim, name, runs, theirs in (
        ("4b", "OOD-PT", grounds.ood, paper.IDA_OOD_PT_BY_SHOT),
        ("4c", "ID-PT", grounds.in_domain, paper.IDA_ID_PT_BY_SHOT),
    ):
        one, five, ten = (Level.of(f"{k}-shot", runs(shot=k), IDA, theirs.get(k), "shot") for k in (1, 5, 10))
        yield grounds.finding(
            claim, f"IDA helps {name} more with more shots", ten.less(one), [one, five, ten]
        )


def label_free(evidence: Evidence) -> Iterator[Finding]:
    grounds = evidence.select(papers_strategies)
    supervised, uiaug, uckm = (
        Level.of(str(kind.variant), grounds.ood(kind=kind), DELTA, paper.BY_STRATEGY[kind.variant.strategy])
        for kind in papers_strategies(grounds.runs)
    )
    yield grounds.finding(
        "5a", "UIAug matches supervised", uiaug.less(supervised), [supervised, uiaug], MATCHING
    )
    yield grounds.finding("5b", "UCKM trails supervised", supervised.less(uckm), [supervised, uckm])

    # A sweep keeps the sources that fill every K, so its largest K may rest on few of them.
    whole, shorter = (evidence.select(partial(_swept, less=less)) for less in (0, 1))
    yield _improvement("5c", "UCKM improves with K", whole, _swept(whole.runs, 0))
    if len(shorter.values("source")) > len(whole.values("source")) and len(_swept(shorter.runs, 1)) > 1:
        yield _improvement("5d", "UCKM improves with K, on more sources", shorter, _swept(shorter.runs, 1))


def _swept(runs: Runs, less: int) -> list[Kind]:
    variants = runs.sweep()
    return [Kind(variant) for variant in variants[: len(variants) - less]]


def _improvement(claim: str, statement: str, grounds: Grounds, kinds: list[Kind]) -> Finding:
    levels = [Level.of(f"K={kind.variant.clusters}", grounds.ood(kind=kind), DELTA) for kind in kinds]
    as_in_paper = tuple(kind.variant.clusters for kind in kinds) == PAPERS_CLUSTERS
    gain = replace(levels[-1].less(levels[0]), paper=paper.BEST_OVER_WORST_K if as_in_paper else None)
    return grounds.finding(claim, statement, gain, levels)
