"""Faults on real processes. Those marked slow run under `make test-faults`."""

import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from clfq import keys
from clfq.jobs.broker import Message
from support.machines import LEASE, free_port, gone, until
from support.pictures import class_folders

EPOCHS = 150
slow = pytest.mark.slow


def training(farm, data, epochs=EPOCHS, **options):
    """A train job that is under way and has a checkpoint."""
    job = farm.client.train(data, epochs=epochs, batch_size=16, **options)
    until(lambda: farm.client.status(job).checkpoint, what="a checkpoint")
    return farm.client.status(job)


def succeeded(farm, job):
    job = farm.client.wait(job, 200)
    assert job.state == "succeeded", (job.error, log_of(farm, job))
    return job


def log_of(farm, job):
    return [line.text for line in farm.client.logs(job)]


def assert_tracked_once(farm, job):
    with farm.user.mlflow() as mlflow:
        runs = mlflow.search_runs([job.experiment_id], f"tags.`clfq.job` = '{job.id}'")
        models = mlflow.search_logged_models([job.experiment_id], f"tags.`clfq.job` = '{job.id}'")
        steps = sorted(point.step for point in mlflow.get_metric_history(job.run_id, "val/loss"))
    assert [run.info.status for run in runs] == ["FINISHED"]
    assert [model.model_uri for model in models] == [job.result["model_uri"]]
    assert steps == list(range(1, job.result["epochs"] + 1))
    assert log_of(farm, job).count("succeeded") == 1


def run_status(farm, job):
    with farm.user.mlflow() as mlflow:
        run_id = farm.client.status(job).run_id
        return run_id and mlflow.get_run(run_id).info.status


def holder(workers, job):
    return next(worker for worker in workers if worker.name == job.worker)


def test_a_killed_workers_job_resumes_elsewhere_with_the_same_scores(farm, colours, tmp_path):
    workers = farm.workers(2)
    undisturbed = farm.client.train(colours, epochs=EPOCHS, batch_size=16)
    data = shutil.copytree(colours, tmp_path / "data")
    undisturbed = succeeded(farm, undisturbed)
    job = training(farm, data)
    shutil.rmtree(data)
    victim = holder(workers, job)
    runner = victim.runner()
    victim.signal(signal.SIGKILL)
    until(lambda: gone(runner), what="the runner to die with its supervisor")

    job = succeeded(farm, job)
    assert (job.attempts, job.worker != victim.name) == (2, True)
    assert any(line.startswith("resumed at epoch") for line in log_of(farm, job))
    assert job.result["metrics"] == undisturbed.result["metrics"]
    assert job.files["weights.safetensors"] == undisturbed.files["weights.safetensors"]
    assert_tracked_once(farm, job)


@slow
def test_a_frozen_worker_that_wakes_is_refused(farm, colours):
    workers = farm.workers(2)
    job = training(farm, colours)
    zombie = holder(workers, job)
    zombie.signal(signal.SIGSTOP)  # its runner trains on, and will offer a result
    until(lambda: farm.client.status(job).attempts == 2)
    job = succeeded(farm, job)
    zombie.signal(signal.SIGCONT)
    until(lambda: "dropped" in (zombie.machine.home / "worker.log").read_text())
    assert farm.client.status(job).result == job.result
    assert_tracked_once(farm, job)


@pytest.mark.parametrize("seconds", [0.5, pytest.param(3 * LEASE, marks=slow)])
def test_every_job_finishes_once_after_redis_is_killed(farm, colours, seconds):
    (worker,) = farm.workers(1)
    jobs = [training(farm, colours), farm.client.train(colours, epochs=1)]
    waiting = farm.user.start("wait", *(job.id for job in jobs))
    until(lambda: waiting.stderr.readline())
    with farm.head.without("redis"):
        time.sleep(seconds)
    assert waiting.wait(200) == 0, waiting.communicate()
    assert "Warning" not in (worker.machine.home / "worker.log").read_text()
    for job in jobs:
        assert_tracked_once(farm, job := succeeded(farm, job))
        assert job.attempts == 1


@slow
def test_training_goes_on_while_mlflow_is_down_and_every_point_arrives(farm, colours):
    farm.workers(1)
    job = training(farm, colours, epochs=600)
    with farm.head.without("mlflow"):
        before = farm.client.status(job).progress.done
        time.sleep(60)
        during = farm.client.status(job)
        assert (during.state, during.attempts) == ("running", 1)
        assert during.progress.done > before + 100
    assert_tracked_once(farm, succeeded(farm, job))


