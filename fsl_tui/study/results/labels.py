"""What datasets, learners and tasks are called beside their figures."""

from collections.abc import Collection

from fsl_tui.core.specs.runs import DataName, LearnerName, Setting

GENERATED = "†"
TRANSDUCTIVE = "transductive"


def data_label(name: DataName) -> str:
    return str(name) + GENERATED * name.generated


def learner_label(learner: LearnerName | str, transductive: bool) -> str:
    return f"{learner} ({TRANSDUCTIVE})" if transductive else str(learner)


def task_label(setting: Setting) -> str:
    return f"{setting.n_way}-way {setting.k_shot}-shot"


def interval_meaning(seeds: Collection[int]) -> str:
    """What intervals from these numbers of seeds speak of."""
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
