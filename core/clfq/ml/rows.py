"""Rows picked from many memory-mapped shards, as if they were one array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Rows:
    def __init__(self, shards: Sequence[NDArray[Any]], places: Sequence[tuple[int, int]]) -> None:
        """Row i is row `places[i][1]` of shard `places[i][0]`."""
        self._shards = [np.asarray(shard) for shard in shards]  # memmap's own indexing is slow
        self._places = np.array(places, np.int64).reshape(-1, 2)

    def __len__(self) -> int:
        return len(self._places)

    @property
    def nbytes(self) -> int:
        return len(self) * int(self._shards[0][0].nbytes)

    def __getitem__(self, index: NDArray[np.int64] | slice) -> NDArray[Any]:
        return np.stack([self._shards[shard][row] for shard, row in self._places[index].tolist()])
