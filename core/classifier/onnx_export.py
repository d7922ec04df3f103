"""Export a model as one ONNX graph, from the squares of `Ensemble.prepare` to probabilities."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from io import StringIO

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import torch
from onnx_ir.passes import common as passes
from onnxscript import optimizer
from PIL import Image
from torch import Tensor, nn

from fsl_tui.core.classifier.features import FeatureSet
from fsl_tui.core.classifier.members import Ensemble, Member, MemberKind
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.devices import CPU_FLOAT32
from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.quantities import size

INPUT, OUTPUT, OPSET = "pixels", "probabilities", 20
MOST_BYTES = 2_100_000_000  # of weights. A protobuf message ends at 2 GiB
_TOLERANCE = 0.02  # of a probability's logarithm. Rounding gives a tenth of that
_TRIAL_DETAIL = (2, 7, 20, 90)  # the sides of the random images that are stretched to trial images


def exportable(model: Model) -> Model:
    """Return the model on the CPU and in float32, which every runtime has."""
    if model.format == 1:
        raise InputError(
            "A model of release 0.1.0 (format 1) can't be exported: its members resize an image in ways "
            "that one graph can't. Make it again with `fsl-tui fit`."
        )
    members = [replace(member, compute=CPU_FLOAT32) for member in model.members.members]
    return replace(model, members=Ensemble(members))


def as_graph(model: Model) -> onnx.ModelProto:
    """Return the graph of an `exportable` model, after checking that it gives the model's answers."""
    members, random = model.members.members, np.random.RandomState(0)
    images = [Image.fromarray(random.randint(0, 256, (side, side, 3), np.uint8)) for side in _TRIAL_DETAIL]
    squares = np.stack([model.members.prepare(image) for image in images])
    # This comes before tracing: members make their networks at their first call, and must keep real tensors.
    expected = np.stack(list(model.probabilities(images)))

    def probabilities(pixels: Tensor) -> Tensor:
        features = {
            FeatureSet(member.spec.name, layer): values.half().float()
            for member in members
            for layer, values in member(pixels).items()
        }
        return (model.estimate.sharpness * model.head.scores(features)).softmax(1)

    try:
        graph = _traced(probabilities, squares)
        actual = _run(graph, squares)
    except InputError:
        raise
    except Exception as error:  # torch and onnxruntime raise a dozen kinds
        raise _blame(members, squares, _cause(error)) from error
    if not np.abs(np.log(actual + 1e-30) - np.log(expected + 1e-30)).max() <= _TOLERANCE:
        gap = np.abs(actual - expected).max()
        raise _blame(members, squares, f"the graph's probabilities are up to {gap:.2g} from the model's")
    return graph


class _FromBytes(nn.Module):
    """Takes squares of bytes, as the graph does, and gives pixels from 0 to 1 to a function."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._function = function

    def forward(self, squares: Tensor) -> Tensor:
        return self._function(squares.permute(0, 3, 1, 2) / 255)


@torch.no_grad()
def _traced(function: Callable[[Tensor], Tensor], squares: np.ndarray) -> onnx.ModelProto:
    with _quietly():
        program = torch.export.export(
            _FromBytes(function).eval(),
            (torch.from_numpy(squares[:2]),),
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
        )
        exported = torch.onnx.export(
            program,
            input_names=[INPUT],
            output_names=[OUTPUT],
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
        assert exported
        _simplify(exported.model)
    graph = exported.model.graph
    tensors = (initializer.const_value for initializer in graph.initializers.values())
    if (weights := sum(tensor.nbytes for tensor in tensors if tensor is not None)) > MOST_BYTES:
        raise InputError(
            f"The model's weights take {size(weights)} in float32, and one ONNX file holds "
            f"{size(MOST_BYTES)}. Fit it with fewer or smaller published networks."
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
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.NameFixPass(),
        passes.ClearMetadataAndDocStringPass(),  # tracebacks, with this machine's paths
    )(model)


def _run(graph: onnx.ModelProto, squares: np.ndarray) -> np.ndarray:
    """Run the graph, in batches of other sizes than the traced one."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors are raised as well
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])
    return np.concatenate([session.run(None, {INPUT: part})[0] for part in (squares[:1], squares[1:])])


def _blame(members: Sequence[Member], squares: np.ndarray, cause: str) -> InputError | JobError:
    """Export alone each member that runs others' code, and blame the first to fail, or else `cause`."""
    for member in (member for member in members if member.spec.kind is MemberKind.LIBRARY):

        def features(pixels: Tensor, member: Member = member) -> Tensor:
            return torch.cat(list(member(pixels).values()), dim=1)

        try:
            with torch.no_grad():
                expected = _FromBytes(features)(torch.from_numpy(squares)).numpy()
            if np.allclose(_run(_traced(features, squares), squares), expected, atol=1e-3):
                continue
            cause = "its graph gives other features than it does"
        except Exception as error:  # as in as_graph
            cause = _cause(error)
        return InputError(
            f"The member {member.spec.name} can't be exported: {cause}. Fit the model without it."
        )
    return JobError(f"The ONNX file wasn't written: {cause}. Try other releases of torch and onnxruntime.")


def _cause(error: BaseException) -> str:
    """Return the first line of the innermost error, which says the most."""
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0][:300].rstrip(" .") or type(error).__name__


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
