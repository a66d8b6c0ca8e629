"""Runs a trainer for a job: from its checkpoint, with new ones on a timer, and with progress."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count

import torch

from clfq.jobs.record import Point, Progress
from clfq.ml import checkpoint
from clfq.ml.fitting import Fitting
from clfq.ml.training import Trainer
from clfq.store.blobs import LostBlob
from clfq_worker import machine
from clfq_worker.context import Context, Stopped
from clfq_worker.explain import describe
from clfq_worker.messages import Checkpoint, Report


class Resumable:
    def __init__(self, context: Context, fitting: Fitting) -> None:
        self._context = context
        self._fitting = fitting
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._committed = context.committed_points()
        self._trainer = self._resumed() or fitting.trainer()
        self._saved_at = time.monotonic()
        self._epochs_logged = len(self._trainer.position.curves)
        self._micro_batch = self._trainer.recipe.batch_size

    def _resumed(self) -> Trainer | None:
        context = self._context
        if not context.job.checkpoint:
            return None
        try:
            tensors, notes = checkpoint.load(context.store.read(context.job.checkpoint))
        except LostBlob:
            context.log("the checkpoint is damaged, so training starts again")
            return None
        # Sums depend on the number of threads, and the scores should not depend on faults.
        torch.set_num_threads(min(notes["threads"], machine.share_of_cores(1)))
        trainer = self._fitting.trainer(notes["stage"])
        checkpoint.restore(trainer, tensors)
        epoch, batch = divmod(trainer.position.step, trainer.steps_per_epoch)
        context.log(f"resumed at epoch {epoch + 1}, batch {batch + 1}")
        return trainer

    def run(self) -> Trainer:
        context, trainer = self._context, self._trainer
        context.log(f"training {describe(self._fitting, trainer)}")
        if kills := context.claim.failures.get("out_of_memory"):  # the kernel gives no warning
            smaller = max(1, trainer.recipe.batch_size // 4**kills)
            trainer.position.micro_batch = min(trainer.position.micro_batch, smaller)
        with self._writer:
            trainer.run(self._pause)
        self._log_news()
        context.report(Report(progress=self._progress()))
        return trainer

    def points(self) -> list[Point]:
        """A committed point stays as it is, even if its checkpoint was lost: MLflow has it."""
        at = self._trainer.position
        own = [Point(*row) for row in zip(count(1), at.times_ms, at.curves, strict=False)]
        return self._committed + own[len(self._committed) :]

    def _pause(self) -> None:
        self._log_news()
        self._context.alive(self._progress())
        if self._context.stopping.is_set():
            self._save().exception()
            raise Stopped
        due = time.monotonic() > self._saved_at + self._context.settings.checkpoint_seconds
        if due and (self._writing is None or self._writing.done()):
            self._writing = self._save()

    def _save(self) -> Future[None]:
        """Copy the state now, and write it while training goes on."""
        context, points = self._context, self.points()
        tensors = checkpoint.snapshot(
            self._trainer, threads=torch.get_num_threads(), stage=self._fitting.stage
        )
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
        at, steps = self._trainer.position, self._trainer.steps_per_epoch
        details = [f"batch {at.step - len(at.curves) * steps}/{steps}"] if steps >= 100 else []
        if at.curves:
            split = "val" if "val/accuracy" in at.curves[-1] else "train"
            details.append(f"{split} accuracy {at.curves[-1][f'{split}/accuracy']:.3f}")
        total = self._trainer.recipe.epochs
        return Progress(done=len(at.curves), total=total, unit="epoch", detail=", ".join(details))

    def _log_news(self) -> None:
        at = self._trainer.position
        if at.micro_batch != self._micro_batch:
            self._micro_batch = at.micro_batch
            self._context.log(f"out of memory: each batch now runs in parts of {at.micro_batch}")
        for values in at.curves[self._epochs_logged :]:
            self._epochs_logged += 1
            scores = "  ".join(f"{name} {value:.4f}" for name, value in values.items())
            self._context.log(
                f"epoch {self._epochs_logged}/{self._trainer.recipe.epochs}  {scores}"
            )
