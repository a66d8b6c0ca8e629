"""Finding pictures that are one another's copies, resized or saved again, in near-linear time.

Being close is not enough, since scans of one kind of part are all close. Copies must be far closer
to each other than to any other picture or, among such look-alikes, share their sensor's grain.
Distances are root mean squares in grey levels, summed exactly, so that every machine agrees.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..rows import Rows
from .formats import Picture, resized

SIDE = 32
# A thumbnail is a grey picture, a much smaller one in colour, and the grey one's finest detail.
_GREYS = SIDE * SIDE
_PICTURE = _GREYS + 3 * 8 * 8
LENGTH = _PICTURE + _GREYS
_GRAIN_STEPS = 32  # to a grey level

_NEIGHBOURS = 32  # so a picture with more copies than this passes for a look-alike
_TREES, _LEAF = 4, 128
_PLAIN = 3.0  # with less contrast than this, there is nothing to recognise
_CROWD = 3  # a picture with so many similar ones, copies aside, is among look-alikes
_ISOLATION = 3.0  # how much farther than its copies the next picture must be

Index = NDArray[np.int64]
Floats = NDArray[np.float64]
Shrunk = tuple[bytes, bytes]  # in float32 greys, and in colour
NO_PICTURE = bytes(4 * _GREYS), bytes(_PICTURE - _GREYS)


# For each pixel, the places of the nine around it.
_NEAR = np.clip(np.arange(SIDE) + np.array([[-1], [0], [1]]), 0, SIDE - 1)
_AROUND = (_NEAR[:, None, :, None] * SIDE + _NEAR[None, :, None, :]).reshape(9, _GREYS)


def shrunk(picture: Picture, squashed: NDArray[np.uint8] | None = None) -> Shrunk:
    """`squashed` is the whole picture as a square, if that has been made anyway."""
    bilinear, box = Image.Resampling.BILINEAR, picture.box
    if box[2] * box[3] > 256**2:  # a smaller one is cheap, and its grain is faint
        if squashed is None or len(squashed) < 4 * SIDE:
            squashed = resized(picture, (4 * SIDE, 4 * SIDE), "bilinear", box)
        image, box = Image.fromarray(squashed), (0, 0, len(squashed), len(squashed))
    else:
        image = picture.image
    grey = image.convert("L").convert("F").resize((SIDE, SIDE), bilinear, box)
    colour = image.resize((8, 8), bilinear, box, 4.0)
    return grey.tobytes(), (colour if colour.mode == "RGB" else colour.convert("RGB")).tobytes()


def as_thumbnails(pictures: Sequence[Shrunk]) -> NDArray[np.uint8]:
    """All at once: were each decoding thread to do this, they would queue for Python's lock."""
    grey = np.frombuffer(b"".join(p[0] for p in pictures), np.float32).reshape(-1, _GREYS)
    colour = np.frombuffer(b"".join(p[1] for p in pictures), np.uint8).reshape(
        -1, _PICTURE - _GREYS
    )
    padded = np.pad(grey.reshape(-1, SIDE, SIDE), ((0, 0), (1, 1), (1, 1)), "edge")
    around = sum(padded[:, y : y + SIDE, x : x + SIDE] for y in range(3) for x in range(3))
    grain = 128 + _GRAIN_STEPS * (grey - np.reshape(around, grey.shape) / 9)
    return np.hstack([grey, colour, grain]).clip(0, 255).round().astype(np.uint8)


def _leaves(index: Index, projections: NDArray[np.float32]) -> Iterator[Index]:
    """Halve along one random direction after another; close pictures seldom part."""
    if len(index) <= _LEAF:
        yield index
        return
    ordered = index[np.argsort(projections[index, 0], kind="stable")]
    for half in np.array_split(ordered, 2):
        yield from _leaves(half, projections[:, 1:])


