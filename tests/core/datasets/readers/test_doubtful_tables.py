"""Tables that aren't the labels, labels that aren't read, and ids that a program has respelled."""

import json

import pytest

from fsl_tui.classify.examples import labelled_items
from fsl_tui.core.errors import InputError
from tests.pictures import labels, read, write_tree, zipped

CLASS_OF = {n: ("cat", "dog")[n % 2] for n in range(8)}


def each(pattern):
    return {pattern.format(n=n, c=label, third=n % 3): label for n, label in CLASS_OF.items()}


def table(header, row):
    return "\n".join([header, *each(row)])


def folder(root, images, others):
    return write_tree(root, dict.fromkeys(images) | others)


@pytest.mark.parametrize("name", ["sample_submission.csv", "sampleSubmission.csv", "sample_sub.csv"])
@pytest.mark.parametrize(
    ("header", "row"), [("file,species", "t{n}.png,cat"), ("img,cat,dog", "t{n}.png,1,0")]
)
def test_a_lone_sample_submission_gives_labels_only_as_the_path(tmp_path, name, header, row):
    found = read(folder(tmp_path, each("test/t{n}.png"), {name: table(header, row)}))
    assert set(labels(found).values()) == {None} and f"{name} seems to hold" in found.notes[-1]
    found = read(folder(tmp_path, wanted := each("train/{c}/{n}.png"), {}))
    assert labels(found) == wanted and f"{name} seems to hold" in found.notes[-1]
    assert set(labels(read(tmp_path / name)).values()) == {"cat"}


@pytest.mark.parametrize(
    ("written", "wanted"),
    [("0 0.0 1 1.00 2.0", "0 0 1 1 2"), ("0.0 1.0", "0.0 1.0"), ("007 7 7.0 1.5 1.50", "007 7 7 1.5 1.50")],
)
def test_a_whole_number_in_two_spellings_is_one_class(tmp_path, written, wanted):
    tables = {f"{n}.csv": f"file,label\nx{n}.png,{label}" for n, label in enumerate(written.split())}
    found = read(folder(tmp_path, [f"x{n}.png" for n in range(len(tables))], tables))
    assert list(labels(found).values()) == wanted.split()
    assert bool(found.notes) == (written != wanted)


@pytest.mark.parametrize(
    ("images", "name", "text"),
    [
        ("pics/{n:05}.png", "l.csv", table("id,label", "{n},{c}")),
        ("pics/1{n}.png", "l.csv", table("id,label", "1{n},{c}")),
        ("part_{third}/{n:05}.png", "l.json", table("", '{{"id": {n}, "label": "{c}"}}')),
        ("pics/{n}.png", "l.csv", table("url,label", "https://h.example/o/pics%2F{n}.png?alt=media,{c}")),
        (
            "pics/{n}.png",
            "l.json",
            table("", '{{"image": "/data/local-files/?d=pics%5C{n}.png", "choice": "{c}"}}'),
        ),
    ],
)
def test_respelled_ids_find_their_images(tmp_path, images, name, text):
    assert labels(read(folder(tmp_path, each(images), {name: text}))) == each(images)


def test_row_numbers_are_not_taken_for_ids_without_their_zeros(tmp_path):
    rows = "".join(f"{7 - n},{n:03},{label}\n" for n, label in CLASS_OF.items())
    images = each("{n:03}.png")
    assert labels(read(folder(tmp_path, images, {"l.csv": "id,scan,label\n" + rows}))) == images


@pytest.mark.parametrize("text", [table("file,category", "{n:03}.png,animal"), "id,label\n0,cat\n1,dog\n"])
def test_class_folders_win_over_a_table_that_tells_no_images_apart(tmp_path, text):
    images = each("{c}/{n:03}.png")
    found = read(folder(tmp_path, images, {"meta.csv": text}))
    assert labels(found) == images and "meta.csv" in found.notes[0]


@pytest.mark.parametrize(
    ("images", "text", "column"),
    [
        ("{third}a/x{n}.png", table("id,landmark", "x{n},{c}"), "landmark"),
        ("100{third}/x{n}.png", table("patient_id,image_id,side,cancer", "100{third},x{n},L,{c}"), "cancer"),
    ],
)
def test_numbered_folders_against_a_table_of_every_image_are_a_choice(tmp_path, images, text, column):
    with pytest.raises(InputError, match=f"train.csv .*{column}.* Or --layout folders"):
        read(folder(tmp_path, each(images), {"train.csv": text}))
    assert labels(read(tmp_path, label_column=column)) == each(images)


def test_numbered_class_folders_are_read_beside_a_table_that_names_their_classes(tmp_path):
    images = {f"{n % 2}/x{n}.png": str(n % 2) for n in CLASS_OF}
    assert labels(read(folder(tmp_path, images, {"train.csv": table("id,animal", "x{n},{c}")}))) == images


@pytest.mark.parametrize(
    "files",
    [
        dict.fromkeys(each("labels/x{n}.txt"), "0 0.5 0.5 0.9 0.9"),
        {"project.json": json.dumps([{"image": name, "label": c} for name, c in each("y{n}.png").items()])},
    ],
)
def test_labels_that_are_not_read_are_named(tmp_path, files):
    *_, note = read(folder(tmp_path, each("images/x{n}.png"), files)).notes
    assert note.startswith(f"Not used: {min(files)} ")


def test_a_list_for_each_class_is_refused_by_name(tmp_path):
    lists = {
        f"{own}.txt": "".join(f"x{n} {1 if label == own else -1}\n" for n, label in CLASS_OF.items())
        for own in ("cat", "dog")
    }
    with pytest.raises(InputError, match=r"disagree on every image, as cat.txt and dog.txt do"):
        read(folder(tmp_path, each("x{n}.png"), lists))


def test_teachable_machines_archives_of_samples_are_named_for_their_classes(tmp_path):
    archives = {f"{c}-samples.zip": zipped([f"{n}{c}.png" for n in range(2)]) for c in ("cat", "dog")}
    assert set(labels(read(write_tree(tmp_path, archives))).values()) == {"cat", "dog"}


def test_the_refusal_of_images_without_labels_gives_a_pattern_that_works(tmp_path):
    images = each("train/{c}.{n}.png")
    folder(tmp_path, images | each("test1/1{n}.png"), {})
    with pytest.raises(InputError) as refusal, labelled_items(tmp_path, None, print):
        pass
    pattern = str(refusal.value).partition("--label-pattern '")[2].partition("'")[0]
    assert labels(read(tmp_path, label_pattern=pattern)) == images
