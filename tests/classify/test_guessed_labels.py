"""Named predictions are trained on, but never tested on, and never overrule the user."""

import shutil

import pytest
from PIL import Image

from fsl_tui import FewShotClassifier, InputError
from tests.helpers import arrays, refusal

IMAGES = arrays(seed=3, classes=2, per_class=20, noise=70, colour=True)["images"]


def put(folder, numbers):
    folder.mkdir(parents=True)
    for number in numbers:
        Image.fromarray(IMAGES[number]).save(folder / f"{number}.png")


@pytest.fixture
def say(cli, project):
    """Runs a command beside `mine.model`, whose eight labels mean nothing, and the folder `sorted`."""

    def say(*words):
        result = cli(*words)
        assert result.exit_code == 0, result.output
        return " ".join(result.stdout.split())

    put(project / "examples/cat", [0, 1, 20, 21])
    put(project / "examples/dog", [2, 3, 22, 23])
    put(project / "new", [*range(4, 20), *range(24, 40)])
    say("fit", "examples", "--no-dino", "--out", "mine.model")
    say("predict", "mine.model", "new", "--precision", 0, "--sort-into", "sorted")
    return say


def labels(path):
    records = FewShotClassifier.load(path).model_.examples.records
    return {record.name.rpartition("/")[2]: record.label for record in records}


def move_one(project):
    image = min((project / "sorted/cat").glob("*.png"))
    return image.rename(project / "sorted/dog" / image.name).name


def test_guesses_are_learnt_from_and_leave_the_estimate_as_it_was(say, project):
    before, guesses = (
        FewShotClassifier.load("mine.model").accuracy_,
        len(list(project.glob("sorted/[cd]*/*.png"))),
    )
    assert f"{guesses} left as guessed" in say("model", "update", "mine.model", "sorted")
    assert len(labels("mine.model")) == 8 + guesses > 20
    assert FewShotClassifier.load("mine.model").accuracy_ == before


def test_a_correction_is_learnt_from_and_is_no_test(say, project):
    moved = move_one(project)
    assert "1 corrected" in say("model", "update", "mine.model", "sorted")
    assert labels("mine.model")[moved] == "dog"
    assert FewShotClassifier.load("mine.model").accuracy_.images == 8


def test_without_an_independent_label_nothing_is_estimated_or_tested(say, cli, project):
    move_one(project)
    said = say("fit", "sorted", "--no-dino", "--out", "guessed.model")
    assert "No image is labelled independently" in said and "Estimated accuracy" not in said
    assert "none is independent" in refusal(cli("evaluate", "mine.model", "sorted"))
    model = FewShotClassifier.load("mine.model")
    for test in (model.evaluate, model.score):
        with pytest.warns(UserWarning), pytest.raises(InputError, match="none is independent"):
            test("sorted")


def test_a_guess_does_not_replace_a_label_of_the_user(say, project):
    put(project / "right/cat", [5, 25])
    put(project / "right/dog", [6, 26])
    put(project / "wrong/dog", [5, 25])
    put(project / "wrong/cat", [6, 26])
    for folder in ("right", "wrong"):  # the guesses disagree with one of them at least
        say("model", "update", "mine.model", folder, "--out", f"{folder}.model")
        given = labels(f"{folder}.model")
        say("model", "update", f"{folder}.model", "sorted")
        assert given.items() <= labels(f"{folder}.model").items()


def test_an_update_from_a_table_counts_what_the_model_would_not_say_as_corrected(say, cli, project):
    table = cli("predict", "mine.model", "new", "--format", "csv").stdout
    (project / "results.csv").write_text(table.replace(",cat,", ",dog,", 2), encoding="utf-8")
    assert "30 left as guessed, 2 corrected" in say("model", "update", "mine.model", "results.csv")
    assert FewShotClassifier.load("mine.model").accuracy_.images == 8


def test_an_old_table_of_predictions_changes_no_label_of_the_user(say, cli, project):
    (project / "old.csv").write_text(cli("predict", "mine.model", "new", "--format", "csv").stdout)
    moved = move_one(project)
    say("model", "update", "mine.model", "sorted")
    assert "Your earlier label stays for 1 image" in cli("model", "update", "mine.model", "old.csv").output
    assert labels("mine.model")[moved] == "dog"


def test_guesses_stay_guesses_when_their_folders_are_merged_into_the_examples(say, cli, project):
    move_one(project)
    for label in ("cat", "dog"):
        shutil.copytree(project / "sorted" / label, project / "examples" / label, dirs_exist_ok=True)
        shutil.copytree(project / "sorted" / label, project / "copied" / label)
    assert "1 corrected" in say("fit", "examples", "--no-dino", "--out", "merged.model")
    assert FewShotClassifier.load("merged.model").accuracy_.images == 8
    assert "none is independent" in refusal(cli("evaluate", "mine.model", "copied"))


@pytest.mark.parametrize("header", ["path,label", "file,label,confidence"])
def test_a_table_that_may_hold_guesses_does_not_overrule_the_folders(say, cli, project, header):
    rows = [f"{file.parent.name}/{file.name},cat" for file in project.glob("examples/*/*.png")]
    lines = [header, *(row + ",0.9" * header.endswith("confidence") for row in rows)]
    lines[1] = lines[1].replace(",cat", ",dog")
    (project / "examples/results.csv").write_text("\n".join(lines))
    assert "may hold a model's guesses" in refusal(cli("evaluate", "mine.model", "examples"))
