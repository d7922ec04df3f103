"""The manual's commands, Python and SQL run as they are written, at a tiny budget."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import fsl_tui
from docs import build, reference_pages
from fsl_tui import Lab, Study
from fsl_tui.core.specs.jobs import ProfileSpec
from fsl_tui.core.specs.presets import PRESETS, PUBLISHED_PRESETS, Budget, Preset
from fsl_tui.core.specs.tuning import Tuning
from tests.helpers import arrays, rows, write_folders, write_pack
from tests.invented import invent

ROOT = Path(__file__).parents[1]
WRITTEN = {page.name: page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
PAGES = WRITTEN | {f"reference/{page.name}": page for page in sorted((ROOT / "docs/reference").glob("*.md"))}
FIVE = ["cifar_fs", "egyptian", "greek", "omniglot", "organamnist"]  # the fewest that calibrate takes
ON_THE_PACKS = ("cluster.md", "measurements.md", "replication.md", "selection.md")

# Options that are added to a command, by how it begins. The later of two wins.
SMALLER = {
    "enqueue --study data/studies/paper.toml": "--target greek --source omniglot --dry-run",
    "enqueue --study": "--target greek --source omniglot --seeds 1 --adapt-episodes 1 --pretrain-episodes 2",
    "enqueue --name paper": "--seeds 3",  # as the real preset has
    "calibrate": "--strategy supervised --target-images 5 --draws 3 --no-dino",
    # These need a server, so only their options are checked here. Their own tests start one.
    "data get": "--help",
    "worker --dask": "--help",
}


def text(name):
    return PAGES[name].read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", text(name), re.S)


def commands(name):
    for line in "".join(blocks(name, "sh")).splitlines():
        loop = re.fullmatch(r"for name in (.*); do (.*); done", line)
        for each in [loop[2].replace("$name", name) for name in loop[1].split()] if loop else [line]:
            yield shlex.split(each, comments=True)


@pytest.fixture
def desk(tmp_path, monkeypatch, inline):
    """A folder with the files that the manual names."""
    for preset in Preset:
        for presets in (PRESETS, PUBLISHED_PRESETS):
            monkeypatch.setitem(presets, preset, Budget(2, 3, 1, 3, seeds=1))
    brief = {"adaptation": {"steps": 3}, "autoencoder_steps": 2}
    monkeypatch.setattr(
        "fsl_tui.study.advice.measuring.ProfileSpec", lambda **fields: ProfileSpec(**fields, **brief)
    )
    monkeypatch.setattr("fsl_tui.study.advice.measuring.EPISODES", 1)
    monkeypatch.setattr(
        "fsl_tui.study.advice.measuring.REPOSITORIES", {}
    )  # whatever this machine has downloaded
    monkeypatch.setenv("FSL_TUI_HOME", str(tmp_path / ".local/share/fsl-tui"))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "data/studies", "data/studies")
    write_folders(Path("examples"), arrays(seed=20, classes=3), 2)
    write_folders(Path("photos"), arrays(seed=21, classes=10), 6)
    for folder in ("packs", "new"):
        Path(folder).mkdir()
    for number, image in enumerate(arrays(seed=22)["images"][:4]):
        Image.fromarray(image).save(f"new/{['cat', 'dog'][number % 2]}_{number}.png")
        Image.fromarray(image).save(["a.png", "b.png", "more.jpg", "c.png"][number])
    shutil.make_archive("photos", "zip", "new")
    for seed, name in enumerate([*FIVE, "calligraphy", "homus", "miniimagenet"]):
        write_pack(f"packs/{name}.npz", seed=seed, classes=10, per_class=12, noise=30 + 10 * seed)
    return tmp_path


@pytest.mark.slow
def test_the_tutorial_goes_from_its_sample_images_to_an_onnx_file(desk, cli, capsys, monkeypatch):
    pytest.importorskip("onnxscript")
    truth = {}

    def file_by_class(names, folder, put=shutil.copy):
        for name in names:
            Path(folder, truth[name]).mkdir(parents=True, exist_ok=True)
            put(name, Path(folder, truth[name]))

    for program, *words in commands("tutorial.md"):
        if program == "mv":
            shutil.move(*words)
            key = pd.read_csv("sample/episodes.csv", dtype=str)
            truth = dict(zip(key.image.str.replace("images/", "unsorted/"), key.label, strict=True))
            assert len(truth) == 60 and len(set(truth.values())) == 3
            continue
        if program == "python":
            monkeypatch.setattr("sys.argv", [words[0], *(file.as_posix() for file in Path().glob(words[1]))])
            runpy.run_path(words[0], run_name="__main__")
            continue
        quicker = ["--no-dino"] * (words[0] in ("suggest", "fit") and "--model" not in words)
        result = cli(*(words[:-2] if ">" in words else words), *quicker)
        assert result.exit_code == 0, (words, result.output, result.exception)
        if ">" in words:
            Path(words[-1]).write_text(result.stdout, encoding="utf-8")
        # What the reader does by hand:
        if words[-1] == "labels.csv":
            labelled = pd.read_csv("labels.csv")
            labelled.assign(label=labelled.path.map(truth)).to_csv("labels.csv", index=False)
        elif words[0] == "fit":
            file_by_class(sorted(set(truth) - set(labelled.path))[:12], "test", shutil.move)
        elif words[0] == "suggest":
            file_by_class(re.findall(r"unsorted/\S+", result.stdout), "more")
        elif words[:2] == ["model", "update"]:
            assert "3 classes, from 21 images" in result.stdout
    answers = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert len(answers) == 48 and sum(own["label"] == truth[own["path"]] for own in answers) > 40
    sorted_images = Path("sorted").glob("[0-9]/*.png")
    placed = [file.parent.name == truth[f"unsorted/{file.name}"] for file in sorted_images]
    assert len(placed) > 15 and sum(placed) > 0.9 * len(placed) and Path("test.html").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PAGES if blocks(name, "sh") and name != "tutorial.md"])
def test_a_pages_commands_run(name, desk, cli, request):
    if "dinov2-small" in "".join(blocks(name, "sh")):
        request.getfixturevalue("dino")
    with Lab() as lab:
        for pack in FIVE * (name in ON_THE_PACKS):
            lab.data.add(f"packs/{pack}.npz", pack)
        if name == "replication.md":
            lab.enqueue(Study(all_targets=True, all_sources=True))
        if name == "report.md":
            invent(lab, Study(targets="digits", sources="glyphs"))
    for file, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", text(name), re.S):
        Path(file).write_text(code, encoding="utf-8")
    for program, *words in commands(name):
        if program == "make":
            subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)
        elif program == "python":
            runpy.run_path(*words)
        elif words:  # without any, it is the dashboard, which tests/tui drives
            assert program == "fsl-tui"
            more = next((more for start, more in SMALLER.items() if " ".join(words).startswith(start)), "")
            result = cli(*words, *more.split())
            assert result.exit_code == 0, (words, result.output, result.exception)
    if name == "first-study.md":
        assert len(list(commands(name))) <= 6 and Path("report/report.html").exists()
        assert re.search(
            r"\nProtoNet \+ score & .*\\textbf|\\textbf.*\nProtoNet \+ score & ",
            Path("table.tex").read_text(),
            re.S,
        )
        assert re.search(r"\nall & .* to .* & (0\.|1\.|\\textless)", Path("test.tex").read_text())
    if name == "own-adaptation.md":
        table = Path("table.tex").read_text()
        assert all(re.search(rf"\n.*{row}.* & .*\d\.\d", table) for row in ("Ours", "Linear probe", "fit"))
        with Lab() as lab:
            (adapted,) = rows(lab, "SELECT seconds FROM results WHERE ida_recipe LIKE 'NormTuning-%' LIMIT 1")
            assert adapted and {job.state for job in lab.status().jobs} == {"done"}
    if name == "own-method.md":
        learners = Path("report/tables/table-learners.csv").read_text(encoding="utf-8")
        assert re.search(r"proto/score-\w{8}@Net-\w{8}", learners)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "code",
    blocks("reference/python.md", "python") + blocks("outside.md", "python")[1:],
    ids=lambda code: code.splitlines()[0],
)
def test_the_python_examples_run(code, desk, capsys):
    exec(code, {})
    assert capsys.readouterr().out


def test_the_cookbooks_queries_find_rows(finished, cli):
    cli("enqueue", "--target", "a", "--source", "b", "--way", 3, "--way", 20)  # for an infeasible job
    queries = blocks("store.md", "sql") + blocks("reference/sql.md", "sql")
    assert queries and [query for query in queries if not rows(finished, query)] == []


@pytest.mark.slow
def test_the_example_study_file_is_one(cli, tmp_path):
    (example,) = blocks("studies.md", "toml")
    (tmp_path / "study.toml").write_text(example, encoding="utf-8")
    assert "[[study]] 2 adds" in cli("enqueue", "--study", tmp_path / "study.toml", "--dry-run").stderr


@pytest.mark.parametrize("name", PAGES)
def test_a_pages_links_lead_to_files_and_headings(name):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text(name)):
        file = PAGES[name].parent / (path or PAGES[name].name)
        assert file.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], path


def test_the_pages_have_commands_and_examples_to_run():
    """Pytest skips a test whose list of cases is empty."""
    assert blocks("reference/python.md", "python") and list(commands("README.md"))


def test_each_equation_is_named_by_a_function():
    """Equation 4 is a bound, which nothing computes."""
    named = {number for numbers, _, _ in reference_pages.equations() for number in numbers}
    assert named == set(range(1, 17)) - {4}


@pytest.mark.parametrize("name", build.PAGES)
def test_a_generated_page_is_current(name):
    """Else run `make docs`. The layout of the help depends on typer's release, so it isn't compared."""

    def compared(page):
        return re.findall(r"^## .*|^  --[\w-]+", page, re.M) if name == "commands.md" else page

    assert compared(text(f"reference/{name}")) == compared(build.page(name))


def test_the_reference_is_all_generated_and_has_every_public_name():
    assert {name for name in PAGES if name not in WRITTEN} == {f"reference/{name}" for name in build.PAGES}
    assert [name for name in fsl_tui.__all__ if f"\n## {name}\n" not in text("reference/python.md")] == []


def test_the_reference_explains_every_view_and_setting():
    views = re.findall(r"^\| (`\w+`) \|", text("reference/sql.md"), re.M)
    assert views and [view for view in views if f"\n- {view}: " not in text("reference/sql.md")] == []
    assert [key for key in Tuning.model_fields if f"`{key}`" not in text("reference/parts.md")] == []


def test_every_page_can_be_reached_from_the_readme():
    linked = re.findall(r"\]\(docs/([^)#]*)", text("README.md"))
    assert set(PAGES) - set(linked) == {"README.md"}


def test_the_manual_without_the_generated_reference_is_under_15000_words():
    """As `wc -w README.md docs/*.md` counts them, with code and the bars of tables."""
    assert sum(len(text(name).split()) for name in WRITTEN) < 15_000


def test_every_dependency_has_its_licence_listed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    lines = (
        project["dependencies"] + extras["dino"] + extras["published"] + extras["onnx"] + extras["cluster"]
    )
    names = [re.match(r"[\w-]+", line)[0] for line in lines]
    assert [name for name in names if f"`{name}`" not in text("credits.md")] == []
