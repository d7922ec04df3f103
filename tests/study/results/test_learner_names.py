import pytest

from fsl_tui import InputError
from fsl_tui.core.specs.runs import LearnerName
from fsl_tui.study.results.typed_names import find_learners, find_one_learner, find_recipes

STORED = {
    "proto": LearnerName("proto"),
    "ridge": LearnerName("proto", "ridge", "resnet12"),
    "old": LearnerName("proto", "score-1a2b3c4d", "Net-9f8e7d6c"),
    "new": LearnerName("proto", "score-55555555", "Net-9f8e7d6c"),
    "net": LearnerName("matching", backbone="Net-9f8e7d6c"),
    "mine": LearnerName("Mine-00ff00ff"),
    "headed": LearnerName("Mine-00ff00ff", "ridge"),
}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ({"arch": "proto"}, "proto"),
        ({"arch": "PROTO"}, "proto"),
        ({"arch": "relation"}, ""),
        ({"arch": "proto", "head": "score"}, "old new"),
        ({"arch": "proto", "head": "own"}, "proto"),
        ({"arch": "proto/Ridge@resnet12"}, "ridge"),
        ({"arch": "proto/ridge"}, ""),
        ({"arch": "proto/score@Net"}, "old new"),
        ({"arch": "proto/score-1a2b3c4d@Net-9f8e7d6c"}, "old"),
        ({"arch": "proto/my/parts.py:score@/home/me@work/parts.py:Net"}, "old new"),
        ({"arch": "Mine"}, "mine headed"),
        ({"arch": "parts/absent.py:Mine"}, "mine headed"),
        ({"arch": "Mine/ridge"}, "headed"),
        ({"head": "score-55555555"}, "new"),
        ({"backbone": r"C:\parts\absent.py:Net"}, "old new net"),
        ({"backbone": "conv4", "head": "ridge"}, "headed"),
    ],
    ids=str,
)
def test_a_typed_name_finds_its_learners(typed, meant):
    assert find_learners(STORED.values(), **typed) == {STORED[name] for name in meant.split()}


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"arch": "prot"}, "No run has --arch 'prot'. Did you mean proto?"),
        (
            {"head": "mine.py:scores"},
            "Did you mean score? The known names are score-1a2b3c4d, score-5",
        ),
        ({"head": "score-00000000"}, "score-55555555"),
        ({"backbone": "net"}, "Did you mean Net?"),
        ({"arch": ""}, "No run has --arch ''"),
    ],
    ids=str,
)
def test_an_unknown_name_is_refused_with_the_known_ones(typed, message):
    with pytest.raises(InputError) as refused:
        find_learners(STORED.values(), **typed)
    assert message in str(refused.value)


def test_one_learner_is_never_chosen_from_two_versions():
    assert find_one_learner(STORED.values(), "Mine") == STORED["mine"]
    with pytest.raises(InputError, match=r"matches 2 learners.*score-1a2b3c4d.*score-55555555"):
        find_one_learner(STORED.values(), "proto/score@Net")
    with pytest.raises(InputError, match="no runs of --arch relation"):
        find_one_learner(STORED.values(), "relation")


def test_a_recipe_is_found_like_any_part():
    stored = ["paper", "Tune-1a2b3c4d", "Tune-55555555"]
    assert find_recipes(stored, "mine.py:Tune") == set(stored[1:])
    assert find_recipes(stored, "Augmented") == {"augmented"}
