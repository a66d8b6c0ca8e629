"""The entry point, and the one place where an error becomes a message and an exit code."""

import gc
import io
import os
import sys

from clfq.errors import BadInput, ClfqError

_MEANT = {"help": "--help", "start": "up", "stop": "down` or `clfq cancel JOB", "ls": "jobs"}


def main() -> None:
    try:
        _main()
    except KeyboardInterrupt:  # during the imports; typer sees to it later
        sys.exit(130)


def _main() -> None:
    if sys.platform == "win32":
        sys.exit("clfq does not run on native Windows. Install WSL2, and run clfq inside it.")
    gc.set_threshold(50_000)  # imports and listings make many objects, and few cycles
    from clfq.specs import SPECS
    from clfq_cli.app import app
    from clfq_cli.terminal import terminal

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale lacks
    try:
        verb, then = [*sys.argv[1:3], "", ""][:2]
        if meant := f"submit {verb}" if verb in SPECS else _MEANT.get(verb):
            raise BadInput(f"There is no command {verb}. Did you mean `clfq {meant}`?")
        if verb == "submit" and then not in SPECS and then and os.path.exists(then):  # noqa: PTH110
            raise BadInput(f"Say what to do with it, as in `clfq submit train {then}`.")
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
        # This spares the exit a search for cycles, but torch's triton would print what is left.
        if "torch" not in sys.modules:
            gc.freeze()
