"""How sources would be pre-trained, for `recommend`, `calibrate` and `fit`."""

from dataclasses import dataclass

from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.datasets.pool import Pool
from fsl_tui.core.learners.strategies import recipes
from fsl_tui.core.specs.choices import Arch, Strategy
from fsl_tui.core.specs.jobs import Network, PretrainSpec
from fsl_tui.core.specs.runs import Setting, Variant
from fsl_tui.core.specs.study import Study
from fsl_tui.core.specs.study_files import options


@dataclass(frozen=True)
class Training:
    arch: Arch
    setting: Setting
    strategies: tuple[Strategy, ...]

    def specs(self, source: Dataset, seed: int = 0) -> tuple[PretrainSpec, ...]:
        """One for each of the strategies that `source` can serve."""
        network, pool = Network(arch=self.arch, seed=seed), Pool((source,))
        specs = (
            recipes.pretraining(self.setting, network, Variant.default(s), pool) for s in self.strategies
        )
        return tuple(spec for spec in specs if recipes.why_no_pretraining(spec, pool) is None)

    @property
    def flags(self) -> str:
        """The options of `enqueue` that give it, less those at their defaults."""
        study = Study.at(
            self.setting, all_targets=True, all_sources=True, archs=self.arch, strategies=self.strategies
        )
        return "".join(f" {word}" for word in options(study) if not word.startswith("--all-"))
