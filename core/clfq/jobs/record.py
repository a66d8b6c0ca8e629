"""A job's record, and the states that it may move between."""

from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer
from pydantic_core import from_json

from clfq.ml import check_format

FORMAT = 1

# Names among a job's inputs and files.
LISTING = "listing"  # the manifest as submitted: labelled, but not yet read or split
DATASET = "dataset"
SPLIT_FROM = "split_from"
DATASET_REPORT = "dataset.html"
WEIGHTS = "weights"
PREVIEW = "preview"
PREDICTIONS = "predictions"  # a JSON list of shards of rows
ROWS = "manifest.csv"  # stored as a shard of rows
RECIPE = "recipe.toml"
FINAL = "final"  # a trial's last checkpoint, from which its sweep scores it on test

State = Literal["waiting", "queued", "running", "succeeded", "failed", "cancelled"]
Cause = Literal[
    "bad_input", "out_of_memory", "crashed", "worker_lost", "dependency_failed", "timed_out"
]

MOVES: dict[State, tuple[State, ...]] = {
    "waiting": ("queued", "failed", "cancelled"),
    "queued": ("running", "failed", "cancelled"),
    "running": ("queued", "succeeded", "failed", "cancelled"),
    "succeeded": (),
    "failed": ("waiting",),
    "cancelled": ("waiting",),
}

# How many attempts a unit gets, by what ended them. A lost machine says little about the job, so
# it is forgiven more often, and its count starts again at each checkpoint.
ATTEMPTS: dict[Cause, int] = {"bad_input": 1, "crashed": 3, "out_of_memory": 3, "worker_lost": 6}

Time = Annotated[
    datetime,
    PlainSerializer(
        lambda time: time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        when_used="json",
    ),
]


class Step(NamedTuple):
    """One stage of a job: a single unit of work, or a unit for each shard."""

    name: str
    device: Literal["auto", "gpu", "cpu"] = "cpu"
    sharded: bool = False


# No unit runs this step: it ends when the job's files and model have reached MLflow.
PUBLISH = Step("publish")
# A sweep stays at this step while its trials run, and has a unit only when one of them has ended.
SEARCH = Step("search")


class Shard(NamedTuple):
    """A part of a sharded step: a pack, its pixels or some rows, and how many inputs it holds."""

    pack: str
    size: int


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Progress(Record):
    done: int
    total: int
    unit: str
    subject: str = ""
    detail: str = ""


class Failure(Record):
    cause: Cause
    message: str


class Job(Record):
    """One job as Redis holds it. The fields that are excluded from its JSON are internal."""

    id: int
    kind: str
    state: State
    attempts: int = 0
    user: str
    worker: str | None = None
    submitted_at: Time
    started_at: Time | None = None
    finished_at: Time | None = None
    step: str | None = None
    progress: Progress | None = None
    waiting_for: str | None = None
    error: Failure | None = None
    result: dict[str, Any] | None = None
    spec: dict[str, Any]
    experiment_id: str | None = None
    run_id: str | None = None
    sweep: int | None = None  # that it is a trial of

    uid: str = Field(exclude=True)  # unique beyond this cluster; owns the job's blobs
    noun: Literal["image", "row"] = Field(exclude=True)  # what its inputs are
    steps: list[Step] = Field(exclude=True)
    trials: list[int] = Field([], exclude=True)
    after: list[int] = Field([], exclude=True)
    needs: dict[str, int] = Field({}, exclude=True)  # jobs whose files it reads, by role
    inputs: dict[str, str] = Field({}, exclude=True)  # blobs that came with the submit
    files: dict[str, str] = Field({}, exclude=True)  # blobs that it made
    checkpoint: str | None = Field(None, exclude=True)
    running_units: int = Field(0, exclude=True)
    collected: bool = Field(False, exclude=True)  # gc has released its blobs
    revision: int = Field(0, exclude=True)  # grows with each change that MLflow should see
    tracked_points: int = Field(0, exclude=True)
    model_id: str | None = Field(None, exclude=True)

    @classmethod
    def load(cls, stored: str) -> Self:
        values = from_json(stored)
        check_format(f"Job {values['id']}", values["format"], FORMAT)
        return cls.model_validate(values)

    @property
    def phase(self) -> str:
        """The state, but that a running job which holds no worker says what it does instead."""
        if self.state != "running" or self.running_units:
            return self.state
        return {PUBLISH.name: "logging", SEARCH.name: "sweeping"}.get(self.step or "", "queued")

    @property
    def source(self) -> str:
        """DATA, with its sheet if one was chosen."""
        data, sheet = str(self.spec["data"]), self.spec["sheet"]
        return f"{data}#{sheet}" if sheet and not data.startswith("job:") else data

    @property
    def finished(self) -> bool:
        return self.state in ("succeeded", "failed", "cancelled")


class Point(NamedTuple):
    """One epoch on the curves. It keeps its time, so MLflow ignores it when it is sent again."""

    epoch: int
    time_ms: int
    values: dict[str, float]


class Outcome(Record):
    """What a unit commits."""

    output: dict[str, Any] = {}  # for the job's later steps
    shards: list[Shard] = []  # the next step's, when that step is sharded
    files: dict[str, str] = {}
    result: dict[str, Any] | None = None
    points: list[Point] | None = None
    progress: Progress | None = None
    trials: list[dict[str, str]] | None = None  # new jobs' fields; with a list, the step goes on


class Claim(Record):
    """The right to run one attempt at a unit, for as long as its lease is renewed."""

    unit: str
    job: int
    step: Step
    attempt: int
    shard: Shard | None = None
    failures: dict[str, int]  # how earlier attempts ended, by cause
    rank: int
    queued_at: int
    claimed_at: int
