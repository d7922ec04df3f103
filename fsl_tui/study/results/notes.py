"""Sentences that a reader needs beside results: what an interval covers, mixed devices, and chance scores."""

from collections.abc import Collection, Iterable
from math import isclose

from fsl_tui.storage.db.reading import Machine, RunState

_FEWEST_EPISODES = 10  # fewer might all be at chance by luck


def interval_meaning(seeds: Collection[int]) -> str:
    """Say what intervals from these numbers of seeds cover."""
    sentences = []
    if max(seeds) > 1:
        sentences.append(
            "An interval is over seeds: it covers chance in the training, the class split and the episodes."
        )
    if min(seeds) == 1:
        sentences.append(
            "With one seed, an interval covers only chance in the choice of episodes, not in the training."
        )
    return " ".join([*sentences, "Episodes reuse a dataset's images, so it doesn't cover new images."])


def machines_of(runs: Iterable[RunState]) -> frozenset[Machine]:
    return frozenset().union(*{run.machines for run in runs})


def machine_names(machines: Collection[Machine]) -> list[str]:
    """Name the machines, if there are several. The hardware is named where one kind of device has several."""

    def name(machine: Machine) -> str:
        models = {other.hardware for other in machines if other.device == machine.device}
        return f"{machine.device} {machine.precision}" + f" ({machine.hardware})" * (len(models) > 1)

    return sorted(map(name, machines)) if len(machines) > 1 else []


def machine_notes(machines: Collection[Machine], subject: str = "These results") -> list[str]:
    """Return the sentence to show with results from these machines, or none if there is just one."""
    if mixed := ", ".join(machine_names(machines)):
        return [f"{subject} mix devices or number formats: {mixed}. That alone can change an accuracy."]
    return []


def chance_warning(runs: Iterable[RunState]) -> str | None:
    """Warn of runs that are at chance in every episode. That is a fault in the learner, not a measurement."""
    learners = sorted({str(run.key.learner) for run in runs if _is_always_at_chance(run)})
    if not learners:
        return None
    return (
        f"{', '.join(learners)} scored exactly chance in every episode of a run, as happens when all queries "
        "get the same answer. A head or method that uses the other queries needs `transductive = True`. "
        "`fsl-tui parts check` finds that."
    )


def _is_always_at_chance(run: RunState) -> bool:
    score = run.score
    if score is None or score.n_episodes < _FEWEST_EPISODES:
        return False
    return isclose(score.accuracy, 1 / run.key.setting.n_way) and isclose(score.ci95 or 0, 0, abs_tol=1e-9)
