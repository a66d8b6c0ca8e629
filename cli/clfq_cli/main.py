"""The entry point, and the one place where an error becomes a message and an exit code."""

import io
import sys

from clfq.errors import BadInput, ClfqError


def main() -> None:
    if sys.platform == "win32":
        sys.exit("clfq does not run on native Windows. Install WSL2, and run clfq inside it.")
    from clfq.specs import SPECS
    from clfq_cli.app import app
    from clfq_cli.terminal import terminal

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale lacks
    try:
        if (verb := "".join(sys.argv[1:2])) in SPECS:
            raise BadInput(f"There is no command {verb}. Did you mean `clfq submit {verb}`?")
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
