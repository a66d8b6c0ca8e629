"""The Python API. The CLI is a thin layer on it.

Modules that only some verbs need are imported by those verbs, so that `clfq jobs` starts quickly.
"""

from __future__ import annotations  # so that signatures can be inspected without loading all

import functools
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clfq import specs, text, values
from clfq.cluster.home import LOOPBACK, check_address, listener
from clfq.cluster.join import Cluster, configured_url, reaching
from clfq.errors import BadInput, ClfqError, StackStopped, Unreachable
from clfq.files import write_private
from clfq.jobs.ledger import Line
from clfq.jobs.record import MOVES, PREVIEW, Job
from clfq.jobs.roster import Overview, Worker, why_waiting
from clfq.leaderboard import Trial, ranked
from clfq.reporter import Reporter
from clfq.settings import Settings, current_user
from clfq.specs import EvaluateSpec, PredictSpec, PreprocessSpec, Spec, SweepSpec, TrainSpec

if TYPE_CHECKING:
    from clfq.collect import Collected
    from clfq.doctor import Check
    from clfq.ml.classifier import Classifier
    from clfq.submission.base import DryRun
    from clfq.tracking.versions import Promotion, Version

PathLike = str | os.PathLike[str]
JobLike = Job | int | str
Wanted = str | Sequence[str] | None

OUTAGE_SECONDS = 300  # how long `wait` and `logs` bear with a Redis that has gone away
_POLL_SECONDS = 0.05


def _id(job: JobLike) -> int:
    return job.id if isinstance(job, Job) else values.parsed(values.job_id, job)


def _named(thing: PathLike | JobLike) -> str:
    if isinstance(thing, Job):
        return f"job:{thing.id}"
    return str(thing) if isinstance(thing, int) else os.fspath(thing)


def _holds_images(path: Path) -> bool:
    if path.is_file():
        from clfq.appending import Earlier

        with suppress(BadInput):
            Earlier(path)  # which refuses any other file
            return True
    return False


def _check_output(spec: Spec, output: PathLike | None, force: bool) -> bool:
    """Returns whether a file there may be replaced."""
    from clfq import outputs
    from clfq.data.tables import is_table

    if isinstance(spec, PredictSpec) and output is not None:
        if Path(output).resolve() == Path(spec.data).resolve():
            raise BadInput(f"{output} is the input. Give the predictions a file of their own.")
        force = force or spec.append
        appendable = not (force or is_table(spec.data)) and _holds_images(Path(output))
        appending = ", or --append to add the images that it lacks" * appendable
        outputs.check_predictions_path(Path(output), force, spec.preview, appending)
    return force


def load_model(model: PathLike | JobLike, *, device: str | None = None) -> Classifier:
    """A model in this process: any MODEL or, with no cluster, a folder that `fetch` wrote."""
    return Client().load_model(model, device=device)


