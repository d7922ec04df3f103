"""The settings and the episodes that a study's protocol gives a target."""

from fsl_tui.core.datasets import splits
from fsl_tui.core.datasets.catalogue import usual_size
from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.specs.jobs import TargetEpisodes
from fsl_tui.core.specs.runs import Setting
from fsl_tui.core.specs.study import Study

ON_VALIDATION = ", on validation classes"  # ends a job's label


def sized_for(study: Study, target: Dataset) -> Study:
    """Return the study with an image size: the target's usual one, if it names none."""
    return study if study.image_size else Study(**dict(study) | {"image_size": usual_size(target.provenance)})


def settings_for(study: Study, target: Dataset) -> list[Setting]:
    """Return the study's settings with what the target decides: the image size, and the kind of draw."""
    apart = {"versions_apart": True if target.info.versions_digest else None}
    return [setting.model_copy(update=apart) for setting in sized_for(study, target).settings()]


def test_episodes(target: Dataset, seed: int, setting: Setting, adapted: bool = False) -> TargetEpisodes:
    """Return the episodes that a run is scored on. An `adapted` run takes only the first few."""
    return TargetEpisodes(
        target=target.info.content,
        seed=seed,
        way=setting.n_way,
        shot=setting.k_shot,
        queries=setting.test_queries,
        count=setting.adapt_episodes if adapted else setting.test_episodes,
        imbalance=setting.imbalance,
        versions=target.info.versions_digest if setting.versions_apart else None,
    )


def on_validation_classes(
    episodes: TargetEpisodes, target: Dataset, setting: Setting
) -> TargetEpisodes | None:
    """Return like episodes of the validation classes, which rank a sweep, if protocol and target allow it."""
    task = episodes.seed, episodes.way, episodes.shot
    if not setting.protocol or splits.why_no_validation(target, *task, as_target=True):
        return None
    return episodes.model_copy(
        update={"validation_classes": splits.validation_classes(target, episodes.seed)}
    )
