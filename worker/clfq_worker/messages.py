"""What a supervisor and its runner say to each other, as JSON over a socket."""

import threading
from multiprocessing.connection import Connection

from clfq.jobs.record import Claim, Failure, Outcome, Point, Progress, Record


class Checkpoint(Record):
    digest: str
    points: list[Point]


class Order(Record):
    """From the supervisor: a unit to run or, with no claim, to hand the present one back."""

    claim: Claim | None = None
    threads: int = 1


class Report(Record):
    """From the runner. Any report shows that it is not hung."""

    ready: str | None = None  # the device, once torch is imported
    line: str | None = None
    progress: Progress | None = None
    waiting_for: str | None = None
    checkpoint: Checkpoint | None = None
    # One of these three ends the attempt.
    outcome: Outcome | None = None
    failure: Failure | None = None
    stopped: bool = False
    machine_at_fault: bool = False  # for the failure


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._connection = Connection(descriptor)
        self._sending = threading.Lock()

    def send(self, message: Order | Report) -> None:
        with self._sending:
            self._connection.send_bytes(message.model_dump_json().encode())

    def receive(self, timeout: float | None = None) -> bytes | None:
        """Raises EOFError or OSError once the other side is gone."""
        return self._connection.recv_bytes() if self._connection.poll(timeout) else None
