"""The nearest of a fixed set of points, for many rows."""

import functools

import numpy as np

from birchstream import simd
from birchstream.jit import inline, kernel, readonly
from birchstream.simd import LANES
from birchstream.threads import over_rows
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
_TRIAL, _KINDS = 512, 512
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
        origin = np.median(self.points[:: count // 15 + 1], axis=0)
        offsets = (self.points - origin) * self.scale
        zoom = REACH / max(np.abs(offsets).max(), 1e-290)
        self._view = np.zeros((2, 1, padded(width)))
        self._view[:, 0, :width] = origin, self.scale * zoom
        lanes = np.full((-(-count // LANES) * LANES, width), np.inf, np.float32)
        lanes[:count] = offsets * zoom
        self._panels = aligned((len(lanes) // LANES, width, LANES), np.float32)
        self._panels[:] = lanes.reshape(-1, LANES, width).transpose(0, 2, 1)
        self._blur = _TRUSTED * np.einsum("ij,ij->i", offsets, offsets)
        self._crowded = np.full(count, -1, np.int8)

    def __reduce__(self) -> tuple:
        return Nearest, (self.points, self.scale)

    def find(self, rows: np.ndarray, *, nulls: bool = False, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The index of each row's nearest point, and the exact squared distance to it.

        `nulls` must be true if a row may hold NaN; such cells are skipped.
        """
        rows = readonly(rows)
        index, distance = np.empty(len(rows), np.int64), np.empty(len(rows))
        points = (self.points, self.scale, self._blur, self._crowded)

        def search(start: int, stop: int) -> None:
            staged = staging_area(rows.shape[1])
            found = index[start:stop], distance[start:stop]
            _search(self._panels, self._view[0], self._view[1], points, rows[start:stop], nulls, staged, *found)

        over_rows(search, len(rows), rows.shape[1] * (1 + len(self.points) // 64), threads)
        return index, distance

    def find_by_kind(self, rows: np.ndarray, kinds: np.ndarray, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """As `find` for rows without nulls, faster where rows of one small number in `kinds` tend to share a point.

        A row within half the distance from a guessed point to any other needs no search (Elkan, 2003).
        """
        if len(rows) < 8 * _TRIAL or not LANES < len(self.points) <= 2 * SLOTS:
            return self.find(rows, threads=threads)
        rows, kinds, guesses = readonly(rows), readonly(kinds, np.int64), np.zeros(_KINDS, np.int64)
        index, distance = self.find(rows[:_TRIAL])
        if np.count_nonzero(distance < self._safe[index]) < _TRIAL * 3 // 4:
            return self.find(rows, threads=threads)
        guesses[kinds[:_TRIAL] % _KINDS] = index
        index, distance = np.empty(len(rows), np.int64), np.empty(len(rows))

        def guess(start: int, stop: int) -> None:
            span = slice(start, stop)
            _guess(self.points, self.scale, self._safe, guesses, rows[span], kinds[span], index[span], distance[span])

        over_rows(guess, len(rows), rows.shape[1] // 4, threads)
        unsure = np.flatnonzero(index < 0)
        index[unsure], distance[unsure] = self.find(rows[unsure], threads=threads)
        return index, distance

    @functools.cached_property
    def _safe(self) -> np.ndarray:
        safe = np.empty(len(self.points))
        _half_gaps(self.points, self.scale, safe)
        return safe


@inline
def _exact_nearest(rows: np.ndarray, row: int, points: np.ndarray, scale: np.ndarray, skip: int) -> tuple[int, float]:
    best, least = 0, np.inf
    for point in range(len(points)):
        distance = squared_distance(rows, row, points, point, scale)
        if distance < least and point != skip:
            best, least = point, distance
    return best, least


@kernel
def _half_gaps(points: np.ndarray, scale: np.ndarray, safe: np.ndarray) -> None:
    for point in range(len(points)):
        safe[point] = 0.249 * _exact_nearest(points, point, points, scale, point)[1]


@kernel
def _guess(
    points: np.ndarray,
    scale: np.ndarray,
    safe: np.ndarray,
    guesses: np.ndarray,
    rows: np.ndarray,
    kinds: np.ndarray,
    index: np.ndarray,
    distance: np.ndarray,
) -> None:
    for row in range(len(rows)):
        point = simd.get(guesses, simd.get(kinds, row) & (_KINDS - 1))
        least = squared_distance(rows, row, points, point, scale)
        simd.put(index, row, point if least < simd.get(safe, point) else -1)
        simd.put(distance, row, least)


@kernel
def _search(
    panels: np.ndarray,
    origin: np.ndarray,
    factor: np.ndarray,
    known: tuple,
    rows: np.ndarray,
    nulls: bool,
    staged: np.ndarray,
    index: np.ndarray,
    distance: np.ndarray,
) -> None:
    points, scale, blur, crowded = known
    for start in range(0, len(rows), TILE):
        size = min(TILE, len(rows) - start)
        for place in range(size):
            stage(staged, place, rows, start + place, origin, factor, 0)
        for first in range(0, len(points), SLOTS):
            count = min(SLOTS, len(points) - first)
            ahead = 0 if first == 0 and rows.shape[1] >= TILE else -1
            keys = tile_keys(panels, first // LANES, count, staged, nulls, (rows[start + size :], _NEXT_TILE, ahead))
            for place in range(size):
                key = np.int64(simd.lane(keys, place))
                ranked = (key // SLOTS << 32) + first + key % SLOTS
                simd.put(index, start + place, min(ranked, simd.get(index, start + place)) if first else ranked)
        for row in range(start, start + size):
            point = simd.get(index, row) & 0xFFFFFFFF
            least = squared_distance(rows, row, points, point, scale)
            if least < simd.get(blur, point):
                if crowded[point] < 0:
                    crowded[point] = _exact_nearest(points, point, points, scale, point)[1] < 4 * blur[point]
                if crowded[point]:
                    point, least = _exact_nearest(rows, row, points, scale, -1)
            simd.put(index, row, point)
            simd.put(distance, row, least)
