"""Labels as tools export them."""

import json

import pytest

from fsl_tui.core.datasets.items import Layout
from fsl_tui.core.datasets.readers.label_tables.table import label_in
from fsl_tui.core.datasets.readers.options import ReadOptions
from fsl_tui.core.errors import InputError
from tests.label_exports import EXPORTS, ROWS, WANTED, array, lines, one_hot, table
from tests.pictures import labels, png, read, write_tree, zipped

STORED = {f"images_part_{n % 2}/{file}": label for n, file, label in ROWS}
SORTED = {f"{label}/{file}": label for file, label in WANTED.items()}


def beside(folder, images, files):
    return write_tree(folder, dict.fromkeys(images) | files)


@pytest.mark.parametrize("tool", EXPORTS)
@pytest.mark.parametrize("wanted", [WANTED, STORED, SORTED], ids=["flat", "storage", "classes"])
def test_an_export_gives_each_image_its_label(tmp_path, tool, wanted):
    found = read(beside(tmp_path, wanted, EXPORTS[tool]))
    assert (labels(found), len(found.items), found.left_out) == (wanted, len(wanted), [])


@pytest.mark.parametrize(
    "tool", ["ids and diagnoses", "one-hot", "Hugging Face", "Label Studio JSON", "CVAT"]
)
def test_a_table_wins_over_folders_of_any_name(tmp_path, tool):
    wanted = {f"{('Oslo', 'Lima')[n % 2]}/{file}": label for n, file, label in ROWS}
    assert labels(read(beside(tmp_path, wanted, EXPORTS[tool]))) == wanted
    assert set(labels(read(tmp_path, layout=Layout.FOLDERS)).values()) == {"Oslo", "Lima"}


@pytest.mark.parametrize("folders", [("Oslo", "Lima"), ("a", "b"), ("01", "02")])
@pytest.mark.parametrize(
    "tool", ["a column like labels", "Label Studio's local files", "Label Studio JSON-MIN"]
)
def test_a_column_that_is_plainly_for_labels_wins_too(tmp_path, tool, folders):
    wanted = {f"{folders[n % 2]}/{file}": label for n, file, label in ROWS}
    assert labels(read(beside(tmp_path, wanted, EXPORTS[tool]))) == wanted


@pytest.mark.parametrize(
    "files",
    [
        {"meta.csv": table("file,photographer", "{file},p{odd}")},
        {"meta.csv": table("file,width,height", "{file},8,8")},
        {"meta.csv": table("file,indoors,sharp", "{file},{odd},1")},
        {"meta.csv": one_hot("file", "{file}").replace("cat,dog,red fox", "train,val,test")},
        {"metadata.jsonl": lines(lambda n, f, c: {"file_name": f, "text": f"a photo, no. {n}"})},
        {"boxes.json": array(lambda n, f, c: {"image": f, "objects": [{"label": "eye", "bbox": [n]}]})},
        {"results.json": array(lambda n, f, c: {"image": f, "prediction": {"label": f"c{n % 2}"}})},
        {"predictions.csv": table("path,label,confidence", "{file},c{odd},0.{n}")},
        {"sums.json": json.dumps({file: f"{n:08x}" for n, file, _ in ROWS})},
        {"settings.json": "{", "sitemap.xml": "<a"},
    ],
)
def test_a_table_of_something_else_leaves_class_folders_as_they_are(tmp_path, files):
    assert labels(read(beside(tmp_path, SORTED, files))) == SORTED


def test_storage_folders_are_no_classes_when_the_column_is_unclear(tmp_path):
    beside(tmp_path, STORED, {"meta.csv": table("id,animal,place", "{id},{label},p{odd}")})
    with pytest.raises(InputError, match="--label-column: animal, place"):
        read(tmp_path)
    assert labels(read(tmp_path, label_column="animal")) == STORED


@pytest.mark.parametrize("name", ["labels.xlsx", "metadata.parquet"])
def test_storage_folders_are_no_classes_beside_a_table_that_isnt_read(tmp_path, name):
    with pytest.raises(InputError, match=f"{name} is .* Save it as 'CSV UTF-8'"):
        read(beside(tmp_path, STORED, {name: b"PK"}))


@pytest.mark.parametrize("images", [WANTED, STORED, SORTED], ids=["flat", "storage", "classes"])
@pytest.mark.parametrize("tool", ["ids and diagnoses", "Hugging Face"])
def test_a_table_is_read_in_unicode_and_named_in_an_older_encoding(tmp_path, tool, images):
    ((name, text),) = EXPORTS[tool].items()

    def saved_as(encoding):
        content = text.replace("cat", "bébé").encode(encoding)
        return labels(read(beside(tmp_path / encoding, images, {name: content})))

    assert "bébé" in saved_as("utf-8").values()
    assert saved_as("utf-8") == saved_as("utf-16") == saved_as("utf-16-le") == saved_as("utf-16-be")
    with pytest.raises(InputError, match=f"{name} isn't UTF-8 text. Save the file again"):
        saved_as("cp1252")


