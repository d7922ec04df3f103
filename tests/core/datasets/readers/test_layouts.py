import json
import os
import re

import numpy as np
import pytest
from PIL import Image

from fsl_tui.core.datasets.items import Layout
from fsl_tui.core.datasets.opening import open_dataset
from fsl_tui.core.datasets.walk import image_files
from fsl_tui.core.errors import InputError
from fsl_tui.core.images.imagefile import UnreadableImage
from tests.helpers import arrays
from tests.pictures import class_files, labels, png, read, write_tree


@pytest.mark.parametrize(
    ("folders", "classes", "test"),
    [
        ("cat dog", "cat dog", None),
        ("data/v1/cat data/v1/dog", "cat dog", None),
        ("latin/a latin/b greek/a", "latin/a latin/b greek/a", None),
        ("train/cat train/dog Test/cat Test/dog", "cat dog cat dog", None),
        ("cat/train cat/test dog/train dog/test", "cat cat dog dog", None),
        ("train/a val/b test/c", "a b c", {"c"}),
        ("mini/base/a mini/val/b mini/novel/c", "a b c", {"c"}),
        ("base_classes/a Novel/b", "a b", {"b"}),
        ("train/a train/b valid/c valid/d", "a b c d", {"c", "d"}),
        ("train/a val/a test/c", "a a c", {"c"}),
        ("train/a train/b test/b test/c", "a b b c", None),
        ("train/a test/a test/b extra/a", "a a b a", None),
        ("seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/a", "a b a", None),
        ("images_background/x/c1 images_evaluation/y/c2", "x/c1 y/c2", {"y/c2"}),
        ("a/images b/images", "a b", None),
        ("train/a/images train/b/images val/a val/b", "a b a b", None),
        ("train/a/images train/b/images val/a", "a b a", None),
        ("train/cat train/dog extra/cat extra/dog", "cat dog cat dog", None),
        ("Training/cat Training/dog holdout/cat", "cat dog cat", None),
        ("train/images bus/images", "train bus", None),
        ("train/steam train/diesel bus/city", "train/steam train/diesel bus/city", None),
        ("train bus tram", "train bus tram", None),
        ("train/train train/bus test/train test/bus", "train bus train bus", None),
        ("freight_train steam_train", "freight_train steam_train", None),
        ("cat cat/more dog bird", "cat cat dog bird", None),
        ("pets/cat pets/dog car", "pets/cat pets/dog car", None),
        ("007 7 NA 中 cafe\u0301", "007 7 NA 中 café", None),
    ],
)
def test_folders_give_the_classes_and_the_split(tmp_path, folders, classes, test):
    files = [f"{folder}/{n}.png" for folder in folders.split() for n in (1, 2)]
    found = read(write_tree(tmp_path, files))
    by_file = {item.content: item.label for item in found.items}
    assert [by_file[str(tmp_path / name)] for name in files[::2]] == classes.split()
    assert (found.layout, found.test_classes, found.left_out) == (Layout.FOLDERS, test, [])


def test_images_outside_the_class_folders_are_left_out_by_name(tmp_path):
    strays = ["preview.png", *(f"test/{n}.png" for n in range(20))]
    found = read(write_tree(tmp_path, class_files(prefix="train/") + strays))
    assert set(labels(found).values()) == {"class00", "class01", "class02"}
    assert {image.name for image in found.left_out} == set(strays)


@pytest.mark.parametrize("lone", ["test/unknown", "test/test", "test/images val/images", "test/x/y"])
@pytest.mark.parametrize("inner", ["", "images/"])
def test_a_part_with_one_folder_of_its_own_is_left_out_as_unlabelled(tmp_path, lone, inner):
    strays = [f"{folder}/{n}.png" for folder in lone.split() for n in range(5)]
    found = read(write_tree(tmp_path, [f"train/{name}/{inner}1.png" for name in "ab"] + strays))
    assert (list(labels(found).values()), found.test_classes) == (["a", "b"], None)
    assert {image.name for image in found.left_out} == set(strays)
    assert "The part test is left out as unlabelled" in found.notes[0]


def test_a_list_of_images_outside_the_class_folders_is_mentioned(tmp_path):
    texts = {
        "val/notes.txt": "v.png\tdim\t0\t0\n",
        "train/a/boxes.txt": "1.png\t0",
        "README.txt": "Ours.",
    }
    images = dict.fromkeys(["train/a/1.png", "train/b/1.png", "val/images/v.png"])
    notes = read(write_tree(tmp_path, images | texts)).notes
    assert [name for name in texts if name in "".join(notes)] == ["val/notes.txt"]


