"""Compare exported ONNX files with `predict`: their labels, or their speed.

    python -m venv bare && bare/bin/pip install onnxruntime numpy pillow
    python benchmarks/exported.py agreement bare/bin/python DOMAIN... [--queries 75] [--int8]
    python benchmarks/exported.py speed bare/bin/python DOMAIN [--queries 75] [--rounds 2]

A DOMAIN has a folder for each class. Five random images of each are the examples, and others the queries.
The ONNX file is run by its own example program, in the environment without torch. `--int8` adds two ways of
quantising DINOv2's matrices, which `export` doesn't offer.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import onnx
from draws import domain, drawn
from measuring import fsl_tui, timed
from onnx import helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

from fsl_tui import FewShotClassifier
from fsl_tui.classify.export import export_onnx, exportable
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.images.imagefile import open_image

SHOT, LEAST_QUANTISED = 5, 384
ONE_THREAD = """
import functools, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
onnxruntime.InferenceSession = functools.partial(onnxruntime.InferenceSession, sess_options=options)
"""


def fitted(folder: Path, most: int) -> tuple[FewShotClassifier, list[Path]]:
    """With the queries, which take the classes in turns."""
    _, files, labels, _ = domain(folder)
    order = drawn(labels, 0, way=labels.max() + 1)
    examples, queries = ([files[n] for n in part.T.ravel()] for part in np.split(order, [SHOT], axis=1))
    classifier = FewShotClassifier(dino=True).fit(examples, [file.parent.name for file in examples])
    return classifier, queries[:most]


def by_model(model: Model, files: list[Path]) -> list[tuple[str, float]]:
    rows = model.probabilities(map(open_image, files))
    return [(model.classes[row.argmax()], float(row.max())) for row in rows]


def by_program(python: str, program: str, files: list[Path]) -> list[tuple[str, float]]:
    lines = subprocess.check_output([python, "-I", "-c", ONE_THREAD + program, *files]).splitlines()
    return [(row["label"], row["probability"]) for row in map(json.loads, lines)]


def matrices(graph: onnx.GraphProto) -> Iterator[tuple[onnx.NodeProto, onnx.TensorProto]]:
    large = {t.name: t for t in graph.initializer if len(t.dims) == 2 and min(t.dims) >= LEAST_QUANTISED}
    return ((n, large[n.input[1]]) for n in graph.node if n.op_type == "MatMul" and n.input[1] in large)


def dynamic(model: onnx.ModelProto, file: Path) -> None:
    names = [node.name for node, _ in matrices(model.graph)]
    quantize_dynamic(model, file, ["MatMul"], per_channel=True, nodes_to_quantize=names)


def weights_only(model: onnx.ModelProto, file: Path) -> None:
    """A scale for each column. The products stay in float32."""
    for _, tensor in list(matrices(model.graph)):
        name, values = tensor.name, numpy_helper.to_array(tensor)
        scale = np.abs(values).max(0) / 127
        tensor.CopyFrom(numpy_helper.from_array(np.rint(values / scale).astype(np.int8), f"{name}8"))
        model.graph.initializer.append(numpy_helper.from_array(scale, f"{name}s"))
        model.graph.node.insert(0, helper.make_node("Mul", [f"{name}f", f"{name}s"], [name]))
        model.graph.node.insert(
            0, helper.make_node("Cast", [f"{name}8"], [f"{name}f"], to=onnx.TensorProto.FLOAT)
        )
    onnx.save(model, file)


def agreement(
    python: str, folders: list[Path], file: Path, most: int, variants: list[Callable[..., None]]
) -> None:
    totals, same, right = 0, Counter[str](), Counter[str]()
    for folder in folders:
        classifier, queries = fitted(folder, most)
        model, precision = classifier.model_, classifier.model_.members.members[0].compute.precision
        program, asked = export_onnx(model, file), f"predict ({precision})"
        answers = {asked: by_model(model, queries), "ONNX": by_program(python, program, queries)}
        pairs = [("ONNX", asked)]
        if precision != "float32":
            answers["predict (float32)"] = by_model(exportable(model), queries)
            pairs.append(("ONNX", "predict (float32)"))
        whole = file.read_bytes()
        for quantise in variants:
            quantise(onnx.load_model_from_string(whole), file)
            answers[name := f"int8, {quantise.__name__}"] = by_program(python, program, queries)
            pairs.append((name, asked))
        totals += len(queries)
        print(f"{folder.name}: {len(queries)} queries, DINOv2 weighs {classifier.weights_['DINOv2']:.2g}")
        for ours, theirs in pairs:
            both = list(zip(answers[ours], answers[theirs], strict=True))
            same[f"{ours} and {theirs}"] += (agreed := sum(a[0] == b[0] for a, b in both))
            gap = max(abs(a[1] - b[1]) for a, b in both)
            print(f"  {ours} and {theirs}: {agreed} the same, probabilities within {gap:.2g}", flush=True)
        for name, own in answers.items():
            right[name] += sum(label == q.parent.name for (label, _), q in zip(own, queries, strict=True))
    for title, counts in (("the same label", same), ("right", right)):
        for name, number in counts.items():
            print(f"{name}, {title}: {number} of {totals}, {number / totals:.2%}")


def speed(python: str, folder: Path, file: Path, most: int, repeats: int) -> None:
    """Whole commands, in turns, so that both meet the same machine. The best of each counts."""
    classifier, queries = fitted(folder, most)
    classifier.save(model := file.with_suffix(".model"))
    start, program = time.perf_counter(), export_onnx(classifier.model_, file)
    print(f"export: {time.perf_counter() - start:.0f} s, {file.stat().st_size / 1e6:.0f} MB")
    ways = {
        f"predict ({classifier.model_.members.members[0].compute.precision})": lambda f: fsl_tui(
            "predict", model, *f
        ),
        "ONNX": lambda files: timed([python, "-I", "-c", program, *map(str, files)]),
    }
    sets = queries[:1], list(islice(cycle(queries), 1 + most))
    rounds = [[[run(files) for files in sets] for run in ways.values()] for _ in range(repeats)]
    for name, own in zip(ways, zip(*rounds, strict=True), strict=True):
        one, many = (min(runs, key=lambda run: run.seconds) for runs in zip(*own, strict=True))
        each, busy = (1000 * gap / most for gap in (many.seconds - one.seconds, many.busy - one.busy))
        print(
            f"{name:20} one image {one.seconds:.2f} s, each further one {each:.0f} ms ({busy:.0f} busy), "
            f"{many.peak / 1e6:.0f} MB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["agreement", "speed"])
    parser.add_argument("python")
    parser.add_argument("domains", type=Path, nargs="+")
    parser.add_argument("--queries", type=int, default=75, help="of each domain")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--int8", action="store_true")
    given = parser.parse_args()
    if subprocess.run([given.python, "-I", "-c", "import torch"], capture_output=True).returncode == 0:
        sys.exit(f"{given.python} has torch.")
    domains = [folder for folder in given.domains if folder.is_dir()]
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "model.onnx")
        if given.task == "speed":
            speed(given.python, domains[0], file, given.queries, given.rounds)
        else:
            agreement(given.python, domains, file, given.queries, [dynamic, weights_only] * given.int8)


if __name__ == "__main__":
    main()
