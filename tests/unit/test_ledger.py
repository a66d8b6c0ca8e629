"""The guarded writer, against a real Redis and with no workers."""

import time
import uuid

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from clfq import BadInput, keys
from clfq.jobs.ledger import Declined, Draft, Ledger
from clfq.jobs.record import SEARCH, Failure, Outcome, Shard, Step
from clfq.jobs.roster import Roster, Worker, why_waiting
from clfq.specs import TrainSpec

CRASH = Failure(cause="crashed", message="boom")


class Desk:
    """A ledger whose messages land in a list."""

    def __init__(self, redis):
        self.redis, self.sent = redis, []
        self.ledger = Ledger(redis, self.sent.extend, lease_seconds=60)

    def submit(self, steps=None, shards=0, **options):
        spec = TrainSpec.parse(data="photos", **options)
        parts = [Shard(f"pack{n}", 10) for n in range(shards)]
        steps = steps or [Step("train", spec.device)]
        return self.ledger.submit(Draft(uuid.uuid4().hex, "ml", spec, steps, shards=parts))

    def claim(self, worker="w"):
        return self.ledger.claim(self.sent.pop(0).unit, worker)

    def expire(self, claim):
        self.ledger.patrol()
        self.redis.zadd(keys.LEASES, {claim.unit: 0}, xx=True)
        self.ledger.patrol()

    def join(self, name, device="cpu", queue="default"):
        fields = dict(host="h", machine="m", pid=1, memory_used=0, memory_total=0, version="1")  # noqa: C408
        worker = Worker(name=name, device=device, queues=[queue], **fields)
        Roster(self.redis, 60).announce(worker)
        return worker


@pytest.fixture
def desk(redis):
    return Desk(redis)


def test_a_repeated_message_finds_nothing_to_claim(desk):
    desk.submit()
    claim = desk.claim()
    assert desk.ledger.claim(claim.unit, "other") is None
    assert desk.ledger.commit(claim, Outcome(result={"empty": [], "long": 2**60}))
    assert desk.ledger.claim(claim.unit, "other") is None
    assert desk.ledger.job(1).result == {"empty": [], "long": 2**60}


def test_a_repeated_submit_makes_one_job(desk):
    draft = Draft("same", "ml", TrainSpec(data="photos"), [Step("train")])
    assert desk.ledger.submit(draft) == desk.ledger.submit(draft) == desk.ledger.latest(1)[0] == 1


def test_only_the_current_attempt_can_write(desk):
    desk.submit()
    zombie = desk.claim()
    desk.expire(zombie)
    current = desk.claim()
    assert not desk.ledger.renew(zombie)
    assert not desk.ledger.checkpoint(zombie, "digest", [])
    assert not desk.ledger.commit(zombie, Outcome(result={"by": "zombie"}))
    assert not desk.ledger.fail(zombie, Failure(cause="bad_input", message="no"))
    assert desk.ledger.commit(current, Outcome(result={"by": "current"}))
    job = desk.ledger.job(1)
    assert (job.state, job.attempts, job.result) == ("succeeded", 2, {"by": "current"})


@pytest.mark.parametrize(("cause", "attempts"), [("bad_input", 1), ("crashed", 3)])
def test_attempts_depend_on_the_cause(desk, cause, attempts):
    desk.submit()
    while desk.sent:
        desk.ledger.fail(desk.claim(), Failure(cause=cause, message="no"))
    job = desk.ledger.job(1)
    assert (job.state, job.error.cause, job.attempts) == ("failed", cause, attempts)


def test_handing_back_and_lost_machines_do_not_end_a_job_that_gets_on(desk):
    desk.submit()
    for _ in range(10):
        desk.ledger.release(desk.claim())
    assert desk.ledger.job(1).attempts == 1
    for _ in range(10):
        desk.ledger.checkpoint(claim := desk.claim(), "digest", [])
        desk.expire(claim)
    assert desk.ledger.job(1).state == "queued"
    while desk.sent:
        desk.expire(desk.claim())
    assert desk.ledger.job(1).error.cause == "worker_lost"


def test_leases_get_a_full_term_after_an_outage(desk):
    desk.submit()
    claim = desk.claim()
    desk.redis.zadd(keys.LEASES, {claim.unit: 0})
    desk.redis.set(keys.LAST_PATROL, 0)
    desk.ledger.patrol()
    desk.ledger.patrol()
    assert desk.ledger.renew(claim)


def test_a_large_job_queues_only_as_many_shards_as_there_are_slots(desk):
    desk.join("a"), desk.join("b"), desk.join("c", queue="other")
    desk.submit([Step("predict", sharded=True), Step("merge")], shards=50)
    assert len(desk.sent) == 2
    while desk.sent[0].unit != "1/merge/0":
        claim = desk.claim()
        assert len(desk.sent) <= 2
        desk.ledger.commit(claim, Outcome(output={"pack": claim.shard.pack}))
    assert desk.ledger.outputs(1, "predict") == [{"pack": f"pack{n}"} for n in range(50)]
    assert desk.ledger.job(1).progress.done == 500


