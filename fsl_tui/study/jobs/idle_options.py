"""Name the options of a study that have no effect, or that miss some of its runs."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import DeviceChoice, Strategy
from fsl_tui.core.specs.revised import is_extreme_penalty
from fsl_tui.core.specs.study import Preset, Study, flag_of
from fsl_tui.core.specs.study_files import given_fields
from fsl_tui.core.specs.tuning import Tuning
from fsl_tui.storage.tables import Job, State
from fsl_tui.study.jobs.expansion import Resolved
from fsl_tui.study.jobs.lineups import Chosen

_OF_OUR_NETWORKS = (
    *("ida", "ida_recipes", "archs", "backbones", "strategies", "clusters", "cluster_features"),
    *("pretrain_episodes", "adapt_episodes", "adapt_steps", "train_queries", "episodes_per_update"),
)
# By part: the settings that switch something off at 0, and the others that only that thing uses.
_SWITCHES: dict[object, tuple[set[str], set[str]]] = {
    "alpha-tim": ({"steps", "rate"}, {"alpha", "one_shot_alpha", "temperature"}),
    "feat": ({"contrastive_weight"}, {"contrastive_temperature"}),
    "finetune": ({"steps", "rate"}, {"temperature"}),
    "laplacianshot": ({"steps", "smoothing", "neighbours"}, set()),
    "pt-map": ({"steps", "rate"}, set()),
    "tim": ({"steps", "rate"}, {"conditional_entropy", "cross_entropy", "temperature"}),
}


def idle_options(resolved: Resolved) -> Iterator[str]:
    study, lineups = resolved.study, resolved.lineups
    parts = [lineup.head for lineup in lineups]
    if study.has_sources:
        parts += (lineup.method for lineup in lineups)
        yield from _of_pretraining(study, [lineup.tuning for lineup in lineups])
    if study.published:
        yield from _of_published(resolved)
    yield from idle_settings(parts, study.shots)
    budget, quick = study.budget, study.model_copy(update={"preset": Preset.QUICK}).budget
    same_tests = (budget.test_episodes, budget.seeds) == (quick.test_episodes, quick.seeds)
    if study.preset is not Preset.QUICK and (budget == quick if study.has_sources else same_tests):
        yield _note(["--preset"], "other options give each of its values")


def idle_settings(parts: Iterable[Chosen], shots: Collection[int]) -> Iterator[str]:
    """Name each setting of these parts that has no effect in any combination of a sweep."""
    reasons: dict[str, list[str | None]] = {}
    for chosen in dict.fromkeys(parts):
        for key, _ in chosen.settings or ():
            reasons.setdefault(f"--set {chosen.part}.{key}", []).append(_why_idle(chosen, key, shots))
    return (_note([option], str(found[0])) for option, found in reasons.items() if all(found))


def idle_device(device: DeviceChoice, stored: Iterable[Job]) -> Iterator[str]:
    """`stored` are the study's jobs that the workspace already has."""
    others = [job.device for job in stored if job.state == State.DONE and job.device]
    others = [name.partition(":")[0] for name in others if not name.startswith(device)]
    if others and device is not DeviceChoice.AUTO:
        yield (
            f"--device {device} has no effect on {count(len(others), 'cached job')} that ran on "
            f"{' or '.join(sorted(set(others)))}. To compute everything on {device}, use another --workspace."
        )


def _why_idle(chosen: Chosen, key: str, shots: Collection[int]) -> str | None:
    values = dict(chosen.settings or ())
    match chosen.part, key:
        case "alpha-tim", "one_shot_alpha" if 1 not in shots:
            return "no episode has one shot. Use alpha-tim.alpha"
        case "alpha-tim", "alpha" if max(shots) == 1:
            return "every episode has one shot. Use alpha-tim.one_shot_alpha"
        case "ridge", "precise" if not ("penalty" in values and is_extreme_penalty(float(values["penalty"]))):
            return "the penalty isn't extreme"
    switches, others = _SWITCHES.get(chosen.part, (set(), set()))
    off = sorted(name for name in switches - {key} if values.get(name) == 0)
    return f"{chosen.part}.{off[0]} is 0" if off and key in switches | others else None


def _of_pretraining(study: Study, tunings: Sequence[Tuning]) -> Iterator[str]:
    given, episodes = given_fields(study), study.budget.pretrain_episodes
    if "episodes_per_update" in given and study.strategies == (Strategy.CONTRASTIVE,):
        yield _note(["--episodes-per-update"], "--strategy contrastive has updates of its own size")
    if "train_queries" in given and study.strategies == (Strategy.UIAUG,):
        yield "--train-queries changes only No-PT and IDA, since --strategy uiaug has one query for a class."
    for tuning in tunings:
        if tuning.schedule != "cosine" and episodes <= min(tuning.halve_every, Tuning().halve_every):
            for key in tuning.changes().keys() & {"schedule", "halve_every"}:
                option = f"--set {key}={getattr(tuning, key)}"
                yield _note([option], f"the {count(episodes, 'episode')} end before the rate is first halved")


def _of_published(resolved: Resolved) -> Iterator[str]:
    study, why = resolved.study, "published networks and pixels are tested as they are"
    keys = dict.fromkeys(word.partition("=")[0] for word in study.sets)
    if study.has_sources:
        missed = ["--ida"] * study.ida + [f"--set {key}" for key in keys if key in ("blocks", "batchnorm")]
        if missed:
            yield _note(missed, why, " on the rows of --published")
        return
    given = given_fields(study)
    heads = {getattr(lineup.head.part, "name", lineup.head.part) for lineup in resolved.lineups}
    idle = [flag_of(field) for field in _OF_OUR_NETWORKS if field in given]
    idle += (f"--set {key}" for key in keys if key != "imbalance" and key.rpartition(".")[0] not in heads)
    if idle:
        yield _note(idle, f"{why}. Add --source NAME to train networks of our own")
    if "image_size" in given and all(network and not network.backbone for network in resolved.published):
        yield _note(["--image-size"], "these published networks see images at their own size")


def _note(options: Sequence[str], why: str, where: str = "") -> str:
    *rest, last = options
    subject = f"{', '.join(rest)} and {last} have" if rest else f"{last} has"
    return f"{subject} no effect{where}, since {why}."