@pytest.mark.parametrize(
    ("folders", "noted"),
    [
        ("train/A train/B test/a test/b", True),
        ("train/A train/b test/a test/b", True),
        ("train/A train/a test/A test/a", False),
    ],
)
def test_classes_that_parts_spell_in_another_case_stay_apart_with_a_note(tmp_path, folders, noted):
    found = read(write_tree(tmp_path, [f"{folder}/1.png" for folder in folders.split()]))
    assert {"A", "a"} <= set(labels(found).values())
    assert any("letter case, such as A and a" in note for note in found.notes) == noted


def test_an_image_without_an_extension_is_named(tmp_path):
    files = {"a/1.png": None, "b/1.png": None, "b/2": None, "b/3.jpg_large": None, "LICENSE": "MIT"}
    assert [image.name for image in read(write_tree(tmp_path / "p", files)).left_out] == [
        "b/2",
        "b/3.jpg_large",
    ]
    with pytest.raises(InputError, match="such as a/1, have no image extension"):
        read(write_tree(tmp_path / "q", ["a/1"]))


@pytest.mark.parametrize("folders", [[""], ["images/"], ["train/", "test/"]])
def test_folders_that_tell_no_classes_apart_give_no_labels(tmp_path, folders):
    found = read(write_tree(tmp_path, [f"{folder}{n}.png" for folder in folders for n in range(3)]))
    assert found.layout is Layout.UNLABELLED and set(labels(found).values()) == {None}


def test_the_layout_can_be_overridden(tmp_path):
    write_tree(tmp_path / "a", ["train/1.png", "background/1.png", "test/1.png"])
    assert set(labels(read(tmp_path / "a", layout="folders")).values()) == {"train", "background", "test"}
    write_tree(tmp_path / "b", class_files())
    assert list(labels(read(tmp_path / "b", layout="unlabelled")).values()) == [None] * 12
    for layout in ("csv", "names", "pages", "arrays"):
        with pytest.raises(InputError, match=r"needs|no CSV"):
            read(tmp_path / "b", layout=layout)


def test_the_walk_is_sorted_and_skips_litter_and_circles(tmp_path):
    litter = [".hidden/a.png", "b/._a.png", "__MACOSX/b/a.png", "b/Thumbs.db", "b/notes.txt"]
    write_tree(tmp_path, ["b/z.PNG", "b/a.JpEg", "a.png", *litter])
    (tmp_path / "b/up").symlink_to(tmp_path)
    (tmp_path / "c").symlink_to(tmp_path / "b")
    os.mkfifo(tmp_path / "pipe.png")
    found = [path.relative_to(tmp_path).as_posix() for path in image_files(tmp_path)]
    assert found == ["a.png", "b/a.JpEg", "b/z.PNG", "c/a.JpEg", "c/z.PNG"]


# Labels in names


@pytest.mark.parametrize("pattern", [r"^(.+)_\d+$", r"(.+)_\d+\.png", r"(?P<label>[a-z]+)_(\d+)"])
def test_a_pattern_finds_labels_in_names(tmp_path, pattern):
    found = read(write_tree(tmp_path, ["cat_1.png", "x/dog_22.png", "logo.png"]), label_pattern=pattern)
    assert labels(found) == {"cat_1.png": "cat", "x/dog_22.png": "dog"}
    assert [image.name for image in found.left_out] == ["logo.png"]


@pytest.mark.parametrize(
    ("pattern", "cause"), [("(", "regular expression"), ("cat", "one group"), ("(z)", "finds no label")]
)
def test_a_pattern_that_cant_work_is_refused(tmp_path, pattern, cause):
    with pytest.raises(InputError, match=cause):
        read(write_tree(tmp_path, ["cat_1.png"]), label_pattern=pattern)


def test_a_pattern_is_suggested_but_never_assumed(tmp_path):
    found = read(write_tree(tmp_path, ["cat.1.png", "cat.2.png", "dog.1.png", "dog.2.png"]))
    assert found.layout is Layout.UNLABELLED
    pattern = re.search("'(.+)'", found.notes[0])[1]
    assert list(labels(read(tmp_path, label_pattern=pattern)).values()) == ["cat", "cat", "dog", "dog"]


def test_the_hieroglyph_archive_gives_each_known_sign_once(tmp_path):
    signs = ["3/030000_S29.png", "3/030001_UNKNOWN.png", "5/050000_Aa15.png"]
    copies = ["Manual/Preprocessed", "Manual/Raw", "Automated/Preprocessed"]
    found = read(write_tree(tmp_path, [f"Dataset/{copy}/{sign}" for copy in copies for sign in signs]))
    assert [item.label for item in found.items] == ["S29", "Aa15"]


def test_class_folders_win_over_names_that_look_like_hieroglyphs(tmp_path):
    found = read(write_tree(tmp_path, ["sick/240101_A1.png", "well/240101_B2.png"]))
    assert [item.label for item in found.items] == ["sick", "well"]


# Pages with boxes

