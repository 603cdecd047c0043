"""The group-by that turns rows into frames."""

from typing import Any

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import kernel, readonly
from birchstream.encoding import Encoder
from birchstream.encoding.batch import Batch
from birchstream.history.frames import NO_CELL, Frames
from birchstream.history.key_log import COUNTED_AT_ONCE, KeyLog
from birchstream.history.notes import Examples, Notes
from birchstream.tree.features import Features, add_row
from birchstream.tree.panels import aligned, padded
from birchstream.units.times import HOUR

_CELLS = 2**19
"""The room for open features, counted in columns."""
_CELL_BITS = 16
_STRATA = 512
_LATEST_HOURS = 48
"""A row that is later than this starts a new hour, since the last one was then misdated."""
_EXAMPLE_EVERY = 64
"""Of a cell's rows, at most one in so many is kept as an example, and at most one in each frame."""


class OpenFrames:
    """Features in the making, one for each frame and cell. A row without a cell gets a feature of its own."""

    def __init__(self, encoder: Encoder, frame: int) -> None:
        self._width, self._frame, self._log = encoder.width, frame, KeyLog(encoder)
        room = max(1024, _CELLS // padded(self._width))
        self._keys = np.empty((room, 2), np.int64)
        self._weight = np.zeros(room)
        self._tables = tuple(aligned((room, padded(self._width)), np.float64) for _ in range(3))
        self._slots = np.full(2 ** (2 * room - 1).bit_length(), -1, np.int32)
        self._state = np.zeros(1, np.int64)
        self._nulls = False
        self._counted = Notes(np.empty(0))
        self._examples: list[Examples] = []
        self._turns = np.zeros((_STRATA + 2, 2), np.int64)
        """For each cell, the rows to go until its next example and the frame of its last. See `_choose_examples`."""
        self._turns[:_STRATA, 0] = np.arange(_STRATA) * 37 % _EXAMPLE_EVERY

    def state(self) -> dict[str, Any]:
        """What later rows depend on, once the frames have been taken."""
        return {"turns": self._turns}

    def restore(self, state: dict[str, Any]) -> None:
        self._turns = state["turns"]

    def add(self, batch: Batch, cells: np.ndarray, epoch: int) -> list[Frames]:
        """Add rows whose cells are those of baseline number `epoch`. Returns the frames that had to make room."""
        if batch.nulls and not self._nulls:
            self._nulls, count = True, self._state[0]
            self._tables[2][:count] = self._weight[:count, None]
        table = (self._slots, self._keys, self._weight, *self._tables, self._state)
        rows, weights = readonly(batch.values), readonly(batch.weights)
        times, cells = readonly(batch.times, np.int64), readonly(cells, np.int64)
        features, chosen = np.empty((2, len(rows)), np.int64)
        chosen = chosen[: _choose_examples(times, cells, self._frame, self._turns, chosen)]
        spilled: list[Frames] = []
        done = 0
        while done < len(rows):
            span = slice(done, min(len(rows), done + COUNTED_AT_ONCE - len(self._log) if self._log.keys else len(rows)))
            rest = rows[span], weights[span], times[span], cells[span]
            stop = done + _group(table, *rest, epoch << _CELL_BITS, self._frame, self._nulls, features[span])
            self._log.add(features[done:stop], weights[done:stop], batch.keys[:, done:stop])
            if len(own := chosen[(chosen >= done) & (chosen < stop)]):
                self._examples.append(Examples(features[own], times[own], batch.originals(own, vectors=False)))
            if stop < span.stop:
                spilled += self.take()
            elif len(self._log) == COUNTED_AT_ONCE:
                self._counted = self._counts()
                self._log.clear()
            done = stop
        return spilled

    def peek(self) -> list[Frames]:
        """A copy of the open frames, if there are any."""
        if not (count := self._state[0]):
            return []
        weight, (start, cell) = self._weight[:count].copy(), self._keys[:count].T.copy()
        mean, ssd, *present = (table[:count, : self._width].copy() for table in self._tables[: 2 + self._nulls])
        features = Features(weight, mean, ssd, *present) if present else Features.complete(weight, mean, ssd)
        notes = Notes(weight, self._counts().counts, Examples.concatenate([Examples(), *self._examples]))
        return [Frames(start, start + self._frame, cell, features, notes)]

    def take(self) -> list[Frames]:
        frames = self.peek()
        self._state[0] = 0
        self._slots.fill(-1)
        self._log.clear()
        self._examples = []
        self._counted = frames[0].notes[:0] if frames else self._counted  # It keeps the names, for the next frames.
        return frames

    def _counts(self) -> Notes:
        weight = self._weight[: self._state[0]].copy()
        return self._log.counted(self._counted, np.arange(len(self._counted)), weight, self._log.features)


@kernel
def _choose_examples(times: np.ndarray, cells: np.ndarray, frame: int, turns: np.ndarray, chosen: np.ndarray) -> int:
    """Choose the rows whose turn it is in their cell, and the first of each hour. Returns how many there are.

    Rows without a cell are strange and so matter more: of an hour's, the 1st, 2nd, 4th, 8th and so on are chosen.
    """
    count = start = end = 0
    strays, hours = _STRATA, _STRATA + 1
    for row in range(len(times)):
        time, cell, taken = times[row], cells[row], False
        if not start <= time < end:
            start = time // frame * frame
            end, hour = start + frame, start // HOUR
            taken = not hour <= turns[hours, 1] <= hour + _LATEST_HOURS
            turns[hours, 1] = hour if taken else turns[hours, 1]
        if cell == NO_CELL:
            if not start // HOUR <= turns[strays, 1] <= start // HOUR + _LATEST_HOURS:
                turns[strays, 0], turns[strays, 1] = 0, start // HOUR
            turns[strays, 0] += 1
            taken |= turns[strays, 0] & (turns[strays, 0] - 1) == 0
        else:
            cell &= _STRATA - 1
            turns[cell, 0] -= 1
            if turns[cell, 0] <= 0 and turns[cell, 1] != start:
                turns[cell, 0], turns[cell, 1], taken = _EXAMPLE_EVERY, start, True
        chosen[count] = row
        count += taken
    return count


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
    features: np.ndarray,
) -> int:
    """Add rows until the table is full, note the feature of each, and return how many there were."""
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
        simd.put(features, row, slot)
        held, brought = simd.get(weight, slot), simd.get(weights, row)
        simd.put(weight, slot, held + brought)
        add_row(mean, ssd, present, slot, held, rows, row, brought, nulls)
    return len(rows)
