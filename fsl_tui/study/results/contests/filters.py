"""Which runs take part in a comparison or a table."""

from collections.abc import Collection, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.choices import Strategy
from fsl_tui.core.specs.runs import RunKey
from fsl_tui.storage.reading import RunState
from fsl_tui.study.results.contests.contenders import Conditions, Weights, budget, clashes, conditions


class Filters(BaseModel):
    """What is left empty narrows nothing. Names are as the results have them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    targets: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    ways: tuple[int, ...] = ()
    shots: tuple[int, ...] = ()
    seeds: tuple[int, ...] = ()
    regimes: tuple[Weights, ...] = ()
    strategies: tuple[Strategy, ...] = ()
    clusters: tuple[int, ...] = ()
    ida_recipes: tuple[str, ...] = ()
    ida: bool | None = None
    setting_id: int | None = None  # its budget, at any way and shot

    @field_validator("*", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any, info: Any) -> Any:
        single = isinstance(value, str | int) and cls.model_fields[info.field_name].default == ()
        return (value,) if single else value

    @classmethod
    def of(cls, **given: Any) -> "Filters":
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            known = f"The filters are {', '.join(cls.model_fields)}."
            raise InputError(f"{first['loc'][0]}: {first['msg']}. {known}") from None

    def apply(self, runs: Sequence[RunState], every_run: Sequence[RunState] = ()) -> list[RunState]:
        """A filter on pre-training keeps the runs that have none, such as published rows."""
        wanted = self._budget(every_run or runs)
        named = (item.key for item in every_run or runs if item.run.setting_id == self.setting_id)
        draws = {run.target: run.setting.versions_apart for run in named}

        def fits(run: RunKey) -> bool:
            apart = run.setting.versions_apart
            return draws.get(run.target, apart) == apart and not clashes(wanted, conditions(run))

        return [item for item in runs if self._keeps(item.key) and fits(item.key)]

    def _keeps(self, run: RunKey) -> bool:
        facets: list[tuple[object, Collection[object]]] = [
            (str(run.target), self.targets),
            (run.setting.n_way, self.ways),
            (run.setting.k_shot, self.shots),
            (run.seed, self.seeds),
        ]
        if run.variant:
            facets += [
                (str(run.source), self.sources),
                (run.variant.strategy, self.strategies),
                (run.variant.clusters, self.clusters),
                (run.recipe, self.ida_recipes),
                (run.ida, () if self.ida is None else [self.ida]),
            ]
        if self.regimes and (weights := Weights.of(run)):
            facets.append((weights, self.regimes))
        return all(not allowed or has in allowed for has, allowed in facets)

    def _budget(self, runs: Sequence[RunState]) -> Conditions:
        if self.setting_id is None:
            return {}
        for item in runs:
            if item.run.setting_id == self.setting_id:
                return budget(item.key.setting)
        raise InputError(f"No run has setting {self.setting_id}. `fsl-tui results` shows each run's setting.")