PAGE = png("page", (30, 20))
STAFF = {
    "type": "staff",
    "symbols": [
        {"agnostic_symbol_type": "007", "bounding_box": {"fromX": 2, "fromY": 3, "toX": 12, "toY": 8}},
        {"agnostic_symbol_type": "empty", "bounding_box": {"fromX": 5, "fromY": 5, "toX": 5, "toY": 9}},
    ],
}
CAPITAN = json.dumps({"pages": [{"regions": [STAFF, STAFF | {"type": "lyrics"}, {"type": "staff"}]}]})


def page_xml(coords):
    glyph = f"<Glyph id='g'>{coords}<TextEquiv><Unicode>007</Unicode></TextEquiv></Glyph>"
    return f"<PcGts xmlns='urn:page'><Page imageFilename='C:\\scans\\p.png'>{glyph}</Page></PcGts>"


@pytest.mark.parametrize(
    "files",
    [
        {"img/p.png": PAGE, "label_char/p.txt": "007 2 3 12 8\nempty 5 5 5 9\n"},
        {"img/p.png": PAGE, "label_char/p.txt": "\ufeff\r\n007\t2.4  3.0 12.9 8 \r\n\r\n"},
        {"images/p.PNG": PAGE, "json/p.PNG.json": CAPITAN},
        {"p.png": PAGE, "truth.xml": page_xml("<Coords points='2,3 11,3 11,7 2,7'/>")},
        {"p.png": PAGE, "p.xml": page_xml("<Coords><Point x='2' y='3'/><Point x='11' y='7'/></Coords>")},
    ],
)
def test_a_box_is_cut_from_its_page(tmp_path, files):
    (item,) = read(write_tree(tmp_path, files)).items
    assert item.label == "007"
    assert np.array_equal(item.load(), np.asarray(Image.open(tmp_path / next(iter(files))))[3:8, 2:12])


def test_pages_of_one_name_keep_their_own_boxes(tmp_path):
    files = {f"{book}/img/1.png": None for book in "ab"} | {
        f"{book}/label_char/1.txt": f"{book} 0 0 4 4" for book in "ab"
    }
    found = read(write_tree(tmp_path, files))
    assert [item.content for item in found.items] == [f"{tmp_path}/{book}/img/1.png" for book in "ab"]


def test_a_box_is_clipped_to_its_page_and_unreadable_beyond_it(tmp_path):
    files = {"img/p.png": PAGE, "label_char/p.txt": "a -5 10 99 99\nb 40 0 50 9"}
    clipped, beyond = read(write_tree(tmp_path, files)).items
    assert clipped.load().size == (30, 10)
    with pytest.raises(UnreadableImage, match=r"line 2.*outside its page"):
        beyond.load()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("label_char/p.txt", "a 1 1 4 4\nb 1,1,4,4", "line 2 of label_char/p.txt"),
        ("label_char/p.txt", "a 1 1 4 inf", "four numbers"),
        ("label_char/other.txt", "a 1 1 4 4", "no page image"),
        ("p.png.json", CAPITAN[:-9], "isn't whole JSON"),
        ("p.png.json", "", "isn't whole JSON"),
        ("p.png.json", CAPITAN.replace("toX", "x2"), "toX"),
        ("p.xml", page_xml("")[:-9], "isn't whole PAGE XML"),
    ],
)
def test_a_broken_box_file_is_refused_with_the_place(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(write_tree(tmp_path, {"img/p.png": PAGE, name: content}))


def test_other_programs_sidecar_files_arent_boxes(tmp_path):
    sidecars = {"a/1.png.json": '{"title": 1}', "a/1.txt": "0 0.5 0.5 0.1 0.1", "a/1.xml": "<annotation/>"}
    assert read(write_tree(tmp_path, sidecars | {"a/1.png": None, "b/1.png": None})).layout is Layout.FOLDERS


# Arrays


@pytest.mark.parametrize(("name", "label"), [("organamnist_64.npz", "heart"), ("bloodmnist.npz", "3")])
@pytest.mark.parametrize("in_memory", [2**28, 0])
def test_medmnists_parts_are_pooled(tmp_path, monkeypatch, name, label, in_memory):
    monkeypatch.setattr("fsl_tui.core.datasets.readers.arrays._MOST_BYTES_IN_MEMORY", in_memory)
    parts = {part: arrays(n, classes=11, per_class=1) for n, part in enumerate(["train", "val", "test"])}
    shaped = {f"{p}_images": a["images"] for p, a in parts.items()}
    np.savez(tmp_path / name, **shaped, **{f"{p}_labels": a["labels"][:, None] for p, a in parts.items()})
    with open_dataset(tmp_path) as found:
        assert (len(found.items), found.test_classes, found.items[14].label) == (33, None, label)
        assert np.array_equal(found.items[14].load(), parts["val"]["images"][3])
