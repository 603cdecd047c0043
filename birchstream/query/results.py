"""What is said of each input row."""

import numpy as np
import pyarrow as pa

RESULTS = pa.schema([("cluster", pa.int64()), ("score", pa.float64()), ("group", pa.int64())])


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
