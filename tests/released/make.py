"""Store a tiny workspace, a bundle, episodes and models as this version writes them, with what they give.

FSL_TUI_WORKERS=0 python -m tests.released.make [NAME]
"""

import hashlib
import json
import shutil
import sys
import tempfile
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from PIL import Image
from typer.testing import CliRunner

from fsl_tui import FewShotClassifier, Lab, Study, recommend
from fsl_tui.cli import app
from fsl_tui.core.datasets.larger import open_view, view_hash
from fsl_tui.core.specs.study_files import to_toml
from fsl_tui.study.advice import calibrations
from tests.helpers import TINY, arrays, drain, records, rows, write_pack
from tests.pictures import drawing, tagged

HERE = Path(__file__).parent
CLASSES = ["cat", "007", "猫", "new", "stranger"]


def _study(**fields):
    return Study(**TINY | {"targets": "a", "sources": "b", "shots": 3} | fields)


FINISHED = [
    _study(name="with ida", targets=["a", "large"], ida=True, ida_recipes=["paper", "augmented"]),
    _study(targets=["a", "large"], published="pixels"),
    _study(shots=[1, 3], heads=["ridge", "simpleshot", "tim"]),
]
# A later release may compute these differently, and then it gives them new keys.
DOUBTFUL = [
    _study(name="heads", shots=[1, 3], heads=["laplacianshot", "alpha-tim"]),
    _study(name="feat", archs="feat", shots=[1, 5]),
    _study(name="turned", targets="turned"),
]
QUEUED = [
    _study(targets="large", heads="laplacianshot"),
    _study(targets="turned", heads="ridge"),
    _study(archs="matching", strategies="uiaug"),
]


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result


def stored(lab):
    """All that the public views and the datasets hold."""

    def view(name):
        with lab.reader.query(f"SELECT * FROM {name}") as found:
            ordered = sorted(found.rows, key=repr)
            return {column: [row[place] for row in ordered] for place, column in enumerate(found.columns)}

    def dataset(name):
        data, report = lab.data.images(found := lab.data.get(name)), lab.data.report(found)
        digest = hashlib.sha256(data.images.tobytes() + data.labels.tobytes()).hexdigest()
        facts = [digest, list(data.info.class_names), found.provenance.domain, report.layout]
        folder = lab.files.dataset(data.info.content)
        if larger := view_hash(folder):
            with open_view(folder, larger) as picture:
                pixels = b"".join(picture(number).tobytes() for number in range(len(data.labels)))
            facts += [larger, hashlib.sha256(pixels).hexdigest()]
        return facts

    return {
        "views": {
            name: view(name) for (name,) in rows(lab, "SELECT name FROM sqlite_master WHERE type = 'view'")
        },
        "datasets": {item.name: dataset(item.name) for item in lab.data.listing() if not item.builtin},
        "factor": [list(c.factor.correlations) for c in calibrations.load(lab.files.calibrations)],
    }


def finish_queue(lab):
    """Run the queued jobs, and return the episodes' accuracies by the key of each job that scores a head."""
    before = rows(lab, "SELECT job_id FROM gains")
    drain(lab)
    query = "SELECT accuracy FROM episode_results WHERE run_id = ? ORDER BY episode"
    return {
        lab.queue.job(job_id).key: [accuracy for (accuracy,) in rows(lab, query, run_id)]
        for run_id, job_id in rows(lab, "SELECT run_id, job_id FROM gains WHERE arch LIKE 'proto%'")
        if (job_id,) not in before
    }


def score(lab, folder):
    """Score the stored answers to the exported episodes."""
    options = ("--predictions", folder / "answers.csv", "--as", "theirs", "--format", "json")
    return records(run("episodes", "score", folder, *options, "--workspace", lab.files.root))


def answers(path, images):
    """What a model says of itself and of the images in `test`."""
    model, test = FewShotClassifier.load(path), images / "test"
    verdicts = model.verdicts(test, explain=True).assign(
        path=lambda table: table.path.str[len(str(test)) + 1 :]
    )
    return {
        "inspect": records(run("model", "inspect", path, "--format", "json")),
        "probabilities": model.predict_proba(test).tolist(),
        "verdicts": verdicts.to_dict("list"),
        "evaluate": records(run("evaluate", path, test, "--format", "json")),
    }


