"""The entry point of the `fsl-tui` command."""

import io
import sys


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # not every encoding has Δ, or a user's names
    try:
        from fsl_tui.cli import app  # long enough for a Ctrl-C

        app(prog_name="fsl-tui")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
