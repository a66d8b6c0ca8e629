"""For `auto` on a table: train the network that the trees will be blended with."""

from clfq.jobs.record import Outcome, Progress
from clfq.ml import checkpoint
from clfq.ml.auto import TABLE_MODELS
from clfq_worker.context import Context
from clfq_worker.resumable import Resumable
from clfq_worker.tables.files import Dataset


def run(context: Context) -> Outcome:
    if not all(TABLE_MODELS[context.job.spec["model"]]):
        return Outcome()
    fitting = Dataset(context).fitting
    if not (fitting.has_trees and fitting.has_network):
        return Outcome()
    trainer = Resumable(context, lambda _: fitting.trainer(context.device), on_record=False).run()
    weights = checkpoint.dump(checkpoint.copied(trainer.network.state_dict()))
    unbegun = Progress(done=0, total=0, unit="")  # these epochs are not the next step's
    return Outcome(output={"weights": context.store.put(weights, cache=True)}, progress=unbegun)
