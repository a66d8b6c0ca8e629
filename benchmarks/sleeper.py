"""A worker whose runner imports no torch, and sleeps for a second on each unit."""

import sys
import time
from contextlib import suppress

from clfq.jobs.record import Outcome
from clfq_worker.messages import Channel, Report


def runner(channel):
    channel.send(Report(ready="cpu"))
    with suppress(EOFError, OSError):
        while channel.receive():
            time.sleep(1)
            channel.send(Report(outcome=Outcome()))


def supervisor():
    from clfq.cluster.slots import Slot
    from clfq.settings import Settings
    from clfq_worker.process import RunnerProcess
    from clfq_worker.supervisor import Supervisor

    RunnerProcess.PROGRAM = (__file__,)
    Supervisor(Settings.read(), Slot()).run()


if __name__ == "__main__":
    runner(Channel(int(sys.argv[1]))) if sys.argv[1:] else supervisor()
