"""What is said of each input row."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

RESULTS = pa.schema([("cluster", pa.int64()), ("score", pa.float64()), ("group", pa.int64())])


class Results(NamedTuple):
    """Of accepted rows. A `group` of -1 is none."""

    cluster: np.ndarray
    score: np.ndarray
    group: np.ndarray

    @classmethod
    def of(cls, count: int) -> "Results":
        return cls(np.empty(count, np.int64), np.empty(count), np.empty(count, np.int64))

    def between(self, start: int, stop: int) -> "Results":
        return Results(self.cluster[start:stop], self.score[start:stop], self.group[start:stop])

    def table(self, kept: np.ndarray | None, count: int) -> pa.Table:
        """For `count` input rows, of which these are the ones at `kept`."""
        columns = [scattered(values, kept, count) for values in (self.cluster, self.score)]
        return pa.Table.from_arrays([*columns, scattered(self.group, kept, count, self.group < 0)], schema=RESULTS)


def scattered(values: np.ndarray, kept: np.ndarray | None, count: int, null: np.ndarray | None = None) -> pa.Array:
    """The values of the rows at `kept` (None: all) as a column of `count` rows, null in the others and where `null`."""
    if kept is not None:
        spread, missing = np.zeros(count, values.dtype), np.ones(count, bool)
        spread[kept], missing[kept] = values, False if null is None else null
        values, null = spread, missing
    validity = None if null is None else pa.py_buffer(np.packbits(~null, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), count, [validity, pa.py_buffer(values)])


def unjudged(count: int) -> pa.Table:
    return pa.table([pa.nulls(count, field.type) for field in RESULTS], schema=RESULTS)


def joined(results: list[pa.Table]) -> pa.Table:
    return results[0] if len(results) == 1 else pa.concat_tables(results or [unjudged(0)])
