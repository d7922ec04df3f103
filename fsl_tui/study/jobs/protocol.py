"""What the standard protocol means for a target, and what a user should know before trusting its runs."""

from collections.abc import Iterator

from fsl_tui.core.datasets import splits
from fsl_tui.core.datasets.catalogue import usual_size
from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import Protocol
from fsl_tui.core.specs.jobs import TargetEpisodes
from fsl_tui.core.specs.runs import Setting
from fsl_tui.core.specs.study import Study
from fsl_tui.core.specs.tuning import combinations

ON_VALIDATION = ", on validation classes"  # ends a job's label


def sized_for(study: Study, target: Dataset) -> Study:
    return study if study.image_size else Study(**dict(study) | {"image_size": usual_size(target.provenance)})


def settings_for(study: Study, target: Dataset) -> list[Setting]:
    """Return the study's settings with what the target decides: the image size, and the kind of draw."""
    apart = {"versions_apart": True if target.info.versions_digest else None}
    return [setting.model_copy(update=apart) for setting in sized_for(study, target).settings()]


def test_episodes(target: Dataset, seed: int, setting: Setting, adapted: bool = False) -> TargetEpisodes:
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
    """The same kind of episodes, for ranking a sweep. None unless the protocol and the target allow it."""
    task = episodes.seed, episodes.way, episodes.shot
    if not setting.protocol or splits.why_no_validation(target, *task, as_target=True):
        return None
    return episodes.model_copy(
        update={"validation_classes": splits.validation_classes(target, episodes.seed)}
    )


def notes(study: Study, targets: list[Dataset], sources: list[Dataset]) -> Iterator[str]:
    for target in targets:
        if target.info.versions_digest:
            yield (
                f"{target.name} has versions of one image, which its episodes keep apart. So its runs have a "
                "setting of their own, and aren't paired with any that were drawn without this."
            )
        for setting in sized_for(study, target).settings():
            yield from _of_task(study, target, setting)
    if study.protocol is Protocol.STANDARD:
        for dataset in dict.fromkeys([*targets, *sources]):
            if (
                splits.is_split(dataset.info)
                and not dataset.provenance.validation_classes
                and not splits.why_no_validation(dataset, 0, 2, 1)
            ):
                yield f"{dataset.name} came with no validation classes, so each seed draws some."
    elif len(combinations(study.sets)) > 1:
        yield (
            "Choosing among these values by test accuracy would give too high a result. With --protocol "
            "standard, `fsl-tui sweep` ranks them on validation classes."
        )


def _of_task(study: Study, target: Dataset, setting: Setting) -> Iterator[str]:
    seed, way, shot, stored = study.seed_numbers[0], setting.n_way, setting.k_shot, target.info.image_size
    if splits.why_no_test_episodes(target, seed, way, shot):
        return
    most = (
        sorted(target.info.distinct_sizes[n] for n in splits.class_split(target.info, seed).test)[-way] - shot
    )
    if most < setting.test_queries:
        yield (
            f"At {count(shot, 'shot')}, the classes of {target.name} have enough images for at most {most} "
            f"of the {setting.test_queries} queries each."
        )
    if setting.protocol and setting.image_size != stored and not target.builtin:
        yield (
            f"{target.name} is stored at {stored} pixels, and is resampled to {setting.image_size}. "
            f"`fsl-tui data add --image-size {setting.image_size}` would resize the originals just once."
        )
    if setting.protocol and (reason := splits.why_no_validation(target, seed, way, shot, as_target=True)):
        yield f"Runs on {target.name} get no validation score. {reason}"
