"""Masks, copies, renderings and unsorted folders are left out, and classes that resemble them are not."""

import io
import os
import re
import shlex
import zlib
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageDraw

from fsl_tui.core.datasets.items import Layout
from fsl_tui.core.datasets.opening import list_images
from fsl_tui.core.datasets.readers.options import ReadOptions
from fsl_tui.core.errors import InputError
from tests.pictures import labels, png, read, tarred, write_tree, zipped

CLASS_OF = {n: "cat" if n < 4 else "dog" for n in range(9)}


def saved(image, form="PNG"):
    file = io.BytesIO()
    image.save(file, form)
    return file.getvalue()


def mask(n, form="PNG", white=255):
    blot = Image.new("L", (96, 96))
    ImageDraw.Draw(blot).ellipse([5 + n, 10, 40 + 2 * n, 45], fill=white)
    return saved(blot, form)


def again(n):
    """Picture n in other bytes."""
    return saved(Image.open(io.BytesIO(png(n))).resize((32, 32), Image.Resampling.NEAREST))


def other(n):
    return png(f"other {n}")


def sketch(seed, lines):
    random, paper = np.random.RandomState(zlib.crc32(seed.encode())), Image.new("L", (256, 256), 255)
    ImageDraw.Draw(paper).line(random.randint(0, 256, 2 * lines).tolist(), fill=0, width=3)
    return saved(paper.resize((64, 64)))


def ten_bits(n):
    return saved(Image.fromarray(np.random.RandomState(n).randint(0, 1024, (8, 8), np.uint16)))


def each(pattern, content=png):
    return {pattern.format(n=n, c=label): content(n) for n, label in CLASS_OF.items()}


def sizes(found):
    return Counter(item.label for item in found.items)


# The examples' paths, those of the files that go with them, and what these hold.
EXTRAS = {
    "masks beside": ("{c}/{c} ({n}).png", "{c}/{c} ({n})_mask.png", mask),
    "numbered masks beside": ("{c}/{n}.png", "{c}/{n}_mask_1.png", mask),
    "masks with a prefix": ("{c}/img_{n}.png", "{c}/mask_{n}.png", mask),
    "masks of class numbers": ("{c}/{n}.png", "{c}/{n}.seg.png", lambda n: mask(n, white=1)),
    "masks as JPEG": ("{c}/{n}.png", "{c}/{n}-GT.jpg", lambda n: mask(n, "JPEG")),
    "masks in another language": ("{c}/{n}.png", "{c}/{n}_Maske.png", mask),
    "masks beside images in each class": ("{c}/images/{n}.png", "{c}/masks/{n}.png", mask),
    "masks inside each class": ("{c}/{n}.png", "{c}/mask/{n}.png", mask),
    "masks in a folder for each class": ("{c}/{n}.png", "{c} GT/{n}.png", mask),
    "masks in a folder with an ending": ("{c}/{n}.png", "{c}_masks/{n}.png", mask),
    "masks in a tree of their own": ("images/{c}/{n}.jpg", "segmentations/{c}/{n}.png", mask),
    "masks in one folder": ("{c}/{n}.png", "Masks/{n}.png", mask),
    "masks in one folder like a class": ("{c}/{n}.png", "mask/{n}.png", mask),
    "masks with names of their own": ("{c}/{n}.png", "ground_truth/x{n}.png", mask),
    "masks beside a part": ("test/{c}/{n}.png", "ground_truth/{c}/{n}_mask.png", mask),
    "masks as in VisA": ("Data/Images/{c}/{n}.jpg", "Data/Masks/{c}/{n}.png", mask),
    "masks with a compound word": ("{c}/{n}_image.png", "{c}/{n}_binarymask.png", mask),
    "masks of crops": ("{c}/{c}_{n}_crop.png", "{c}/{c}_{n}_maskcrop.png", mask),
    "masks beside a class inside itself": ("{c}/{c}/{n}.png", "{c}/{c} GT/{n}.png", mask),
    "thumbnails with a prefix": ("{c}/{n}.png", "{c}/thumbs/t{n}.png", again),
    "thumbnails beside": ("{c}/{n}.png", "{c}/{n}_thumb.png", again),
    "thumbnails inside": ("{c}/{n}.png", "{c}/thumbnails/{n}.png", again),
    "thumbnails in one folder": ("{c}/{n}.png", "thumbs/{n}.png", again),
    "augmented copies": ("{c}/{n}.png", "{c}/{n}_flipped.png", other),
    "a tree inside itself": ("cells/{c}/{n}.png", "cells/cells/{c}/{n}.png", png),
    "a tree inside itself by another name": ("{c}/{n}.png", "backup/{c}/{n}.png", png),
    "parts inside themselves": ("x/train/{c}/{n}.png", "x/x/train/{c}/{n}.png", png),
    "each class inside itself": ("{c}/{n}.png", "{c}/{c}/{n}.png", png),
    "everything": ("{c}/{n}.png", "all/{n}.png", png),
    "everything renamed": ("{c}/{n}.png", "All Images/{c}_{n}.png", png),
    "everything by any name": ("{c}/{n}.png", "dump/{n}.png", png),
    "unlabelled": ("{c}/{n}.png", "unlabeled/x{n}.png", other),
    "test images": ("{c}/{n}.png", "test_images/x{n}.png", other),
    "a numbered part": ("{c}/{n}.png", "val2017/x{n}.png", other),
    "unsorted": ("{c}/{n}.png", "To Sort/x{n}.png", other),
    "unlabelled with folders": ("{c}/{n}.png", "_unlabelled_images/day{n}/x.png", other),
    "unlabelled beside labelled": ("labelled/{c}/{n}.png", "unlabelled/x{n}.png", other),
    "unlabelled in a part": ("train/{c}/{n}.png", "train/unsup/x{n}.png", other),
    "to be predicted": ("seg_train/seg_train/{c}/{n}.png", "seg_pred/seg_pred/x{n}.png", other),
}


