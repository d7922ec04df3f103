"""Say when results from different devices or number formats are shown together."""

from collections.abc import Collection, Iterable

from fsl_tui.storage.reading import Machine, RunState


def machines_of(runs: Iterable[RunState]) -> frozenset[Machine]:
    return frozenset().union(*{item.machines for item in runs})


def names(machines: Collection[Machine]) -> list[str]:
    """Name each, with its hardware if that differs within its kind of device. One alone needs no name."""

    def name(machine: Machine) -> str:
        models = {other.hardware for other in machines if other.device == machine.device}
        return f"{machine.device} {machine.precision}" + f" ({machine.hardware})" * (len(models) > 1)

    return sorted(map(name, machines)) if len(machines) > 1 else []


def notes(machines: Collection[Machine], subject: str = "These results") -> list[str]:
    """Return the sentence to show with results from these machines, or none if there is just one."""
    if mixed := ", ".join(names(machines)):
        return [f"{subject} mix devices or number formats: {mixed}. That alone can change an accuracy."]
    return []
