"""The options that `recommend` and `calibrate` share, and the pre-training that they ask for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.datasets.sources import SourcePool
from fsl_tui.core.learners import recipes
from fsl_tui.core.specs.choices import Arch, DeviceChoice, Strategy
from fsl_tui.core.specs.jobs import Network, PretrainSpec
from fsl_tui.core.specs.runs import Setting, Variant
from fsl_tui.core.specs.study import Preset, Study
from fsl_tui.core.specs.study_files import options

_BUDGETS = ("pretrain_episodes", "test_episodes", "adapt_episodes", "adapt_steps")


def one_or_many(names: Sequence[str]) -> tuple[str, ...]:
    """Return names as a tuple. A program may give one name or path in place of a list."""
    return (str(names),) if isinstance(names, str | PurePath) else tuple(map(str, names))


@dataclass(frozen=True)
class Wishes:
    """How you will pre-train, as the options of `fsl-tui recommend` say it.

    What is left at None matches whatever the workspace holds, and is otherwise `enqueue`'s default.
    """

    arch: Arch = Arch.PROTO
    strategy: Strategy | None = None
    way: int | None = None
    shot: int | None = None
    preset: Preset | None = None
    pretrain_episodes: int | None = None
    test_episodes: int | None = None
    adapt_episodes: int | None = None
    adapt_steps: int | None = None
    device: DeviceChoice = DeviceChoice.AUTO
    sources: Sequence[str] = ()  # the datasets that `recommend` ranks. Default: those of --all-sources

    def __post_init__(self) -> None:
        object.__setattr__(self, "sources", one_or_many(self.sources))
        self.setting()  # refuses impossible values

    def setting(self) -> Setting:
        """Return the setting that `enqueue` would use with these options."""
        given = {"ways": self.way, "shots": self.shot, "preset": self.preset, "strategies": self.strategy}
        given |= {name: getattr(self, name) for name in _BUDGETS}
        fields = {name: value for name, value in given.items() if value is not None}
        return Study(all_targets=True, all_sources=True, archs=self.arch, **fields).settings()[0]

    def allow(self, setting: Setting) -> bool:
        """Return whether a stored setting agrees with every option that was given."""
        default = self.setting()
        fixed = [name for name in _BUDGETS if self.preset or getattr(self, name) is not None]
        return (
            self.way in (None, setting.n_way)
            and self.shot in (None, setting.k_shot)
            and (setting.image_size, setting.protocol, setting.imbalance) == (default.image_size, None, None)
            and all(getattr(setting, name) == getattr(default, name) for name in fixed)
        )


@dataclass(frozen=True)
class Pretraining:
    """How each source would be pre-trained."""

    arch: Arch
    setting: Setting
    strategies: tuple[Strategy, ...]

    def specs(self, source: Dataset, seed: int = 0) -> tuple[PretrainSpec, ...]:
        """Return a job for each of the strategies that `source` can serve."""
        network, pool = Network(arch=self.arch, seed=seed), SourcePool((source,))
        specs = (
            recipes.pretraining(self.setting, network, Variant.default(strategy), pool)
            for strategy in self.strategies
        )
        return tuple(spec for spec in specs if recipes.why_no_pretraining(spec, pool) is None)

    @property
    def flags(self) -> str:
        """The options of `enqueue` that give this pre-training, without those at their defaults."""
        study = Study.at(
            self.setting, all_targets=True, all_sources=True, archs=self.arch, strategies=self.strategies
        )
        return "".join(f" {word}" for word in options(study) if not word.startswith("--all-"))
