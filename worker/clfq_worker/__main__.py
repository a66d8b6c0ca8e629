"""One worker. `clfq worker` and the local stack start it with its slot as JSON."""

import logging
import sys

from clfq.cluster.slots import Slot
from clfq.errors import ClfqError
from clfq.settings import Settings
from clfq_worker.supervisor import Supervisor

if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("clfq_worker").setLevel(logging.INFO)
    try:
        Supervisor(Settings.read(), Slot.model_validate_json(sys.argv[1])).run()
    except ClfqError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
