"""Recording series for the store, by the rows' own times, at a step that keeps them far smaller than the rows."""

from typing import Any

import numpy as np
import pyarrow as pa

from birchstream._kernels import simd
from birchstream._kernels.jit import as_index, inline, kernel
from birchstream._kernels.simd import WIDE_LANES
from birchstream.anomaly.arrays import FIRST_KEY, NOBODY, STREAM
from birchstream.anomaly.series import COUNT, MEAN, SQUARES, STEPS, Sums, distinct, stored
from birchstream.tree.panels import padded

_TIME, _KEY, _HASH = range(3)
_ROWS_IN_A_CELL = 24
_NUMBERS = 2**14
"""About how many means are held before they are pooled into longer steps, or handed over."""


class Recorder:
    """A fixed number of cells, each for one series in one step: those of the stream, or those of the keys' values."""

    def __init__(self, keys: list[str] | None, measures: list[str]) -> None:
        self._columns, self._measures = keys, measures
        self._keys = (STREAM, STREAM + 1) if keys is None else (FIRST_KEY, FIRST_KEY + len(keys))
        most = max(_NUMBERS // (len(measures) + 2), 256 if keys is None else 2048)
        self._cells, self._rows = np.zeros((most, 3), np.int64), np.zeros(most)
        self._moments = np.zeros((most, 3, padded(len(measures))))
        self._index = np.zeros(2 << most.bit_length(), np.int32)
        self._used = np.zeros(1, np.int64)
        self._step = self._taken = 0
        """The number of the step among `STEPS`, and how many rows the cells hold."""
        self.finished: list[pa.Table] = []

    def add(self, rows: tuple, found: np.ndarray) -> None:
        """`rows` has the measures in the user's units, the keys, the weights and the times."""
        done = 0
        while done < len(found) and self._keys[0] < self._keys[1]:
            held = self._index, self._used, self._cells, self._rows, self._moments
            start, done = done, _record(held, self._keys, STEPS[self._step], rows, found, done)
            self._taken += done - start
            if done < len(found):
                self._make_room()

    def table(self) -> pa.Table:
        """The cells that have not been handed over."""
        cells, columns = self._cells[: self._used[0]], pa.array([None] * FIRST_KEY + (self._columns or []), pa.string())
        about = {
            "time": cells[:, _TIME].copy(),
            "step": np.full(len(cells), STEPS[self._step]),
            "hash": cells[:, _HASH].copy(),
        }
        return stored(about | {"column": columns.take(cells[:, _KEY])}, self._sums, self._measures)

    def forget_before(self, time: int) -> None:
        kept = np.flatnonzero(self._cells[: self._used[0], _TIME] + STEPS[self._step] > time)
        if len(kept) < self._used[0]:
            self._keep(kept, Sums(*(part[kept] for part in self._sums)))

    def state(self) -> dict[str, Any]:
        arrays = {"cells": self._cells[: self._used[0]], **self._sums._asdict()}
        plain = {"step": self._step, "taken": self._taken, "finished": list(self.finished)}
        return {name: array.copy() for name, array in arrays.items()} | plain

    def load(self, state: dict[str, Any]) -> None:
        self._step, self._taken, self.finished = state["step"], state["taken"], list(state["finished"])
        self._cells[: len(state["cells"])] = state["cells"]
        self._keep(np.arange(len(state["cells"])), Sums(state["rows"], state["moments"]))

    @property
    def _sums(self) -> Sums:
        return Sums(self._rows[: self._used[0]], self._moments[: self._used[0], :, : len(self._measures)])

    def _make_room(self) -> None:
        """Pool the cells into longer steps while they hold few rows each. If that frees too few, hand them over."""
        while self._taken < _ROWS_IN_A_CELL * self._used[0] and self._step + 1 < len(STEPS):
            cells = self._cells[: self._used[0]]
            if np.ptp(cells[:, _TIME]) == 0:
                break
            self._step += 1
            cells[:, _TIME] -= cells[:, _TIME] % STEPS[self._step]
            first, labels = distinct(*cells.T)
            self._keep(first, self._sums.pooled(labels, len(first)))
            if 4 * self._used[0] < 3 * len(self._cells):
                return
        self.finished.append(self.table())
        self._step -= bool(self._step and self._taken > 8 * _ROWS_IN_A_CELL * self._used[0])
        self._taken = 0
        self._keep(np.arange(0), Sums(*(part[:0] for part in self._sums)))

    def _keep(self, cells: np.ndarray, sums: Sums) -> None:
        count = self._used[0] = len(cells)
        self._cells[:count] = self._cells[cells]
        self._rows[:count], self._moments[:count, :, : len(self._measures)] = sums
        self._rows[count:] = self._moments[count:] = self._index[:] = 0
        _reindex(self._index, self._cells[:count])


@inline
def _place(index: np.ndarray, cells: np.ndarray, time: int, key: int, value: int) -> int:
    """Where the index has a cell's number plus one, or the zero where that belongs."""
    mixed = np.uint64(time * 31 + key + value) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)
    place = as_index(mixed) & (len(index) - 1)
    while index[place]:
        cell = cells[index[place] - 1]
        if cell[_TIME] == time and cell[_HASH] == value and cell[_KEY] == key:
            break
        place = (place + 1) & (len(index) - 1)
    return place


@kernel
def _reindex(index: np.ndarray, cells: np.ndarray) -> None:
    for cell in range(len(cells)):
        index[_place(index, cells, cells[cell, _TIME], cells[cell, _KEY], cells[cell, _HASH])] = cell + 1


@kernel
def _record(held: tuple, span: tuple[int, int], step: int, rows: tuple, found: np.ndarray, start: int) -> int:
    """Add rows from `start` on to the cells of their series, by West's update, until the cells might run out."""
    (index, used, cells, totals, moments), (first_key, last_key), (raw, keys, weights, times) = held, span, rows
    time, (measures, width) = times[start] - times[start] % step, (raw.shape[1], moments.shape[2])
    for row in range(start, len(times)):
        if used[0] + last_key - first_key > len(cells):
            return row
        if not time <= times[row] < time + step:
            time = times[row] - times[row] % step
        for key in range(first_key, last_key):
            if found[row, key] == NOBODY:
                continue
            value = keys[key - FIRST_KEY, row] if key >= FIRST_KEY else 0
            place = _place(index, cells, time, key, value)
            if not index[place]:
                new = cells[used[0]]
                new[_TIME], new[_KEY], new[_HASH] = time, key, value
                used[0] += 1
                index[place] = used[0]
            cell = index[place] - 1
            totals[cell] += weights[row]
            for column in range(0, measures, WIDE_LANES):
                at, values = 3 * width * cell + column, simd.load_first(raw, row * measures + column, measures - column)
                mean, weight = simd.load(moments, at + MEAN * width), simd.splat(weights[row])
                gap, weight = (
                    simd.where(values == values, values - mean, 0.0),
                    simd.where(values == values, weight, 0.0),
                )
                count = simd.load(moments, at + COUNT * width) + weight
                moved = gap * (weight / simd.maximum(count, 1e-300))
                squares = simd.load(moments, at + SQUARES * width) + weight * gap * (gap - moved)
                simd.store(moments, at + COUNT * width, count)
                simd.store(moments, at + MEAN * width, mean + moved)
                simd.store(moments, at + SQUARES * width, squares)
    return len(times)
