"""What the shards of a prediction gave, image by image in input order."""

from collections.abc import Sequence

import numpy as np

from clfq.data.manifest import Manifest
from clfq.jobs.record import LISTING
from clfq.ml.answers import Floats
from clfq.ml.images.decode import Decoding
from clfq.ml.rows import Rows
from clfq_worker.context import Context


class Predicted:
    def __init__(self, context: Context) -> None:
        self._context, store, config = context, context.store, context.model_config()
        self._outputs = outputs = context.outputs("predict")
        self.listing = Manifest.load(store.read(context.job.inputs[LISTING]))
        self.decoding = Decoding(**config["decoding"]).at_frame(context.job.spec["frame"])
        samples, self._width = self.listing.samples, len(config["classes"])
        self.errors = [s.error or outputs[s.pack]["errors"].get(str(s.row)) for s in samples]
        shards = [store.mapped(o["probabilities"], np.float32, [self._width]) for o in outputs]
        # An image that is in no pack is in pack -1.
        self._rows = Rows(
            [*shards, np.zeros((1, self._width), np.float32)], [(s.pack, s.row) for s in samples]
        )

    def probabilities(self, part: slice) -> Floats:
        return self._rows[part] if self.errors else np.zeros((0, self._width), np.float32)

    def unread(self) -> list[str]:
        pairs = zip(self.listing.samples, self.errors, strict=True)
        found = [
            (s.path, error) for s, error in pairs if error and not error.startswith("no label")
        ]
        return [
            f"{path} ({'likewise' if n and error == found[n - 1][1] else error})"
            for n, (path, error) in enumerate(found)
        ]

    def contents(self) -> list[str]:
        """From the bytes, since a bucket's listing has only ETags."""
        return [
            self._outputs[s.pack]["contents"][s.row] if s.pack >= 0 else "0"
            for s in self.listing.samples
        ]

    def files(self, numbers: Sequence[int]) -> list[bytes]:
        samples = [self.listing.samples[number] for number in numbers]
        found: dict[tuple[int, int], bytes] = {}
        for pack in {sample.pack for sample in samples}:
            rows = [sample.row for sample in samples if sample.pack == pack]
            files = self._context.pack_files(self.listing.packs[pack][0], rows)
            found |= {(pack, row): data for row, data in zip(rows, files, strict=True)}
        return [found[sample.pack, sample.row] for sample in samples]
