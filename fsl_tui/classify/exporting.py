"""Write a model as an ONNX file, with its labels and a program that uses it."""

import json
from importlib.metadata import version
from pathlib import Path

from fsl_tui.classify.onnx_example import example
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.errors import InputError
from fsl_tui.core.extras import why_no_onnx
from fsl_tui.storage.files import OutputKind, check_output, output

_PRODUCER = "fsl-tui"


def check_destination(path: Path) -> None:
    """Refuse now what `export_onnx` would refuse after its long work."""
    if reason := why_no_onnx():
        raise InputError(reason)
    check_output(path, _ONNX_FILE)


def export_onnx(model: Model, path: Path) -> str:
    """Returns the example program."""
    check_destination(path)
    from fsl_tui.core.classifier.graph import as_graph, exportable  # needs the extra

    graph = as_graph(exportable(model))
    side = graph.graph.input[0].type.tensor_type.shape.dim[1].dim_value
    graph.producer_name, graph.producer_version = _PRODUCER, version("fsl-tui")
    graph.metadata_props.add(key="labels", value=json.dumps(list(model.classes)))
    graph.metadata_props.add(key="scale", value=model.scale.model_dump_json())
    graph.metadata_props.add(key="example", value=example(path.name, side, model.scale))
    with output(path, _ONNX_FILE) as partial:
        partial.write_bytes(graph.SerializeToString())
    return example(str(path), side, model.scale)


def _is_exported(path: Path) -> bool:
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
        return False
    try:
        found = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        return False
    return bool(found.producer_name == _PRODUCER)


_ONNX_FILE = OutputKind("an ONNX file that fsl-tui wrote", _is_exported)
