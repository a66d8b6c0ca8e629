"""Reads job records, and changes them through the one guarded writer, ledger.lua."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_json
from redis import Redis

from clfq import keys
from clfq.errors import BadInput
from clfq.jobs import record
from clfq.jobs.broker import RANKS, Message
from clfq.jobs.record import Claim, Failure, Job, Outcome, Point, Progress, Shard, Step
from clfq.jobs.steps import ACTIVITIES
from clfq.specs import Spec


class Declined(Exception):
    """The unit's message has gone back to its queue."""


class Line(NamedTuple):
    """One line of a job's log."""

    time: datetime
    text: str


class Draft(NamedTuple):
    """A job that is ready to be submitted: its blobs are in the store."""

    uid: str
    user: str
    spec: Spec
    steps: Sequence[Step]
    inputs: Mapping[str, str] = {}
    needs: Mapping[str, int] = {}
    shards: Sequence[Shard] = ()
    noun: str = "image"
    sweep: int | None = None

    def fields(self) -> dict[str, str]:
        """Its record, each field as JSON. A trial reads its sweep's files, but does not wait."""
        spec = self.spec
        fields = self._asdict() | {
            "format": record.FORMAT,
            "kind": spec.kind,
            "after": sorted({*spec.after, *self.needs.values()} - {self.sweep}),
            "experiment": spec.experiment,
            "priority": spec.priority,
            "pool": spec.queue,
            "timeout": spec.timeout,
        }
        return {name: _json(value) or "null" for name, value in fields.items() if name != "shards"}


# Each job as one JSON object, which is far quicker to receive than its fields are.
_READ = """
local found = {}
for _, key in ipairs(KEYS) do
  local fields, parts = redis.call('HGETALL', key), {}
  for i = 1, #fields, 2 do parts[#parts + 1] = '"' .. fields[i] .. '":' .. fields[i + 1] end
  if #parts > 0 then found[#found + 1] = '{' .. table.concat(parts, ',') .. '}' end
end
return found
"""
# The highest ids that all the indexes have, by a walk down the smallest.
_LATEST = """
table.sort(KEYS, function(a, b) return redis.call('ZCARD', a) < redis.call('ZCARD', b) end)
local found = {}
for start = 0, redis.call('ZCARD', KEYS[1]), 1000 do
  for _, job in ipairs(redis.call('ZREVRANGE', KEYS[1], start, start + 999)) do
    local everywhere = true
    for i = 2, #KEYS do everywhere = everywhere and redis.call('ZSCORE', KEYS[i], job) end
    if everywhere then found[#found + 1] = job end
    if #found == tonumber(ARGV[1]) then return found end
  end
end
return found
"""


@cache
def _script() -> str:
    tables = {
        "KEY": {k: v.replace("{}", "%s") for k, v in vars(keys).items() if k.isupper()},
        "MOVES": {state: dict.fromkeys(to, True) for state, to in record.MOVES.items()},
        "ATTEMPTS": record.ATTEMPTS,
        "WORDS": {step: doing.in_passing for step, doing in ACTIVITIES.items()},
    }
    head = [f"local {name} = cjson.decode([=[{json.dumps(v)}]=]) " for name, v in tables.items()]
    return "".join(head) + Path(__file__).with_suffix(".lua").read_text()


def _json(value: Any) -> str | None:
    return None if value is None else to_json(value, inf_nan_mode="null").decode()


