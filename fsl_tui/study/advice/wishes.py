"""The options that `recommend` and `calibrate` share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from fsl_tui.core.specs.choices import Arch, DeviceChoice, Strategy
from fsl_tui.core.specs.runs import Setting
from fsl_tui.core.specs.study import Preset, Study

_BUDGETS = ("pretrain_episodes", "test_episodes", "adapt_episodes", "adapt_steps")


def one_or_many(names: Sequence[str]) -> tuple[str, ...]:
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
        given = {"ways": self.way, "shots": self.shot, "preset": self.preset, "strategies": self.strategy}
        given |= {name: getattr(self, name) for name in _BUDGETS}
        fields = {name: value for name, value in given.items() if value is not None}
        return Study(all_targets=True, all_sources=True, archs=self.arch, **fields).settings()[0]

    def allow(self, setting: Setting) -> bool:
        default = self.setting()
        fixed = [name for name in _BUDGETS if self.preset or getattr(self, name) is not None]
        return (
            self.way in (None, setting.n_way)
            and self.shot in (None, setting.k_shot)
            and (setting.image_size, setting.protocol, setting.imbalance) == (default.image_size, None, None)
            and all(getattr(setting, name) == getattr(default, name) for name in fixed)
        )
