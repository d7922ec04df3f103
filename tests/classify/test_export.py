import json
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import tifffile
import torch
from imagecodecs import avif_encode, png_encode
from PIL import Image

from fsl_tui import FewShotClassifier
from fsl_tui.classify.export import ONNX_FILE, example_program, export_onnx, exportable
from fsl_tui.core.datasets.items import find_scale
from fsl_tui.core.errors import JobError
from fsl_tui.core.images.imagefile import open_image
from fsl_tui.core.images.scale import ScaleOptions
from fsl_tui.storage.files import check_output
from tests.helpers import arrays, refusal, write_folders
from tests.pictures import DISPLAY_P3, drawing

LABELS = ["../x", '"""\nimport os', "猫"]
PACK = arrays(seed=5, classes=3, per_class=6, noise=90, colour=True)
EXAMPLES = np.arange(18) % 6 < 3
RANDOM = np.random.RandomState(0)
BYTES, DEEP = RANDOM.randint(0, 256, (20, 30, 5), np.uint8), RANDOM.randint(300, 4000, (20, 30, 5), np.uint16)
BRANCHING = """
from torch import nn

class Net(nn.Conv2d):
    image_size = 32

    def __init__(self):
        super().__init__(3, 6, 4, stride=4)

    def forward(self, pixels):
        return super().forward(pixels if pixels.min() > -1 else 1 - pixels)
"""


def fitted(**options):
    labels = np.array(LABELS)[PACK["labels"]]
    return FewShotClassifier(**{"dino": False} | options).fit(PACK["images"][EXAMPLES], labels[EXAMPLES])


def answers(file, model, images):
    pixels = np.stack([model.members.prepare(image) for image in images])
    return onnxruntime.InferenceSession(file).run(None, {"pixels": pixels})[0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Red is channel")
def test_the_printed_program_answers_as_predict_does_without_torch(cli, project):
    classifier, file = fitted(channels="3,2,1"), project / "it's 猫.onnx"
    classifier.save("m")
    result = cli("model", "export", "m", "--onnx", file)
    assert result.exit_code == 0, result.output
    paths = sorted(write_folders(project / "new", PACK, 6).glob("*/*"))
    barred = "import sys; sys.modules.update(torch=None, fsl_tui=None, onnx=None)\n"
    printed = subprocess.check_output([sys.executable, "-c", barred + result.stdout, *paths])
    rows = [json.loads(line) for line in printed.splitlines()]
    assert [row["label"] for row in rows] == classifier.predict(paths).tolist()
    assert {row["label"] for row in rows} == set(LABELS)
    expected = classifier.predict_proba(paths)
    assert [row["probability"] for row in rows] == pytest.approx(expected.max(1), abs=2e-3)
    images = [open_image(path, classifier.model_.scale) for path in paths]
    assert answers(file, classifier.model_, images) == pytest.approx(expected, abs=2e-3)

    metadata = onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["labels"]) == classifier.classes_.tolist()
    assert metadata["example"] == result.stdout.replace(ascii(str(file)), ascii(file.name))
    assert not any(str(folder).encode() in file.read_bytes() for folder in (project, Path(sys.prefix)))
    check_output(file, ONNX_FILE)  # so an earlier export is replaced


@pytest.mark.slow
def test_dino_is_in_the_graph(dino, tmp_path):
    classifier, images = fitted(dino=True, size=56), list(map(Image.fromarray, PACK["images"][~EXAMPLES]))
    export_onnx(classifier.model_, tmp_path / "m.onnx")
    expected = np.stack(list(exportable(classifier.model_).probabilities(images)))
    assert classifier.weights_["DINOv2"] > 0
    assert answers(tmp_path / "m.onnx", classifier.model_, images) == pytest.approx(expected, abs=2e-3)


def test_a_graph_with_other_answers_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr("fsl_tui.classify.export._traced", lambda *_: None)
    monkeypatch.setattr("fsl_tui.classify.export._run", lambda *_: np.full((4, 3), 1 / 3))
    with pytest.raises(JobError, match="wasn't written"):
        export_onnx(fitted().model_, tmp_path / "m.onnx")
    assert not list(tmp_path.glob("*onnx*"))


@pytest.mark.slow
def test_a_member_that_cannot_be_traced_is_named(cli, project):
    Path("mine.py").write_text(BRANCHING)
    torch.save(torch.nn.Conv2d(3, 6, 4, stride=4).state_dict(), "weights.pt")
    fitted(published=["mine.py:Net=weights.pt"]).save("m")
    said = refusal(cli("model", "export", "m", "--onnx", "m.onnx", "--backbone", "mine.py:Net"))
    assert "The member Net-" in said and "Fit the model without it" in said and not Path("m.onnx").exists()


def test_what_cannot_be_done_is_refused(cli, project, monkeypatch):
    old = Path(__file__).parents[1] / "released" / "0.1.0" / "tiny.model"
    assert "need a new `fit`" in refusal(cli("model", "export", old, "--onnx", "m.onnx"))
    for content in (old.read_bytes(), b"notes"):
        Path("mine").write_bytes(content)
        assert "is left alone" in refusal(cli("model", "export", old, "--onnx", "mine"))
        assert Path("mine").read_bytes() == content
    assert "folder" in refusal(cli("model", "export", old, "--onnx", project))
    monkeypatch.setattr("fsl_tui.core.extras.find_spec", lambda _: None)
    assert "[onnx]" in refusal(cli("model", "export", old, "--onnx", "m.onnx"))


