"""The requests that a session sends to the process that holds the networks, and its replies."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from fsl_tui.core.datasets.items import Item


class NetworkChoice(StrEnum):
    USUAL = "usual"
    BEST = "best"
    NONE = "none"


class Mode(StrEnum):
    LABEL = "Label"
    REVIEW = "Review"
    CHECK = "Your labels"


@dataclass(frozen=True)
class Candidate:
    """An image to look at, with what the model makes of it."""

    number: int
    guess: str | None = None
    probability: float | None = None
    reason: str = ""


@dataclass(frozen=True)
class Begin:
    workspace: Path
    items: Sequence[Item]
    networks: NetworkChoice


@dataclass(frozen=True)
class Suggest:
    """Asks for the next images. It gets Suggested and then Estimated, unless a later request has come."""

    turn: int
    mode: Mode
    labels: Mapping[int, str]
    passed: Collection[int]
    count: int


@dataclass(frozen=True)
class Save:
    labels: Mapping[int, str]
    path: Path


@dataclass(frozen=True)
class Busy:
    step: str
    done: int = 0
    total: int | None = None


@dataclass(frozen=True)
class Embedded:
    done: int
    unreadable: Mapping[int, str]


@dataclass(frozen=True)
class Suggested:
    turn: int
    candidates: Sequence[Candidate]


@dataclass(frozen=True)
class Estimated:
    labels: int  # the number of labels behind it
    accuracy: tuple[float, float, float] | None = None  # the mean, and the ends of its interval
    doubled: float | None = None


@dataclass(frozen=True)
class Saved:
    path: Path
    lines: Sequence[str]


@dataclass(frozen=True)
class Noted:
    text: str


@dataclass(frozen=True)
class Failure:
    cause: str
    request: type  # after Begin has failed, nothing more comes


Request = Begin | Suggest | Save
Reply = Busy | Embedded | Suggested | Estimated | Saved | Noted | Failure
