"""Where each command lives. Only the one that is run is imported: all of them take a second."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Any

import typer
from typer.core import TyperGroup

from fsl_tui.cli.common import command

_FUNCTIONS = {
    "study.enqueue": ("demo", "enqueue"),
    "study.queue": ("status", "logs", "cancel", "retry", "pause", "resume", "front", "worker"),
    "study.results": ("results", "heatmap", "sql"),
    "study.confusion": ("confusion",),
    "study.tables": ("compare", "table"),
    "study.sweep": ("sweep",),
    "study.report": ("report",),
    "study.claims": ("claims",),
    "study.advice": ("recommend", "calibrate"),
    "classify.suggest": ("suggest",),
    "classify.fit": ("fit",),
    "classify.evaluate": ("evaluate",),
    "classify.predict": ("predict",),
    "upkeep": ("doctor", "gc"),
}
_GROUPS = {"model": "classify.model", "study": "study.study", "data": "data", "parts": "parts"} | {
    name: f"study.{name}" for name in ("episodes", "checkpoint")
}
_HOMES = {name: f"{module}:{name}" for module, names in _FUNCTIONS.items() for name in names} | {
    name: f"{module}:app" for name, module in _GROUPS.items()
}


class _Commands(Mapping[str, Any]):
    def __init__(self) -> None:
        self._built: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._built:
            found, alone = resolve_name(f"fsl_tui.cli.{_HOMES[name]}"), typer.Typer(rich_markup_mode=None)
            if isinstance(found, typer.Typer):
                alone.add_typer(found, name=name)
            else:
                alone.command(name)(command(found))
            self._built[name] = typer.main.get_group(alone).commands[name]
        return self._built[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_HOMES)

    def __len__(self) -> int:
        return len(_HOMES)


class CommandsOnDemand(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _Commands()
        super().__init__(**settings)

    def list_commands(self, ctx: object) -> list[str]:
        return list(_HOMES)