@pytest.mark.parametrize("missing", ["", " ", "nan", "NaN", "null", "<NA>", "#N/A", "[]", "Unlabeled"])
def test_a_missing_label_is_no_class(tmp_path, missing):
    found = read(
        beside(tmp_path, WANTED, {"t.csv": table("file,label", "{file},{label}").replace("cat", missing)})
    )
    assert labels(found) == {file: label for file, label in WANTED.items() if label != "cat"}
    assert [left.reason for left in found.left_out] == ["no label"] * 3


@pytest.mark.parametrize("missing", [None, float("nan"), [], ""])
def test_a_missing_label_in_json_is_no_class(tmp_path, missing):
    text = lines(lambda n, file, label: {"file_name": file, "label": missing if label == "cat" else label})
    assert set(labels(read(beside(tmp_path, WANTED, {"m.jsonl": text}))).values()) == {"dog", "red fox"}


@pytest.mark.parametrize(("label", "note"), [("NA", "means no label"), ("Dog.", "spell them alike")])
def test_a_label_that_may_be_no_class_is_kept_with_a_note(tmp_path, label, note):
    text = table("file,label", "{file},{label}").replace("red fox", label)
    found = read(beside(tmp_path, WANTED, {"t.csv": text}))
    assert label in labels(found).values()
    assert label in found.notes[0] and note in found.notes[0]


def test_an_image_with_two_ticks_or_none_is_left_out(tmp_path):
    text = (
        one_hot("file", "{file}").replace("1.png,0,1,0", "1.png,1,1,0").replace("2.png,0,0,1", "2.png,0,0,0")
    )
    found = read(beside(tmp_path, WANTED, {"t.csv": text}))
    assert [left[:2] for left in found.left_out] == [
        ("pic 1.png", "more than one label"),
        ("pic 2.png", "no label"),
    ]


def test_a_label_that_was_rejected_in_prodigy_is_none(tmp_path):
    text = lines(
        lambda n, f, c: {"image": f, "label": c, "answer": "reject" if n == 1 else "accept", "_task_hash": n}
    )
    assert set(WANTED) - set(labels(read(beside(tmp_path, WANTED, {"p.jsonl": text})))) == {"pic 1.png"}


def test_a_project_of_teachable_machine_is_read(tmp_path):
    wanted = {f"{label}-!-{n}.jpg": label for n, _, label in ROWS}
    write_tree(
        tmp_path, {"project.tm": zipped(dict.fromkeys(wanted) | {"manifest.json": '{"type":"image"}'})}
    )
    assert labels(read(tmp_path / "project.tm")) == wanted


def test_tiny_imagenets_validation_images_join_their_classes(tmp_path):
    train = {f"train/{c}/images/{c}_{n}.JPEG": c for c in ("n01", "n02", "n03") for n in range(3)}
    val = {f"val/images/val_{n}.JPEG": f"n0{1 + n % 3}" for n in range(5)}
    texts = {f"train/{c}/{c}_boxes.txt": f"{c}_0.JPEG\t0\t1\t63\t62\n" for c in ("n01", "n02", "n03")}
    texts["val/val_annotations.txt"] = "".join(f"{f[11:]}\t{c}\t0\t32\t44\t62\n" for f, c in val.items())
    texts |= {"wnids.txt": "n01\nn02\nn03\n", "words.txt": "n01\tgoldfish, Carassius\n"}
    found = read(beside(tmp_path, [*train, *val, "test/images/test_0.JPEG"], texts))
    assert labels(found) == train | val
    assert [left.name for left in found.left_out] == ["test/images/test_0.JPEG"]
    assert "5 more images" in found.description


@pytest.mark.parametrize("start", ["../images", "{}/images"])
@pytest.mark.parametrize("row", ["{file}", "{id}"])
def test_a_table_names_images_outside_its_folder_only_when_allowed(tmp_path, start, row):
    text = table("path,label", f"{start.format(tmp_path.as_posix())}/{row},{{label}}")
    beside(tmp_path, [f"images/{file}" for file in WANTED], {"meta/t.csv": text})
    for path in (tmp_path / "meta", tmp_path / "meta/t.csv"):
        with pytest.raises(InputError, match="--allow-outside"):
            read(path)
        found = read(path, allow_outside=True)
        assert {item.name.rpartition("/")[2]: item.label for item in found.items} == WANTED
        assert found.items[0].load().size == (8, 8)
        assert len(read(path, allow_outside=True, exclude=("pic 1.*",)).items) == 8


def test_a_row_that_points_outside_doesnt_take_a_namesake_inside(tmp_path):
    text = "path,label\na.png,cat\nb.png,dog\n../other/c.png,cat\n"
    beside(tmp_path, ["set/a.png", "set/b.png", "set/c.png", "other/c.png"], {"set/t.csv": text})
    found = read(tmp_path / "set")
    assert labels(found) == {"a.png": "cat", "b.png": "dog"}
    assert "--allow-outside" in found.left_out[0].detail