class Ledger:
    def __init__(
        self, redis: Redis, send: Callable[[list[Message]], None], lease_seconds: float
    ) -> None:
        self._redis = redis
        self._send = send
        self.lease_seconds = lease_seconds
        self._lease_ms = round(lease_seconds * 1000)

    def _move(self, name: str, **arguments: Any) -> Any:
        given = {name: value for name, value in arguments.items() if value is not None}
        script = self._redis.register_script(_script())
        answer, messages = script(args=[name, to_json(given | {"lease_ms": self._lease_ms})])
        if messages:
            self._send([Message(*message) for message in messages])
        return json.loads(answer)

    def _as_holder(self, claim: Claim, name: str, **arguments: Any) -> bool:
        """Make a move that is refused unless `claim` is the unit's current attempt."""
        return bool(self._move(name, unit=claim.unit, attempt=claim.attempt, **arguments))

    # Reading

    def job(self, job: int) -> Job:
        if not (found := self.jobs([job])):
            raise BadInput(f"There is no job {job}. `clfq jobs` lists them.")
        return found[0]

    def jobs(self, ids: Iterable[int]) -> list[Job]:
        """Those of them that exist."""
        script, names = self._redis.register_script(_READ), [keys.JOB.format(job) for job in ids]
        batches = (script(names[start : start + 500]) for start in range(0, len(names), 500))
        return [Job.load(stored) for batch in batches for stored in batch]

    def latest(self, limit: int | None, **wanted: Sequence[str]) -> list[int]:
        """The last jobs that have one of the `wanted` values in each field, oldest first."""
        if not wanted:
            last = int(self._redis.get(keys.LAST_ID) or 0)
            return list(range(max(0, last - (limit or last)) + 1, last + 1))
        found: set[int] = set()
        for mix in product(
            *([keys.INDEX.format(f, v) for v in values] for f, values in wanted.items())
        ):
            found.update(map(int, self._redis.register_script(_LATEST)(mix, [limit or 2**40])))
        return sorted(found)[-(limit or 0) :]

    def count(self, state: str) -> int:
        return int(self._redis.zcard(keys.INDEX.format("state", state)))

    def ids(self, uids: Sequence[str]) -> list[int]:
        """The jobs that have these uids, where they were submitted."""
        return [int(job) for job in self._redis.hmget(keys.IDS, uids) if job] if uids else []

    def outputs(self, job: int, step: str) -> list[dict[str, Any]]:
        """What each unit of a step committed, in the order of its shards."""
        found = self._redis.hgetall(keys.OUTPUTS.format(job, step))
        return [json.loads(found[index]) for index in sorted(found, key=int)]

    def points(self, job: int) -> list[Point]:
        return [Point(*row) for row in json.loads(self._redis.get(keys.POINTS.format(job)) or "[]")]

    def log(self, job: int, start: int = 0) -> list[Line]:
        rows = map(json.loads, self._redis.lrange(keys.LOG.format(job), start, -1))
        return [Line(datetime.fromtimestamp(ms / 1000).astimezone(), text) for ms, text in rows]

    # A client's moves

    def submit(self, draft: Draft) -> int:
        reads = list(draft.needs.values())
        job = self._move(
            "submit", uid=draft.uid, fields_json=draft.fields(), reads=reads, shards=draft.shards
        )
        if not job:
            raise BadInput("`clfq gc` has removed the files of a job that this one reads.")
        return int(job)

    def cancel(self, job: int, user: str) -> bool:
        return bool(self._move("cancel", job=job, user=user))

    def retry(self, job: int, user: str) -> bool:
        return bool(self._move("retry", job=job, user=user))

    def enforce_deadlines(self) -> None:
        self._move("enforce_deadlines")

    def collect(self, job: int, *, dry_run: bool) -> bool:
        return bool(self._move("collect", job=job, dry_run=dry_run))

    # A worker's moves

    def claim(self, unit: str, worker: str) -> Claim | None:
        """None if there is nothing to claim. Raises Declined if the unit is for another worker."""
        claimed = self._move("claim", unit=unit, worker=worker, format=record.FORMAT)
        if claimed == "declined":
            raise Declined
        # Lua has one empty table for both [] and {}.
        return Claim(**claimed | {"failures": claimed["failures"] or {}}) if claimed else None

    def renew(
        self,
        claim: Claim,
        lines: Sequence[str] = (),
        progress: Progress | None = None,
        waiting_for: str | None = None,
    ) -> bool:
        return self._as_holder(
            claim, "renew", lines=lines, progress_json=_json(progress), waiting_for=waiting_for
        )

    def checkpoint(self, claim: Claim, digest: str, points: Sequence[Point]) -> bool:
        return self._as_holder(claim, "checkpoint", digest=digest, points_json=_json(points))

    def commit(self, claim: Claim, outcome: Outcome) -> bool:
        return self._as_holder(
            claim,
            "commit",
            shards=outcome.shards,
            files=outcome.files,
            output_json=_json(outcome.output),
            result_json=_json(outcome.result),
            points_json=_json(outcome.points),
            progress_json=_json(outcome.progress),
            trials_json=outcome.trials,
        )

    def fail(self, claim: Claim, failure: Failure) -> bool:
        return self._as_holder(claim, "fail", cause=failure.cause, message=failure.message)

    def pass_on(self, claim: Claim, reason: str) -> bool:
        """Leave a unit to another worker, if there is one, for a fault of this machine's."""
        return self._as_holder(claim, "pass_on", reason=reason)

    def release(self, claim: Claim) -> bool:
        """Hand a unit back without using up an attempt."""
        return self._as_holder(claim, "release")

    def patrol(self) -> int:
        """End the leases and the jobs whose time is up. Returns Redis's time in milliseconds."""
        return int(self._move("patrol"))

    def resend(self, pools: Sequence[str], gpu: bool, seen: Claim | int) -> int:
        """Send again the units that a worker of these pools should have been given by now.

        `seen` is the worker's latest claim, or a time at which it was idle.
        """
        grace = self._lease_ms // 5  # a message is sent a moment after its unit is queued
        if isinstance(seen, Claim):
            later = dict.fromkeys(range(seen.rank + 1, RANKS), seen.claimed_at)
            horizons = {seen.rank: seen.queued_at} | later
        else:
            horizons = dict.fromkeys(range(RANKS), seen)
        horizons = {rank: time - grace for rank, time in horizons.items()}
        return int(self._move("resend", pools=pools, gpu=gpu, horizons=horizons))

    # The moves that keep MLflow in step

    def take_untracked(self) -> int | None:
        return self._move("take_untracked") or None

    def link_run(self, job: int, experiment_id: str, run_id: str) -> str:
        """Returns the job's run, which is this one unless another was linked first."""
        values = {"experiment_id": experiment_id, "run_id": run_id}
        return str(self._move("link", job=job, field="run_id", values=values))

    def link_model(self, job: int, model_id: str) -> str:
        return str(self._move("link", job=job, field="model_id", values={"model_id": model_id}))

    def unlink(self, job: int) -> None:
        self._move("unlink", job=job)

    def published(self, job: int, result: Mapping[str, Any]) -> bool:
        return bool(self._move("published", job=job, result_json=_json(result)))

    def unpublishable(self, job: int, message: str) -> None:
        self._move("unpublishable", job=job, message=message)

    def tracked(self, job: Job, points: int) -> None:
        """MLflow has caught up with this revision of the job."""
        self._move("tracked", job=job.id, revision=job.revision, points=points)

    def postpone_tracking(self, job: int, seconds: float, waiting_for: str) -> None:
        delay = round(seconds * 1000)
        self._move("postpone_tracking", job=job, delay_ms=delay, waiting_for=waiting_for)