def near_copies(thumbnails: Rows, tick: Callable[[], None] = lambda: None) -> list[tuple[int, int]]:
    """Pairs of rows that show the same picture."""
    count = len(thumbnails)
    depth = ((count - 1) // _LEAF).bit_length()
    # The legacy generator's stream is the one that NumPy promises never to change.
    bits = np.random.RandomState(0).randint(0, 2, (_PICTURE, _TREES * depth))
    directions = (2 * bits - 1).astype(np.float32)
    projections, contrast = np.empty((count, _TREES * depth), np.float32), np.empty(count)
    for start in range(0, count, 2048):
        part = thumbnails[start : start + 2048][:, :_PICTURE].astype(np.float32)
        projections[start : start + 2048] = part @ directions
        contrast[start : start + 2048] = part[:, :_GREYS].std(1, dtype=np.float64).round(3)
    # Resampling errs in proportion to the contrast, and compression by a constant.
    tolerance = np.where(contrast < _PLAIN, -1, 1.5 + 0.07 * contrast)

    neighbours: dict[int, tuple[Index, Floats]] = {}
    for tree in range(_TREES if depth else 1):
        for leaf in _leaves(np.arange(count), projections[:, tree * depth :]):
            tick()
            values = thumbnails[leaf][:, :_PICTURE].astype(np.float64)
            products = values @ values.T
            squares = products.diagonal()
            distances = np.sqrt((squares[:, None] + squares - 2 * products) / _PICTURE)
            np.fill_diagonal(distances, np.inf)
            for at in np.flatnonzero(distances.min(1) <= tolerance[leaf]):
                known = neighbours.get(int(leaf[at]), (leaf[:0], distances[at, :0]))
                others, first = np.unique(np.append(known[0], leaf), return_index=True)
                apart = np.append(known[1], distances[at])[first]
                nearest = np.argsort(apart, kind="stable")[: min(_NEIGHBOURS, len(apart) - 1)]
                neighbours[int(leaf[at])] = others[nearest], apart[nearest]

    claims: set[tuple[int, int]] = set()
    for row, (others, apart) in neighbours.items():
        tick()
        both = thumbnails[np.append(row, others)].astype(np.int16)
        same = _are_copies(both[0], both[1:], apart, contrast[row], tolerance[row])
        claims.update((row, other) for other in others[same].tolist())
    return sorted((a, b) for a, b in claims if a < b and (b, a) in claims)


def _are_copies(
    one: NDArray[np.int16], others: NDArray[np.int16], apart: Floats, contrast: float, limit: float
) -> NDArray[np.bool_]:
    """Which of a picture's neighbours, nearest first, are its copies."""
    # A scratch on an otherwise equal part is small on average, but not where it is.
    peaks = np.abs(others[:, :_PICTURE] - one[:_PICTURE]).max(1)
    close: NDArray[np.bool_] = (apart <= limit) & (peaks <= 4 + 6 * apart)

    similar = apart < max(contrast / 2, _ISOLATION * limit)
    if np.count_nonzero(similar & ~close) < _CROWD and (len(apart) <= _CROWD or not similar.all()):
        return close
    if (grain := _share_grain(one, others)) is not None:
        return close & grain
    # With no grain to go by, copies are all but identical, and well apart from the next picture.
    gaps = (apart <= 1.2) & (np.append(apart[1:], 0) >= _ISOLATION * np.maximum(apart, 0.3))
    close &= (peaks <= 2 + 3 * apart) & np.logical_or.accumulate(gaps[::-1])[::-1]
    return close


def _share_grain(one: NDArray[np.int16], others: NDArray[np.int16]) -> NDArray[np.bool_] | None:
    """Where a picture is flat, only its copies have its noise. None if it has too little."""
    grain, theirs = one[_PICTURE:] - 128, others[:, _PICTURE:] - 128
    flat = np.abs(grain)[_AROUND].max(0) < 3 * _GRAIN_STEPS
    common = np.median(theirs[:, flat], 0) if len(theirs) >= 8 else 0
    signs, their_signs = np.sign(grain[flat] - common), np.sign(theirs[:, flat] - common)
    samples = np.count_nonzero(signs)
    if samples < max(150, 0.5 * len(signs)):
        return None
    agreement: Floats = their_signs @ signs / samples
    return agreement >= max(0.3, 6.5 / samples**0.5)
