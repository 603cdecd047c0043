"""Two measures of a row, given its nearest cell.

- *Remoteness* is the distance to measure (Chazal, Cohen-Steiner and Mérigot, 2011): the mean squared distance to the
  nearest eighth of the stream. It ranks rows, and is high for any rare kind of row.
- *Excess* is `sum(max(z**2 - 2, 0))` over the columns, with z taken against the cell's own spread. It decides what is
  flagged, and is low for a rare kind of row that has a cell of its own.

A null adds nothing to either.
"""

import math

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import inline, kernel
from birchstream._kernels.simd import WIDE_LANES

MEAN, SHARPNESS, NEAR_MEAN, NEAR_GAIN, NEAR_BEND = range(5)
"""The planes of `cells`: a cell's mean and inverse spread, and its neighbourhood's mean, inverse spread and curve."""
MEDIAN, GAIN, CUBIC = range(3)
"""The rows of `columns`: the stream's median and inverse spread, and the curve's cubic term."""

_ALARM = 3.0
LARGEST_SQUARE = 1e4
"""The most that one column adds to the excess. A constant column that moves would otherwise add infinity."""


@inline
def plane(table: np.ndarray, item: int, which: int, column: int) -> simd.Vector:
    """Eight columns of `table[item, which]`."""
    return simd.load(table, (item * table.shape[1] + which) * table.shape[2] + column)


@inline
def values_of(rows: np.ndarray, row: int, column: int) -> simd.Vector:
    return simd.load_first(rows, row * rows.shape[1] + column, rows.shape[1] - column)


@inline
def square(z: simd.Vector, most: float) -> simd.Vector:
    """`z**2` up to `most`, and zero for a null."""
    return simd.minimum(simd.maximum(z * z, 0.0), most)


@inline
def squared_z(values: simd.Vector, cells: np.ndarray, cell: int, column: int) -> simd.Vector:
    return square((values - plane(cells, cell, MEAN, column)) * plane(cells, cell, SHARPNESS, column), LARGEST_SQUARE)


@inline
def excess_of(squares: simd.Vector) -> simd.Vector:
    return simd.maximum(squares - 2.0, 0.0)


@kernel
def measure(
    cells: np.ndarray,
    spread: np.ndarray,
    columns: np.ndarray,
    typical: float,
    limit: float,
    rows: np.ndarray,
    nearest: np.ndarray,
    score: np.ndarray,
    excess: np.ndarray,
) -> None:
    """Each row's excess, and its score: the root of its remoteness over `typical`, and more for excess past `limit`."""
    per_typical, per_limit = 1.0 / typical, 1.0 / limit
    for row in range(len(rows)):
        cell = simd.get(nearest, row)
        remote = local = simd.splat(0.0)
        for column in range(0, rows.shape[1], WIDE_LANES):
            values = values_of(rows, row, column)
            local += excess_of(squared_z(values, cells, cell, column))
            gap = values - plane(cells, cell, NEAR_MEAN, column)
            curve = simd.fma(gap, plane(columns, 0, CUBIC, column), plane(cells, cell, NEAR_BEND, column))
            remote += square(simd.fma(curve * gap, gap, gap) * plane(cells, cell, NEAR_GAIN, column), 1e200)
            remote += square((values - plane(columns, 0, MEDIAN, column)) * plane(columns, 0, GAIN, column), 1e200)
        total = simd.total(local)
        simd.put(excess, row, total)
        remoteness = (simd.total(remote) + simd.get(spread, cell)) * per_typical
        simd.put(score, row, math.sqrt(remoteness + _ALARM * max(total * per_limit - 1.0, 0.0)))
