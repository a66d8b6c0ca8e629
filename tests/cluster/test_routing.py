"""Which job runs when, and where."""

from support.pictures import class_folders


def test_priorities_pools_dependencies_and_reasons_to_wait(farm, colours):
    submit = farm.client.preprocess
    low, first, urgent, second = (submit(colours, priority=p) for p in (0, 5, 9, 5))
    follower = submit(colours, priority=9, after=low.id)
    pooled, on_gpu = submit(colours, queue="big"), farm.client.train(colours, device="gpu")
    expiring = submit(colours, queue="big", timeout="0.2s")
    assert farm.client.wait(expiring, 30).error.cause == "timed_out"
    assert (follower.state, follower.waiting_for) == ("waiting", f"job {low.id} to succeed")
    assert "clfq worker" in low.waiting_for

    farm.workers(1)
    done = [farm.client.wait(job, 60) for job in (urgent, first, second, low, follower)]
    assert {job.state for job in done} == {"succeeded"}
    assert done == sorted(done, key=lambda job: job.started_at)
    assert "clfq worker --queue big" in farm.user.run("status", pooled.id).stdout
    assert "GPU" in farm.user.json("status", on_gpu.id)["waiting_for"]

    (big,) = farm.workers(1, "--queue", "big")
    assert farm.client.wait(pooled, 60).worker == big.name
    assert farm.client.status(on_gpu).state == "queued"

    slow = farm.client.train(colours, epochs=10_000, timeout="2s")
    assert farm.user.json("wait", slow.id, expect=1)["error"]["cause"] == "timed_out"


def test_a_large_job_takes_turns_with_a_small_one(farm, colours, tmp_path):
    large = farm.client.preprocess(class_folders(tmp_path, 1300, seed=20_000, side=8))
    small = farm.client.preprocess(colours)
    farm.workers(1)
    small, large = farm.client.wait(small, 60), farm.client.wait(large, 60)
    assert large.started_at < small.started_at < small.finished_at < large.finished_at
