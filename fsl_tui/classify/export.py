"""Write a model as one ONNX graph, from the squares of `Ensemble.prepare` to probabilities.

Importing this module needs the `onnx` extra.
"""

import inspect
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from importlib.metadata import version
from io import StringIO
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import torch
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx_ir.passes import common as passes
from onnxscript import optimizer
from PIL import Image
from torch import Tensor, nn

from fsl_tui.core.classifier.features import FeatureSet
from fsl_tui.core.classifier.members import Ensemble, MemberKind
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.devices import CPU_FLOAT32
from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.images import appearance
from fsl_tui.core.images.scale import PixelScale
from fsl_tui.core.quantities import size
from fsl_tui.storage.files import OutputKind, check_output, output

_PRODUCER, _INPUT = "fsl-tui", "pixels"
_MOST_BYTES = 2_100_000_000  # of weights. A protobuf message ends at 2 GiB
_TOLERANCE = 0.02  # of a probability's logarithm. Rounding gives a tenth of that
_TRIAL_DETAIL = (2, 7, 20, 90)  # the sides of the random images that are stretched to trial images


def _is_exported(path: Path) -> bool:
    try:
        fits = path.stat().st_size <= onnx.checker.MAXIMUM_PROTOBUF
        return fits and bool(onnx.load_model_from_string(path.read_bytes()).producer_name == _PRODUCER)
    except DecodeError:
        return False


ONNX_FILE = OutputKind("an ONNX file that fsl-tui wrote", _is_exported)


def export_onnx(model: Model, path: Path) -> str:
    """Write the file, after checking that it gives the model's answers, and return a program that uses it."""
    check_output(path, ONNX_FILE)
    model, random = exportable(model), np.random.RandomState(0)
    images = [Image.fromarray(random.randint(0, 256, (side, side, 3), np.uint8)) for side in _TRIAL_DETAIL]
    squares = np.stack([model.members.prepare(image) for image in images])
    # This comes before tracing: members make their networks at their first call, and must keep real tensors.
    expected = np.stack(list(model.probabilities(images)))
    try:
        graph = _traced(model, squares)
        actual = _run(graph, squares)
        if not np.abs(np.log(actual + 1e-30) - np.log(expected + 1e-30)).max() <= _TOLERANCE:
            raise ValueError(f"its probabilities are up to {np.abs(actual - expected).max():.2g} off")
    except InputError:
        raise
    except Exception as error:  # torch and onnxruntime raise a dozen kinds
        raise _explained(error, model) from error

    graph.producer_name, graph.producer_version, side = _PRODUCER, version("fsl-tui"), squares.shape[1]
    graph.metadata_props.add(key="labels", value=json.dumps(list(model.classes)))
    graph.metadata_props.add(key="scale", value=model.scale.model_dump_json())
    graph.metadata_props.add(key="example", value=example_program(path.name, side, model.scale))
    with output(path, ONNX_FILE) as partial:
        partial.write_bytes(graph.SerializeToString())
    return example_program(str(path), side, model.scale)


def exportable(model: Model) -> Model:
    """Return the model on the CPU and in float32, which every runtime has."""
    model.require_examples()  # the members of format 1 resize an image in ways that one graph can't
    members = [replace(member, compute=CPU_FLOAT32) for member in model.members.members]
    return replace(model, members=Ensemble(members))


def _explained(error: BaseException, model: Model) -> InputError | JobError:
    """Return an error that quotes the innermost cause, and blames any members that run others' code."""
    while error.__cause__:
        error = error.__cause__
    cause = str(error).strip().partition("\n")[0][:300].rstrip(" .") or type(error).__name__
    failure = f"The ONNX file wasn't written: {cause}."
    specs = (member.spec for member in model.members.members)
    if suspects := " or ".join(spec.name for spec in specs if spec.kind is MemberKind.LIBRARY):
        return InputError(f"{failure} The member {suspects} is the likely cause. Fit the model without it.")
    return JobError(f"{failure} Try other releases of torch and onnxruntime.")


class _Graph(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model

    def forward(self, squares: Tensor) -> Tensor:
        model, pixels = self._model, squares.permute(0, 3, 1, 2) / 255
        features = {
            FeatureSet(member.spec.name, layer): values.half().float()
            for member in model.members.members
            for layer, values in member(pixels).items()
        }
        return (model.estimate.sharpness * model.head.scores(features)).softmax(1)


@torch.no_grad()
def _traced(model: Model, squares: np.ndarray) -> onnx.ModelProto:
    with _quietly():
        batch, any_length = torch.from_numpy(squares[:2]), {0: torch.export.Dim.DYNAMIC}
        exported = torch.onnx.export(
            torch.export.export(_Graph(model).eval(), (batch,), dynamic_shapes=(any_length,)),
            input_names=[_INPUT],
            output_names=["probabilities"],
            opset_version=20,
            optimize=False,
            verbose=False,
        )
        assert exported
        _simplify(exported.model)
    graph = exported.model.graph
    tensors = (initializer.const_value for initializer in graph.initializers.values())
    if (weights := sum(tensor.nbytes for tensor in tensors if tensor is not None)) > _MOST_BYTES:
        raise InputError(
            f"The model's weights take {size(weights)} in float32, and one ONNX file holds "
            f"{size(_MOST_BYTES)}. Fit it with fewer or smaller published networks."
        )
    for value in (*graph.inputs, *graph.outputs):
        assert value.shape is not None
        value.shape = ir.Shape(["images", *value.shape[1:]])
    proto = ir.to_proto(exported.model)
    del proto.graph.value_info[:]  # it names the batch by the tracer's symbols, and runtimes infer it
    return proto


def _simplify(model: ir.Model) -> None:
    """Simplify the graph. The exporter's optimiser also rewrites patterns, which runtimes do faster."""
    passes.InlinePass()(model)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateHashedInitializersPass(),  # also the weights that a trained member shares
        passes.CommonSubexpressionEliminationPass(),
        passes.NameFixPass(),
        passes.ClearMetadataAndDocStringPass(),  # tracebacks, with this machine's paths
    )(model)


def _run(graph: onnx.ModelProto, squares: np.ndarray) -> np.ndarray:
    """Run the graph, in batches of other sizes than the traced one."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors are raised as well
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])
    return np.concatenate([session.run(None, {_INPUT: part})[0] for part in (squares[:1], squares[1:])])


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporter, which warns about its internals and prints the whole graph when it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(before)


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
