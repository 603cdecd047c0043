"""The nearest of a fixed set of points, for many rows."""

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import helper, inline, kernel, readonly
from birchstream._kernels.simd import LANES
from birchstream._kernels.threads import over_rows
from birchstream.tree.panels import (
    REACH,
    SLOTS,
    TILE,
    aligned,
    padded,
    squared_distance,
    stage,
    staging_area,
    tile_keys,
)

_NEXT_TILE = np.arange(TILE, dtype=np.int32)
_SLOT_BITS = SLOTS.bit_length() - 1
_NONE = readonly(np.empty(0), np.int64)
_TRUSTED = 2.0**-26
"""A squared distance under this share of the squared distance from the origin is too fine for float32."""


class Nearest:
    """An exhaustive search under per-column scales.

    Distances are compared in float32 to one part in 30,000, and ties go to the first point. Where points lie too
    close together for float32 to tell apart, the search is repeated in float64.
    """

    def __init__(self, points: np.ndarray, scale: np.ndarray | None = None) -> None:
        count, width = points.shape
        self.points = readonly(points)
        self.scale = readonly(np.ones(width) if scale is None else scale)
        sample = np.sort(self.points[:: count // 15 + 1], axis=0)
        origin = sample[len(sample) // 2]
        offsets = (self.points - origin) * self.scale
        zoom = REACH / max(np.abs(offsets).max(), 1e-290)
        view = np.zeros((2, 1, padded(width)))
        view[:, 0, :width] = origin, self.scale * zoom
        offsets *= zoom
        lanes = np.full((-(-count // LANES) * LANES, width), np.inf, np.float32)
        lanes[:count] = offsets
        panels = aligned((len(lanes) // LANES, width, LANES), np.float32)
        panels[:] = lanes.reshape(-1, LANES, width).transpose(0, 2, 1)
        blur = (_TRUSTED * np.einsum("ij,ij->i", offsets, offsets)).astype(np.float32).view(np.int32)
        self._known = panels, view[0], view[1], self.points, self.scale, blur, np.full(count, np.nan)

    def __reduce__(self) -> tuple:
        return Nearest, (self.points, self.scale)

    def find(self, rows: np.ndarray, *, nulls: bool = False, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The index of each row's nearest point, and the exact squared distance to it.

        `nulls` must be true if a row may hold NaN; such cells are skipped.
        """
        rows, index, distance = readonly(rows), np.empty(len(rows), np.int64), np.empty(len(rows))

        def search(start: int, stop: int) -> None:
            self.search(rows[start:stop], nulls, index[start:stop], distance[start:stop])

        over_rows(search, len(rows), rows.shape[1] * (1 + len(self.points) // 64), threads)
        return index, distance

    def search(
        self, rows: np.ndarray, nulls: bool, index: np.ndarray, distance: np.ndarray, guesses: np.ndarray | None = None
    ) -> None:
        """As `find` on one thread, for `readonly` rows. An empty `distance` is left so, which saves time.

        A row within half the distance from its guessed point to any other needs no search (Elkan, 2003).
        """
        guesses = _NONE if guesses is None or nulls else readonly(guesses, np.int64)
        scratch = staging_area(rows.shape[1]), np.empty((2, TILE), np.int64)
        _search(*self._known, rows, nulls, guesses, *scratch, index, distance)

    def guesses_near(self, places: np.ndarray) -> np.ndarray | None:
        """A guess for the rows around each place, or None if few of them would hold."""
        if len(self.points) > 2 * SLOTS:
            return None
        index, distance = self.find(places)
        self.search(readonly(places), False, index, distance, index.copy())
        return index if np.mean(distance < self._known[-1][index] / 16) > 0.75 else None


@helper
def _exact_nearest(rows: np.ndarray, row: int, points: np.ndarray, scale: np.ndarray, skip: int) -> tuple[int, float]:
    best, least = 0, np.inf
    for point in range(len(points)):
        distance = squared_distance(rows, row, points, point, scale)
        if distance < least and point != skip:
            best, least = point, distance
    return best, least


@inline
def _gap(points: np.ndarray, scale: np.ndarray, gaps: np.ndarray, point: int) -> float:
    """The squared distance from a point to the nearest other, worked out on first need."""
    if np.isnan(simd.get(gaps, point)):
        gaps[point] = _exact_nearest(points, point, points, scale, point)[1]
    return simd.get(gaps, point)


@kernel
def _search(
    panels: np.ndarray,
    origin: np.ndarray,
    factor: np.ndarray,
    points: np.ndarray,
    scale: np.ndarray,
    blur: np.ndarray,
    gaps: np.ndarray,
    rows: np.ndarray,
    nulls: bool,
    guesses: np.ndarray,
    staged: np.ndarray,
    tile: np.ndarray,
    index: np.ndarray,
    distance: np.ndarray,
) -> None:
    """`tile` holds the numbers of the staged rows, then each one's best key and point so far."""
    done = 0
    while done < len(rows):
        size = 0
        while size < TILE and done < len(rows):
            row, done = done, done + 1
            if len(guesses):
                point = simd.get(guesses, row)
                least = squared_distance(rows, row, points, point, scale)
                if least < 0.249 * _gap(points, scale, gaps, point):
                    simd.put(index, row, point)
                    simd.put(distance, row, least)
                    continue
            stage(staged, size, rows, row, origin, factor, 0)
            simd.put(tile, size, row)
            size += 1
        for first in range(0, len(points) if size else 0, SLOTS):
            count = min(SLOTS, len(points) - first)
            keys = tile_keys(panels, first // LANES, count, staged, nulls, (rows[done:], _NEXT_TILE, 0))
            for place in range(size):
                key = np.int64(simd.lane(keys, place))
                ranked = (key >> _SLOT_BITS << 32) + first + (key & (SLOTS - 1))
                simd.put(tile, TILE + place, min(ranked, simd.get(tile, TILE + place)) if first else ranked)
        for place in range(size):
            row, ranked = simd.get(tile, place), simd.get(tile, TILE + place)
            point = ranked & 0xFFFFFFFF
            if ranked >> 32 << _SLOT_BITS < simd.get(blur, point):
                spread = squared_distance(points, point, origin, 0, scale)
                if _gap(points, scale, gaps, point) < 4 * _TRUSTED * spread:
                    point = _exact_nearest(rows, row, points, scale, -1)[0]
            simd.put(index, row, point)
            if len(distance):
                simd.put(distance, row, squared_distance(rows, row, points, point, scale))
