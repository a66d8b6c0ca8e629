"""Runs a learner for a job: from its checkpoint, with new ones on a timer, and with progress."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count

import torch

from clfq import text
from clfq.jobs.record import Point, Progress
from clfq.ml import checkpoint
from clfq.ml.learner import Learner
from clfq.store.blobs import LostBlob
from clfq_worker import halving, machine
from clfq_worker.context import Context, Stopped
from clfq_worker.messages import Checkpoint, Report


class Resumable[L: Learner]:
    def __init__(self, context: Context, make: Callable[[str], L], on_record: bool = True) -> None:
        """`make` gives a stage's learner. Only one that is `on_record` draws the job's curves."""
        self._context, self._on_record = context, on_record
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._committed = context.points(context.job.id)
        self.learner = self._resumed(make) or make("")
        self._threads = torch.get_num_threads()
        self._saved_at = time.monotonic()
        self._epochs_logged = len(self.learner.position.curves)
        self._micro_batch = self.learner.recipe.batch_size

    def _resumed(self, make: Callable[[str], L]) -> L | None:
        context = self._context
        if not context.job.checkpoint:
            if context.claim.attempt > 1:
                context.log("there is no checkpoint yet, so training starts again")
            return None
        try:
            tensors, notes = checkpoint.load(context.store.read(context.job.checkpoint))
        except LostBlob:
            context.log("the checkpoint is damaged, so training starts again")
            return None
        # Sums depend on the number of threads, and the scores should not depend on faults.
        torch.set_num_threads(min(notes["threads"], machine.share_of_cores(1)))
        learner = make(notes["stage"])
        checkpoint.restore(learner, tensors)
        epoch, batch = divmod(learner.position.step, learner.steps_per_epoch)
        if context.job.id == context.claim.job:
            context.log(f"resumed at epoch {epoch + 1}, batch {batch + 1}")
        return learner

    def run(self) -> L:
        context, learner = self._context, self.learner
        learner.wary = bool(context.claim.failures.get("crashed"))
        if kills := context.claim.failures.get("out_of_memory"):  # the kernel gives no warning
            smaller = max(1, learner.recipe.batch_size // 4**kills)
            learner.position.micro_batch = min(learner.position.micro_batch, smaller)
        with self._writer:
            try:
                learner.run(self._pause)
            finally:
                self._log_news()
                context.report(Report(progress=self._progress()))
        return learner

    def points(self) -> list[Point]:
        """A committed point stays as it is, even if its checkpoint was lost: MLflow has it."""
        at = self.learner.position
        own = [Point(*row) for row in zip(count(1), at.times_ms, at.curves, strict=False)]
        return self._committed + own[len(self._committed) :]

    def _pause(self) -> None:
        if self._log_news() and self._on_record:
            halving.check(self._context, self.learner)
        self._context.alive(self._progress())
        if self._context.stopping.is_set():
            self._save().exception()
            raise Stopped
        due = time.monotonic() > self._saved_at + self._context.settings.checkpoint_seconds
        if due and (self._writing is None or self._writing.done()):
            self._writing = self._save()

    def snapshot(self) -> dict[str, torch.Tensor]:
        return checkpoint.snapshot(self.learner, threads=self._threads, stage=self.learner.stage)

    def _save(self) -> Future[None]:
        """Copy the state now, and write it while training goes on."""
        context, tensors = self._context, self.snapshot()
        points = self.points() if self._on_record else []
        self._saved_at = time.monotonic()

        def write() -> None:
            try:
                digest = context.store.put(checkpoint.dump(tensors))
            except OSError as error:
                context.log(f"a checkpoint could not be written: {error.strerror}")
            else:
                context.report(Report(checkpoint=Checkpoint(digest=digest, points=points)))

        return self._writer.submit(write)

    def _progress(self) -> Progress:
        at, steps = self.learner.position, self.learner.steps_per_epoch
        details = [f"batch {at.step - len(at.curves) * steps}/{steps}"] if steps >= 100 else []
        if at.curves:
            split = "val" if "val/accuracy" in at.curves[-1] else "train"
            details.append(f"{split} accuracy {at.curves[-1][f'{split}/accuracy']:.1%}")
        details += ["may stop early"] * bool(self.learner.recipe.patience)
        return Progress(
            done=len(at.curves),
            total=self.learner.recipe.epochs,
            unit="epoch",
            subject=self.learner.subject,
            detail=", ".join(details),
        )

    def _log_news(self) -> bool:
        """True if an epoch has ended since the last time."""
        at = self.learner.position
        ended = at.curves[self._epochs_logged :]
        if at.micro_batch != self._micro_batch:
            self._micro_batch = at.micro_batch
            self._context.log(f"out of memory: each batch now runs in parts of {at.micro_batch}")
        for values in ended:
            self._epochs_logged += 1
            scores = "  ".join(f"{text.curve(name)} {value:.4f}" for name, value in values.items())
            if self._on_record:
                self._context.log(
                    f"epoch {self._epochs_logged}/{self.learner.recipe.epochs}  {scores}"
                )
        return bool(ended)
