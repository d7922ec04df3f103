"""The kinds of job, one a file. A file is named as its specification's `kind`, and names its class KIND.

Nothing else lists them. The planner loads these files too, so each imports torch only inside `run`.
"""

import json
import pkgutil
from functools import cache
from importlib import import_module
from typing import Any

from fsl_tui.core.errors import JobError
from fsl_tui.core.specs.jobs import JobSpec
from fsl_tui.study.jobs.kind import Kind


@cache
def kind_named(name: str) -> type[Kind[Any]]:
    if name not in {module.name for module in pkgutil.iter_modules(__path__)}:
        raise JobError(f"This release of fsl-tui has no job of the kind {name!r}. Upgrade it.")
    kind: type[Kind[Any]] = import_module(f"{__name__}.{name}").KIND
    return kind


def kind_of(spec: JobSpec) -> Kind[Any]:
    return kind_named(spec.kind)(spec)


def parse_job(text: str) -> JobSpec:
    fields = json.loads(text)
    spec: JobSpec = kind_named(fields["kind"]).spec_type.model_validate(fields)
    return spec
