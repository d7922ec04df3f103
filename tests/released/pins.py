"""What 0.1.0 plans, draws, trains and prints, beyond what its small workspace shows.

Commit b2cbfa1 wrote 0.1.0/pins with this module. test_pins.py asks today's code the same questions.

FSL_TUI_WORKERS=0 python -m tests.released.pins
"""

import hashlib
import json
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from typer.testing import CliRunner

from fsl_tui import FewShotClassifier, Lab, Study
from fsl_tui.cli import app
from fsl_tui.core.episodes import target_episodes
from fsl_tui.core.specs.jobs import TargetEpisodes
from tests.helpers import TINY, arrays, drain, rows, write_pack
from tests.invented import invent

PINS = Path(__file__).parent / "0.1.0/pins"
ARCHS, STRATEGIES = ["proto", "matching", "relation"], ["supervised", "uiaug", "uckm", "contrastive"]
BOTH_RECIPES = {"ida": True, "ida_recipes": ["paper", "augmented"]}
PLANNED = [
    Study(targets="a", sources=["a", "b+c"], archs=ARCHS, strategies=STRATEGIES, **BOTH_RECIPES, **TINY),
    Study(targets="b", sources="c", strategies="uckm", clusters=[3, 500], **TINY | {"seeds": 2}),
    Study(
        targets="c", sources="d", ways=[2, 3], shots=1, preset="paper", seeds=1, image_size=16, device="cpu"
    ),
    Study(targets="d", sources="a", train_queries=2, episodes_per_update=2, **TINY),
]
TRAINED = [
    Study(targets="a", sources="c", archs=ARCHS, **BOTH_RECIPES, **TINY),
    Study(targets="a", sources="b+c", strategies=STRATEGIES[1:], **TINY),
]
GRID = {"targets": list("abcd"), "sources": list("abcd")} | TINY | {"seeds": 2}
STORED = [
    Study(**GRID, archs=ARCHS[:2]),
    Study(**GRID, ida=True),
    Study(**GRID, strategies="uiaug"),
    Study(targets="a", sources="b+c+d", **TINY | {"seeds": 2}),
]
COMMANDS = [
    "results --target a --arch proto --strategy uiaug",
    "results --target b --source c --format json",
    "heatmap --arch proto --strategy supervised --intervals",
    "heatmap --arch proto --strategy supervised --no-ida --format json",
    "heatmap --arch matching --figure accuracy --format json",
    "heatmap --strategy uiaug --figure untrained --format json",
    "heatmap --figure ida --format json",
    "claims --format json",
    "data show a --format json",
]


def stock(lab, scratch):
    for seed, name in enumerate("abcd"):
        lab.data.add(
            write_pack(scratch / "pack.npz", seed=seed, classes=10, per_class=4, colour=name == "c"), name
        )
    return lab


def keys(lab):
    lab.enqueue(*PLANNED)
    return {
        "jobs": dict(rows(lab, "SELECT key, label FROM jobs")),
        "runs": sorted(key for (key,) in rows(lab, "SELECT key FROM runs")),
        "settings": sorted(key for (key,) in rows(lab, "SELECT key FROM settings")),
    }


def episodes(lab):
    found = {}
    for name, way, shot, seed in (("a", 3, 2, 0), ("b", 2, 1, 1), ("c", 5, 3, 7)):
        data = lab.data.images(lab.data.get(name))
        spec = TargetEpisodes(target=data.info.content, seed=seed, way=way, shot=shot, count=200)
        drawn = target_episodes(data, spec)
        numbers = [part.tolist() for part in (drawn.classes, drawn.support, drawn.query, drawn.counts[:, 0])]
        found[name] = hashlib.sha256(json.dumps(numbers).encode()).hexdigest()
    return found


def training(lab):
    """In float32. Each tensor is summed up by its shape and its length."""
    lab.enqueue(*TRAINED)
    with patch("fsl_tui.core.devices._has_bf16", lambda _: False):
        drain(lab)
    return {
        "checkpoints": {
            path.stem: {
                name: [list(t.shape), float(np.linalg.norm(t))] for name, t in load_file(path).items()
            }
            for path in sorted((lab.files.root / "checkpoints").iterdir())
        },
        "losses": dict(rows(lab, "SELECT key, loss FROM curve_points JOIN jobs ON id = job_id")),
        "accuracies": dict(rows(lab, "SELECT key, accuracy FROM scores JOIN jobs ON id = job_id")),
    }


def printed(workspace, command):
    result = CliRunner().invoke(app, ["--workspace", str(workspace), *command.split()])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if command.endswith("json") else result.stdout


def reported(workspace, folder):
    printed(workspace, f"report --out {folder}")
    return {path.stem: path.read_text(encoding="utf-8-sig") for path in sorted(folder.glob("tables/*.csv"))}


def dino_images():
    return arrays(seed=8, classes=2, per_class=4, colour=True)["images"]


def _dino_model(scratch):
    """Without the tensors that are the published ones, which the test puts back."""
    model = FewShotClassifier(["digits"], dino=True, pretrain_episodes=10, workspace=scratch / "fitting")
    with patch.object(Lab, "wait", lambda lab, job_ids: drain(lab) or lab.status(job_ids)):
        model.fit(dino_images()[::2], ["x", "x", "y", "y"]).save(scratch / "dino.model")
    with safe_open(scratch / "dino.model", "numpy") as file:
        own = [name for name in file.keys() if "position" in name or not name.startswith("dino/")]  # noqa: SIM118
        save_file({name: file.get_tensor(name) for name in own}, PINS / "dino.model-part", file.metadata())
    return {"weights": model.weights_, "probabilities": model.predict_proba(dino_images()).tolist()}


def _write(scratch):
    PINS.mkdir()
    pins = {}
    for ask in (keys, episodes, training):
        with Lab(scratch / ask.__name__) as lab:
            pins[ask.__name__] = ask(stock(lab, scratch))
    with Lab(scratch / "grid") as lab:
        invent(stock(lab, scratch), *STORED)
    pins["printed"] = {command: printed(scratch / "grid", command) for command in COMMANDS}
    pins["reported"] = reported(scratch / "grid", scratch / "report")
    shutil.rmtree(scratch / "grid/logs")
    shutil.make_archive(PINS / "grid", "xztar", scratch / "grid")
    pins["dino"] = _dino_model(scratch)
    for name, values in pins.items():
        (PINS / f"{name}.json").write_text(json.dumps(values, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        _write(Path(temporary))