def test_retry_keeps_the_finished_shards(desk):
    desk.submit([Step("predict", sharded=True), Step("merge")], shards=3)
    desk.ledger.commit(desk.claim(), Outcome())
    desk.ledger.fail(desk.claim(), Failure(cause="bad_input", message="no"))
    desk.sent.clear()
    assert desk.ledger.retry(1, "ml")
    units = []
    while desk.sent:
        units.append((claim := desk.claim()).unit)
        desk.ledger.commit(claim, Outcome())
    assert units == ["1/predict/1", "1/predict/2", "1/merge/0"]


def test_gpu_work_follows_the_gpus(desk):
    cpu = desk.join("cpu")
    desk.submit(), desk.submit(device="gpu")
    assert "a GPU worker" in why_waiting(desk.ledger.job(2), [cpu])
    gpu = desk.join("gpu", "H100")
    desk.submit(), desk.submit(device="cpu")
    assert [message.device for message in desk.sent] == ["cpu", "gpu", "gpu", "cpu"]

    desk.sent.clear()
    Roster(desk.redis, 60).leave(gpu)
    desk.ledger.resend(["default"], False, desk.ledger.patrol() + 60_000)
    assert sorted((m.unit[0], m.device) for m in desk.sent) == [(n, "cpu") for n in "134"]


def test_a_unit_that_later_work_has_overtaken_is_sent_again(desk):
    desk.submit(priority=5), desk.submit(priority=1), desk.submit(priority=5)
    desk.redis.zadd(keys.LANE.format("default", "auto", 10), {"1/train/0": 0})
    desk.redis.zadd(keys.LANE.format("default", "auto", 2), {"2/train/0": 0})
    claim = desk.ledger.claim("3/train/0", "w")
    desk.sent.clear()
    desk.ledger.resend(["default"], False, claim)
    desk.ledger.resend(["default"], False, claim)
    assert [message.unit for message in desk.sent] == ["1/train/0"]


def test_a_worker_at_fault_leaves_the_job_to_another_while_there_is_one(desk):
    sick, healthy = desk.join("sick"), desk.join("healthy")
    desk.submit()
    assert desk.ledger.pass_on(desk.claim(sick.name), "its disk is full")
    with pytest.raises(Declined):
        desk.claim(sick.name)
    claim = desk.claim(healthy.name)
    assert desk.ledger.job(1).attempts == 1
    assert not desk.ledger.pass_on(claim, "so is this one's")


def test_the_last_attempt_goes_to_a_worker_that_has_not_crashed_twice(desk):
    desk.join("sick"), desk.join("healthy")
    desk.submit()
    for _ in range(2):
        desk.ledger.fail(desk.claim("sick"), CRASH)
    with pytest.raises(Declined):
        desk.claim("sick")
    assert desk.ledger.commit(desk.claim("healthy"), Outcome())


def test_dependents_wait_fail_and_can_be_retried(desk):
    desk.submit(), desk.submit(after=1), desk.submit(after=[1, 2])
    assert [job.state for job in desk.ledger.jobs([1, 2, 3])] == ["queued", "waiting", "waiting"]
    desk.ledger.cancel(1, "ml")
    assert {job.error.cause for job in desk.ledger.jobs([2, 3])} == {"dependency_failed"}
    desk.sent.clear()
    assert all(desk.ledger.retry(job, "ml") for job in (1, 2, 3))
    while desk.sent:
        desk.ledger.commit(desk.claim(), Outcome())
    assert {job.state for job in desk.ledger.jobs([1, 2, 3])} == {"succeeded"}


def test_a_timeout_counts_time_in_the_queue(desk):
    desk.submit(timeout="0.01")
    time.sleep(0.02)
    assert desk.claim() is None
    error = desk.ledger.job(1).error
    assert error.cause == "timed_out" and "waiting for a worker" in error.message


def test_a_record_from_a_later_release_is_left_alone(desk):
    desk.submit()
    desk.redis.hset(keys.JOB.format(1), "format", 99)
    with pytest.raises(BadInput, match="format version 99"):
        desk.ledger.job(1)
    with pytest.raises(Declined):
        desk.claim()


