"""Checking and normalising rows before a tree sees them."""

from typing import Any

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import inline, kernel, readonly
from birchstream._kernels.simd import WIDE_LANES
from birchstream._kernels.threads import over_rows

LARGEST = 1e100
"""The largest magnitude of a value. Sums of its square stay finite for any number of rows."""
LIGHTEST, HEAVIEST = 1e-50, 1e50
"""The range of a row's weight."""
_PLACES = np.arange(float(WIDE_LANES))
_MAGNITUDE = 2**63 - 1


def first_unusable(rows: np.ndarray, threads: int = 1) -> tuple[int, int] | None:
    """The row and column of the first value that is NaN or beyond `LARGEST`."""
    rows = readonly(rows)
    if all(over_rows(lambda start, stop: all_usable(rows[start:stop]), len(rows), rows.shape[1] // 4, threads)):
        return None
    return divmod(int(np.argmin(np.abs(rows) <= LARGEST)), rows.shape[1])


def normalised(rows: np.ndarray, metric: str, threads: int = 1) -> np.ndarray:
    """Rows between which squared Euclidean distance is twice the metric's. A row without a direction stays at zero."""
    if metric == "euclidean":
        return rows
    unit = np.empty(rows.shape)
    normalise(rows, metric, unit, threads)
    return unit


def normalise(rows: np.ndarray, metric: str, into: np.ndarray, threads: int = 1) -> np.ndarray:
    """Give each row unit length over the cells that it has, centred first for correlation. False where none can."""
    rows, directed = readonly(rows), np.empty(len(rows), bool)

    def task(start: int, stop: int) -> None:
        _normalise(rows[start:stop], metric == "correlation", into[start:stop], directed[start:stop])

    over_rows(task, len(rows), rows.shape[1] // 4, threads)
    return directed


@inline
def _cells(rows: np.ndarray, row: int, column: int) -> Any:
    """Eight cells of a row, null past its end."""
    left = rows.shape[1] - column
    return simd.where(simd.load(_PLACES, 0) < left, simd.load_first(rows, row * rows.shape[1] + column, left), np.nan)


@kernel
def _normalise(rows: np.ndarray, centre: bool, into: np.ndarray, directed: np.ndarray) -> None:
    width = rows.shape[1]
    for row in range(len(rows)):
        lows = highs = simd.splat(np.inf)
        for column in range(0, width, WIDE_LANES):
            cells = _cells(rows, row, column)
            lows, highs = simd.minimum(cells, lows), simd.minimum(0.0 - cells, highs)
        # Brought to a span of one first, the squares neither vanish nor lose anything to an offset.
        low, high = simd.least(lows), -simd.least(highs)
        shift, span = (low, high - low) if centre else (0.0, max(high, -low))
        directed[row] = span > 1e-300
        zoom, mean = 1.0 / span if directed[row] else 0.0, 0.0
        counts = sums = squares = simd.splat(0.0)
        for column in range(0, width, WIDE_LANES):
            cells = (_cells(rows, row, column) - shift) * zoom
            counts += simd.where(cells == cells, simd.splat(1.0), 0.0)
            cells = simd.where(cells == cells, cells, 0.0)
            sums, squares = sums + cells, simd.fma(cells, cells, squares)
        if centre:
            mean = simd.total(sums) / simd.total(counts)
        stretch = 1.0 / np.sqrt(simd.total(squares) - mean * simd.total(sums)) if directed[row] else 0.0
        for column in range(0, width, WIDE_LANES):
            unit = ((_cells(rows, row, column) - shift) * zoom - mean) * stretch
            simd.store_first(into, row * width + column, unit, width - column)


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