@pytest.mark.parametrize("kind", EXTRAS)
def test_files_that_are_no_examples_are_left_out_with_a_note(tmp_path, kind):
    examples, extras, content = EXTRAS[kind]
    found = read(write_tree(tmp_path, each(examples) | each(extras, content)))
    assert labels(found) == each(examples, CLASS_OF.get)
    assert {left.name for left in found.left_out} == set(each(extras))
    assert "--keep-all" in "".join(found.notes)


# The same, where only the pixels or only a name suggest that the files are no examples.
SUSPECTS = {
    "masks with any ending": ("{c}/cell{n}.png", "{c}/cell{n}-d.png", mask),
    "masks in another format": ("{c}/{n}.jpg", "{c}/{n}.png", mask),
    "masks in a tree of any name": ("images/{c}/{n}.png", "roi/{c}/{n}.png", mask),
    "masks in each class under any name": ("{c}/images/{n}.png", "{c}/lungs/{n}.png", mask),
    "masks named for who drew them": ("{c}/images/{n}_training.png", "{c}/1st_manual/{n}_manual1.png", mask),
    "masks with only the number in common": ("{c}/{n}_scan.png", "{c}/{n}_expert.png", mask),
    "photos named as masks": ("{c}/{n}.png", "{c}/{n}_mask.png", other),
    "photos named as labels": ("{c}/{n}.png", "{c}/{n}_label.png", other),
    "overlays in a folder for each class": ("{c}/{n}.png", "{c}_masks/{n}.png", again),
    "photos in a folder of labels": ("{c}/images/{n}.png", "{c}/labels/{n}.png", other),
    "other pictures in a folder of thumbnails": ("{c}/{n}.png", "thumbs/{n}.png", other),
    "everything in another format": ("{c}/{n}.png", "all/{n}.bmp", again),
    "everything saved anew": ("{c}/{n}.png", "combined/{n}.png", again),
    "small copies beside": ("{c}/{n}.png", "{c}/{n}_small.png", again),
    "copies named by their size": ("{c}/{n}.png", "{c}/{n}-15{n}x150.png", again),
    "a grey rendering": ("color/{c}/{n}.png", "grayscale/{c}/{n}.png", again),
    "a rendering of any name": ("original/{c}/{n}.png", "v2/{c}/{n}.png", again),
    "a rendering inside each class": ("{c}/original/{n}.png", "{c}/resized/{n}.png", again),
    "two sizes": ("224/{c}/{n}.png", "448/{c}/{n}.png", again),
    "two equal trees": ("pets/{c}/{n}.png", "pets - Copy/{c}/{n}.png", png),
    "two tints": ("gray/{c}/{n}.png", "sepia/{c}/{n}.png", again),
    "cut-out copies": ("raw/{c}/{n}_rgb.png", "segmented/{c}/{n}_rgb_final_masked.png", other),
    "depth maps beside": ("{c}/{n}_rgb.png", "{c}/{n}_depth.png", other),
    "a tree of depth maps": ("rgb/{c}/{n}.png", "depth/{c}/{n}.png", other),
    "an augmented tree": ("original/{c}/{n}.png", "augmented/{c}/{n}.png", other),
    "an augmented tree with other names": ("raw/{c}/{n}_rgb.png", "augmented/{c}/aug_{n}_77.png", other),
    "an augmented tree with joined names": ("original/{c}/{n}.png", "augmented/{c}/aug{n}.png", other),
    "turned copies in each class": ("{c}/original/{n}.png", "{c}/rotated/{n}.png", other),
    "an augmented tree beside the classes": ("{c}/{n}.png", "augmented/{c}/{n}.png", other),
    "a tree saved anew beside the classes": ("{c}/{n}.png", "backup/{c}/{n}.png", again),
    "a tree saved anew inside itself": ("cells/{c}/{n}.png", "cells/cells/{c}/{n}.png", again),
    "small copies inside each class": ("{c}/{n}.png", "{c}/small/{n}.png", again),
    "two altered forms": ("{c}/cropped/{n}.png", "{c}/scaled/{n}.png", other),
}