def test_cells_that_were_guarded_for_spreadsheets_read_as_they_were_typed(tmp_path):
    text = "path,label\n'=a.png,'=1+1\nb.png,'-ve\nc.png,'tis\n"
    found = read(beside(tmp_path, ["=a.png", "b.png", "c.png"], {"labels.csv": text}))
    assert labels(found) == {"=a.png": "=1+1", "b.png": "-ve", "c.png": "'tis"}
    assert [label_in(cell) for cell in ("'=1+1", "nan", " a  b ")] == ["=1+1", "", "a b"]


@pytest.mark.parametrize(
    ("images", "header", "row"),
    [
        (WANTED, "file,ward,label", "{file},w{odd},{label}"),
        (WANTED, "file,ward,animal", "{file},w{odd},{label}"),
        (SORTED, "file,ward", "{file},w{odd}"),
    ],
)
def test_a_column_of_groups_is_never_the_label(tmp_path, images, header, row):
    found = read(beside(tmp_path, images, {"t.csv": table(header, row)}), group_column="ward")
    assert (labels(found), found.notes) == (images, [])
    assert {item.name[-9:]: item.group for item in found.items} == {file: f"w{n % 2}" for n, file, _ in ROWS}


@pytest.mark.parametrize("images", [WANTED, STORED, SORTED], ids=["flat", "storage", "classes"])
@pytest.mark.parametrize("hints", [{}, {"label_column": "label"}, {"label_column": "2"}])
def test_the_column_of_labels_cant_be_the_groups(tmp_path, images, hints):
    beside(tmp_path, images, {"t.csv": table("file,label,ward", "{file},{label},w{odd}")})
    with pytest.raises(InputError, match="--group-column 'label' is the column of labels"):
        read(tmp_path, group_column="label", **hints)


def test_a_column_of_groups_that_no_table_has_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no groups in a column 'ward'. --group-column takes one of: label"):
        read(beside(tmp_path, WANTED, {"t.csv": table("file,label", "{file},{label}")}), group_column="ward")


def test_hints_are_spelt_as_their_options():
    hints = ReadOptions(Layout.CSV, label_column="dx", exclude=("a", "*.png"), allow_outside=True)
    assert (
        " ".join(hints.flags())
        == "--layout csv --label-column dx --exclude a --exclude *.png --allow-outside"
    )
    assert ReadOptions().flags() == []


@pytest.mark.parametrize("tool", ["one-hot of floats", "one other column", "ids and diagnoses"])
def test_a_first_row_whose_image_is_missing_is_no_header(tmp_path, tool):
    wanted = dict(list(WANTED.items())[2:])
    found = read(beside(tmp_path, wanted, EXPORTS[tool]))
    assert (labels(found), [left.name for left in found.left_out]) == (wanted, ["pic 1", "pic 2"])


@pytest.mark.parametrize(("yes", "no"), [("1e0", "0e0"), ('"1,0"', '"0,0"'), ("x", ""), ("1.00", "NaN")])
def test_ticks_may_be_spelt_in_many_ways_above_a_total(tmp_path, yes, no):
    text = one_hot("image", "{id}", yes, no) + "Total,3,3,3\n"
    assert labels(read(beside(tmp_path, WANTED, {"t.csv": text}))) == WANTED


def test_a_cell_that_is_no_tick_is_named(tmp_path):
    text = one_hot("image", "{id}").replace("pic 3,1", "pic 3,1?")
    with pytest.raises(InputError, match=r"line 4 of t.csv has '1\?' under cat"):
        read(beside(tmp_path, STORED, {"t.csv": text}))


def test_storage_folders_beside_an_empty_export_are_classes_only_with_a_note(tmp_path):
    assert "no table gives labels" in read(beside(tmp_path, STORED, {"export.json": ""})).notes[0]


def test_a_file_named_for_labels_wins_over_folders_whatever_its_heading(tmp_path):
    wanted = {f"{('north', 'south')[n % 2]}/{file}": label for n, file, label in ROWS}
    assert (
        labels(read(beside(tmp_path, wanted, {"labels.csv": table("file,animal", "{file},{label}")})))
        == wanted
    )


def test_the_names_of_class_numbers_are_no_labels_of_numbered_images(tmp_path):
    files = {"train.csv": table("image,label", "{n}.png,{odd}"), "label_map.json": '{"0": "cat", "1": "dog"}'}
    found = read(beside(tmp_path, [f"{n}.png" for n, _, _ in ROWS], files))
    assert [item.label for item in found.items] == list("101010101")


def test_a_row_may_fit_two_copies_of_one_image(tmp_path):
    files = {f"{folder}/{file}": png(file) for folder in ("Part_1", "part 1") for file in WANTED}
    found = read(write_tree(tmp_path, files | EXPORTS["ids and diagnoses"]))
    assert labels(found) == {f"Part_1/{file}": label for file, label in WANTED.items()}
