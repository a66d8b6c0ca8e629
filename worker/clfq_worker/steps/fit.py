"""Train on a table, with checkpoints, and score and explain the model that is kept."""

import shlex
from dataclasses import asdict

import numpy as np
import safetensors.torch

from clfq import text
from clfq.jobs.record import Outcome
from clfq.ml.bundle import dump_seen
from clfq.ml.learner import Learner
from clfq.ml.scores import Scores
from clfq.ml.tables.boosting import ROUNDS, Boosting
from clfq.ml.tables.bundle import TableBundle
from clfq.ml.training import Trainer
from clfq.reports.table import MISTAKES, column_facts
from clfq.reports.training import Evidence
from clfq_worker import results
from clfq_worker.context import Context
from clfq_worker.halving import Outrun
from clfq_worker.resumable import Resumable
from clfq_worker.tables import explain, files


def run(context: Context) -> Outcome:
    spec, dataset = context.job.spec, files.Dataset(context)
    fitting, classes = dataset.fitting, dataset.manifest.classes
    validated = dataset.arrays.get("val/labels", np.zeros(0, int))
    results.check_validation(context, {classes[label] for label in np.unique(validated)})

    def make(_: str) -> Learner:
        return fitting.boosting() if fitting.has_trees else fitting.trainer(context.device)

    resumable = Resumable(context, make)
    try:
        learner = resumable.run()
    except Outrun:
        return results.stopped(context, resumable)
    network = learner.network if isinstance(learner, Trainer) else None
    if fitting.has_trees and fitting.has_network:
        weights = context.store.read(context.outputs("rival")[0]["weights"])
        (network := fitting.network()).load_state_dict(safetensors.torch.load(weights))
    recalls = results.recalls(context, classes)
    bundle, share = fitting.finish(
        network, learner if isinstance(learner, Boosting) else None, recalls
    )

    scores = {
        name: Scores.of(
            split.labels, bundle.logits(split.features, context.alive), bundle.calibration
        )
        for name, split in fitting.splits.items()
        if name != "train"
    }
    natural = (context.job.result or {})["natural_repeats"]
    seen = {
        s: dataset.arrays[f"{s}/contents"]
        for s in ("train", "val")
        if s in fitting.splits and not natural
    }
    recipe = {name: value for name, value in asdict(learner.recipe).items() if name != "augment"}
    settled = ["epochs", "lr"]
    if "val" in scores:  # without it, --patience is refused
        settled.append("patience")
    if not fitting.has_trees:
        settled += ["batch_size", "optimizer", "schedule"]
    model = spec["model"] if fitting.has_trees else spec["model"].replace("auto", "mlp")
    trained = results.Trained(
        title=_title(learner, share, model),
        classes=classes,
        bundle=bundle.dump() | dump_seen(seen),
        calibration=bundle.calibration,
        scores=scores,
        options={name: recipe[name] for name in settled} | {"model": model},
        notes=_notes(scores, classes, spec),
        curves_of=_curves_of(learner, share),
        params={"network_share": share, **getattr(learner, "parameters", recipe)},
    )
    return results.conclude(
        context, resumable, trained, _evidence(context, dataset, bundle, trained)
    )


def _evidence(
    context: Context, dataset: files.Dataset, bundle: TableBundle, trained: results.Trained
) -> Evidence:
    split, classes = trained.split or "train", trained.classes
    examples = dataset.fitting.splits[split]
    mistakes = trained.scores[split].mistakes(MISTAKES) if trained.split else []
    picks = [
        (row, classes[examples.labels[row]], classes[answer], p) for row, answer, p in mistakes
    ]
    places = [dataset.place(split, pick[0]) for pick in picks]
    ranked = column_facts(bundle.columns, bundle.importance(examples.features))
    return explain.evidence(context, picks, places, bundle.columns, ranked)


def _title(learner: Learner, share: float, model: str) -> str:
    if not isinstance(learner, Boosting):
        return f"{model}, {text.count(learner.recipe.epochs, 'epoch')}"
    if share == 1:
        return "mlp, which did better than gbdt"
    trees = "gbdt (boosted trees)"
    return f"a blend of {share:.0%} mlp (a network) and {1 - share:.0%} {trees}" if share else trees


def _curves_of(learner: Learner, share: float) -> str:
    if not isinstance(learner, Boosting):
        return ""
    alone = ", without the network" if share else ""
    return f"the trees{alone} ({ROUNDS} rounds of boosting each)"


def _notes(scores: dict[str, Scores], classes: list[str], spec: dict[str, object]) -> list[str]:
    if "val" not in scores or spec["balance"] or spec["recall"]:
        return []
    val = scores["val"]
    recalls = val.per_class["recall"]
    rare = (recalls < 0.6) & (1.5 * val.support < val.support.max())
    found = [f"{recalls[n]:.0%} for class {classes[n]}" for n in np.flatnonzero(rare)]
    if not found:
        return []
    example = shlex.quote(f"{classes[int(rare.argmax())]}=0.8")
    return [
        f"The likeliest class is predicted, so rarer ones are often missed. Recall on validation: "
        f"{text.some(found)}. To find more, at a cost in accuracy, train again with --balance or "
        f"--recall {example}."
    ]
