import pytest

from fsl_tui.core.specs.jobs import ProfileSpec


@pytest.fixture(autouse=True)
def brief_profiles(monkeypatch, inline):
    def brief(**fields):
        return ProfileSpec(**fields, adaptation={"steps": 3}, autoencoder_steps=2)

    monkeypatch.setattr("fsl_tui.study.advice.measuring.ProfileSpec", brief)
    monkeypatch.setattr("fsl_tui.study.advice.measuring.EPISODES", 2)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty cache of the hub's models."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("fsl_tui.core.networks.hub.PINNED", {})  # so that a tiny network can stand in
    monkeypatch.delenv("FSL_TUI_DINO", raising=False)
    return tmp_path / "hub"
