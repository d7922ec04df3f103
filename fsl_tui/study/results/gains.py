"""Each pre-trained run's gains over its baselines, as the `gains` view shows them."""

from collections.abc import Iterator, Sequence

from fsl_tui.core import stats
from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.stats import Estimate
from fsl_tui.storage.comparisons import FinishedRun


def compare(group: Sequence[FinishedRun]) -> Iterator[dict[str, float | None]]:
    """A row of Comparison for each pre-trained run. A gain is None while its other side is unfinished."""
    finished = {run.key: run.accuracies for run in group}
    for run in group:
        key, values = run.key, run.accuracies
        if key.source is None:
            continue
        untrained, no_pt = finished.get(key.untrained), finished.get(key.no_pt)
        delta = gain = offset = ida = bias = None
        if untrained is not None:
            gain = stats.paired_gain(values, untrained)
        if untrained is not None and no_pt is not None:
            delta, offset = stats.delta_acc(values, no_pt, untrained), stats.paired_gain(no_pt, untrained)
        if key.ida and key.frozen in finished:
            ida = stats.ida_gain(values, finished[key.frozen])
        if key.regime is Regime.OOD_PT and key.in_domain in finished:
            bias = stats.optimistic_bias(finished[key.in_domain], [values])
        yield {
            "run_id": run.id,
            **_columns("delta_acc", delta, count="n_paired"),
            **_columns("delta_acc_untrained", gain, count="n_untrained"),
            **_columns("no_pt_offset", offset, count="n_no_pt"),
            **_columns("ida_gain", ida),
            **_columns("optimistic_bias", bias),
        }


def _columns(name: str, estimate: Estimate | None, count: str | None = None) -> dict[str, float | None]:
    mean, ci95, n = (estimate.mean, estimate.ci95, estimate.n) if estimate else (None, None, None)
    return {name: mean, f"{name}_ci95": ci95} | ({count: n} if count else {})
