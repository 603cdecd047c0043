"""Spots: flagged rows, described by how they depart from the baseline, and how unlike two of them are.

A spot has three numbers for each column: its *value*; its *blame*, from 0 for a usual value to 1 for a far one; and
its *room*, the squared distance from the usual value. Spots are compared only on the columns that either blames, and
relative to the room. So a new status is one incident on whichever endpoints it shows, and latencies of 2,900 and 3,400
are alike where 20 is usual.
"""

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import helper, inline, kernel
from birchstream._kernels.simd import WIDE_LANES
from birchstream.anomaly.scoring import MEAN, SLACK, VOTE, excess_of, plane, set_plane, squared_z, values_of
from birchstream.tree.panels import padded

VALUE, ROOM, BLAME = range(3)

_SLACKS = 50.0
"""Every spot has the room of this many variances of an ordinary cell."""


def blank_spots(count: int, width: int, planes: int = 3) -> np.ndarray:
    return np.zeros((count, planes, padded(width)))


@inline
def _blame(squares: simd.Vector) -> simd.Vector:
    beyond = simd.maximum(squares - 4.0, 0.0)
    return beyond / (beyond + 16.0)


@helper
def resembled_cell(
    cells: np.ndarray, columns: np.ndarray, rows: np.ndarray, row: int, limit: float
) -> tuple[int, bool]:
    """A cell in which the row is ordinary, and true; or else the cell that it resembles on most columns, and false.

    The nearest cell would not do: it trades one far column for many, and so blames columns that are as usual.
    """
    best, fewest = 0, np.inf
    for cell in range(len(cells)):
        excess = blame = simd.splat(0.0)
        for column in range(0, rows.shape[1], WIDE_LANES):
            squares = squared_z(values_of(rows, row, column), cells, cell, column)
            excess += excess_of(squares)
            blame = simd.fma(_blame(squares), plane(columns, 0, VOTE, column), blame)
        if simd.total(excess) <= limit:
            return cell, True
        if simd.total(blame) < fewest:
            best, fewest = cell, simd.total(blame)
    return best, False


@inline
def mark(
    spots: np.ndarray, spot: int, cells: np.ndarray, columns: np.ndarray, cell: int, rows: np.ndarray, row: int
) -> None:
    """Describe a row against a cell."""
    for column in range(0, rows.shape[1], WIDE_LANES):
        values = values_of(rows, row, column)
        gap = values - plane(cells, cell, MEAN, column)
        set_plane(spots, spot, VALUE, column, values)
        room = simd.fma(plane(columns, 0, SLACK, column), _SLACKS, simd.maximum(gap * gap, 0.0))
        set_plane(spots, spot, ROOM, column, room)
        set_plane(spots, spot, BLAME, column, _blame(squared_z(values, cells, cell, column)))


@inline
def unlikeness(spots: np.ndarray, spot: int, others: np.ndarray, other: int) -> float:
    """The mean of `min(gap**2 / room, 1)` over the columns, weighted by blame. 1 if they share no blamed column."""
    differing = blamed = simd.splat(0.0)
    for column in range(0, spots.shape[2], WIDE_LANES):
        gap = plane(spots, spot, VALUE, column) - plane(others, other, VALUE, column)
        room = simd.maximum(plane(spots, spot, ROOM, column), plane(others, other, ROOM, column))
        blame = simd.maximum(plane(spots, spot, BLAME, column), plane(others, other, BLAME, column))
        blame = simd.where(gap == gap, blame, 0.0)
        differing = simd.fma(simd.minimum(gap * gap / room, 1.0), blame, differing)
        blamed += blame
    total = simd.total(blamed)
    return simd.total(differing) / total if total > 0.0 else 1.0


@kernel
def mark_all(
    cells: np.ndarray, columns: np.ndarray, rows: np.ndarray, limit: float, spots: np.ndarray, far: np.ndarray
) -> None:
    """The spot of each row, and whether it is far from every cell."""
    for row in range(len(rows)):
        cell, ordinary = resembled_cell(cells, columns, rows, row, limit)
        mark(spots, row, cells, columns, cell, rows, row)
        far[row] = not ordinary


@kernel
def _compare_all(spots: np.ndarray, others: np.ndarray, unlike: np.ndarray) -> None:
    for spot in range(len(spots)):
        for other in range(len(others)):
            unlike[spot, other] = unlikeness(spots, spot, others, other)


def compare(spots: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The unlikeness of every pair."""
    unlike = np.empty((len(spots), len(others)))
    _compare_all(spots, others, unlike)
    return unlike
