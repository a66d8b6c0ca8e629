"""List the parts of a table's predictions in order, and add up their tallies."""

import json

from clfq import text
from clfq.errors import BadInput
from clfq.jobs.record import PREDICTIONS, Outcome
from clfq_worker import answering
from clfq_worker.context import Context
from clfq_worker.tables import explain, files


def run(context: Context) -> Outcome:
    outputs, listing = context.outputs("classify"), files.listing(context)
    parts = [part for output in outputs for part in output["parts"]]
    unread = [example for output in outputs for example in output["unread"]]
    config = context.model_config()
    result = answering.result(context, config["classes"], parts)
    if errors := result["counts"]["errors"]:
        which = text.some(unread, 3, errors)
        result["notes"].insert(0, f"Could not read {text.count(errors, 'row')}: {which}.")
    if not result["counts"]["predicted"]:
        raise BadInput(" ".join(result["notes"]))
    odd = explain.unseen_findings(context, outputs)
    result["notes"] += [*odd.warnings, *odd.notes, *listing.notes]
    result |= {
        "warnings": odd.warnings,
        "read": listing.how,
        "label": next(column["name"] for column in config["columns"] if column["kind"] == "label"),
        "unseen": {name: odd.rows for name, odd in explain.unseen(outputs).items() if odd.rows},
    }
    index = context.store.put(json.dumps([part["rows"] for part in parts]).encode())
    return Outcome(files={PREDICTIONS: index}, result=result)
