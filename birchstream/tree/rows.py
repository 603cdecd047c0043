"""Checking and normalising rows before a tree sees them."""

import numpy as np

from birchstream import simd
from birchstream.jit import inline, kernel, readonly
from birchstream.simd import WIDE_LANES
from birchstream.threads import over_rows

LARGEST = 1e100
"""The largest magnitude of a value. Sums of its square stay finite for any number of rows."""
LIGHTEST, HEAVIEST = 1e-50, 1e50
"""The range of a row's weight."""
_MAGNITUDE = 2**63 - 1


def first_unusable(rows: np.ndarray, threads: int = 1) -> tuple[int, int] | None:
    """The row and column of the first value that is NaN or beyond `LARGEST`."""
    rows = readonly(rows)
    if all(over_rows(lambda start, stop: all_usable(rows[start:stop]), len(rows), rows.shape[1] // 4, threads)):
        return None
    return divmod(int(np.argmin(np.abs(rows) <= LARGEST)), rows.shape[1])


def normalised(rows: np.ndarray, metric: str) -> np.ndarray:
    """Rows between which squared Euclidean distance is twice the metric's. A row without a direction stays at zero."""
    if metric == "euclidean":
        return rows
    if metric == "correlation":
        rows = rows - rows[:, :1]
        rows -= rows.mean(axis=1, keepdims=True)
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.where(lengths > 0, lengths, 1)[:, None]


@inline
def usable_between(rows: np.ndarray, start: int, stop: int) -> bool:
    """Whether every value in a range of flat indices is within `LARGEST`."""
    # Without its sign, a float's bits sort by magnitude, with NaN last.
    whole, largest = stop - (stop - start) % WIDE_LANES, simd.splat(0)
    for at in range(start, whole, WIDE_LANES):
        largest = simd.maximum(largest, simd.bits(simd.load(rows, at)) & _MAGNITUDE)
    if whole < stop:
        largest = simd.maximum(largest, simd.bits(simd.load_first(rows, whole, stop - whole)) & _MAGNITUDE)
    return simd.mask_bits(simd.bits(largest) <= LARGEST) == 2**WIDE_LANES - 1


@kernel
def all_usable(rows: np.ndarray) -> bool:
    return usable_between(rows, 0, rows.size)
