"""Programs rely on each line of surface.txt, so lines are added to it and never removed or changed."""

import dataclasses
import inspect
import re
from functools import cached_property
from pathlib import Path

from PIL import Image
from pydantic import BaseModel

import fsl_tui
from docs.reference_pages import helps
from fsl_tui.classify.evaluation import Evaluation
from fsl_tui.storage.dataset_store import Added, DatasetStore, Listing
from fsl_tui.storage.parts import PartStore
from fsl_tui.study.advice.ranking import Advice, Ranked, RankedNetwork
from fsl_tui.study.exchange.bundles.store import StudyStore
from fsl_tui.study.exchange.episodes.episode_set import EpisodeSet
from fsl_tui.study.exchange.episodes.storing import Scored
from fsl_tui.study.jobs.plan import Plan, Receipt
from fsl_tui.study.lab import Status
from tests.helpers import TINY_FLAGS, records, rows
from tests.released.conftest import RELEASES

LISTED = Path(__file__).with_name("surface.txt")
RETURNED = (
    Evaluation,
    EpisodeSet,
    Scored,
    DatasetStore,
    Added,
    Listing,
    Plan,
    Receipt,
    Status,
    Advice,
    Ranked,
    RankedNetwork,
)
RENAMED = {DatasetStore: "Shelf"}  # programs reach it as `lab.data`, never by its name


def commands():
    for command, text in helps():
        yield f"command {command}"
        for flags, choices in re.findall(
            r"^  (-[-\w]+(?:(?:,| /) -[-\w]+)?)(?: [<\[]((?:[-a-z\d]+\|)+[-\w]+))?", text, re.M
        ):
            for flag in re.findall(r"-[-\w]+", flags):
                words = (choice for choice in choices.split("|") if not choice.isupper())
                yield from (f"command {command} {flag} {choice}".strip() for choice in words)


def keys(cli, picture):
    for command, *options in (
        ["data list"],
        ["data list --paper"],
        ["data show", "a"],
        ["enqueue --dry-run", "--target", "a", "--source", "b", *TINY_FLAGS],
        ["status"],
        ["study list"],
        ["study show", "--unnamed"],
        ["parts"],
        ["results"],
        ["heatmap"],
        ["claims"],
        ["recommend", "--target", "a", "--method", "probe", "--pretrain-episodes", 1],
        ["predict", RELEASES[0] / "tiny.model", picture],
    ):
        first = records(cli(*command.split(), *options, "--format", "json"))[0]
        yield from (f"key {command}: {key}" for key in first)


def views(lab):
    columns = "SELECT m.name, p.name FROM sqlite_master m, pragma_table_info(m.name) p WHERE m.type = 'view'"
    return (f"view {view}.{column}" for view, column in rows(lab, columns))


def parameters(name, function):
    """A line each, with its place if it can be given by place, so that one can be added at the end."""
    yield f"python {name}"
    own = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, p in enumerate(own):
        kind = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**", p.KEYWORD_ONLY: ""}.get(p.kind, f"{place}: ")
        default = f"={p.default}" if isinstance(p.default, str | int | None) else "=…"
        yield f"python {name}({kind}{p.name}{default * (p.default is not p.empty)})"


def members(thing):
    """With those that it has from other classes of ours. A cached property is the instance's attribute."""
    ours = [vars(base) for base in thing.__mro__ if base.__module__.startswith("fsl_tui")]
    return {name for own in ours for name in own if not isinstance(own[name], cached_property)}


def python():
    for member in (PartStore.listing, PartStore.allow):
        yield from parameters(f"Lab.parts.{member.__name__}", member)
    for member in ("names", "add", "remove", "export", "import_bundle"):
        yield from parameters(f"Lab.studies.{member}", getattr(StudyStore, member))
    for thing in (*(getattr(fsl_tui, name) for name in fsl_tui.__all__), *RETURNED):
        name = RENAMED.get(thing, thing.__name__)
        if not inspect.isclass(thing):
            yield from parameters(name, thing)
        elif issubclass(thing, Exception):
            yield f"python {name} is a {thing.__base__.__name__}"
        elif issubclass(thing, BaseModel):
            yield from (f"python {name}({field}=…)" for field in thing.model_fields)
        else:
            yield from parameters(name, thing) if thing not in RETURNED else ()
            fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
            yield from (f"python {name}.{field.name}" for field in fields)
            for member in (member for member in members(thing) if not member.startswith(("_", "set_"))):
                if inspect.isroutine(found := getattr(thing, member)):
                    yield from parameters(f"{name}.{member}", found)
                else:
                    yield f"python {name}.{member}"


PYTHON = set(python())  # before a fixture stands in for Lab.wait


def test_the_public_surface_is_all_there_and_all_listed(old, cli, inline, tmp_path):
    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    now = {*commands(), *keys(cli, tmp_path / "a.png"), *views(old), *PYTHON}
    listed = set(LISTED.read_text(encoding="utf-8").splitlines())
    with_choices = {line.rpartition(" ")[0] for line in now if re.match(r"command .* -\S+ \w", line)}
    gone = listed - now - with_choices  # an option may gain choices
    assert not gone, "Released, and now gone:\n" + "\n".join(sorted(gone))
    assert not now - listed, "New. Add to surface.txt:\n" + "\n".join(sorted(now - listed))
