import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fsl_tui.core.datasets.items import Layout
from fsl_tui.core.datasets.opening import open_dataset
from fsl_tui.core.errors import InputError
from tests.pictures import labels, read, write_tree

WANTED = {"images/a.png": "007", "images/b.png": "NA", "images/c.png": "7", "images/image.png": "é"}
CLEAN = "filename,label\na.png,007\nb.png,NA\nc.png,7\nimage.png,é\n"
BODY = CLEAN.partition("\n")[2]


def folder(root, table, images=WANTED):
    tables = table if isinstance(table, dict) else {"labels.csv": table}
    return write_tree(root, dict.fromkeys(images) | tables)


def each_row(change):
    return "".join(change(*line.split(",")) + "\n" for line in BODY.splitlines())


VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs in a text file": {"labels.txt": CLEAN.replace(",", "\t"), "README.txt": "Our pictures."},
    "a caffe list": {"train.txt": BODY.replace(",", " ")},
    "y alone": "file,y\n" + BODY,
    "bars": CLEAN.replace(",", "|"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "header case": " File Name , LABEL \n" + BODY,
    "header in german": "Datei,Klasse\n" + BODY,
    "header like a file": "image,class\n" + BODY,
    "no header": BODY,
    "empty rows": "\n,\n" + CLEAN.replace("\n", "\n,\n\n"),
    "title": "Labels, spring survey\nby me,\n\n" + CLEAN,
    "title with another separator": "Labels, spring, 2024\n" + CLEAN.replace(",", ";"),
    "footer": CLEAN + "\n4 rows\n",
    "pasted together": CLEAN.replace("c.png", "filename,label\nc.png"),
    "padded": "filename,label,,\n" + each_row(lambda f, label: f" {f} , {label}\u00a0,,"),
    "quoted": each_row(lambda f, label: f'"{f}", "{label}"'),
    "text formulas": "filename,label\n" + each_row(lambda f, label: f'{f},="{label}"'),
    "swapped": "label,filename\n" + each_row(lambda f, label: f"{label},{f}"),
    "more columns": ",width,Path,Class\n" + each_row(lambda f, label: f"1,8,{f},{label}"),
    "name and number": "file,class_id,class_name\n" + each_row(lambda f, label: f"{f},1,{label}"),
    "backslashes": "path,label\n" + each_row(lambda f, label: f".\\images\\{f},{label}"),
    "another machine": "path,label\n" + each_row(lambda f, label: f"C:\\Users\\me\\pics\\{f},{label}"),
    "no extensions": CLEAN.replace(".png", ""),
    "upper-case names": CLEAN.replace("a.png", "A.PNG"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_as_spreadsheets_save_it_reads_as_a_clean_one(tmp_path, variant):
    found = read(folder(tmp_path, VARIANTS[variant]))
    assert (labels(found), found.left_out, found.layout) == (WANTED, [], Layout.CSV)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("", "labels.csv is empty"),
        ("filename,label\n", "has a header but no rows"),
        ("Survey\nImage;Class\n;\n", "has a header but no rows"),
        ("filename,label\n../z.png,x\n", "names none of the images.* holds both the table and its images"),
        ("file,finding,y,x\na.png,flu,3,4\n", "--label-column: finding, y, x"),
        ("file,cat,dog\na.png,1,1\nb.png,1,1\n", "several 1s in a row.* as two classes: cat, dog"),
        (CLEAN.replace(",", " "), "separated by commas"),
        (CLEAN.replace("NA", "N\0"), "line 3 of labels.csv is damaged"),
        (CLEAN.encode("cp1252"), "isn't UTF-8"),
        ("filename\na.png\n", "no labels beside them"),
        ("filename,label,width\na.png,,8\n", "'label' of labels.csv is empty"),
        ("filename,colour,shape\na.png,red,round\n", "--label-column: colour, shape"),
        ("filename,label,class\na.png,red,round\n", "several columns of labels"),
        (CLEAN.replace("NA", "red, dark"), "line 3 of labels.csv has 3 cells"),
        (CLEAN.replace("NA", '"NA'), "line 3 of labels.csv .* quotation mark"),
        (CLEAN.replace("7\nimage", '"\nimage'), "line 4 of labels.csv .* quotation mark"),
        ({"labels.xlsx": b"PK"}, "is a workbook"),
    ],
)
def test_a_table_that_cant_be_read_is_refused_with_the_cause(tmp_path, table, cause):
    with pytest.raises(InputError, match=cause):
        read(folder(tmp_path, table))


@given(
    names=st.lists(st.text('ab7 ,;|"é中', min_size=1, max_size=5), min_size=4, max_size=4),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path_factory, names, separator, quoting):
    wanted = {file: " ".join(f"{name}x".split()) for file, name in zip(WANTED, names, strict=True)}
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([("file", "label"), *wanted.items()])
    assert labels(read(folder(tmp_path_factory.mktemp("table"), text.getvalue()), keep_all=True)) == wanted


@pytest.mark.parametrize("column", ["SHAPE", "3"])
def test_the_column_of_labels_can_be_chosen(tmp_path, column):
    found = read(folder(tmp_path, "filename,label,shape\na.png,red,round\n"), label_column=column)
    assert labels(found) == {"images/a.png": "round"}


def test_a_comma_in_every_label_isnt_taken_for_the_separator(tmp_path):
    found = read(folder(tmp_path, "a.png;fox, red\nb.png;owl, barn\n"))
    assert labels(found) == {"images/a.png": "fox, red", "images/b.png": "owl, barn"}


