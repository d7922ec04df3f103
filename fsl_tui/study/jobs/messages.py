"""What a supervisor and its workers say to each other: one JSON object a line."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from fsl_tui.core.specs.outcomes import Outcome


class Task(BaseModel):
    spec: str
    device: str
    root: str  # the folder with the datasets and checkpoints
    awaited: bool = False  # whether another job needs this one
    confined: bool = False  # whether the worker sees no GPU but `device`, and so knows it as cuda:0


class Ready(BaseModel):
    event: Literal["ready"] = "ready"
    devices: list[str]  # those that it sees and can use
    troubles: list[str] = []  # with the GPUs that it sees and can't use


class Advanced(BaseModel):
    event: Literal["advanced"] = "advanced"
    fraction: float


class Saved(BaseModel):
    event: Literal["saved"] = "saved"


class Logged(BaseModel):
    event: Literal["logged"] = "logged"
    message: str


class Finished(BaseModel):
    event: Literal["finished"] = "finished"
    outcome: Outcome


class Failed(BaseModel):
    event: Literal["failed"] = "failed"
    cause: str
    lost: str | None = None  # the key of a finished job whose file is missing or unreadable
    fatal: bool = False  # the worker can take no other job


class Died(BaseModel):
    """Said of a worker, not by it."""

    event: Literal["died"] = "died"
    cause: str
    crashed: bool = False  # in native code, and not by being killed


Event = Ready | Advanced | Saved | Logged | Finished | Failed | Died
EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])
