"""surface.txt lists what the manual shows. Programs rely on it, so a line goes only with an upgrade step."""

import inspect
import re
from pathlib import Path

from PIL import Image

import fsl_tui
from docs.markdown import find
from docs.reference_pages import METHODS, helps
from fsl_tui.classify.evaluation_report import Evaluation
from fsl_tui.storage.db.dataset_store import Added, Listing
from fsl_tui.study.advice.measuring import RankedNetwork
from fsl_tui.study.advice.ranking import Advice, Ranked
from fsl_tui.study.exchange.submission import Scored
from fsl_tui.study.planning.plan import Plan, Receipt
from fsl_tui.study.queue_control import Status
from tests.helpers import TINY_FLAGS, records, rows
from tests.released.conftest import RELEASES

LISTED = Path(__file__).with_name("surface.txt")
# What the manual shows of the values that calls return. Programs never see the names of these classes.
RETURNED = {
    "Added": (Added, "dataset report"),
    "Advice": (Advice, "method ranking published candidates command"),
    "Listing": (Listing, "name"),
    "Plan": (Plan, "jobs seconds count"),
    "Ranked": (Ranked, "source score reasons"),
    "RankedNetwork": (RankedNetwork, "name probe"),
    "Receipt": (Receipt, "job_ids plan"),
    "Scored": (Scored, "run_id accuracy ci95"),
    "Status": (Status, "jobs"),
}
OWNERS = {
    "lab": "Lab",
    "lab.data": "Shelf",
    "lab.studies": "Lab.studies",
    "lab.parts": "Lab.parts",
    "episodes": "EpisodeSet",
    "model": "FewShotClassifier",
}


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


def python():
    for name in ("Lab", "FewShotClassifier", "Wishes", "recommend"):
        yield from parameters(name, getattr(fsl_tui, name))
    yield from parameters("Lab.close", fsl_tui.Lab.close)
    for error in (fsl_tui.InputError, fsl_tui.JobError):
        yield f"python {error.__name__} is a {error.__base__.__name__}"
    for name, model in {"Study": fsl_tui.Study, "Evaluation": Evaluation}.items():
        yield from (f"python {name}({field}=…)" for field in model.model_fields)
    for owner, (home, methods) in METHODS.items():
        for method in methods.split():
            yield from parameters(f"{OWNERS[owner]}.{method}", getattr(find(home), method))
    for name, (value, members) in RETURNED.items():
        present = {*dir(value), *inspect.get_annotations(value)}
        yield from (f"python {name}.{member}" for member in members.split() if member in present)


PYTHON = set(python())  # before a fixture stands in for Lab.wait


def test_the_public_surface_is_all_there_and_all_listed(old, cli, inline, tmp_path):
    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    now = {*commands(), *keys(cli, tmp_path / "a.png"), *views(old), *PYTHON}
    listed = set(LISTED.read_text(encoding="utf-8").splitlines())
    with_choices = {line.rpartition(" ")[0] for line in now if re.match(r"command .* -\S+ \w", line)}
    gone = listed - now - with_choices  # an option may gain choices
    assert not gone, "Released, and now gone:\n" + "\n".join(sorted(gone))
    assert not now - listed, "New. Add to surface.txt:\n" + "\n".join(sorted(now - listed))