def test_numbers_as_labels_and_row_numbers_arent_taken_for_numbered_files(tmp_path):
    table = ",label,id\n0,1,2\n1,2,0\n2,0,1\n"
    found = read(folder(tmp_path, table, ["0.png", "1.png", "2.png"]))
    assert labels(found) == {"2.png": "1", "0.png": "2", "1.png": "0"}


def test_missing_files_empty_labels_and_unlisted_images_are_named(tmp_path):
    found = read(folder(tmp_path, "filename,label\ngone.png,x\na.png,x\nb.png,\nc.png,y\n"))
    assert labels(found) == {"images/a.png": "x", "images/c.png": "y"}
    assert [image.name for image in found.left_out] == ["gone.png", "images/b.png", "images/image.png"]


@pytest.mark.parametrize(
    "tables",
    [
        {"train.csv": "file,label\n1.png,x\n", "test.csv": "file,label\n1.png,y\n"},
        {"train/labels.csv": "file,label\n1.png,x\n", "test/labels.csv": "file,label\n1.png,y\n"},
        {"all.csv": "file,label,Split\n1.png,x,Train\n1.png,y,Test\n"},
        {"all.csv": "file,label\ntrain/1.png,x\ntest/1.png,y\n"},
    ],
)
def test_parts_choose_among_namesakes_and_give_the_split(tmp_path, tables):
    found = read(folder(tmp_path, tables, ["train/1.png", "test/1.png"]))
    assert (labels(found), found.test_classes) == ({"train/1.png": "x", "test/1.png": "y"}, {"y"})


@pytest.mark.parametrize("folders", [("", ""), ("D:\\set\\X\\", "D:\\set\\Y\\")])
def test_namesakes_are_told_apart_by_the_written_folder_or_the_label(tmp_path, folders):
    found = read(
        folder(tmp_path, "file,label\n{}1.png,x\n{}1.png,y\n".format(*folders), ["x/1.png", "y/1.png"])
    )
    assert labels(found) == {"x/1.png": "x", "y/1.png": "y"}


def test_a_name_that_fits_two_files_is_refused(tmp_path):
    with pytest.raises(
        InputError, match=r"line 2 of labels.csv names 1.png, which may be a/1.png or b/1.png"
    ):
        read(folder(tmp_path, "file,label\n1.png,x\n", ["a/1.png", "b/1.png"]))


def test_a_row_whose_file_is_gone_doesnt_take_a_namesake(tmp_path):
    found = read(folder(tmp_path, "file,label\na/1.png,x\na/2.png,x\nb/1.png,y\n", ["a/2.png", "b/1.png"]))
    assert [(item.name, item.label) for item in found.items] == [("a/2.png", "x"), ("b/1.png", "y")]


def test_a_competitions_other_tables_are_passed_over_and_said_to_be(tmp_path):
    others = {"test.csv": "filename\nz.png\n", "sample_submission.csv": "filename,label\nz.png,0\n"}
    found = read(folder(tmp_path, {"train.csv": CLEAN} | others, [*WANTED, "images/z.png"]))
    assert labels(found) == WANTED and sum(note.startswith("Not used") for note in found.notes) == 2


def test_class_folders_win_over_a_table_of_something_else(tmp_path):
    found = read(folder(tmp_path, "file,width\na/1.png,8\nb/2.png,8\n", ["a/1.png", "b/2.png"]))
    assert labels(found) == {"a/1.png": "a", "b/2.png": "b"} and "--layout csv" in found.notes[0]


def test_a_table_that_lacks_images_of_the_class_folders_points_to_them(tmp_path):
    images = ["a/1.png", "a/2.png", "b/3.png"]
    folder(tmp_path, "file,label\n1.png,b\n", images)
    with pytest.raises(InputError, match=r"cover 1 image, and --layout folders labels 3\. .* --layout csv"):
        read(tmp_path)
    assert [len(read(tmp_path, layout=layout).items) for layout in ("csv", "folders")] == [1, 3]
    found = read(folder(tmp_path, "file,label\n1.png,x\n2.png,y\n", images))
    assert found.layout is Layout.CSV and "--layout folders labels 3" in found.notes[-1]


def test_a_text_file_that_names_images_but_gives_no_labels_is_mentioned(tmp_path):
    found = read(folder(tmp_path, {"train.txt": "a.png\nb.png\n", "README.txt": "Our pictures."}))
    assert found.layout is Layout.UNLABELLED and ["train.txt" in note for note in found.notes] == [True]


def test_a_table_apart_from_its_images_is_refused_with_a_remedy_that_works(tmp_path):
    folder(tmp_path, {"meta/labels.csv": "file,label\n" + each_row(lambda f, x: f"../images/{f},{x}")})
    with pytest.raises(InputError, match="give a folder that holds both"):
        read(tmp_path / "meta/labels.csv")
    assert labels(read(tmp_path)) == WANTED


def test_one_table_of_several_can_be_given_as_the_path(tmp_path):
    folder(tmp_path, {"old.csv": "file,label\na.png,wrong\n", "new.csv": CLEAN})
    assert labels(read(tmp_path / "new.csv")) == WANTED


def test_an_absolute_path_is_not_taken_for_another_picture_of_that_name(tmp_path):
    for folder, shades in (("there", (0, 50, 100)), ("here", (0, 50, 200))):
        (tmp_path / folder).mkdir()
        for number, shade in enumerate(shades):
            Image.new("L", (8, 8), shade).save(tmp_path / folder / f"{number}.png")
    rows = "".join(f"{tmp_path}/there/{number}.png,{label}\n" for number, label in enumerate("abb"))
    (tmp_path / "here/labels.csv").write_text(f"path,label\n{rows}")
    with open_dataset(tmp_path / "here/labels.csv") as found:
        assert [item.name for item in found.items] == ["0.png", "1.png"]
        assert "--allow-outside" in found.left_out[0].detail