def _save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def _images(folder):
    """Write the folders that the models and two datasets are made from."""
    pack = arrays(seed=7, classes=5, per_class=10, colour=True, noise=60)
    for number, (pixels, label) in enumerate(zip(pack["images"], pack["labels"], strict=True)):
        part = ["examples"] * 4 + ["more", "unlabelled", "unlabelled"] + ["test"] * 3
        part, image = part[number % 10], Image.fromarray(pixels)
        if label > 2 and part != "test":
            part = "more" if (label, part) == (3, "examples") else "other" if label == 4 else "unlabelled"
        name = Path(CLASSES[label], f"patient{number // 2}_{number}.png")
        _save(image, folder / part / (name.name if part in ("unlabelled", "other") else name))
        if part == "examples":
            _save(tagged(image), folder / "tagged" / name)

    pack = arrays(seed=2, classes=8, per_class=6, colour=True, noise=50)
    for number, (pixels, label) in enumerate(zip(pack["images"], pack["labels"], strict=True)):
        image = Image.fromarray(pixels).resize((60, 50), Image.Resampling.NEAREST)
        strokes = (np.asarray(image)[..., 0] > 128).astype(np.uint8) * 255
        image = [image, tagged(image), drawing(strokes, "ivory")][number % 3]
        _save(image, folder / "large" / f"c{label}" / f"{number}.png")

    pack = arrays(seed=3, classes=8, per_class=7)
    for number, (pixels, label) in enumerate(zip(pack["images"], pack["labels"], strict=True)):
        for copy, turned in enumerate([pixels, np.fliplr(pixels), np.rot90(pixels)][: 3 - number % 2]):
            _save(Image.fromarray(turned), folder / "turned" / f"c{label}" / f"{number}_{copy}.png")


def _workspace(folder, scratch):
    with Lab(folder / "workspace") as lab:
        for seed, name in enumerate("ab"):
            pack = write_pack(scratch / "pack.npz", seed=seed, classes=10, per_class=8)
            lab.data.add(pack, name, "patterns")
        for name in ("large", "turned"):
            lab.data.add(Path("images", name), name, "patterns")
        lab.enqueue(*FINISHED, *DOUBTFUL)
        drain(lab)
        calibrations.save(
            min(calibrations.shipped(), key=lambda c: (c.dino, c.target_images)), lab.files.calibrations
        )
        with patch.object(lab.data, "candidates", lambda without: ["b"]):
            recommend(lab, "a", "brightness", dino=False)
        lab.studies.add("everything", lab.results().run_id)
        lab.studies.export("everything", folder / "bundle.zip")
        for target in ("a", "turned"):
            _episodes(lab, target, folder / "episodes" / target)
        lab.enqueue(*QUEUED)
        found = stored(lab)
        # The descriptors' models are 3 MB, and are made again when they are needed.
        for job in lab.status().jobs:
            if job.kind == "profile":
                lab.files.checkpoint(job.key).unlink()
    for part in ("logs", "progress"):
        shutil.rmtree(folder / "workspace" / part, ignore_errors=True)
    for lock in folder.rglob("*.lock"):
        lock.unlink()
    (folder / "study.toml").write_text(to_toml(FINISHED), encoding="utf-8")
    (folder / "doubtful.toml").write_text(to_toml(DOUBTFUL), encoding="utf-8")
    with Lab(shutil.copytree(folder / "workspace", scratch / "copy")) as lab:
        found["queued"] = finish_queue(lab)
        found["scores"] = {path.name: score(lab, path) for path in sorted(folder.glob("episodes/*"))}
    return found


def _episodes(lab, target, folder):
    """Export the finished runs' episodes, and answer every third query wrongly."""
    options = ("--way", 3, "--shot", 3, "--test-episodes", 12, "--test-queries", 3, "--out", folder)
    run("episodes", "export", "--target", target, *options, "--workspace", lab.files.root)
    queries = pd.read_csv(folder / "episodes.csv", dtype=str).query("role == 'query'")
    guesses = queries.groupby("episode").label.transform("first")
    queries.assign(label=queries.label.where(np.arange(len(queries)) % 3 > 0, guesses))[
        ["episode", "image", "label"]
    ].to_csv(folder / "answers.csv", index=False)


def _models(folder):
    folder.mkdir()
    pools = ("--other", "images/other", "--unlabelled", "images/unlabelled")
    for name, *options in [
        ("plain", "images/examples"),
        ("grouped", "images/examples", "--group-pattern", r"(patient\d+)", *pools),
        ("tagged", "images/tagged"),
    ]:
        run("fit", *options, "--no-dino", "--out", folder / f"{name}.model")
    run("model", "update", shutil.copy(folder / "plain.model", folder / "updated.model"), "images/more")
    return {path.stem: answers(path, Path("images")) for path in sorted(folder.glob("*.model"))}


def _inline(lab, job_ids):
    drain(lab)
    return lab.status(job_ids)


if __name__ == "__main__":
    (release := HERE / (sys.argv[1:] or [version("fsl-tui")])[0]).mkdir()
    with (
        tempfile.TemporaryDirectory() as temporary,
        chdir(temporary),  # so that no path of this machine is stored
        patch.dict("os.environ", FSL_TUI_HOME=str(Path(temporary, "workspace"))),
        patch.object(Lab, "wait", _inline),
        patch("fsl_tui.core.devices._has_bf16", lambda _: False),
    ):
        _images(Path("images"))
        expected = _workspace(release, Path()) | {"models": _models(release / "models")}
        shutil.make_archive(str(release / "images"), "zip", "images")
    (release / "expected.json").write_text(json.dumps(expected) + "\n", encoding="utf-8")
