import pytest

from fsl_tui import Study
from tests.helpers import TINY, write_pack
from tests.invented import invent


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """However slow the machine is, keys wait for the lists that they act on, and notifications stay."""
    monkeypatch.setattr("textual.notifications.Notification.time_left", 600)
    monkeypatch.setattr("fsl_tui.tui.base_app.PATIENCE", 60)


@pytest.fixture
def filled(stocked, tmp_path, monkeypatch):
    """Invented results in every state, with a name that looks like markup."""
    monkeypatch.setattr("fsl_tui.study.planning.estimate.cpu_workers", lambda: 2)
    stocked.data.add(write_pack(tmp_path / "odd.npz", seed=9, classes=4), "[red]x[/]")
    budget, c = TINY | {"test_episodes": 60, "seeds": 2}, stocked.data.get("c").info.content
    invent(stocked, Study(targets="a", sources=["a", "b"], archs="matching", name="[b]old[/]", **budget))
    invent(
        stocked,
        Study(targets=["a", "b", "[red]x[/]"], sources=["a", "b", "c", "[red]x[/]"], ida=True, **budget),
        failing=lambda spec: (
            spec.kind == "evaluate"
            and spec.episodes.target == stocked.data.get("b").info.content
            and spec.pretrain is not None
            and spec.pretrain.sources == (c,)
        ),
    )
    stocked.enqueue(Study(targets="c", sources="a", **budget))
    return stocked