@pytest.fixture
def program(tmp_path, monkeypatch):
    """The example's functions, for a model with this scale."""

    def load(scale):
        metadata = SimpleNamespace(custom_metadata_map={"labels": "[]", "scale": scale.model_dump_json()})
        session = SimpleNamespace(get_modelmeta=lambda: metadata)
        monkeypatch.setattr(onnxruntime, "InferenceSession", lambda _: session)
        monkeypatch.setattr(sys, "argv", ["example.py"])
        (tmp_path / "example.py").write_text(example_program("m.onnx", 8, scale))
        return SimpleNamespace(**runpy.run_path(str(tmp_path / "example.py")))

    return load


def saved(values, mode=None, **options):
    image = Image.fromarray(values)
    return lambda path: (image.convert(mode) if mode else image).save(path, **options)


def tiff(values, **options):
    return lambda path: tifffile.imwrite(path, values, **options)


def on_its_side():
    (exif := Image.Exif())[0x0112] = 6
    return exif


@pytest.mark.parametrize(
    ("name", "write", "channels"),
    [
        ("turned.jpg", saved(BYTES[..., :3], exif=on_its_side()), None),
        ("inks.jpg", saved(BYTES[..., :3], "CMYK"), None),
        ("grey.png", saved(BYTES[..., 0]), None),
        ("clear.png", saved(BYTES[..., :4]), None),
        ("clear_grey.png", saved(BYTES[..., :2]), None),
        ("palette.gif", saved(BYTES[..., :3], "P", transparency=3), None),
        ("wide.jpg", saved(BYTES[..., :3], icc_profile=DISPLAY_P3, exif=on_its_side()), None),
        ("wide.avif", lambda path: path.write_bytes(avif_encode(BYTES[..., :3].copy(), primaries=12)), None),
        ("white.png", drawing(BYTES[..., 0]).save, None),
        ("wide.png", saved(BYTES[..., :3], icc_profile=DISPLAY_P3), "3,2,1"),
        ("turned.tif", saved(BYTES[..., 0], exif=on_its_side()), None),
        ("green.png", saved(BYTES[..., :3]), "2"),
        ("two.png", saved(BYTES[..., :3]), "3,1"),
        ("deep.png", saved(DEEP[..., 0]), None),
        ("deep.tif", tiff(DEEP[..., 0], byteorder=">"), None),
        ("signed.tif", tiff(DEEP[..., 0].astype(np.int16) - 1000), None),
        ("gaps.tif", tiff(np.where(DEEP[..., 0] > 500, DEEP[..., 0] / 7, np.nan).astype(np.float32)), None),
    ],
)
def test_the_example_sees_the_pixels_that_predict_sees(program, tmp_path, name, write, channels):
    write(path := tmp_path / name)
    scale, _ = find_scale([path], ScaleOptions.of(channels))
    with path.open("rb") as file:
        gaps = np.array(program(scale).picture(file), int) - open_image(path, scale).convert("RGB")
    assert abs(gaps).max() <= (name == "signed.tif")  # Pillow widens it, and so a half is rounded otherwise


@pytest.mark.parametrize("viewed", [True, False], ids=["new model", "old model"])
@pytest.mark.parametrize(
    "examples", [[BYTES[..., 0]], [BYTES[..., 0], DEEP[..., 0]]], ids=["8 bits", "mixed"]
)
def test_the_example_converts_a_profile_if_its_model_does(program, tmp_path, examples, viewed):
    saved(BYTES[..., :3], icc_profile=DISPLAY_P3)(path := tmp_path / "wide.png")
    scale = find_scale(examples)[0].model_copy(update={"viewed": viewed})
    with path.open("rb") as file:
        pixels = np.asarray(program(scale).picture(file))
    assert np.array_equal(pixels, open_image(path, scale))
    assert np.array_equal(pixels, BYTES[..., :3]) != viewed


@pytest.mark.parametrize(
    ("name", "write", "channels", "values"),
    [
        ("colour.png", lambda path: path.write_bytes(png_encode(DEEP[..., :3].copy())), None, DEEP[..., :3]),
        ("colour.tif", tiff(DEEP[..., :3], photometric="rgb"), None, DEEP[..., :3]),
        ("pages.tif", tiff(DEEP.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"}), None, DEEP),
        ("bands.tif", tiff(DEEP, photometric="minisblack", planarconfig="contig"), "4,3,2", DEEP),
        ("bytes.tif", tiff(BYTES, photometric="rgb", extrasamples=[0, 0]), "5,1", BYTES),
        ("signed.tif", tiff(BYTES[..., 0].view(np.int8)), None, BYTES[..., :1].view(np.int8)),
        ("negative.tif", tiff(DEEP[..., 0], photometric="miniswhite"), None, None),
        ("marked.tif", tiff(DEEP[..., 0], extratags=[(42113, "s", 0, "3999")]), None, None),
    ],
)
def test_it_refuses_files_that_pillow_misreads_and_takes_their_arrays(
    program, tmp_path, name, write, channels, values
):
    write(path := tmp_path / name)
    scale, _ = find_scale([path], ScaleOptions.of(channels))
    with path.open("rb") as file, pytest.raises((SystemExit, Image.UnidentifiedImageError), match=name):
        program(scale).picture(file)
    if values is not None:
        assert np.array_equal(program(scale).from_values(values), open_image(path, scale).convert("RGB"))


@pytest.mark.parametrize("values", [BYTES[..., 0], DEEP[..., 0].astype(np.float32)])
def test_it_refuses_values_of_another_kind_than_the_examples(program, tmp_path, values):
    saved(DEEP[..., 0])(path := tmp_path / "deep.png")
    with path.open("rb") as file, pytest.raises(SystemExit, match="unlike the model's examples"):
        program(find_scale([values])[0]).picture(file)
