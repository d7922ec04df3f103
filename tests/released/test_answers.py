from tests.helpers import refusal, rows
from tests.released.conftest import RELEASES, releases


@releases(RELEASES[:1])
def test_its_runs_say_that_they_lack_answers_and_have_their_splits(old, cli):
    run, target = rows(old, "SELECT run_id, target FROM results")[0]
    assert "was scored before each query's answer was kept" in refusal(cli("confusion", run))
    sides = rows(old, "SELECT DISTINCT side FROM class_splits WHERE dataset = ? ORDER BY 1", target)
    assert sides == [("test",), ("train",)]
