"""Distances from rows to many points at once, in float32.

Points lie in panels of 16, column by column, so that one vector holds one column of 16 points. Rows are staged eight
at a time, so that each vector of a panel is loaded once for eight rows. Both are stored as
`(value - origin) * factor`, about a nearby origin, so offsets and units cost no precision. An unused lane is
infinite. A null in a row is NaN, and counts as no distance.
"""

import math

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import helper, inline
from birchstream._kernels.simd import LANES, WIDE_LANES

TILE = 8
"""Rows staged at once."""
SLOTS = 256
"""The most points that one search covers. The low bits of a distance are given up to hold the point's number."""
REACH = 2.0**30
"""How far from the origin the farthest point is put: mid-range, so that squares neither overflow nor vanish."""

_DISTANCE_BITS = 0x7FFFFFFF - (SLOTS - 1)
NO_KEY = 0x7FFFFFFF


def aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.__array_interface__["data"][0] % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def padded(width: int) -> int:
    """The width of a row that is a whole number of float64 vectors."""
    return -(-width // WIDE_LANES) * WIDE_LANES


def staging_area(width: int) -> np.ndarray:
    """Room for a panel's points. A row is an odd number of cache lines, so that rows do not evict each other."""
    return aligned((LANES, (-(-width // LANES) | 1) * LANES), np.float32)


@inline
def stage(
    staged: np.ndarray, place: int, rows: np.ndarray, row: int, origins: np.ndarray, factors: np.ndarray, view: int
) -> None:
    """Put a row in a place of the staging area, relative to row `view` of the padded `origins` and `factors`."""
    width, start, to = rows.shape[1], view * origins.shape[1], place * staged.shape[1]
    for column in range(0, width, WIDE_LANES):
        gap = simd.load_first(rows, row * width + column, width - column) - simd.load(origins, start + column)
        simd.store(staged, to + column, simd.narrow(gap * simd.load(factors, start + column)))


@helper
def fold(
    staged: np.ndarray,
    place: int,
    rows: np.ndarray,
    row: int,
    origins: np.ndarray,
    factors: np.ndarray,
    view: int,
    columns: int,
) -> None:
    """As `stage`, adding up the values that lie a multiple of `columns` apart. A sum with a null in it is null."""
    width, start, to = rows.shape[1], view * origins.shape[1], place * staged.shape[1]
    for first in range(0, columns, WIDE_LANES):
        total, column = simd.splat(0.0), first
        while column < width:
            gap = simd.load_first(rows, row * width + column, width - column) - simd.load(origins, start + column)
            total = simd.fma(gap, simd.load(factors, start + column), total)
            column += columns
        simd.store(staged, to + first, simd.narrow(total))


@inline
def _add_square(total: simd.Vector, points: simd.Vector, value: float, nulls: bool) -> simd.Vector:
    values = simd.like(points, value)
    gap = points - values
    if nulls:
        return simd.where(values == values, simd.fma(gap, gap, total), total)
    return simd.fma(gap, gap, total)


@inline
def tile_distances(panels: np.ndarray, starts: tuple, staged: np.ndarray, nulls: bool, upcoming: tuple | None) -> tuple:
    """The squared distances from each staged row to the points of the one or two panels at flat indices `starts`.

    Memory is idle meanwhile, so it fetches `upcoming`: a table, row numbers, and where the next tile's start.
    """
    width, stride = panels.shape[1], staged.shape[1]
    d0 = d1 = d2 = d3 = d4 = d5 = d6 = d7 = simd.like(simd.load_joined(panels, starts, 0), 0.0)
    for column in range(width):
        points = simd.load_joined(panels, starts, column * LANES)
        if upcoming is not None:
            rows, order, start = upcoming
            simd.prefetch(rows, simd.get(order, start + (column & TILE - 1)) * rows.shape[1] + column)
        d0 = _add_square(d0, points, simd.get(staged, column), nulls)
        d1 = _add_square(d1, points, simd.get(staged, column + stride), nulls)
        d2 = _add_square(d2, points, simd.get(staged, column + 2 * stride), nulls)
        d3 = _add_square(d3, points, simd.get(staged, column + 3 * stride), nulls)
        d4 = _add_square(d4, points, simd.get(staged, column + 4 * stride), nulls)
        d5 = _add_square(d5, points, simd.get(staged, column + 5 * stride), nulls)
        d6 = _add_square(d6, points, simd.get(staged, column + 6 * stride), nulls)
        d7 = _add_square(d7, points, simd.get(staged, column + 7 * stride), nulls)
    return d0, d1, d2, d3, d4, d5, d6, d7


@inline
def closer(keys: simd.Vector, distances: simd.Vector, slots: simd.Vector) -> simd.Vector:
    return simd.minimum(keys, simd.least_half(simd.bits(distances) & _DISTANCE_BITS | slots))


@inline
def _all_closer(k: tuple, d: tuple, slots: simd.Vector) -> tuple:
    low = closer(k[0], d[0], slots), closer(k[1], d[1], slots), closer(k[2], d[2], slots), closer(k[3], d[3], slots)
    high = closer(k[4], d[4], slots), closer(k[5], d[5], slots), closer(k[6], d[6], slots), closer(k[7], d[7], slots)
    return low + high


@inline
def tile_keys(
    panels: np.ndarray, first: int, count: int, staged: np.ndarray, nulls: bool, upcoming: tuple
) -> simd.Vector:
    """For each staged row, the key of the nearest of `count` points that start at panel `first`.

    Keys sort by distance, then by slot, and `key % SLOTS` is the slot.
    """
    none, size = simd.splat(np.int32(NO_KEY)), panels.shape[1] * LANES
    keys, done = (none, none, none, none, none, none, none, none), 0
    while done < count:
        at, slots = first * size + done * panels.shape[1], simd.lane_numbers() + done
        if nulls:
            keys = _all_closer(keys, tile_distances(panels, (at,), staged, True, upcoming), slots)
        elif simd.MANY_REGISTERS and done + LANES < count:
            # Two panels at once halve the loads of the rows' values, which is what bounds one.
            distances = tile_distances(panels, (at, at + size), staged, False, upcoming)
            keys = _all_closer(keys, distances, simd.join(slots, slots + LANES))
            done += LANES
        else:
            keys = _all_closer(keys, tile_distances(panels, (at,), staged, False, upcoming), slots)
        done += LANES
    return simd.least_of_each(keys)


@helper
def row_key(panels: np.ndarray, first: int, count: int, staged: np.ndarray) -> int:
    """As `tile_keys` for the first staged row alone, with the same result. Four panels at a time hide the latency."""
    width, last = panels.shape[1], (count - 1) // LANES
    keys = simd.splat(np.int32(NO_KEY))
    for p0 in range(0, last + 1, 4):
        p1, p2, p3 = min(p0 + 1, last), min(p0 + 2, last), min(p0 + 3, last)
        d0 = d1 = d2 = d3 = simd.splat(np.float32(0.0))
        for column in range(width):
            value = simd.get(staged, column)
            if value == value:
                d0 = _add_square(d0, simd.load(panels, ((first + p0) * width + column) * LANES), value, False)
                d1 = _add_square(d1, simd.load(panels, ((first + p1) * width + column) * LANES), value, False)
                d2 = _add_square(d2, simd.load(panels, ((first + p2) * width + column) * LANES), value, False)
                d3 = _add_square(d3, simd.load(panels, ((first + p3) * width + column) * LANES), value, False)
        slots = simd.lane_numbers()
        keys = closer(closer(keys, d0, slots + p0 * LANES), d1, slots + p1 * LANES)
        keys = closer(closer(keys, d2, slots + p2 * LANES), d3, slots + p3 * LANES)
    return simd.least(keys)


@inline
def squared_distance(rows: np.ndarray, row: int, points: np.ndarray, point: int, scale: np.ndarray) -> float:
    """The exact squared distance in scaled units, over the columns that the row has. `points` may be padded."""
    width = rows.shape[1]
    total = simd.splat(0.0)
    for column in range(0, width, WIDE_LANES):
        left = width - column
        gap = simd.load_first(rows, row * width + column, left)
        gap -= simd.load_first(points, point * points.shape[1] + column, left)
        gap *= simd.load_first(scale, column, left)
        total = simd.where(gap == gap, simd.fma(gap, gap, total), total)
    return simd.total(total)