def test_lost_and_repeated_messages_run_a_job_once(farm, colours):
    cluster = farm.client.cluster
    lost = farm.client.preprocess(colours)
    queues = list(cluster.redis.scan_iter(f"{keys.CELERY}*", _type="list"))
    assert cluster.redis.delete(*queues)
    repeated = farm.client.preprocess(colours)
    cluster.broker.send([Message(f"{repeated.id}/plan/0", "default", "cpu", 10)] * 3)
    farm.workers(1)
    for job in (lost, repeated):
        assert (
            sum(line.startswith("planning starts") for line in log_of(farm, succeeded(farm, job)))
            == 1
        )


@slow
def test_a_runner_that_always_segfaults_fails_the_job_but_not_the_worker(farm, colours):
    (worker,) = farm.workers(1)
    job = farm.client.train(colours, epochs=10_000)
    until(lambda: farm.client.status(job).checkpoint)

    def crashed_for_good():  # a runner that dies before it has the unit costs no attempt
        if runner := worker.runner():
            with suppress(psutil.NoSuchProcess):
                runner.send_signal(signal.SIGSEGV)
        return farm.client.status(job).finished

    until(crashed_for_good)
    job = farm.client.wait(job, 60)
    assert (job.state, job.error.cause, job.attempts) == ("failed", "crashed", 3)
    assert "Segmentation fault" in job.error.message
    until(lambda: run_status(farm, job) == "FAILED")
    succeeded(farm, farm.client.preprocess(colours))


@slow
def test_a_hung_runner_is_replaced(farm, colours):
    (worker,) = farm.workers(1, CLFQ_STALL_SECONDS=5)
    job = training(farm, colours)
    worker.runner().suspend()
    job = succeeded(farm, job)
    assert job.attempts == 2
    assert any("hung" in line for line in log_of(farm, job))


@slow
def test_a_runner_that_the_kernel_kills_goes_on_in_smaller_batches(farm, colours):
    (worker,) = farm.workers(1)
    job = training(farm, colours, epochs=60)
    worker.runner().kill()
    assert any("in parts of 4" in line for line in log_of(farm, succeeded(farm, job)))


def test_cancel_stops_queued_and_running_jobs_and_retry_resumes(farm, colours):
    queued = farm.client.train(colours)
    stranger = farm.machine(LOGNAME="someone-else")
    assert "--force" in stranger.run("cancel", queued.id, expect=2).stderr
    stranger.run("cancel", queued.id, "--force")

    (worker,) = farm.workers(1)
    job = training(farm, colours)
    runner = worker.runner()
    assert farm.client.cancel(job).state == "cancelled"
    until(lambda: gone(runner), what="the runner to be killed")
    until(lambda: run_status(farm, job) == run_status(farm, queued) == "KILLED")

    assert farm.user.json("retry", job.id)["state"] == "succeeded"
    assert any(line.startswith("resumed at epoch") for line in log_of(farm, job))
    assert_tracked_once(farm, farm.client.status(job))
    assert farm.client.status(queued).started_at is None
    farm.user.run("retry", job.id, expect=2)


def test_sigterm_checkpoints_and_hands_the_job_back(farm, colours):
    (worker,) = farm.workers(1, CLFQ_CHECKPOINT_SECONDS=9999, prefix=["nohup"])
    job = farm.client.train(colours, epochs=10_000)
    until(lambda: any("epoch 1/" in line for line in log_of(farm, job)))
    worker.signal(signal.SIGHUP)  # which changes nothing
    until(lambda: any("epoch 3/" in line for line in log_of(farm, job)))
    worker.signal(signal.SIGTERM)
    assert worker.process.wait(60) == 0
    job = farm.client.status(job)
    assert (job.state, job.attempts) == ("queued", 1)
    assert len(farm.client.cluster.ledger.points(job.id)) >= 3
    assert "none is running" in job.waiting_for


@slow
def test_jobs_in_flight_finish_after_down_and_up(machine, colours):
    class One:
        user = machine()
        client = user.client

    One.user.run("up")
    jobs = [training(One, colours), One.client.train(colours, epochs=1)]
    cancelled = One.client.cancel(One.client.train(colours))
    One.user.run("down")
    One.user.run("up")
    for job in jobs:
        assert_tracked_once(One, job := succeeded(One, job))
        assert job.attempts == 1
    assert not any(line.startswith("training starts") for line in log_of(One, cancelled))


