"""Our own predictions, as tables or as sorted folders, are read only when they are named."""

import contextlib
import csv
import io
import json
import re
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fsl_tui.classify.labelling.label_file import LabelFile
from fsl_tui.classify.sort import Sorter
from fsl_tui.cli.output import Format, print_promptly, print_rows
from fsl_tui.core.datasets.opening import list_images
from fsl_tui.core.errors import InputError
from tests.pictures import labels, png, read, write_tree

CLASSES = ["cat", "red fox"]
TRUTH = {f"x{n}.png": CLASSES[n % 2] for n in range(8)}
GUESS = {name: CLASSES[n // 4] for n, name in enumerate(TRUTH)}  # half are wrong
OWN = "".join(f"{name},{label}\n" for name, label in TRUTH.items())
DATA = {
    "class folders": {f"{label}/{name}": png(name) for name, label in TRUTH.items()},
    "a table": dict.fromkeys(TRUTH) | {"mine.csv": f"file,label\n{OWN}"},
    "a table without a header": dict.fromkeys(TRUTH) | {"mine.csv": OWN},
    "a text file": dict.fromkeys(TRUTH) | {"mine.txt": OWN.replace(",", "\t")},
}


def by_file(found):
    return {item.name.rpartition("/")[2]: item.label for item in found.items}


def origins(found):
    return {item.name.rpartition("/")[2]: item.origin.value for item in found.items}


def printed(paths, form, more=False, write=print_rows):
    columns = [
        "path",
        "label",
        "probability",
        *["label_2", "probability_2", "novelty", "verdict", "nearest"] * more,
    ]
    near = (
        [{"name": "x0.png", "label": "cat", "distance": 0.5}]
        if form is Format.JSON
        else "x0.png (cat); a (b)"
    )
    rows = [
        [
            str(path),
            GUESS[path.name],
            round(0.5123 + n / 20, 4),
            *["owl", 0.0001, -0.3, "unsure", near] * more,
        ]
        for n, path in enumerate(paths)
    ]
    with contextlib.redirect_stdout(io.StringIO()) as text:
        write(columns, rows, form)
    return text.getvalue()


def resaved(text, change=lambda row: row):
    out = io.StringIO()
    rows = (
        [cell.replace("0.", "0,") if cell[:2] == "0." else cell for cell in row]
        for row in csv.reader(io.StringIO(text))
    )
    csv.writer(out, delimiter=";", quoting=csv.QUOTE_ALL).writerows(map(change, rows))
    return "\ufeff" + out.getvalue()


OUTPUTS = {
    "csv": lambda paths: printed(paths, Format.CSV),
    "csv with everything": lambda paths: printed(paths, Format.CSV, True),
    "json": lambda paths: printed(paths, Format.JSON),
    "json with everything": lambda paths: printed(paths, Format.JSON, True),
    "json lines": lambda paths: "\n".join(map(json.dumps, json.loads(printed(paths, Format.JSON)))),
    "plain": lambda paths: printed(paths, Format.TABLE),
    "plain with everything": lambda paths: "A warning.\n" + printed(paths, Format.TABLE, True),
    "tabs": lambda paths: printed(paths, Format.TABLE, True, print_promptly),
    "spreadsheet": lambda paths: resaved(printed(paths, Format.CSV)),
    "reordered": lambda paths: resaved(printed(paths, Format.CSV, True), lambda row: row[::-1]),
    "without probability": lambda paths: resaved(printed(paths, Format.CSV, True), lambda r: [*r[:2], r[6]]),
    "emptied": lambda paths: re.sub(r"0\.\d+$", "", printed(paths, Format.CSV), flags=re.MULTILINE),
    "without a header": lambda paths: printed(paths, Format.CSV).partition("\n")[2],
}


def images(folder):
    return sorted(folder.rglob("*.png"), key=lambda path: path.name)


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("output", OUTPUTS)
def test_a_table_of_guesses_changes_no_label_until_it_is_named(tmp_path, data, output):
    before = read(write_tree(tmp_path, DATA[data]))
    table = tmp_path / ("results.json" if "json" in output else "labels.csv")
    table.write_text(OUTPUTS[output](images(tmp_path)), encoding="utf-8")
    found = read(tmp_path)
    assert (found.items, found.left_out) == (before.items, [])
    assert [f"{table.name} holds a model's guesses" in note for note in found.notes] == [True]
    named = read(table)
    assert by_file(named) == GUESS and set(origins(named).values()) == {"predicted"}
    assert "up to 8 left as guessed" in named.notes[-1]


@pytest.mark.parametrize("name", ["out.csv", "out.json", "out.txt", "out.log", "out"])
@pytest.mark.parametrize("form", Format)
def test_the_name_of_the_file_makes_no_difference(tmp_path, name, form):
    write_tree(tmp_path, list(TRUTH))
    (tmp_path / name).write_text(printed([Path("data", name) for name in TRUTH], form))
    assert set(labels(read(tmp_path)).values()) == {None}
    assert by_file(read(tmp_path / name)) == GUESS


@pytest.mark.parametrize("form", [Format.CSV, Format.JSON])
@pytest.mark.parametrize(
    "harm", [lambda text: text.encode("utf-16"), lambda text: text.encode()[:-30] + b'"']
)
def test_a_table_of_guesses_that_cant_be_read_is_passed_over_too(tmp_path, form, harm):
    write_tree(tmp_path, DATA["class folders"])
    (tmp_path / f"labels.{form}").write_bytes(harm(printed(images(tmp_path), form)))
    assert by_file(read(tmp_path)) == TRUTH


@pytest.mark.parametrize("hints", [{"layout": "csv"}, {"label_column": "label"}, {"keep_all": True}])
def test_options_that_dont_name_the_table_dont_read_it(tmp_path, hints):
    write_tree(tmp_path, DATA["a table"])
    (tmp_path / "results.csv").write_text(printed(images(tmp_path), Format.CSV))
    assert labels(found := read(tmp_path, **hints)) == TRUTH and len(found.items) == 8


@pytest.mark.parametrize(
    "header", ["file,label,probability", "path,label,confidence", "path,class,probability"]
)
def test_the_users_own_table_may_have_probabilities(tmp_path, header):
    table = f"{header}\n" + OWN.replace("\n", ",0.9\n")
    found = read(write_tree(tmp_path, dict.fromkeys(TRUTH) | {"t.csv": table}))
    assert labels(found) == TRUTH and set(origins(found).values()) == {"independent"}


@pytest.mark.parametrize("heading", ["truth", "class", "Anna"])
@pytest.mark.parametrize("only_wrong", [False, True])
def test_a_column_that_the_user_added_is_their_own(tmp_path, heading, only_wrong):
    own = {name: "" if only_wrong and label == GUESS[name] else label for name, label in TRUTH.items()}
    rows = "".join(f"{name},{GUESS[name]},0.7,{label}\n" for name, label in own.items())
    write_tree(tmp_path, dict.fromkeys(TRUTH) | {"t.csv": f"path,label,probability,{heading}\n{rows}"})
    found = read(tmp_path / "t.csv")
    kinds = {"guessed": 4, "corrected": 4} if only_wrong else {"independent": 8}
    assert labels(found) == TRUTH and Counter(origins(found).values()) == kinds
    kinds.pop("guessed", None)
    assert Counter(origins(read(tmp_path, label_column=heading)).values()) == kinds
    assert set(origins(read(tmp_path / "t.csv", label_column="label")).values()) == {"predicted"}


def test_of_suggestions_only_the_labels_that_were_filled_in_are_read(tmp_path):
    def suggested(filled):
        rows = "".join(f"{name},{TRUTH[name] * (name in filled)},{GUESS[name]},0.6,why\n" for name in TRUTH)
        return write_tree(
            tmp_path, dict.fromkeys(TRUTH) | {"s.csv": f"path,label,guess,probability,reason\n{rows}"}
        )

    assert origins(read(suggested(["x0.png", "x1.png"]))) == {
        "x0.png": "independent",
        "x1.png": "independent",
    }
    assert origins(read(suggested(["x1.png", "x4.png"]))) == {"x1.png": "corrected", "x4.png": "corrected"}
    assert set(labels(read(suggested([]))).values()) == {None}
    with pytest.raises(InputError, match=r"'label' of s.csv is empty"):
        read(tmp_path / "s.csv")


@pytest.mark.parametrize(
    "record",
    [
        lambda name: {"path": name, "guess": GUESS[name], "probability": 0.6, "reason": "why"},
        lambda name: {"path": name, "reason": f"typical of {GUESS[name]}"},
        lambda name: {"name": name, "label": TRUTH[name], "predicted": GUESS[name], "probability": 0.6},
    ],
    ids=["suggest --model", "suggest", "evaluate"],
)
def test_our_other_outputs_give_no_labels(tmp_path, record):
    write_tree(tmp_path, dict.fromkeys(TRUTH) | {"out.json": json.dumps({"rows": list(map(record, TRUTH))})})
    assert set(labels(read(tmp_path)).values()) == {None}


def test_the_classify_tab_takes_no_guesses_for_labels_and_leaves_their_table_alone(tmp_path):
    folder = write_tree(tmp_path / "photos", list(TRUTH))
    (folder / "labels.csv").write_text(guesses := printed(images(folder), Format.CSV))
    table = LabelFile.opened(folder, folder / "labels.csv", tmp_path / "spare")
    assert table.labels == {}
    table.change(TRUTH)
    assert labels(read(folder)) == TRUTH and (folder / "labels.csv").read_text() == guesses


# Sorted folders


def sort(files, into, link=False, unsure=()):
    sorter = Sorter(into, CLASSES, link)
    for file in files:
        sorter.place(file, GUESS[file.name], "unsure" if file.name in unsure else "sure")
    return into


def without_record(folder):
    for hidden in folder.glob(".*"):
        hidden.unlink()


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("place", ["sorted", "a/b/Monday", "cat/again"])
@pytest.mark.parametrize("how", ["copies", "links", "no record"])
def test_a_sorted_folder_isnt_read_with_the_data_around_it(tmp_path, data, place, how):
    before, listed = read(write_tree(tmp_path, DATA[data])), list_images(tmp_path)
    sort(images(tmp_path), tmp_path / place, how == "links", ["x1.png"])
    if how == "no record":
        without_record(tmp_path / place)
    found = read(tmp_path)
    assert found.items == before.items
    assert [f"sorted into {place}." in note for note in found.notes] == [True]
    assert list_images(tmp_path).paths == listed.paths
    assert list(labels(read(tmp_path, layout="unlabelled"))) == sorted(labels(before))
    assert list(Sorter(tmp_path / "next", CLASSES).images_in(tmp_path)) == listed.paths


@pytest.mark.parametrize("data", ["class folders", "a table"])
@pytest.mark.parametrize(("source", "place"), [(".", "Monday"), ("data", "sorted")])
def test_a_sorted_folder_without_any_mark_is_recognised_by_its_copies(tmp_path, data, source, place):
    write_tree(tmp_path / source, DATA[data])
    before = read(tmp_path)
    without_record(sort(images(tmp_path), tmp_path / place))
    assert read(tmp_path).items == before.items


def test_copies_that_were_labelled_by_hand_are_the_users(tmp_path):
    files = {f"unsorted/{name}": png(name) for name in TRUTH}
    write_tree(tmp_path, files | {f"labelled/{name}": own for name, own in DATA["class folders"].items()})
    found = read(tmp_path)
    assert by_file(found) == TRUTH and set(origins(found).values()) == {"independent"}


@pytest.fixture
def corrected(tmp_path):
    into = sort(
        images(write_tree(tmp_path / "new", list(TRUTH))),
        tmp_path / "top/sorted",
        unsure=["x6.png", "x7.png"],
    )
    (into / "cat/x1.png").rename(into / "red fox/moved.png")
    (into / "_unsure/x6.png").rename(into / "cat/x6.png")
    (into / "cat/x2.png").write_bytes(png("turned by hand"))
    write_tree(into, ["cat/mine.png"])
    return into


CORRECTED = dict.fromkeys(["x0.png", "x2.png", "x3.png", "x4.png", "x5.png"], "guessed")
CORRECTED |= {"moved.png": "corrected", "x6.png": "corrected", "mine.png": "independent"}


def test_a_named_folder_tells_guesses_from_corrections(corrected, tmp_path):
    assert origins(found := read(corrected)) == CORRECTED
    assert "5 left as guessed, 2 corrected" in found.notes[-1]
    assert origins(read(corrected.parent, include=("sorted",))) == CORRECTED
    with pytest.raises(InputError, match=r"sorted into sorted. Give it as the path"):
        read(corrected.parent)
    assert str(tmp_path) not in "".join(file.read_text() for file in corrected.glob(".*"))


@pytest.mark.parametrize("form", ["zip", "tar"])
def test_the_record_outlasts_renaming_and_packing(corrected, tmp_path, form):
    (corrected / "cat").rename(corrected / "kitten")
    corrected.rename(corrected.with_name("done"))
    assert origins(read(Path(shutil.make_archive(tmp_path / "packed", form, corrected.parent)))) == CORRECTED


def test_a_second_run_and_a_cut_off_line_lose_no_guess(corrected, tmp_path):
    (record,) = corrected.glob(".*")
    record.write_bytes(record.read_bytes() + b'\n{"content": "12')
    sort([write_tree(tmp_path / "later", {"x7.png": png("later")}) / "x7.png"], corrected)
    assert origins(read(corrected)) == CORRECTED | {"x7.png": "guessed", "mine.png": "predicted"}


def test_a_folder_without_a_record_stays_unclear_after_a_second_run(corrected, tmp_path):
    without_record(corrected)
    assert origins(read(corrected)) == dict.fromkeys(CORRECTED, "predicted")
    sort([write_tree(tmp_path / "later", {"x7.png": png("later")}) / "x7.png"], corrected)
    assert origins(read(corrected)) == dict.fromkeys(CORRECTED, "predicted") | {"x7.png": "guessed"}


def test_sorting_into_the_users_own_classes_hides_only_the_guesses(tmp_path):
    own = {
        f"{part}/{label}/{part}{n}.png": label
        for part in ("train", "test")
        for n, label in enumerate(CLASSES)
    }
    data = write_tree(tmp_path / "data", list(own))
    sort(images(write_tree(tmp_path / "new", list(TRUTH))), data / "train")
    assert labels(read(data)) == own
    assert Counter(origins(read(data / "train")).values()) == {"independent": 2, "guessed": 8}


def test_the_users_table_may_label_sorted_images(corrected):
    write_tree(corrected.parent, {"t.csv": "path,label\nsorted/_unsure/x7.png,owl\nsorted/cat/x0.png,cat\n"})
    assert origins(read(corrected.parent / "t.csv")) == {"x7.png": "independent", "x0.png": "independent"}


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*CLASSES, "owl"]), min_size=6, max_size=6), st.booleans())
def test_no_move_makes_a_guess_independent(places, link):
    with tempfile.TemporaryDirectory() as folder:
        into = sort(images(write_tree(Path(folder, "new"), list(TRUTH))), Path(folder, "sorted"), link)
        (into / "owl").mkdir()
        wanted = {"x0.png": "guessed", "x7.png": "guessed"}
        for n, place in enumerate(places, 1):
            (into / GUESS[f"x{n}.png"] / f"x{n}.png").rename(into / place / f"y{n}.png")
            wanted[f"y{n}.png"] = "guessed" if place == GUESS[f"x{n}.png"] else "corrected"
        assert origins(read(into)) == wanted
