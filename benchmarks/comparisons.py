"""Time `compare` and `table`, whole process, on the dashboard benchmark's store of over 10 million episodes.

python benchmarks/comparisons.py [FOLDER]    (a FOLDER keeps the store for the next run)
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from dashboard import ENVIRONMENT, fill

from fsl_tui import Lab

COMMANDS = (
    "compare proto matching",
    "compare proto:uiaug proto",
    "table",
    "table --format latex",
    "--version",
)
ROUNDS = 5


def seconds(workspace: Path, command: str) -> float:
    words = [sys.executable, "-P", "-m", "fsl_tui", "--workspace", str(workspace), *command.split()]
    start = time.perf_counter()
    subprocess.run(words, check=True, capture_output=True, env=os.environ | ENVIRONMENT)
    return time.perf_counter() - start


def main(workspace: Path) -> None:
    with Lab(workspace) as lab:
        if not lab.reader.grids():
            fill(lab)
        print(f"{lab.sql('SELECT count(*) AS n FROM episodes').n[0]:,} episodes")
    for command in COMMANDS:
        seconds(workspace, command)  # compiles the bytecode
        print(f"{median(seconds(workspace, command) for _ in range(ROUNDS)):.2f} s  {command}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().folder or Path(scratch))
