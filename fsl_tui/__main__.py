"""The entry point of the `fsl-tui` command."""

import gc
import io
import os
import sys


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # not every encoding has Δ, or a user's names
    # Imports make objects that never die. Searching them for cycles is a fifth of the start.
    gc.disable()
    try:
        from fsl_tui.cli import app  # inside `try`, since a Ctrl-C may come during the import

        gc.freeze()
        gc.set_threshold(50_000)  # for the imports that a command makes itself
        gc.enable()
        app(prog_name="fsl-tui")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        _drop_unwritten_output()
        gc.freeze()  # or Python would search all of torch's objects once more as it ends


def _drop_unwritten_output() -> None:
    """Discard output that a full disk refused. Python would retry as it ends, and print a second error."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


if __name__ == "__main__":
    main()
