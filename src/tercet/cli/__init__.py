"""The `tercet` command: parsing and printing. Each command calls one public function."""

import io
import os
import sys

from tercet.errors import TercetError


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    from tercet.cli.commands import app

    try:
        app(prog_name="tercet")
    except TercetError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}.")