def way_out(folder, **options):
    """Return the patterns that the refusal of a folder tells the user to exclude."""
    with pytest.raises(InputError, match=r"may be .* If they are, use --exclude .* --keep-all") as refusal:
        read(folder, **options)
    typed = re.findall(r"--exclude (.*?)\. (?:Files|--keep-all)", str(refusal.value))
    return tuple(shlex.split(" ".join(typed)))


@pytest.mark.parametrize("kind", SUSPECTS)
def test_files_that_may_be_no_examples_are_a_choice_that_works_both_ways(tmp_path, kind):
    examples, suspects, content = SUSPECTS[kind]
    files = each(examples) | each(suspects, content)
    write_tree(tmp_path, files)
    assert labels(read(tmp_path, exclude=way_out(tmp_path))) == each(examples, CLASS_OF.get)
    assert set(labels(read(tmp_path, keep_all=True))) == set(files)


def test_one_refusal_names_every_rendering(tmp_path):
    examples = "color/{c}/{n}.png"
    others = each("grayscale/{c}/{n}.png", again) | each("segmented/{c}/{n}_final_masked.png", other)
    assert way_out(write_tree(tmp_path, each(examples) | others)) == ("grayscale", "segmented")


def test_a_table_settles_the_choice_by_naming_its_images(tmp_path):
    table = "id,label\n" + "".join(f"x{n},{label}\n" for n, label in CLASS_OF.items())
    write_tree(tmp_path, each("x{n}.jpg") | each("x{n}.png", mask) | {"labels.csv": table})
    assert labels(read(tmp_path)) == each("x{n}.jpg", CLASS_OF.get)


