"""The entry point, and the one place where an error becomes a message and an exit code."""

import io
import sys

from clfq.errors import ClfqError


def main() -> None:
    if sys.platform == "win32":
        sys.exit("clfq does not run on native Windows. Install WSL2, and run clfq inside it.")
    from clfq_cli.app import app
    from clfq_cli.terminal import terminal

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale lacks
    try:
        app(prog_name="clfq")
    except ClfqError as error:
        terminal.note(f"Error: {error}")
        sys.exit(error.exit_code)
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        terminal.note(f"Error: {error.strerror or error}{where}. Nothing half-written was kept.")
        sys.exit(1)
    finally:
        terminal.clear()
