"""The kinds of job: what each reads, needs and leaves. The planner uses this too, so it imports no torch.

A new kind also needs a function in running.py, and a cost in planning/estimate.py.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from fsl_tui.core.datasets.dataset import FINGERPRINTS_FILE, IMAGES_FILE, INFO_FILE, LABELS_FILE
from fsl_tui.core.datasets.larger import LARGER_FILE
from fsl_tui.core.errors import JobError
from fsl_tui.core.specs import jobs
from fsl_tui.core.specs.jobs import EmbedPublishedSpec, EvaluatePublishedSpec, JobSpec
from fsl_tui.core.specs.parts import outside_parts
from fsl_tui.core.specs.published import PublishedNetwork
from fsl_tui.storage.workspace import Files

SPECS: dict[str, type[JobSpec]] = {
    "cluster": jobs.ClusterSpec,
    "pretrain": jobs.PretrainSpec,
    "evaluate": jobs.EvaluateSpec,
    "adapt": jobs.AdaptSpec,
    "outside": jobs.OutsideSpec,
    "embed": jobs.EmbedSpec,
    "embed_published": EmbedPublishedSpec,
    "evaluate_published": EvaluatePublishedSpec,
    "evaluate_fit": jobs.EvaluateFitSpec,
    "profile": jobs.ProfileSpec,
    "describe": jobs.DescribeSpec,
    "describe_dino": jobs.DescribeDinoSpec,
    "race": jobs.RaceSpec,  # the supervisor steers it, and no worker runs it
}
# The kinds that leave a file which later jobs can't do without.
CHECKPOINT_KINDS, ARRAY_KINDS = ("pretrain", "profile"), ("cluster", "embed", "embed_published")


def parse_job(text: str) -> JobSpec:
    """Return the specification that this JSON describes."""
    fields = json.loads(text)
    if fields["kind"] not in SPECS:
        raise JobError(f"This release of fsl-tui has no job of the kind {fields['kind']!r}. Upgrade it.")
    return SPECS[fields["kind"]].model_validate(fields)


def needs(spec: JobSpec) -> Sequence[JobSpec]:
    """Return the jobs that must be done first. This job may read their files."""
    match spec:
        case jobs.PretrainSpec():
            return spec.clusterings or ()
        case jobs.AdaptSpec() if spec.head:
            return [*needs(spec.without_head), spec.without_head]
        case jobs.EvaluateSpec() | jobs.AdaptSpec() if spec.pretrain:
            return [spec.pretrain]
        case EvaluatePublishedSpec():
            return spec.embed_jobs
        case jobs.DescribeSpec():
            return [spec.profile, *(job for strategy in spec.strategies for job in needs(strategy))]
        case jobs.DescribeDinoSpec():
            return [spec.support, spec.source]
    return ()


def required_output(kind: str, key: str, files: Files) -> Path | None:
    """Return the file that a finished job must have left."""
    if kind in CHECKPOINT_KINDS:
        return files.checkpoint(key)
    return files.array(key) if kind in ARRAY_KINDS else None


def output(spec: JobSpec, files: Files) -> Path | None:
    """Return the file that a job may leave."""
    if isinstance(spec, jobs.AdaptSpec):
        return files.array(spec.without_head.key)
    return required_output(spec.kind, spec.key, files)


def files_read(spec: JobSpec, files: Files) -> set[Path]:
    """Return the files of the workspace that a job may read, if they exist."""
    names = (INFO_FILE, IMAGES_FILE, LABELS_FILE, FINGERPRINTS_FILE)
    paths = {files.dataset(content) / name for content in _datasets(spec) for name in names}
    paths |= {path for needed in needs(spec) if (path := output(needed, files))}
    paths |= {path for part in outside_parts(spec) for path in (files.parts / part.digest).rglob("*")}
    if network := published_network(spec):
        paths |= {files.weights / network.digest / file.name for file in network.files}
        paths |= {files.dataset(content) / LARGER_FILE for content in _datasets(spec)}
    return {path for path in paths if path.is_file()}


def published_network(spec: JobSpec) -> PublishedNetwork | None:
    """Return the published network that a job loads, if it loads one."""
    if isinstance(spec, jobs.PretrainSpec | jobs.EvaluateSpec | jobs.AdaptSpec):
        return spec.network.published
    return spec.embedding.network if isinstance(spec, EmbedPublishedSpec | jobs.EvaluateFitSpec) else None


def _datasets(spec: JobSpec) -> Sequence[str]:
    match spec:
        case jobs.ClusterSpec():
            return [spec.source]
        case jobs.PretrainSpec():
            return spec.sources
        case jobs.EvaluateSpec() | jobs.AdaptSpec() | EvaluatePublishedSpec() | jobs.EvaluateFitSpec():
            return [spec.episodes.target]
        case jobs.EmbedSpec():
            return [spec.images.content]
        case EmbedPublishedSpec():
            return [spec.embedding.dataset]
        case jobs.ProfileSpec():
            return [spec.support]
        case jobs.DescribeSpec():
            return [spec.source.content, spec.profile.support]
    return ()