def test_images_without_labels_are_listed_with_a_note_but_not_stored_unasked(lab, tmp_path):
    folder = write_tree(tmp_path / "p", each("{n}.png") | each("{n}-d.png", mask))
    assert list_images(folder).paths == [folder / name for name in each("{n}.png")]
    assert "such as 0-d.png" in read(folder, layout=Layout.UNLABELLED).notes[0]
    with pytest.raises(InputError, match=r"use --exclude '\*-d.png'"):
        lab.data.add(folder, "p")
    assert lab.data.add(folder, "p", exclude="*-d.png").dataset.info.n_images == 9


@pytest.mark.parametrize(
    ("folder", "white"), [("annotations/trimaps", 3), ("annotations/seg", 255), ("maps", 2)]
)
def test_masks_of_drawings_are_no_examples_when_the_names_hold_the_labels(tmp_path, folder, white):
    examples, options = (
        each("images/{c}_{n}.png", lambda n: sketch(str(n), 4)),
        {"label_pattern": r"^(.+)_\d+$"},
    )
    write_tree(tmp_path, examples | each(folder + "/{c}_{n}.png", lambda n: mask(n, white=white)))
    exclude = way_out(tmp_path, **options) if folder == "maps" else ()
    assert set(labels(read(tmp_path, exclude=exclude, **options))) == set(examples)


def test_simpler_drawings_of_another_class_are_no_masks(tmp_path):
    strokes = {"dot": 1, "tree": 13}
    files = {f"{c}_{n}.png": sketch(f"{c}{n}", lines) for c, lines in strokes.items() for n in range(5)}
    assert sizes(read(write_tree(tmp_path, files), label_pattern=r"^(.+)_\d+$")) == dict.fromkeys(strokes, 5)


def test_keep_all_takes_them(tmp_path):
    files = each("{c}/{n}.png") | each("{c}/{n}_mask.png", mask) | each("unsorted/{n}.png", other)
    assert sizes(read(write_tree(tmp_path, files), keep_all=True)) == {"cat": 8, "dog": 10, "unsorted": 9}


def test_masks_are_told_from_images_of_ten_bits(tmp_path):
    examples = each("{c}/{n}.png", ten_bits)
    assert way_out(write_tree(tmp_path, examples | each("{c}/{n}-d.png", mask))) == ("*-d.png",)


def test_an_image_that_only_the_inner_tree_has_keeps_its_class(tmp_path):
    files = each("x/{c}/{n}.png") | each("x/x/{c}/{n}.png") | {"x/x/cat/new.png": None}
    assert sizes(read(write_tree(tmp_path, files))) == {"cat": 5, "dog": 5}


def test_other_pictures_in_a_folder_named_all_are_kept_with_a_note(tmp_path):
    files = each("{c}/{n}.png") | each("all/{n}.png", other)
    found = read(write_tree(tmp_path, files))
    assert labels(found) == {name: name.rpartition("/")[0] for name in files}
    assert "use --exclude" in "".join(found.notes)


def test_a_tree_of_silhouettes_with_names_of_their_own_holds_no_masks(tmp_path):
    files = each("photo/{c}/photo_{n}.png") | each("shadow/{c}/shadow_{n}.png", mask)
    assert set(labels(read(write_tree(tmp_path, files)))) == set(files)


def test_many_classes_may_each_have_a_folder_of_masks(tmp_path):
    examples = {f"{c}/{n}.png": None for c in "abcdefghijkl" for n in range(2)}
    masks = {name.replace("/", " GT/"): mask(n) for n, name in enumerate(examples)}
    found = read(write_tree(tmp_path, examples | masks))
    assert set(labels(found)) == set(examples) and len(found.notes) == 1