def test_no_order_of_faults_loses_a_job_or_commits_a_unit_twice(redis):
    class Faults(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            redis.flushall()
            self.desk, self.claims, self.committed = Desk(redis), [], []
            self.ledger = self.desk.ledger
            self.desk.join("w")

        def jobs(self):
            return self.ledger.jobs(self.ledger.latest(None))

        @rule(shards=st.integers(1, 4), follows=st.booleans())
        def submit(self, shards, follows):
            after = self.ledger.latest(1) if follows else []
            self.desk.submit([Step("predict", sharded=True), Step("merge")], shards, after=after)

        @precondition(lambda self: self.desk.sent)
        @rule(data=st.data(), fate=st.sampled_from(["deliver", "deliver", "repeat", "lose"]))
        def message(self, data, fate):
            message = data.draw(st.sampled_from(self.desk.sent))
            if fate != "repeat":
                self.desk.sent.remove(message)
            if fate != "lose" and (claim := self.ledger.claim(message.unit, "w")):
                self.claims.append(claim)

        @precondition(lambda self: self.claims)
        @rule(data=st.data(), end=st.sampled_from(["commit", "commit", "fail", "release", "die"]))
        def attempt_ends(self, data, end):
            claim = data.draw(st.sampled_from(self.claims))  # stale ones too
            if end == "commit":
                self.commit(claim)
            elif end == "fail":
                self.ledger.fail(claim, CRASH)
            elif end == "release":
                self.ledger.release(claim)
            else:
                self.desk.expire(claim)

        @precondition(lambda self: self.ledger.latest(1))
        @rule(data=st.data(), verb=st.sampled_from(["cancel", "retry"]))
        def user_acts(self, data, verb):
            getattr(self.ledger, verb)(data.draw(st.integers(1, self.ledger.latest(1)[0])), "ml")

        def commit(self, claim):
            if self.ledger.commit(claim, Outcome()):
                self.committed.append(claim.unit)

        @invariant()
        def the_books_balance(self):
            assert len(self.committed) == len(set(self.committed))
            jobs = self.jobs()
            assert sum(job.running_units for job in jobs) == redis.zcard(keys.LEASES)
            assert all(job.state == "running" for job in jobs if job.running_units)

        def teardown(self):
            """One healthy worker must be able to finish whatever is left."""
            for claim in self.claims:
                self.desk.expire(claim)
            for job in self.jobs():
                self.ledger.retry(job.id, "ml")
            self.ledger.resend(["default"], False, self.ledger.patrol() + 60_000)
            while self.desk.sent:
                if claim := self.desk.claim():
                    self.commit(claim)
            self.the_books_balance()
            assert all(j.state == "succeeded" for j in self.jobs())
            assert all(j.progress.done == j.progress.total for j in self.jobs())

    run_state_machine_as_test(Faults, settings=settings(max_examples=40, stateful_step_count=40))


def searching(desk):
    """A sweep whose first look has made two trials."""
    sweep = desk.submit([SEARCH, Step("crown")])
    trial = Draft("", "ml", TrainSpec.parse(data="job:1"), [Step("train")], sweep=sweep)
    fields = [trial._replace(uid=uuid.uuid4().hex).fields() for _ in range(2)]
    assert desk.ledger.commit(desk.claim(), Outcome(trials=fields))
    assert desk.ledger.job(sweep).trials == [2, 3]
    return sweep


def test_a_sweep_holds_no_slot_and_misses_no_trials_end(desk):
    sweep = searching(desk)
    first, second = desk.claim(), desk.claim()
    assert not desk.sent and not desk.ledger.job(sweep).running_units
    desk.ledger.commit(first, Outcome())
    look = desk.claim()
    desk.ledger.fail(
        second, Failure(cause="bad_input", message="no")
    )  # while that look is under way
    assert not desk.sent
    desk.ledger.commit(look, Outcome(trials=[]))
    desk.ledger.commit(desk.claim(), Outcome())
    assert desk.claim().step.name == "crown"


def test_a_sweep_looks_again_when_a_worker_joins(desk):
    searching(desk)
    desk.sent.clear()
    desk.ledger.patrol()
    assert not desk.sent
    desk.join("new")
    desk.ledger.patrol()
    assert desk.claim().step == SEARCH


def test_cancel_and_retry_reach_a_sweeps_trials(desk):
    sweep = searching(desk)
    desk.ledger.commit(desk.claim(), Outcome())
    assert not desk.ledger.collect(2, dry_run=False)
    desk.ledger.cancel(sweep, "ml")
    assert [job.state for job in desk.ledger.jobs([1, 2, 3])] == [
        "cancelled",
        "succeeded",
        "cancelled",
    ]
    desk.ledger.retry(sweep, "ml")
    assert [job.state for job in desk.ledger.jobs([1, 2, 3])] == ["queued", "succeeded", "queued"]
    assert desk.ledger.latest(None, state=["queued"]) == [1, 3]
    assert desk.ledger.latest(1, state=["queued", "succeeded"], user=["ml"]) == [3]
