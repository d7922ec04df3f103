"""A run's pre-trained weights as a safetensors file, with the lines that load it without fsl-tui."""

from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.jobs import AdaptSpec, EvaluateSpec, PretrainSpec
from fsl_tui.storage import artifacts
from fsl_tui.storage.db.tables import State
from fsl_tui.storage.files import OutputKind, output
from fsl_tui.storage.reading import RunRecord
from fsl_tui.storage.workspace import Files
from fsl_tui.study.exchange.episodes.loading_lines import (
    RELATION_MODULE,
    has_plain_relation_module,
    plain_backbone,
)
from fsl_tui.study.jobs.kinds import parse_job

_ENCODER, METHOD = "encoder.", "fewshot_method."  # the second begins the names of a method's own tensors


@dataclass(frozen=True)
class Checkpoint:
    lines: str
    notes: list[str]


def export_checkpoint(record: RunRecord, files: Files, out: Path) -> Checkpoint:
    pretrain = _pretraining(record)
    if (arrays := artifacts.read(files.checkpoint(pretrain.key))) is None:
        raise InputError(_why_absent(record))
    network, run = pretrain.network, record.run
    plain = plain_backbone(network, files.parts)
    tensors = {
        plain.rename(name.removeprefix(_ENCODER)) if name.startswith(_ENCODER) else METHOD + name: array
        for name, array in arrays.items()
    }
    lines = [
        "from safetensors.torch import load_file",
        plain.lines,
        f"weights = load_file({str(out.absolute())!r})",
    ]
    if any(name.startswith(METHOD) for name in tensors):
        lines += [
            f"names = [name for name in weights if name.startswith({METHOD!r})]",
            f"method_weights = {{name.removeprefix({METHOD!r}): weights.pop(name) for name in names}}",
        ]
    size = network.image_size
    lines += [
        "backbone.load_state_dict(weights)",
        f"backbone.eval()  # it takes (N, 3, {size}, {size}): RGB in [0, 1], with no other normalisation",
        *[RELATION_MODULE] * has_plain_relation_module(network),
    ]
    facts = {
        "arch": run.arch,
        "source": str(run.source),
        "strategy": str(run.strategy),
        "seed": str(run.seed),
    }
    with output(out, OutputKind("a checkpoint that this command wrote", _is_exported)) as partial:
        partial.write_bytes(save(tensors, facts | {"format": "pt", "pretraining": pretrain.to_json()}))
    notes = ["These are the weights before IDA, which adapts them anew in each episode."] * run.ida
    return Checkpoint("\n".join(lines), notes)


def _is_exported(path: Path) -> bool:
    try:
        with safe_open(path, "numpy") as file:
            return "pretraining" in (file.metadata() or {})
    except SafetensorError:
        return False


def _pretraining(record: RunRecord) -> PretrainSpec:
    spec = parse_job(record.job.spec)
    if isinstance(spec, EvaluateSpec | AdaptSpec) and spec.pretrain:
        return spec.pretrain
    raise InputError(
        f"Run {record.run.id} ({record.run.regime}) wasn't pre-trained here, so it has no checkpoint. "
        "Choose a run that has a source in `fsl-tui results`."
    )


def _why_absent(record: RunRecord) -> str:
    if record.job.state != State.DONE:
        cause = f" {record.job.error}" if record.job.error else ""
        return f"Run {record.run.id} is {record.job.state}, and has no checkpoint.{cause}"
    if not record.job.attempt:
        return (
            f"Run {record.run.id} was imported without its checkpoint. Import a bundle that "
            "`fsl-tui study export --checkpoints` wrote."
        )
    return (
        f"The checkpoint of run {record.run.id} isn't in this workspace, or is damaged. "
        "`fsl-tui doctor --repair` trains it again."
    )
