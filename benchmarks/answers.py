"""The bytes that the answers add to the database for each query, and the time to read them, on real runs.

python benchmarks/answers.py DATASET...    (files or folders, as `data add` takes them)

Each case has a workspace of its own, with the raw pixels under two heads and, in the first, a short study.
It counts every page that dropping the answers, the splits and their views frees, part-filled ones too.

On Omniglot's 659 test classes, the bytes per query in all, and for each further query, are 1.05 and 0.55 at
5 ways and 15 queries; 1.46 and 0.73 when imbalanced; 1.40 and 1.02 at 20 ways and 5 queries; and 2.33 and
1.88 at 5 ways and 1 query. These are of two runs of 600 episodes, or of 10,000 for the last. The first figure
includes the 44 KiB that the tables and views take in any workspace.
"""

import argparse
import os
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from fsl_tui import InputError, Lab, Study
from fsl_tui.storage.db.views import ANSWER_VIEWS

TABLES = ("answers", "splits", "absent_datasets")
PIXELS: dict[str, Any] = {"published": "pixels", "heads": ["nearest-mean", "ridge"], "device": "cpu"}
SHORT: dict[str, Any] = {"sources": "target", "pretrain_episodes": 20, "adapt_steps": 3, "ida": True}
CASES: dict[str, dict[str, Any]] = {
    "5-way 5-shot, 15 queries, with Untrained, No-PT, ID-PT and IDA": SHORT | {"heads": "own"},
    "5-way 1-shot, 15 queries": {"shots": 1, "test_episodes": 600},
    "5-way 1-shot, 15 queries, imbalanced": {"shots": 1, "test_episodes": 600, "sets": "imbalance=2"},
    "20-way 1-shot, 5 queries": {"ways": 20, "shots": 1, "test_queries": 5, "test_episodes": 600},
    "5-way 1-shot, 15 queries, 10,000 episodes": {"shots": 1, "test_episodes": 10_000},
    "5-way 1-shot, 1 query, 10,000 episodes": {"shots": 1, "test_queries": 1, "test_episodes": 10_000},
}


def added_bytes(database: Path) -> int:
    with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(":memory:")) as copy:
        source.backup(copy)

        def pragma(name: str) -> int:
            return int(copy.execute(f"PRAGMA {name}").fetchone()[0])

        before = pragma("freelist_count")
        for kind, names in (("VIEW", ANSWER_VIEWS), ("TABLE", TABLES)):
            for name in names:
                copy.execute(f"DROP {kind} {name}")
        return (pragma("freelist_count") - before) * pragma("page_size")


def measure(dataset: Path, options: dict[str, Any]) -> str:
    with tempfile.TemporaryDirectory() as scratch, Lab(scratch) as lab:
        lab.data.add(dataset, "target")
        empty = added_bytes(lab.files.database)
        try:
            lab.enqueue(Study(targets="target", **PIXELS | {"seeds": 1} | options))
        except InputError as error:
            return str(error)
        lab.work(workers=1, announce=lambda _: None)
        jobs = lab.sql("SELECT max(run_id) AS run_id FROM results GROUP BY job_id").run_id.tolist()
        queries = sum(len(lab.reader.confusion(run).answers.given) for run in jobs)
        start = time.process_time()
        classes = len(lab.reader.confusion(jobs[-1]).classes)
        read = time.process_time()
        lab.sql("SELECT count(rate) FROM confusion WHERE run_id = ?", jobs[-1:])
        viewed, added = time.process_time(), added_bytes(lab.files.database)
    return (
        f"{classes} classes, {queries:,} queries, {added / queries:.2f} bytes each "
        f"({(added - empty) / queries:.2f} beyond an empty workspace's {empty // 1024} KiB). "
        f"One run's confusion takes {read - start:.2f} s of CPU, or {viewed - read:.2f} s in SQL"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+")
    os.environ["FSL_TUI_WORKERS"] = "0"
    for dataset in parser.parse_args().datasets:
        for case, options in CASES.items():
            print(f"{dataset.stem}, {case}: {measure(dataset, options)}", flush=True)


if __name__ == "__main__":
    main()