@slow
def test_finished_shards_are_never_redone(farm, tmp_path):
    workers = farm.workers(2)
    job = farm.client.preprocess(class_folders(tmp_path / "d", 3000, seed=5000), size=256)
    until(lambda: (at := farm.client.status(job).progress) and at.done > 1000)
    workers[0].signal(signal.SIGKILL)
    job = succeeded(farm, job)
    assert job.result["decoded"] == 6000
    assert sum("starts again" in line for line in log_of(farm, job)) <= 1


@pytest.mark.slow
def test_a_corrupt_cached_blob_is_fetched_again_and_the_cache_keeps_its_limit(farm, colours):
    (worker,) = farm.workers(1, CLFQ_CACHE_SIZE="200kB")
    cache = worker.machine.home / "cache"
    first = succeeded(farm, farm.client.preprocess(colours, size=20))
    for blob in cache.iterdir():
        blob.write_bytes(blob.read_bytes()[::-1])
    again = succeeded(farm, farm.client.train(first, epochs=8))
    assert (again.result["decoded"], again.attempts) == (0, 1)
    assert again.result["metrics"]["test_accuracy"] > 0.9
    until(lambda: sum(blob.stat().st_size for blob in cache.iterdir()) <= 200_000)


@slow
def test_a_worker_that_cannot_reach_the_store_hands_the_job_on(farm, colours):
    farm.workers(1, CLFQ_MLFLOW_URL=f"http://127.0.0.1:{free_port()}")
    job = farm.client.preprocess(colours)
    until(lambda: "the store" in (farm.client.status(job).waiting_for or ""))
    farm.workers(1)
    assert succeeded(farm, job).attempts == 1


@pytest.mark.slow
def test_a_web_proxy_and_saved_mlflow_credentials_are_left_out_of_it(farm, colours, tmp_path):
    (tmp_path / ".mlflow").mkdir()
    saved = "[mlflow]\nmlflow_tracking_username = me\nmlflow_tracking_password = theirs\n"
    (tmp_path / ".mlflow/credentials").write_text(saved)
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        office = {"http_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}", "HOME": tmp_path}
        farm.workers(1, **office)
        farm.machine(**office).run("submit", "preprocess", colours, "--size", 12, "--timeout", "1m")
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


@slow
def test_a_full_disk_gives_a_clear_message(farm, colours):
    mount = 'mkdir -p "$CLFQ_HOME/cache" && mount -t tmpfs -o size=256k x "$CLFQ_HOME/cache"'
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    (worker,) = farm.workers(1, prefix=["unshare", "-rm", "sh", "-c", f'{mount} && exec "$@"', "-"])
    job = farm.client.wait(farm.client.preprocess(colours, size=77), 120)
    assert job.state == "failed"
    assert "is full" in job.error.message
    worker.signal(signal.SIGTERM)
    worker.process.wait()
    farm.workers(1)
    assert succeeded(farm, farm.client.retry(job)).result["decoded"] == 90


@slow
def test_ctrl_c_during_upload_leaves_no_job_and_nothing_half_written(farm, tmp_path):
    folder = class_folders(tmp_path / "large", 3000, seed=9000, side=64)
    server, before = farm.client.cluster.redis, len(farm.client.jobs())
    blobs = server.hlen(keys.STORED)
    submit = farm.user.start("submit", "preprocess", folder)
    until(lambda: server.hlen(keys.STORED) > blobs)
    submit.send_signal(signal.SIGINT)
    assert "Traceback" not in submit.communicate()[1]
    assert (submit.returncode, len(farm.client.jobs())) == (130, before)

    farm.workers(1)
    job = succeeded(farm, farm.client.preprocess(folder, size=16))
    assert sum(job.result["counts"].values()) - job.result["counts"]["skipped"] == 6000


@slow
def test_workers_that_share_a_device_stop_with_their_parent(farm):
    parent = farm.machine().start_worker("--per-gpu", 2)
    until(lambda: len({worker.name for worker in farm.client.workers()}) == 2)
    family = psutil.Process(parent.process.pid).children(recursive=True)
    parent.signal(signal.SIGKILL)
    until(lambda: all(map(gone, family)))