@pytest.mark.parametrize(
    "classes",
    [
        "mask no_mask",
        "with_mask without_mask mask_incorrect",
        "masks helmets gloves",
        "ALL AML CLL",
        "full empty mixed",
        "label no_label",
        "good crooked_label no_label",
        "tagged untagged",
        "pred prey",
        "test control blank",
        "acid base salt",
        "novel comic atlas",
        "thumbs_up thumbs_down thumb",
        "gt gti rs",
        "masks train car",
        "labels cards plates",
        "preview camera slide",
        "truth lie",
        "matte glossy",
        "color grayscale",
        "original cropped rotated",
        "day1 day2 day3",
        "unknown other known",
        "photo/cat photo/dog sketch/cat sketch/dog",
        "animals/cat animals/dog clothes/mask clothes/hat",
    ],
)
@pytest.mark.parametrize("name", ["{n}.png", "{c}_{n}.png"])
def test_classes_that_only_sound_like_them_are_read_whole(tmp_path, classes, name):
    files = {f"{c}/{name.format(n=n, c=c.replace('/', '-'))}": c for c in classes.split() for n in range(5)}
    assert labels(read(write_tree(tmp_path, list(files)))) == files


def test_parts_that_sound_like_masks_are_read_whole(tmp_path):
    files = each("seg_train/{c}/{n}.png") | each("seg_test/{c}/{n}.png", other)
    files = {name.replace("dog", "edges"): content for name, content in files.items()}
    assert set(labels(read(write_tree(tmp_path, files)))) == set(files)


def test_a_class_named_like_a_part_doesnt_hide_a_rendering(tmp_path):
    files = each("color/{c}/{n}.png") | each("grayscale/{c}/{n}.png", again)
    write_tree(tmp_path, {name.replace("dog", "train"): content for name, content in files.items()})
    assert way_out(tmp_path) == ("grayscale",)


def test_classes_of_black_and_white_images_are_no_masks_of_each_other(tmp_path):
    files = {f"{c}/{n}.png": mask(n + 5 * k) for k, c in enumerate(["overlay", "plate"]) for n in range(5)}
    assert sizes(read(write_tree(tmp_path, files))) == {"overlay": 5, "plate": 5}


def test_masks_beside_a_folder_of_black_and_white_images_are_left_out(tmp_path):
    examples = each("{c}/images/{n}.png", mask)
    files = examples | each("{c}/masks/{n}.png", lambda n: mask(n + 9))
    assert set(labels(read(write_tree(tmp_path, files)))) == set(examples)


def test_a_class_of_simple_drawings_named_mask_is_a_class(tmp_path):
    strokes = {"mask": 2, "tree": 9, "house": 9}
    files = {f"{c}/{n}.png": sketch(f"{c}{n}", lines) for c, lines in strokes.items() for n in range(5)}
    assert sizes(read(write_tree(tmp_path, files))) == dict.fromkeys(strokes, 5)


@pytest.mark.parametrize("ending", ["back", "2"])
def test_a_second_photo_of_a_thing_is_an_example(tmp_path, ending):
    files = each("{c}/{n}.png") | each(f"{{c}}/{{n}}_{ending}.png", other)
    assert sizes(read(write_tree(tmp_path, files))) == {"cat": 8, "dog": 10}


def test_the_same_scenes_may_be_the_classes(tmp_path):
    files = each("sharp/{n}.png") | each("blurred/{n}.png", again)
    assert sizes(read(write_tree(tmp_path, files))) == {"sharp": 9, "blurred": 9}


@pytest.mark.parametrize("name", ["all", "unknown", "testing", "misc"])
def test_a_class_that_may_be_none_is_kept_with_a_note(tmp_path, name):
    found = read(write_tree(tmp_path, each("{c}/{n}.png") | each(name + "/x{n}.png", other)))
    assert sizes(found)[name] == 9
    assert found.notes == [f"The folder {name} is taken as a class. If it isn't one, use --exclude."]


FILES = ["train/cat/1.png", "train/cat/2.JPG", "train/dog/1.png", "train/dog/[a].png", "old/cat/3.png"]


