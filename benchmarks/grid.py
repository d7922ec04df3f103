"""Time one quick seed of every pack as source and target, beside what `--dry-run` expected of it.

    python benchmarks/grid.py PACK.npz ...

It uses only the public interface, so with another checkout first on PYTHONPATH it times that one.
"""

import os
import subprocess
import sys
import tempfile
import time

from fsl_tui import Lab, Study

STUDY = Study(all_targets=True, all_sources=True, seeds=1)
DRY_RUN = "enqueue --all-targets --all-sources --seeds 1 --dry-run"
RESULTS = "SELECT regime, avg(accuracy), avg(refined_delta_acc) FROM gains GROUP BY 1"


def main() -> None:
    os.environ.pop("FSL_TUI_WORKERS", None)
    with tempfile.TemporaryDirectory() as scratch, Lab(scratch) as lab:
        for number, pack in enumerate(sys.argv[1:]):
            lab.data.add(pack, f"pack{number}")
        dry_run = [sys.executable, "-P", "-m", "fsl_tui", "--workspace", scratch, *DRY_RUN.split()]
        print(subprocess.run(dry_run, capture_output=True, text=True, check=True).stderr.splitlines()[-1])
        start = time.perf_counter()
        status = lab.wait(lab.enqueue(STUDY).job_ids)
        seconds = time.perf_counter() - start
        print(f"{len(status.jobs)} jobs took {seconds:.0f} s on {status.pace.workers} workers.")
        kinds = lab.sql(
            "SELECT kind, count(*) jobs, sum(seconds) seconds, sum(work) work FROM jobs GROUP BY 1"
        )
        print(kinds.round(1).to_string(index=False))
        idle = 1 - kinds.seconds.sum() / status.pace.workers / seconds
        print(f"Workers were outside a job for {idle:.1%} of the time.")
        print(lab.sql(RESULTS).round(4).to_string(index=False))


if __name__ == "__main__":
    main()
