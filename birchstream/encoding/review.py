"""Looking at the roles again, on a sample that is spread over the rows since the last look.

The sample is every n-th input row, roughly, so the stream alone decides when a review falls and what it finds. Reviews
come ever less often, up to a limit. The sample holds hashes and numbers, and no text.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.encoding.columns import Column
from birchstream.encoding.hashing import hashed
from birchstream.encoding.key_roles import reviewed_key
from birchstream.encoding.options import ColumnOptions
from birchstream.encoding.relations import FEWEST_ROWS, related, slots_to_relate
from birchstream.encoding.roles import steps_of, with_bend
from birchstream.encoding.tables import rows_of
from birchstream.encoding.tally import tally
from birchstream.tree.rows import LARGEST

SAMPLE_ROWS = 2048
_LONGEST_STRIDE = 32
_NAMES = ("plain", "opaque", "path")
# A fixed stride would see only some of the hosts that report in turn.
_JITTER = np.arange(SAMPLE_ROWS) ** 2 * 2_654_435_761 >> 13


class Review:
    """The sample for the next review, which begins at the input row `start`."""

    def __init__(self, inputs: list[Column], start: int, stride: int = 1, size: int = SAMPLE_ROWS) -> None:
        self.schedule, self.due = {"start": start, "stride": stride, "size": size}, start + stride * size
        self._keys = [column for column in inputs if column.is_key]
        context = [column for column in inputs if column.role == "context" and not column.told]
        self._ids = [column for column in context if column.form in _NAMES]
        self._counters = [column for column in context if column.form == "counter"]
        relating = any((each.role in ("category", "text") and not each.fixed) or each.tentative for each in inputs)
        self._numbers = slots_to_relate(inputs) if relating else []
        self._slots = np.array([each.start + slot for each, count in self._numbers for slot in range(count)], np.int64)
        self.idle = not (relating or self._ids or self._counters)
        """Whether there is nothing to sample."""
        count = 0 if self.idle else size
        self._rows = start + stride * np.arange(count) + _JITTER[:count] % stride
        self._hashes = np.zeros((count, len(self._keys) + len(self._ids)), np.int64)
        self._values = np.zeros((count, len(self._slots) + len(self._counters)))
        self._taken = 0

    def following(self, inputs: list[Column], start: int) -> "Review":
        whole = self.schedule["size"] == SAMPLE_ROWS
        return Review(inputs, start, min(4 * self.schedule["stride"], _LONGEST_STRIDE) if whole else 1)

    def add(
        self,
        span: range,
        kept: np.ndarray | None,
        rows: np.ndarray,
        keys: np.ndarray,
        values_of: Callable[[str], pa.Array | pa.ChunkedArray],
    ) -> None:
        """Sample a batch, which has the input rows in `span`. `rows` and `keys` hold only those that are `kept`."""
        if self.idle or not len(wanted := self._rows[slice(*self._rows.searchsorted((span.start, span.stop)))]):
            return
        inputs = accepted = wanted - span.start
        if kept is not None:
            inputs, accepted, _ = np.intersect1d(kept, inputs, return_indices=True)
        to = slice(self._taken, self._taken + len(inputs))
        self._hashes[to, : len(keys)] = keys[:, accepted].T
        self._values[to, : len(self._slots)] = rows[accepted[:, None], self._slots]
        for place, column in enumerate(self._ids, len(keys)):
            self._hashes[to, place] = hashed(rows_of(values_of(column.name), inputs)).hashes
        for place, column in enumerate(self._counters, len(self._slots)):
            self._values[to, place] = column.read(rows_of(values_of(column.name), inputs))
        self._taken = to.stop

    def verdict(self, inputs: list[Column], options: ColumnOptions) -> list[Column]:
        """The columns as the sample says they should be."""
        if self._taken < FEWEST_ROWS:
            return inputs
        names = [column.name for column in self._keys + self._ids]
        hashes = dict(zip(names, np.ascontiguousarray(self._hashes[: self._taken].T), strict=True))
        blocks = self._numbers + [(column, 1) for column in self._counters]
        ends = np.cumsum([count for _, count in blocks], dtype=np.int64)
        values = np.split(self._values[: self._taken], ends, axis=1)
        numbers = {column.name: block for (column, _), block in zip(blocks, values, strict=False)}
        columns = []
        for column in inputs:
            if (column.told and not column.tentative) or column.role in ("boolean", "presence"):
                columns.append(column)
            elif column.name in hashes:
                columns.append(reviewed_key(column, tally(hashes[column.name])))
            elif column.name in numbers and (column.tentative or column.form == "counter"):
                columns.append(_reviewed_numbers(column, numbers[column.name][:, 0], hashes.get(column.owner), options))
            else:
                columns.append(replace(column, tentative=False))
        # The hashes of a column that has just turned to templates are those of its old values.
        hashes = {
            new.name: hashes[new.name]
            for old, new in zip(inputs, columns, strict=True)
            if new.is_key and old.templated == new.templated
        }
        return related(
            columns, hashes, {each.name: numbers[each.name] for each, _ in self._numbers}, options, review=True
        )

    def state(self) -> dict[str, Any]:
        return {"hashes": self._hashes[: self._taken], "values": self._values[: self._taken]}

    def restore(self, state: dict[str, Any]) -> None:
        self._taken = len(state["hashes"])
        self._hashes[: self._taken], self._values[: self._taken] = state["hashes"], state["values"]


def _reviewed_numbers(column: Column, values: np.ndarray, owners: np.ndarray | None, options: ColumnOptions) -> Column:
    """A counter that turns out to fall as well, or a column whose transform rested on few values."""
    read = column.restore(values[np.abs(values) <= LARGEST])
    if len(read) < FEWEST_ROWS or (column.form == "counter" and 10 * np.sum(steps_of(values, owners) < 0) < len(read)):
        return column
    chosen = with_bend(replace(column, role="numeric", size=1, form="", owner="", tentative=False), read, options)
    if column.tentative and bool(chosen.knee) == bool(column.knee):
        return replace(column, tentative=False)
    return replace(chosen, spread=float(np.std(chosen.bent(read))))
