"""Fit one scale to all the images of over 8 bits. Most datasets have none, and skip `rescale`."""

from dataclasses import asdict, replace

from clfq.data.manifest import Manifest
from clfq.jobs.record import Outcome
from clfq.ml.images.decode import suited_levels
from clfq_worker.context import Context
from clfq_worker.images import pixels


def run(context: Context) -> Outcome:
    store, decoding = context.store, pixels.planned(context, "plan")
    manifest = Manifest.load(store.read(context.outputs("plan")[0]["source"]))
    shards = pixels.require(store, manifest, decoding)
    extremes = [shards[s.pack].extremes[s.row] for s in manifest.samples if s.pack >= 0]
    if not any(extremes):
        return Outcome(output={"decoding": asdict(decoding)})
    decoding = replace(decoding, levels=suited_levels(filter(None, extremes)))
    output = {"decoding": asdict(decoding), "params": {"levels": decoding.levels}}
    return Outcome(output=output, shards=pixels.lacking(store, manifest, decoding))
