"""Damaged and odd files of labels give labels or a message. FSL_TUI_FUZZ_ROUNDS makes the run longer."""

import json
import os
import random
import re

import pytest

from fsl_tui.core.errors import InputError
from tests.label_exports import EXPORTS, WANTED
from tests.pictures import labels, read, write_tree

ROUNDS = int(os.environ.get("FSL_TUI_FUZZ_ROUNDS", "12"))
SCRAPS = [
    *"\"',;\t\n\r\0[]{}<>&\\/:|\x1f\x1b\ufeff",
    "\\ud800",
    "../",
    "null",
    "['",
    "label",
    "pic 1.png",
    "9" * 5000,
]
VALUES = [None, True, 0, -1, 1e400, "", "\ud800", "\0", "pic 1.png", "/", [], [[]], [None, {}], {}, {"": {}}]
HINTS = [{}, {}, {}, {"label_column": "2"}, {"group_column": "id"}, {"allow_outside": True}]


def with_damaged_text(text, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(text) + 1)
        end = start + rng.choice([0, 0, 1, 5, 40, len(text)])
        text = text[:start] + rng.choice([rng.choice(SCRAPS), "", text[start:end] * 2]) + text[end:]
    return text


def with_odd_values(value, rng, rate):
    if rng.random() < rate:
        return rng.choice([*VALUES, [value], {"label": value}])
    if isinstance(value, list):
        return [with_odd_values(each, rng, rate) for each in value]
    if isinstance(value, dict):
        return {key: with_odd_values(each, rng, rate) for key, each in value.items() if rng.random() > rate}
    return value


def damaged(name, text, rng):
    if name.endswith((".csv", ".tsv", ".xml")) or rng.random() < 0.3:
        return with_damaged_text(text, rng)
    documents = text.splitlines() if text.endswith("\n") else [text]
    rate = rng.choice([0.02, 0.1, 0.3])
    return "\n".join(json.dumps(with_odd_values(json.loads(one), rng, rate)) for one in documents)


@pytest.mark.parametrize("tool", EXPORTS)
def test_a_damaged_export_is_read_or_refused_and_no_image_goes_unmentioned(tmp_path, tool):
    rng = random.Random(tool)
    images = [f"part{n % 2}/{file}" for n, file in enumerate(WANTED)] if rng.random() < 0.5 else list(WANTED)
    write_tree(tmp_path, images)
    for _ in range(ROUNDS):
        name = rng.choice(list(EXPORTS[tool]))
        write_tree(tmp_path, EXPORTS[tool] | {name: damaged(name, EXPORTS[tool][name], rng)})
        try:
            found = read(tmp_path, **rng.choice(HINTS))
        except InputError as error:
            assert str(error).encode()
            continue
        assert {each.name for each in [*found.items, *found.left_out]} >= set(images)
        assert json.dumps([found.description, found.notes, found.left_out], ensure_ascii=False).encode()
        for label in set(labels(found).values()) - {None}:
            assert label.encode() and label == label.strip() and not re.search("[\0\n\x1f]", label)


@pytest.mark.parametrize(
    "tool", [tool for tool, files in EXPORTS.items() if min(files).endswith(("sv", "jsonl"))]
)
def test_rows_in_any_order_and_number_keep_their_labels(tmp_path, tool):
    rng = random.Random(tool)
    ((name, text),) = EXPORTS[tool].items()
    lines = text.splitlines()
    header, rows = lines[: -len(WANTED)], dict(zip(WANTED, lines[-len(WANTED) :], strict=True))
    write_tree(tmp_path, list(WANTED))
    for _ in range(ROUNDS // 3):
        kept = rng.sample(list(WANTED), rng.randint(6, len(WANTED)))
        write_tree(
            tmp_path, {name: rng.choice(["\n", "\r\n", "\n\n"]).join(header + [rows[file] for file in kept])}
        )
        assert labels(read(tmp_path)) == {file: WANTED[file] for file in kept}