@pytest.mark.parametrize(
    ("include", "exclude", "kept"),
    [
        ([], ["old"], [0, 1, 2, 3]),
        ([], ["old/"], [0, 1, 2, 3]),
        ([], ["./old/**"], [0, 1, 2, 3]),
        ([], ["photos/old"], [0, 1, 2, 3]),
        ([], ["*/old/*"], [0, 1, 2, 3]),
        ([], ["*.jpg"], [0, 2, 3, 4]),
        ([], ["[a].png"], [0, 1, 2, 4]),
        ([], ["train\\cat\\1.png"], [1, 2, 3, 4]),
        (["train"], ["2.*"], [0, 2, 3]),
        (["**/*.png"], [], [0, 2, 3, 4]),
        (["train/**/1.png", "old"], [], [0, 2, 4]),
    ],
)
def test_include_and_exclude_choose_the_images(tmp_path, include, exclude, kept):
    found = read(write_tree(tmp_path / "photos", FILES), include=tuple(include), exclude=tuple(exclude))
    assert set(labels(found)) == {FILES[n] for n in kept}
    assert {left.name for left in found.left_out} == set(FILES) - set(labels(found))


def test_a_pattern_that_matches_nothing_or_everything_is_named(tmp_path):
    write_tree(tmp_path, FILES)
    assert "--exclude 'olt' matches nothing" in read(tmp_path, exclude=("olt",)).notes[0]
    with pytest.raises(InputError, match="--include 'olt' matches no image"):
        read(tmp_path, include=("olt",))
    with pytest.raises(InputError, match="--exclude leaves no image"):
        read(tmp_path, exclude=("*",))


def test_include_can_ask_for_the_masks_themselves(tmp_path):
    masks = each("{c}/{n}_mask.png", mask)
    assert set(labels(read(write_tree(tmp_path, each("{c}/{n}.png") | masks), include=("*_mask*",)))) == set(
        masks
    )


def test_a_folder_is_listed_without_its_masks_and_whatever_its_tables_say(tmp_path):
    examples = each("unsorted/{n}.png")
    files = examples | each("masks/{n}.png", mask) | {"old/1.png": None, "labels.csv": b"\xff"}
    listed = list_images(write_tree(tmp_path, files), ReadOptions(exclude=("old",)))
    assert listed.paths == [tmp_path / name for name in examples]
    assert len(listed.left_out) == 10
    assert "9 files such as masks/0.png" in listed.notes[0]


@pytest.mark.parametrize("packed", [False, True])
def test_class_folders_without_an_image_are_named(tmp_path, packed):
    files = each("{c}/{n}.png") | {"fox/notes.txt": "none yet"}
    if packed:
        path = write_tree(tmp_path, {"a.zip": zipped(files | {"owl/": ""})}) / "a.zip"
    else:
        (path := write_tree(tmp_path, files)).joinpath("owl").mkdir()
    assert read(path).notes == ["There is no image, and so no class, in 2 folders: fox, owl."]


def test_an_archive_of_folders_nested_1100_deep_is_refused(tmp_path):
    files = ["cat/1.png", "dog/" + "d/" * 1100 + "1.png"]
    for name, content in {"deep.zip": zipped(files), "deep.tgz": tarred(files)}.items():
        with pytest.raises(InputError, match=r"dog/d/d are nested over 250 deep, the limit. Move"):
            read(write_tree(tmp_path, {name: content}) / name)


@pytest.mark.skipif(os.name == "nt", reason="such a path is too long to be made")
def test_folders_nested_1100_deep_are_refused(tmp_path):
    folders = [write_tree(tmp_path, ["cat/1.png", "dog/1.png"]) / "dog"]
    try:
        for _ in range(1100):
            (folders[-1] / "d").mkdir()
            folders.append(folders[-1] / "d")
        with pytest.raises(InputError, match=r"dog/d/d are nested over 250 deep, the limit. Move"):
            read(tmp_path)
    finally:
        for folder in reversed(folders[1:]):  # rmtree can't
            folder.rmdir()
