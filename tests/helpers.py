"""Small datasets, and a way to run the queue inside the test's own process."""

import json
import time
from functools import partial

import numpy as np
import torch
from PIL import Image

from fsl_tui.core.datasets.dataset import Dataset, ImageSet, Provenance
from fsl_tui.core.datasets.importing import Pack, assemble
from fsl_tui.core.devices import Compute
from fsl_tui.storage.db.database import Database
from fsl_tui.study.jobs.executor import Vacancy
from fsl_tui.study.jobs.supervisor import Supervisor
from fsl_tui.study.jobs.worker import run_task
from fsl_tui.study.race import steer

FLOAT32 = Compute(torch.device("cpu"), torch.float32)
BF16 = Compute(torch.device("cpu"), torch.bfloat16)

TINY = {
    "ways": 3,
    "shots": 2,
    "pretrain_episodes": 4,
    "test_episodes": 12,
    "adapt_episodes": 3,
    "adapt_steps": 3,
    "test_queries": 3,
    "seeds": 1,
    "device": "cpu",
}
TINY_FLAGS = [
    *("--way", "3", "--shot", "2", "--pretrain-episodes", "4", "--test-episodes", "12"),
    *("--adapt-episodes", "3", "--adapt-steps", "3", "--test-queries", "3", "--seeds", "1"),
    *("--device", "cpu"),
]


def _flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)


DAMAGES = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "cut off": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "one bit flipped": _flip_a_bit,
}


def arrays(seed=0, classes=12, per_class=6, colour=False, noise=90):
    """Each class is a coarse random pattern, and each of its images that pattern under noise."""
    random = np.random.RandomState(seed)
    labels = np.repeat(np.arange(classes), per_class)
    shape = (5, 5, 3) if colour else (5, 5)
    images = random.uniform(40, 215, (classes, *shape))[labels] + random.normal(
        0, noise, (len(labels), *shape)
    )
    return {"images": images.clip(0, 255).astype(np.uint8).repeat(4, 1).repeat(4, 2), "labels": labels}


def write_pack(path, **options):
    np.savez(path, **arrays(**options))
    return path


def write_folders(folder, pack, shots, names=None):
    """The first `shots` images of each class, in one folder per class."""
    for label in np.unique(pack["labels"]):
        own = folder / (names[label] if names else str(label))
        own.mkdir(parents=True)
        for number, image in enumerate(pack["images"][pack["labels"] == label][:shots]):
            Image.fromarray(image).save(own / f"{number}.png")
    return folder


def image_set(folder, images, labels, test_classes=None):
    folder.mkdir(parents=True, exist_ok=True)
    pack = Pack(images, [f"{label:03}" for label in labels], test_classes)
    assemble(pack.samples(40), folder, 40, test_classes)
    return ImageSet.open(folder)


def named(data, name="toy", **provenance):
    return Dataset(name, data.info, Provenance(**provenance), original_size=20)


class InlineExecutor:
    """Runs each job to its end as it is started, so that a test needs no second import of torch."""

    def __init__(self, run=run_task):
        self._run, self._events = run, []

    def served(self):
        return frozenset({"auto", "cpu"})

    def vacancies(self):
        return [Vacancy("cpu", self.served())]

    def start(self, claim, task):
        self._run(task, partial(self._emit, claim))

    def _emit(self, claim, event):
        self._events.append((claim, event))

    def stop(self, claim):
        pass

    def events(self, timeout):
        events, self._events = self._events, []
        return events

    def close(self):
        pass


def drain(lab, run=run_task):
    database = Database(lab.files.database)
    Supervisor(lab.files, database, InlineExecutor(run), lambda _: None, steer).run()
    database.close()


def rows(lab, sql, *parameters):
    with lab.reader.query(sql, parameters) as found:
        return list(found.rows)


def dump(lab):
    """Everything in the database."""
    tables = rows(lab, "SELECT name FROM sqlite_master WHERE type = 'table'")
    return {table: rows(lab, f"SELECT * FROM {table}") for (table,) in tables}


def records(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def refusal(result):
    """The message of a command that refused its input as it should: exit 2, one error, no traceback."""
    assert result.exit_code == 2, result.output
    assert isinstance(result.exception, SystemExit)
    assert result.stdout == ""
    assert result.stderr.count("Error:") == 1
    return result.stderr


def until(condition, seconds=180):
    """Wait for another process. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value
