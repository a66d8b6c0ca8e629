"""Keep about one of a sweep's trials under way for each slot, until all have ended."""

import uuid
from itertools import islice

from clfq import text
from clfq.errors import BadInput
from clfq.jobs.ledger import Draft
from clfq.jobs.record import DATASET, PUBLISH, SPLIT_FROM, WEIGHTS, Outcome, Progress
from clfq.jobs.steps import steps
from clfq.leaderboard import ranked
from clfq.ml.auto import TABLE_MODELS
from clfq.specs import SweepSpec
from clfq_worker.context import Context
from clfq_worker.proposals import proposals


def run(context: Context) -> Outcome:
    job, spec = context.job, SweepSpec(**context.job.spec)
    jobs = context.read(lambda ledger: ledger.jobs(job.trials))
    trials, unfinished = ranked(job, jobs), [trial for trial in jobs if not trial.finished]
    training = sum(trial.step != PUBLISH.name for trial in unfinished)
    progress = Progress(done=len(jobs) - training, total=spec.total, unit="trial")
    if len(jobs) == spec.total and not unfinished:
        if trials[0].state != "succeeded":
            first = next((trial for trial in trials if trial.error), trials[0])
            raise BadInput(f"No trial ran to its end. Job {first.id}: {first.error or first.state}")
        return Outcome(output={"winner": trials[0].id}, progress=progress)

    room = min(spec.total - len(jobs), max(0, _slots(context) - training))
    drafts = []
    for options in islice(proposals(spec, trials), room):
        context.log(f"a trial is queued with {text.options(options)}")
        fixed = {"data": f"job:{job.id}", "after": (), "timeout": None}
        trial = spec.trial(options).model_copy(update=fixed)
        inputs = {WEIGHTS: job.inputs[WEIGHTS]} if WEIGHTS in job.inputs else {}
        needs = {DATASET: job.id, SPLIT_FROM: job.id}
        drafts.append(
            Draft(
                uuid.uuid4().hex,
                job.user,
                trial,
                steps(trial, job.noun),
                inputs,
                needs,
                (),
                job.noun,
                job.id,
            )
        )
    return Outcome(progress=progress, trials=[draft.fields() for draft in drafts])


def _slots(context: Context) -> int:
    """The workers that could train. Trees train on any."""
    spec = context.job.spec
    serving = [worker for worker in context.workers() if spec["queue"] in worker.queues]
    gpus = sum(worker.gpu for worker in serving)
    tried = filter(None, map(TABLE_MODELS.get, spec["tries"].get("model", [spec["model"]])))
    anywhere = spec["device"] == "cpu" or not all(parts.network for parts in tried)
    return max(1, len(serving) if anywhere or not gpus else gpus)
