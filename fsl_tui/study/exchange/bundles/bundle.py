"""A bundle's format (docs/store.md): a ZIP file with a manifest, tables as JSON lines, and checkpoints."""

from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from fsl_tui.storage.db.tables import MODELS, OF_A_DATASET, OF_A_JOB, OF_A_RUN, TABLES
from fsl_tui.storage.workspace import Files

# Raise it when an older release would misread a bundle. New tables and columns are told by `store`.
FORMAT = 1
MANIFEST = "fsl-tui-study.json"

MAX_TABLE_BYTES = 4 * 10**9  # of all tables together, unpacked
MAX_CHECKPOINT_BYTES = 2 * 10**9
MAX_LINE_BYTES = 32 * 10**6  # a job's million accuracies take a third of it
MAX_ID = 10**8

# What the importing workspace works out from the rest, so that it can't disagree with it.
DERIVED = {"episodes", "filings"}
# The class names travel as `absent_datasets`, since the images don't.
LEFT_BEHIND = {"datasets"}
# In an order in which they can be inserted.
CARRIED = [
    *("settings", "jobs", "runs"),
    *(table.name for table in (*OF_A_JOB, *OF_A_RUN, *OF_A_DATASET) if table.name not in DERIVED),
]
# A job's place in its own workspace's queue, and what it gets in another. Attempt 0 marks it as not run here.
OF_THE_QUEUE = {"wanted_device": "auto", "position": 0, "attempt": 0, "deaths": 0}

_STRICT = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, val_json_bytes="base64")


class Version(BaseModel):
    """The part of the manifest that every later format keeps."""

    model_config = ConfigDict(strict=True)

    format: Annotated[int, Field(ge=1)]
    made_by: Annotated[str, Field(max_length=100)]  # the release of fsl-tui


class Manifest(Version):
    store: str  # the revision of the tables
    algorithm_version: int
    name: str
    datasets: dict[str, str]  # their hashes, by name
    files: dict[str, str]  # the SHA-256 of every other member


def table_member(table: str) -> str:
    return f"tables/{table}.jsonl"


def checkpoint_member(files: Files, key: str) -> str:
    return files.checkpoint(key).relative_to(files.root).as_posix()


def columns(table: str) -> list[str]:
    return [name for name in MODELS[table].model_fields if not (table == "jobs" and name in OF_THE_QUEUE)]


@cache
def row_type(table: str) -> type[BaseModel]:
    """A column that a later release has added takes its default."""
    fields: dict[str, Any] = {}
    for name in columns(table):
        field = MODELS[table].model_fields[name]
        required = field.is_required() or TABLES[table].c[name].primary_key
        limits = Field(ge=1, le=MAX_ID) if name == "id" else Field()
        fields[name] = (Annotated[field.annotation, limits], ... if required else field.default)
    return create_model(table, __config__=_STRICT, **fields)
