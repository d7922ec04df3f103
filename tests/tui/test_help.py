import re
from pathlib import Path

import pytest

from fsl_tui.core.specs.choices import Protocol, Regime, Strategy
from fsl_tui.core.specs.presets import Preset
from fsl_tui.tui.app import Dashboard
from fsl_tui.tui.help import GLOSSARY
from tests.tui.screens import screen, shows

TERMS = {form for topic in GLOSSARY.values() for forms in topic for form in forms.split(", ")}
SCREENS = Path(__file__).parent / "__snapshots__/test_snapshots.ambr"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "place"), [([], "Heatmap"), (["down", "enter"], "A cell"), (["7"], "Compare"), (["6"], "SQL")]
)
async def test_the_smallest_screen_shows_the_keys_in_use_and_the_main_words(filled, keys, place):
    async with Dashboard(filled).run_test(size=(80, 24)) as pilot:
        await pilot.press(*keys, "f1" if place == "SQL" else "question_mark")
        await shows(pilot, f"Keys: {place}")
        for term in ("ID-PT", "OOD-PT", "No-PT", "IDA", "ΔAcc"):
            assert re.search(rf"│ {term}  +\w", screen(pilot.app))


async def test_the_classify_tab_has_words_of_its_own(lab):
    async with Dashboard(lab).run_test(size=(80, 24)) as pilot:
        await pilot.press("9", "f1")
        await shows(pilot, "Keys: Classify")
        assert re.search(r"│ estimate  +\w", screen(pilot.app))


def test_every_abbreviation_and_mark_on_a_screen_is_explained():
    screens = re.split(r"^# name: ", SCREENS.read_text(encoding="utf-8"), flags=re.M)
    shown = "".join(own for own in screens if not re.search(r"\[(help|sql|rows|palette)\]\n", own))
    abbreviations = set(re.findall(r"[\w-]*[A-ZΔ][\w-]*[A-Z][\w-]*", shown))
    marks = set(re.findall(r"[†‡▲△±·~?!●○]", shown))
    plain = {"CPU", "SQL", "LaTeX", "FILE", "KEY", "VALUE"}
    assert {"IDA", "ΔAcc", "No-PT", "▲"} <= abbreviations | marks
    assert (abbreviations | marks) - plain - TERMS == set()


def test_every_choice_on_the_form_is_explained():
    assert {*Strategy, Regime.PUBLISHED, Regime.OUTSIDE} <= TERMS
    for term, choices in (("preset", Preset), ("protocol", Protocol)):
        assert all(choice in GLOSSARY["Studies"][term] for choice in choices)
