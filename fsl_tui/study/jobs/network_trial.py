"""Refuse a study whose networks are random, depend on the batch or fail on one image, before it is queued.

They are tried in another process, since a user's code may hang or crash. Any other fault is left to the jobs,
which have logs. The jobs also repeat this check, with the trained weights.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel

from fsl_tui.core.errors import InputError, JobError, writing
from fsl_tui.core.networks import hub
from fsl_tui.core.networks.folder import CONFIG
from fsl_tui.core.networks.pinned import PINNED
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE, Spec
from fsl_tui.core.specs.jobs import Reading
from fsl_tui.core.specs.parts import Outside, PartKind, PartSettings
from fsl_tui.core.specs.published import EmbedPublishedSpec, PublishedNetwork
from fsl_tui.storage.files import Files
from fsl_tui.study.jobs.kinds import parse_job
from fsl_tui.study.jobs.plan import Plan
from fsl_tui.study.jobs.process import WORKER_ENVIRONMENT


class _Candidate(Spec):
    network: Outside | PublishedNetwork
    image_size: int
    settings: PartSettings | None = None  # of a backbone
    reading: Reading | None = None  # likewise
    trained: bool = True  # False where a job has yet to download the weights


class _Trial(BaseModel):
    candidates: list[_Candidate]
    weights: Path
    scratch: Path  # it has the parts' code, and gets the refusal

    @property
    def refusal(self) -> Path:
        return self.scratch / "refusal.txt"


def require_sound_networks(plan: Plan, files: Files, only_readings: bool = False) -> None:
    """Raise InputError for the first unsound network of the plan's new jobs. `files` has its weights.

    `only_readings` tries just the backbones that must allow `--set blocks` or `--set batchnorm`.
    """
    candidates = [found for found in dict.fromkeys(_candidates(plan)) if found.reading or not only_readings]
    if not candidates:
        return
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        trial = _Trial(candidates=candidates, weights=files.weights.absolute(), scratch=Path(scratch))
        with writing(scratch):
            for snapshot in plan.snapshots:
                snapshot.write(trial.scratch)
        _run_apart(trial)
        if trial.refusal.exists():
            raise InputError(trial.refusal.read_text(encoding="utf-8"))


def _candidates(plan: Plan) -> Iterator[_Candidate]:
    if not (plan.networks or any(own.manifest.kind is PartKind.BACKBONE for own in plan.snapshots)):
        return
    absent = {found.network.digest for found in plan.networks if found.bytes_to_download}
    for spec in (parse_job(planned.job.spec) for planned in plan.jobs if planned.fate == "new"):
        if isinstance(spec, EmbedPublishedSpec):
            network, size = spec.embedding.network, spec.embedding.image_size or DEFAULT_IMAGE_SIZE
            if network.repository not in PINNED:
                yield _Candidate(network=network, image_size=size, trained=network.digest not in absent)
        elif (own := getattr(spec, "network", None)) and isinstance(own.backbone, Outside):
            yield _Candidate(
                network=own.backbone,
                image_size=own.image_size,
                settings=own.backbone_settings,
                reading=getattr(spec, "reading", None),
            )


def _run_apart(trial: _Trial) -> None:
    subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=trial.model_dump_json().encode(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | WORKER_ENVIRONMENT,
        check=False,
    )


def _run(trial: _Trial) -> None:
    from fsl_tui.core.parts.contracts import set_apart

    for candidate in trial.candidates:
        with suppress(InputError, JobError), set_apart():
            if refusal := _refusal(candidate, trial):
                trial.refusal.write_text(refusal, encoding="utf-8")
                return


def _refusal(candidate: _Candidate, trial: _Trial) -> str | None:
    import torch
    from PIL import Image

    from fsl_tui.core.engine.reading import why_unreadable
    from fsl_tui.core.networks.libraries import fetch, load_encoder
    from fsl_tui.core.networks.plain import PlainBackbone
    from fsl_tui.core.networks.soundness import trial_images, why_unsound
    from fsl_tui.core.parts.loading import load

    network, size, cpu = candidate.network, candidate.image_size, torch.device("cpu")
    if isinstance(network, Outside):
        part = load(PartKind.BACKBONE, network, trial.scratch, candidate.settings)
        backbone = PlainBackbone(part, size)
        if reason := candidate.reading and why_unreadable(backbone, candidate.reading):
            return f"The backbone {network} can't be read in this way. {reason}"
        fault = backbone.why_unsound(cpu)
        return fault and str(part.fault(fault))
    if candidate.trained:
        folder = fetch(network, trial.weights)
    else:
        folder = hub.download(str(network.repository), CONFIG, network.revision).parent
    encode = load_encoder(network, folder, cpu, trial.scratch, size, candidate.trained)
    fault = why_unsound(encode, [Image.fromarray(own.numpy()) for own in (255 * trial_images(size)).byte()])
    return fault and f"The network {network.name} {fault}."


if __name__ == "__main__":
    from fsl_tui.core.parts.watching import watch_for_hangs

    with watch_for_hangs(lambda _: os._exit(1)):
        _run(_Trial.model_validate_json(sys.stdin.read()))
    os._exit(0)  # a part may have left threads
