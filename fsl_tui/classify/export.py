"""Write a model as an ONNX file, with its labels and a program that uses it."""

import inspect
import json
from importlib.metadata import version
from pathlib import Path

from fsl_tui.core.classifier.model import Model
from fsl_tui.core.errors import InputError
from fsl_tui.core.extras import why_no_onnx
from fsl_tui.core.images import appearance
from fsl_tui.core.images.scale import PixelScale
from fsl_tui.storage.files import OutputKind, check_output, output

_PRODUCER = "fsl-tui"


def check_destination(path: Path) -> None:
    """Refuse now what `export_onnx` would refuse after its long work."""
    if reason := why_no_onnx():
        raise InputError(reason)
    check_output(path, _ONNX_FILE)


def export_onnx(model: Model, path: Path) -> str:
    """Write the file, and return the example program."""
    check_destination(path)
    from fsl_tui.core.classifier.onnx_export import as_graph, exportable  # needs the extra

    graph = as_graph(exportable(model))
    side = graph.graph.input[0].type.tensor_type.shape.dim[1].dim_value
    graph.producer_name, graph.producer_version = _PRODUCER, version("fsl-tui")
    graph.metadata_props.add(key="labels", value=json.dumps(list(model.classes)))
    graph.metadata_props.add(key="scale", value=model.scale.model_dump_json())
    graph.metadata_props.add(key="example", value=example_program(path.name, side, model.scale))
    with output(path, _ONNX_FILE) as partial:
        partial.write_bytes(graph.SerializeToString())
    return example_program(str(path), side, model.scale)


def _is_exported(path: Path) -> bool:
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
        return False
    try:
        return bool(onnx.load_model_from_string(path.read_bytes()).producer_name == _PRODUCER)
    except DecodeError:
        return False


_ONNX_FILE = OutputKind("an ONNX file that fsl-tui wrote", _is_exported)


def example_program(file: str, side: int, scale: PixelScale) -> str:
    """Return a program that reads each image as `predict` does, or refuses it.

    The program is ASCII. It reads the labels from the ONNX file, so that they can never be taken for code.
    """
    corrections = inspect.getsource(appearance).split('"""', 2)[2]  # without its docstring
    upright = corrections + _UPRIGHT_AS_VIEWED if scale.viewed else _UPRIGHT
    read = _READ_SCALED if scale.windows or scale.channels else _READ_ORDINARY
    return _PROGRAM_START.format(file=file) + upright + read + _PROGRAM_END.format(side=side)


_PROGRAM_START = """\
# Labels the images that you name. It needs: pip install onnxruntime numpy pillow
# AVIF and PNG files that give their colours as codes, and not as a profile, also need imagecodecs.
import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession({file!a})
metadata = session.get_modelmeta().custom_metadata_map
labels = json.loads(metadata["labels"])
"""

_UPRIGHT_AS_VIEWED = """

def upright(image):
    profile = profile_of(image)
    return as_viewed(ImageOps.exif_transpose(image), profile)
"""
_UPRIGHT = "upright = ImageOps.exif_transpose\n"

_READ_ORDINARY = """

def picture(file):
    image = Image.open(file)
    if image.mode[0] in "IF":
        sys.exit(f"{file.name} has more than 8 bits, unlike the model's examples.")
    image = upright(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
"""

_READ_SCALED = '''

scale = json.loads(metadata["scale"])
channels = [number - 1 for number in scale["channels"]]
ranges = {"8-bit": [[0, 255]]} | {window["values"]: window["ranges"] for window in scale["windows"]}


def from_values(values):
    """values: (height, width, channels), as measured. Call this if Pillow can't read your files."""
    dtype, count = values.dtype, values.shape[2]
    kind = "8-bit" if dtype == np.uint8 else "floating-point" if dtype.kind == "f" else "integer"
    if kind not in ranges or count not in ([scale["channel_count"] or count] if channels else [1, 3]):
        sys.exit(f"An image has {count} channels of {kind} values, unlike the model's examples.")
    values = (values[..., channels] if channels else values).astype(np.result_type(values, np.float32))
    black, white = np.transpose(ranges[kind])
    values = (values - black.astype(values.dtype)) * (255 / (white - black)).astype(values.dtype)
    values = np.rint(np.nan_to_num(values.clip(0, 255)))
    if values.shape[2] < 3:  # grey, or red and green
        values = np.dstack([values] * 3 if values.shape[2] == 1 else [values, 0 * values[..., 0]])
    thirds = [third.mean(2) for third in np.array_split(values, 3, axis=2)]
    return Image.fromarray(np.rint(np.dstack(thirds)).astype(np.uint8))


def picture(file):
    image = Image.open(file)
    # A TIFF's tags are 258: bits, 262: what is white, 277: channels, 339: type, 42113: missing data.
    tags = getattr(image, "tag_v2", {})
    plain = ";16" not in str(image.tile) and max(tags.get(258, [8])) == 8 and max(tags.get(339, [1])) == 1
    whole = image.mode[0] in "IF" or (image.mode in ("L", "RGB") and plain)
    odd = tags.get(262) == 0 or tags.get(277, 1) > len(image.getbands()) or 42113 in tags
    if odd or not whole or image.has_transparency_data or (channels and getattr(image, "is_animated", False)):
        sys.exit(f"Pillow doesn't read {file.name} as fsl-tui does. Give its array to from_values.")
    measured = channels or image.mode[0] in "IF" or ranges["8-bit"] != [[0, 255]]
    return from_values(np.atleast_3d(ImageOps.exif_transpose(image) if measured else upright(image)))
'''

_PROGRAM_END = """

for path in sys.argv[1:]:
    try:
        with open(path, "rb") as file:
            pixels = np.asarray(picture(file).resize(({side}, {side}), Image.Resampling.BICUBIC))
    except OSError as error:
        print(f"Can't read {{path}}: {{error}}", file=sys.stderr)
        continue
    (probabilities,) = session.run(None, {{"pixels": np.stack([pixels])}})[0]  # or stack many
    best = probabilities.argmax()
    print(json.dumps({{"path": path, "label": labels[best], "probability": float(probabilities[best])}}))
"""
