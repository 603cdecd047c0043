"""Fields that wait for a role: those that appear after warm-up, and those that were empty in it.

A field is noticed at its first value, and not when a schema lists it, because that depends on how rows were batched.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.encoding import cells
from birchstream.encoding.columns import Column
from birchstream.encoding.decimal_marks import Marks
from birchstream.encoding.hashing import hashed
from birchstream.encoding.options import ColumnOptions
from birchstream.encoding.privacy import is_ignored
from birchstream.encoding.roles import choose_role, left_out
from birchstream.encoding.scrubbing import scrubbed
from birchstream.encoding.tables import as_text, is_text, plain, rows_of
from birchstream.errors import DataError, OptionError

ENOUGH = 32
"""A field gets its role at the row that brings this many values."""
MOST_WAITING = 1000
MOST_LATE = 256
"""So many late fields are taken up. A stream with more has a map whose keys pass for fields."""

ValuesOf = Callable[[str], pa.Array | pa.ChunkedArray]


@dataclass
class LateFields:
    values: dict[str, list[str]] = field(default_factory=dict)
    """Each waiting field's first values, as text. An ignored field is listed without any."""
    seen: dict[str, int] = field(default_factory=dict)
    """The time of each one's first value."""

    def horizon(self, names: list[str], values_of: ValuesOf, count: int) -> int:
        """How many of a table's `count` rows come up to the one that completes a field."""
        for name in names:
            wanted = ENOUGH - len(self.values.get(name, ()))
            if 0 < wanted < count and len(rows := filled_rows(values_of(name)[:count])) >= wanted:
                count = int(rows[wanted - 1]) + 1
        return count

    def add(self, names: list[str], values_of: ValuesOf, options: ColumnOptions, time_at: Callable[[int], int]) -> None:
        names = [name for name in names if name not in self.values or not is_ignored(name, options)]
        found = {name: rows[:ENOUGH] for name in names if len(rows := filled_rows(values_of(name)))}
        for name in sorted(found, key=lambda name: (found[name][0], name)):
            if name in self.values or len(self.values) < MOST_WAITING:
                kept = self.values.setdefault(name, [])
                self.seen.setdefault(name, time_at(int(found[name][0])))
                if not is_ignored(name, options):
                    values = rows_of(values_of(name), found[name][: ENOUGH - len(kept)])
                    kept += as_text(scrubbed(name, values, options)).to_pylist()

    @property
    def due(self) -> bool:
        return any(len(values) >= ENOUGH for values in self.values.values())

    def take(self, fewest: int, options: ColumnOptions, marks: Iterable[str]) -> list[Column]:
        """Give roles to the fields that have at least `fewest` values. `marks` are the other columns' decimal marks."""
        usual = next(filter(None, marks), "")
        names = [name for name, values in self.values.items() if len(values) >= fewest]
        columns = [_role(name, pa.array(self.values[name], pa.string()), usual, options) for name in names]
        self.drop(names)
        return columns

    def drop(self, names: Iterable[str]) -> None:
        for name in list(names):
            self.values.pop(name, None)
            self.seen.pop(name, None)

    def forget_before(self, time: int) -> None:
        self.drop(name for name, seen in self.seen.items() if seen < time and self.values[name])

    def waiting(self, options: ColumnOptions) -> list[Column]:
        reason = f"first seen after warm-up; it gets a role once it has {ENOUGH} values"
        return [left_out(name, options) or Column(name, "context", reason) for name in self.values]

    def state(self) -> dict[str, Any]:
        return {"values": {name: list(values) for name, values in self.values.items()}, "seen": dict(self.seen)}


def room_for_late(inputs: list[Column]) -> int:
    return MOST_LATE - sum(column.since > 0 for column in inputs)


def filled_rows(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """The rows that have a value, and not a null or a way to write one."""
    if values.null_count == len(values):
        return np.empty(0, np.int64)
    values = plain(values)
    if not is_text(values.type):
        return np.flatnonzero(~cells.mask(values.is_null(nan_is_null=True)))
    rows = np.flatnonzero(hashed(values).hashes)
    return rows[cells.mask(cells.trimmed(values.take(rows)).is_valid())] if len(rows) else rows


def _role(name: str, values: pa.Array, usual_mark: str, options: ColumnOptions) -> Column:
    """A late field never stops the stream. If its values are ambiguous, it is context and its reason says why."""
    if column := left_out(name, options):
        return column
    try:
        column = choose_role(name, values, Marks({name: values}, options).of(name, usual_mark), options)
    except (DataError, OptionError) as error:
        return Column(name, "context", str(error).replace(repr(values[0].as_py()), "a value").rstrip("."))
    if column.role not in ("numeric", "vector"):
        return column
    read = column.bent(column.read(values))
    read = read[np.isfinite(read)]
    spread = float(np.std(read)) if len(read) else 0.0
    return replace(column, spread=spread, tentative=column.role == "numeric" and not column.told)
