"""One worker. `clfq worker` and the local stack start it with its slot as JSON."""

import logging
import sys
from contextlib import suppress

from clfq.errors import ClfqError


def main() -> None:
    from clfq.cluster.slots import Slot
    from clfq.settings import Settings
    from clfq_worker.supervisor import Supervisor

    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("clfq_worker").setLevel(logging.INFO)
    try:
        Supervisor(Settings.read(), Slot.model_validate_json(sys.argv[1])).run()
    except ClfqError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):  # while it starts, imports included, there is no job to stop
        main()
