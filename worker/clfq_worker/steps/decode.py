"""Decode one pack into a shard of pixels."""

import torch

from clfq.jobs.record import Outcome
from clfq.ml.images.decode import Decoding, decode_all
from clfq_worker import pixels
from clfq_worker.context import Context


def run(context: Context) -> Outcome:
    decoding = Decoding(**context.outputs("plan")[0]["decoding"])
    files = context.pack_files(context.pack)
    decoded = decode_all(files, decoding, torch.get_num_threads(), context.tick)
    pixels.save(context.store, context.pack, decoding, decoded)
    return Outcome(output={"images": len(files)})