class Client:
    """Submits and follows jobs. `url` and `home` stand in for CLFQ_URL and CLFQ_HOME."""

    def __init__(
        self,
        url: str | None = None,
        *,
        home: PathLike | None = None,
        reporter: Reporter | None = None,
    ) -> None:
        self.settings = Settings.read(url=url, home=home)
        self._reporter = reporter or Reporter()

    @functools.cached_property
    def cluster(self) -> Cluster:
        return Cluster(self.settings)

    # Submitting

    def preprocess(self, data: PathLike, **options: Any) -> Job:
        """Check, split and cache a dataset. The options are the command's, with _ for -."""
        return self.submit(PreprocessSpec.parse(data=os.fspath(data), **options))

    def train(self, data: PathLike | Job = specs.DIGITS, **options: Any) -> Job:
        """Train on images or a table, or on the dataset of an earlier job."""
        return self.submit(TrainSpec.parse(data=_named(data), **options))

    def sweep(self, data: PathLike | Job, tries: Mapping[str, Any], **options: Any) -> Job:
        """Train many trials. `tries` gives a list, or a range such as "1e-4..1e-2", by option."""
        return self.submit(SweepSpec.parse(data=_named(data), tries=dict(tries), **options))

    def predict(
        self,
        model: JobLike,
        data: PathLike,
        output: PathLike | None = None,
        *,
        force: bool = False,
        **options: Any,
    ) -> Job:
        """Label every image or row. `wait` writes the predictions to `output`."""
        spec = PredictSpec.parse(model=_named(model), data=os.fspath(data), **options)
        return self.submit(spec, output, force=force)

    def evaluate(self, model: JobLike, data: PathLike, **options: Any) -> Job:
        """Score a model on labelled data, leaving out what it was trained on."""
        return self.submit(EvaluateSpec.parse(model=_named(model), data=os.fspath(data), **options))

    @reaching()
    def dry_run(
        self,
        kind: str,
        data: PathLike | Job,
        output: PathLike | None = None,
        *,
        force: bool = False,
        **options: Any,
    ) -> DryRun:
        """How a job of this kind would read the data, and what it would run. Nothing is queued."""
        from clfq.submission import prepare

        if kind not in specs.SPECS:
            raise BadInput(f"There is no kind of job {kind}. There are: {', '.join(specs.SPECS)}.")
        options |= {"model": _named(options["model"])} if options.get("model") else {}
        spec = specs.SPECS[kind].parse(data=_named(data), **options)
        _check_output(spec, output, force)
        return prepare(spec, self.settings, lambda: self.cluster, self._reporter, output).dry_run()

    @reaching()
    def submit(self, spec: Spec, output: PathLike | None = None, *, force: bool = False) -> Job:
        """Queue a job, starting the local stack if no cluster is configured.

        Once this returns, the job is on disk and no longer needs the user's files.
        """
        from clfq import outputs
        from clfq.submission import prepare

        force = _check_output(spec, output, force)
        draft = prepare(spec, self.settings, self._join_or_start, self._reporter, output).draft()
        if output is not None:
            outputs.check_room(Path(output), sum(shard.size for shard in draft.shards))
            outputs.Deliveries(self.settings).expect(draft.uid, Path(output), force)
        return self.status(self.cluster.ledger.submit(draft))

    def _join_or_start(self) -> Cluster:
        from clfq.cluster.stack import Stack

        if not configured_url(self.settings) and Stack(self.settings, self._reporter).up():
            self._reporter.note(
                "Started the local stack: Redis, MLflow and workers. `clfq down` stops it."
            )
            vars(self).pop("cluster", None)  # its ports may have changed
        return self.cluster

    # Following

    @reaching()
    def status(self, job: JobLike) -> Job:
        return self._explained([self.cluster.ledger.job(_id(job))])[0]

    @reaching()
    def jobs(
        self,
        limit: int | None = None,
        *,
        state: Wanted = None,
        kind: Wanted = None,
        user: Wanted = None,
        experiment: Wanted = None,
        trials: bool = True,
    ) -> list[Job]:
        """The latest `limit` jobs that match, or all, oldest first. `trials` are sweeps' jobs."""
        given = {"state": state, "kind": kind, "user": user, "experiment": experiment}
        wanted = {field: values.many(value) for field, value in given.items() if value}
        for field, known in (("state", MOVES), ("kind", specs.SPECS)):
            if unknown := set(wanted.get(field, ())) - set(known):
                raise BadInput(f"--{field} {min(unknown)}: give one of {', '.join(known)}.")
        ledger = self.cluster.ledger
        sweeps = [] if trials else ledger.jobs(ledger.latest(None, kind=["sweep"]))
        hidden = {trial for sweep in sweeps for trial in sweep.trials}
        ids = ledger.latest(limit and limit + len(hidden), **wanted)
        return self._explained(ledger.jobs([n for n in ids if n not in hidden][-(limit or 0) :]))

    @reaching()
    def trials(self, sweep: JobLike) -> list[Trial]:
        """A sweep's leaderboard so far."""
        job = self.cluster.ledger.job(_id(sweep))
        return ranked(job, self.cluster.ledger.jobs(job.trials)) if job.trials else []

    def _explained(self, jobs: list[Job]) -> list[Job]:
        """Say why each idle job waits. With no worker to notice a --timeout, notice it here."""
        idle = {job.id for job in jobs if not job.finished and not job.running_units}
        if not idle:
            return jobs
        if any(job.spec["timeout"] for job in jobs if job.id in idle):
            self.cluster.ledger.enforce_deadlines()
            jobs = self.cluster.ledger.jobs(job.id for job in jobs)
        workers, stack = self.cluster.roster.workers(), self.cluster.stack
        starting = None
        if stack and not workers and stack.config().workers != 0:
            starting = "the local worker to start, which can take half a minute"
            if "failing" in stack.processes():
                starting = f"the local worker, which fails to start: see {stack.logs}/worker-0.log"
        return [
            job.model_copy(update={"waiting_for": starting or why_waiting(job, workers)})
            if job.id in idle and not job.finished and not job.waiting_for
            else job
            for job in jobs
        ]

    def wait(
        self,
        job: JobLike,
        timeout: float | None = None,
        on_update: Callable[[Job], None] | None = None,
    ) -> Job:
        """The job once it has ended, in whichever state. Raises TimeoutError after `timeout`."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        latest = self.status(job)
        while True:
            if on_update:
                on_update(latest)
            if latest.finished:
                break
            if time.monotonic() > deadline:
                raise TimeoutError(f"Job {latest.id} is still {latest.state}.")
            time.sleep(_POLL_SECONDS)
            latest = self._through_outage(lambda: self.status(job))
        if latest.state == "succeeded" and latest.kind == "predict":
            from clfq.outputs import Deliveries, preview_path

            if path := Deliveries(self.settings).deliver(
                self.cluster.store, latest, self._reporter
            ):
                also = f" and {preview_path(path)}" * (PREVIEW in latest.files)
                added = sum((latest.result or {})["counts"].values())
                verb = f"Added {text.count(added, 'row')} to" if latest.spec["append"] else "Wrote"
                self._reporter.note(f"{verb} {path}{also}")
        return latest

    def logs(self, job: JobLike, *, follow: bool = False) -> Iterator[Line]:
        """A job's log so far or, with `follow`, until the job ends."""
        read = 0

        def more() -> tuple[bool, list[Line]]:
            with reaching():
                return self.status(job).finished, self.cluster.ledger.log(_id(job), read)

        finished, lines = more()
        while True:
            yield from lines
            if finished or not follow:
                return
            read += len(lines)
            time.sleep(4 * _POLL_SECONDS)
            finished, lines = self._through_outage(more)

    def _through_outage[T](self, call: Callable[[], T]) -> T:
        deadline = time.monotonic() + OUTAGE_SECONDS
        while True:
            try:
                return call()
            except Unreachable as outage:
                if time.monotonic() > deadline:
                    raise
                awaited = (
                    "`clfq up`, as the stack is stopped"
                    if isinstance(outage, StackStopped)
                    else "Redis to come back"
                )
                self._reporter.progress(f"Waiting for {awaited}", 0, 0, "")
                time.sleep(0.5)
                vars(self).pop("cluster", None)  # check again whose server that is

    @reaching()
    def fetch(
        self,
        job: JobLike,
        path: PathLike | None = None,
        *,
        force: bool = False,
        format: str | None = None,
    ) -> Path:
        """Write a job's outputs: a folder for a dataset or a model, a file for predictions.

        `format` "folders" or "npz" adds the dataset's resized images; "onnx" exports the model.
        """
        from clfq import models, outputs

        named = _named(job)
        by_name = not values.is_job(named)
        found = (
            models.find(self.cluster, named, self._reporter).job if by_name else self.status(job)
        )
        if not found:
            raise BadInput(f"{named} has no job here whose files are kept. Get it from MLflow.")
        ending = ".csv" if found.kind == "predict" else "-onnx" * (format == "onnx")
        target = Path(path or f"job-{found.id}{ending}")
        outputs.fetch(self.cluster.store, found, target, force, format, self._reporter)
        return target

    # Changing

    @reaching()
    def cancel(self, job: JobLike, *, force: bool = False) -> Job:
        """Stop a job for good. One that has already ended is left as it is."""
        found = self.status(job)
        if found.user != current_user() and not force and not found.finished:
            raise BadInput(f"Job {found.id} is {found.user}'s. Add --force to cancel it.")
        self.cluster.ledger.cancel(found.id, current_user())
        return self.status(job)

    @reaching()
    def retry(self, job: JobLike) -> Job:
        """Go on with a failed or cancelled job, from its last checkpoint or shard."""
        found = self.status(job)
        if found.collected:
            raise BadInput(f"`clfq gc` has removed job {found.id}'s files. Submit it again.")
        for other in self.cluster.ledger.jobs(found.after):
            if other.state in ("failed", "cancelled"):
                raise BadInput(f"Job {found.id} needs job {other.id}. First: clfq retry {other.id}")
        if not self.cluster.ledger.retry(found.id, current_user()):
            raise BadInput(
                f"Job {found.id} has not failed or been cancelled; its state is {found.state}."
            )
        return self.status(job)

    # Models

    @reaching()
    def promote(self, model: JobLike, name: str) -> Promotion:
        """Register a model as NAME's next version, and with NAME@ALIAS point the alias at it."""
        from clfq import models

        if values.is_job(name):
            raise BadInput(f"The model comes first: clfq promote {name} {_named(model)}")
        name, alias = models.name_and_alias(name)
        uri = models.uri_of(self.cluster, _named(model))
        with models.registry(self.cluster) as registry:
            done = registry.promote(uri, name, alias)
        models.note_if_beaten(self.cluster, _named(model), self._reporter)
        return done

    def serve(self, model: PathLike | JobLike, port: int = 5001, listen: str = LOOPBACK) -> None:
        """Answer HTTP requests with a model, until interrupted."""
        check_address(listen, port)
        with listener(listen, port) as held:  # or another server could take it while this loads
            self._reporter.progress("Finding the model", 0, 0, "")
            name, files = self._bundle(model)
            self._reporter.note("Loading the model, which takes a few seconds.")
            from clfq import serving

            serving.serve(name, files, held, self._reporter)

    @reaching()
    def models(self, name: str | None = None) -> list[Version]:
        """The registered models' versions: by name, and then newest first."""
        from clfq import models

        with models.registry(self.cluster) as registry:
            return registry.versions(name)

    def load_model(self, model: PathLike | JobLike, *, device: str | None = None) -> Classifier:
        from clfq.ml.classifier import Classifier

        return Classifier(self._bundle(model)[1], device)

    @reaching()
    def _bundle(self, model: PathLike | JobLike) -> tuple[str, Mapping[str, bytes]]:
        from clfq import models

        named = _named(model)
        found = models.in_folder(named) or models.find(self.cluster, named, self._reporter)
        if not (files := found.bundle()):
            raise BadInput(f"{found.name} has not finished. Wait for it first.")
        return text.model(found.name), files

    # The cluster

    def connect(self) -> None:
        """Save this client's URL, so that this machine joins that cluster from now on."""
        if not self.settings.url:
            raise ClfqError("Give the Client a URL to save.")
        write_private(self.settings.saved_url, self.cluster.url)

    @reaching()
    def workers(self) -> list[Worker]:
        """A worker's own account of its job may be a heartbeat behind the ledger."""
        workers = self.cluster.roster.workers()
        jobs = self.cluster.ledger.jobs(worker.job for worker in workers if worker.job)
        over = {job.id for job in jobs if job.state == "succeeded"}
        return [w.model_copy(update={"job": None}) if w.job in over else w for w in workers]

    @reaching()
    def overview(self) -> Overview:
        """What `top` shows."""
        counts = {state: self.cluster.ledger.count(state) for state in MOVES}
        active = [
            job
            for state in ("running", "queued", "waiting")
            for job in self.jobs(1000, state=state)
        ]
        taken = {job.worker: job.id for job in active if job.running_units}
        workers = [w.model_copy(update={"job": taken.get(w.name, w.job)}) for w in self.workers()]
        return Overview(counts=counts, workers=workers, jobs=active)

    def env(self) -> dict[str, str]:
        """The variables that clfq and MLflow clients need. They hold the cluster's secret."""
        self.cluster.mlflow.check()
        url = self.cluster.stack.public_url() if self.cluster.stack else self.cluster.url
        return {"CLFQ_URL": url} | self.cluster.mlflow.environ()

    def link(self, job: JobLike | None = None, *, sign_in: bool = False) -> str:
        """The MLflow page of a job, or of the latest job's experiment.

        With `sign_in`, the link also lets a browser in, so keep it private.
        """
        from clfq.tracking.signin import browser_token, page

        if sign_in:
            self.cluster.mlflow.check()
        jobs = self.jobs(20) if job is None else [self.status(job)]
        tracked = [(found.experiment_id, found.run_id) for found in jobs if found.run_id]
        experiment, run = tracked[-1] if tracked else (None, None)
        url, gated = self.cluster.mlflow.url, self.cluster.info.gated
        if gated and run and job is not None and not sign_in:
            return f"{url}/run/{experiment}/{run}"
        query = f"?token={browser_token(self.cluster.secret)}" if gated and sign_in else ""
        return f"{url}/{query}{page(experiment, None if job is None else run)}"

    @reaching()
    def gc(self, older_than: str | float = "30d", *, dry_run: bool = False) -> Collected:
        """Free the files of jobs that ended longer ago than this, unless they are registered."""
        from clfq.collect import collect

        seconds = values.parsed(values.seconds, older_than, "--older-than")
        if seconds and isinstance(older_than, str) and older_than.strip()[-1].isdigit():
            raise BadInput(f"--older-than {older_than}: add a unit, such as {older_than}d.")
        return collect(self.cluster, seconds, dry_run)

    def doctor(self) -> list[Check]:
        from clfq.doctor import diagnose

        return diagnose(self.settings)
