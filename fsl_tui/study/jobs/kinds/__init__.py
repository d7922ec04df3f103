"""The kinds of job. To add one, subclass `JobKind`, and list it in `KINDS`."""

import json
from pathlib import Path
from typing import Any

from fsl_tui.core.datasets.dataset import FINGERPRINTS_FILE, IMAGES_FILE, INFO_FILE, LABELS_FILE
from fsl_tui.core.errors import JobError
from fsl_tui.core.specs.jobs import JobSpec
from fsl_tui.core.specs.parts import outside_parts
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs.kinds.base import JobKind
from fsl_tui.study.jobs.kinds.features import EmbedClassesJob, EmbedSampleJob, EvaluatePublishedJob
from fsl_tui.study.jobs.kinds.scoring import AdaptJob, EvaluateJob, OutsideJob
from fsl_tui.study.jobs.kinds.selection import DescribeByDinoJob, DescribeJob, ProfileJob
from fsl_tui.study.jobs.kinds.training import ClusterJob, PretrainJob

KINDS: list[type[JobKind[Any]]] = [
    PretrainJob,
    ClusterJob,
    EvaluateJob,
    AdaptJob,
    OutsideJob,
    EmbedClassesJob,
    EmbedSampleJob,
    EvaluatePublishedJob,
    ProfileJob,
    DescribeJob,
    DescribeByDinoJob,
]
_BY_NAME = {kind.spec_type.model_fields["kind"].default: kind for kind in KINDS}


def kind_named(name: str) -> type[JobKind[Any]]:
    if name not in _BY_NAME:
        raise JobError(f"This release of fsl-tui has no job of the kind {name!r}. Upgrade it.")
    return _BY_NAME[name]


def kind_of(spec: JobSpec) -> JobKind[Any]:
    return kind_named(spec.kind)(spec)


def parse_job(text: str) -> JobSpec:
    """Return the specification that this JSON describes."""
    fields = json.loads(text)
    return kind_named(fields["kind"]).spec_type.model_validate(fields)


def files_read(spec: JobSpec, files: Files) -> set[Path]:
    """Return every file of the workspace that a job may read."""
    kind, names = kind_of(spec), (INFO_FILE, IMAGES_FILE, LABELS_FILE, FINGERPRINTS_FILE)
    images = {files.dataset(content) / name for content in kind.datasets() for name in names}
    outputs = {path for needed in kind.needs() if (path := kind_of(needed).output(files))}
    code = {path for part in outside_parts(spec) for path in (files.parts / part.digest).rglob("*")}
    return images | outputs | {path for path in (*code, *kind.other_files(files)) if path.is_file()}
