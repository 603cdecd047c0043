"""The group-by that turns rows into frames."""

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import kernel, readonly
from birchstream.history.frames import NO_CELL, Frames
from birchstream.tree.features import Features, add_row
from birchstream.tree.panels import aligned, padded

_CELLS = 2**19
"""The room for open features, counted in columns."""
_CELL_BITS = 16


class OpenFrames:
    """Features in the making, one for each frame and cell. A row without a cell gets a feature of its own."""

    def __init__(self, width: int, frame: int) -> None:
        self._width, self._frame = width, frame
        room = max(1024, _CELLS // padded(width))
        self._keys = np.empty((room, 2), np.int64)
        self._weight = np.zeros(room)
        self._tables = tuple(aligned((room, padded(width)), np.float64) for _ in range(3))
        self._slots = np.full(2 ** (2 * room - 1).bit_length(), -1, np.int32)
        self._state = np.zeros(1, np.int64)
        self._nulls = False

    def add(
        self, rows: np.ndarray, weights: np.ndarray, times: np.ndarray, cells: np.ndarray, epoch: int, nulls: bool
    ) -> list[Frames]:
        """Add rows whose cells are those of baseline number `epoch`. Returns the frames that had to make room."""
        if nulls and not self._nulls:
            self._nulls, count = True, self._state[0]
            self._tables[2][:count] = self._weight[:count, None]
        table = (self._slots, self._keys, self._weight, *self._tables, self._state)
        rows, weights, times, cells = (
            readonly(rows),
            readonly(weights),
            readonly(times, np.int64),
            readonly(cells, np.int64),
        )
        spilled: list[Frames] = []
        done = 0
        while True:
            rest = rows[done:], weights[done:], times[done:], cells[done:]
            done += _group(table, *rest, epoch << _CELL_BITS, self._frame, self._nulls)
            if done == len(rows):
                return spilled
            spilled += self.take()

    def peek(self) -> list[Frames]:
        """A copy of the open frames, if there are any."""
        if not (count := self._state[0]):
            return []
        weight, (start, cell) = self._weight[:count].copy(), self._keys[:count].T.copy()
        mean, ssd, *present = (table[:count, : self._width].copy() for table in self._tables[: 2 + self._nulls])
        features = Features(weight, mean, ssd, *present) if present else Features.complete(weight, mean, ssd)
        return [Frames(start, start + self._frame, cell, features)]

    def take(self) -> list[Frames]:
        frames = self.peek()
        self._state[0] = 0
        self._slots.fill(-1)
        return frames


@kernel
def _group(
    table: tuple,
    rows: np.ndarray,
    weights: np.ndarray,
    times: np.ndarray,
    cells: np.ndarray,
    first_cell: int,
    frame: int,
    nulls: bool,
) -> int:
    """Add rows until the table is full, and return how many."""
    slots, keys, weight, mean, ssd, present, state = table
    mask, stride = len(slots) - 1, mean.shape[1]
    start = end = mixed = 0
    for row in range(len(rows)):
        time, cell = simd.get(times, row), simd.get(cells, row)
        if not start <= time < end:
            start = time // frame * frame
            end, mixed = start + frame, (time // frame + first_cell) * 0x1E3779B97F4A7C15 >> 24
        slot, at = -1, (mixed + cell * 3) & mask
        if cell != NO_CELL:
            cell += first_cell
            slot = simd.get(slots, at)
            while slot >= 0 and (simd.get(keys, 2 * slot) != start or simd.get(keys, 2 * slot + 1) != cell):
                at = (at + 7919) & mask
                slot = simd.get(slots, at)
        if slot < 0:
            if state[0] == len(keys):
                return row
            slot = state[0]
            state[0] += 1
            keys[slot, 0], keys[slot, 1], weight[slot] = start, cell, 0.0
            if cell != NO_CELL:
                slots[at] = slot
            for column in range(slot * stride, (slot + 1) * stride, simd.WIDE_LANES):
                simd.store(mean, column, simd.splat(0.0))
                simd.store(ssd, column, simd.splat(0.0))
                if nulls:
                    simd.store(present, column, simd.splat(0.0))
        held, brought = simd.get(weight, slot), simd.get(weights, row)
        simd.put(weight, slot, held + brought)
        add_row(mean, ssd, present, slot, held, rows, row, brought, nulls)
    return len(rows)
