"""Tables that are already in Python, as Arrow tables."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream_connectors.tables import plain

_NOT_ARROW = (pa.ArrowException, OverflowError, TypeError, ValueError)


def batches(data: Any) -> Iterator[pa.Table]:
    """Yield `data` as Arrow tables, without copying what is Arrow already. A NumPy array's columns are x0, x1, ..."""
    return map(plain, _tables(data))


def _tables(data: Any) -> Iterable[pa.Table]:
    if isinstance(data, pa.Table):
        return [data]
    if isinstance(data, pa.RecordBatch):
        return [pa.Table.from_batches([data])]
    if _is(data, "pandas", "DataFrame"):
        return [_from_columns(data.items())]
    if _is(data, "polars", "LazyFrame"):
        return _tables(data.collect())
    if _is(data, "duckdb", "DuckDBPyConnection"):
        return _tables(data.to_arrow_reader() if hasattr(data, "to_arrow_reader") else data.fetch_record_batch())
    if hasattr(data, "__arrow_c_stream__"):
        try:
            reader = pa.RecordBatchReader.from_stream(data)
        except pa.ArrowInvalid as error:
            raise TypeError(f"cannot read a {type(data).__name__} as a table: {error}") from None
        return (pa.Table.from_batches([batch]) for batch in reader)
    if isinstance(data, np.ndarray) and data.dtype.names and data.ndim == 1:
        return [_from_columns((name, data[name]) for name in data.dtype.names)]
    if isinstance(data, np.ndarray) and data.ndim == 2:
        return [_from_columns((f"x{index}", column) for index, column in enumerate(np.asanyarray(data).T))]
    if isinstance(data, Mapping):
        columns = all(
            hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping) for value in data.values()
        )
        return [_from_columns(data.items())] if columns else _tables([data])
    if isinstance(data, list | tuple) and all(isinstance(record, Mapping) for record in data):
        return [_from_records(data)]
    raise TypeError(
        f"cannot read a {type(data).__name__} as a table: pass an Arrow table or stream, a pandas or polars frame, "
        "a DuckDB result, a dict of columns, a list of dicts or a 2-D array"
    )


def _is(data: Any, module: str, name: str) -> bool:
    """Whether `data` is a `module.name`, which it cannot be unless its maker has imported that module."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def _from_records(records: Sequence[Mapping]) -> pa.Table:
    """Arrow converts plain dicts in one call. Only if a field has no one type is each column converted apart."""
    if not (names := dict.fromkeys(chain.from_iterable(records))):
        return pa.table({"": pa.nulls(len(records))}).select([])
    with suppress(*_NOT_ARROW):
        table = pa.Table.from_struct_array(pa.array(records, from_pandas=True))
        if table.column_names == list(names):
            return table
    return _from_columns((name, [record.get(name) for record in records]) for name in names)


def _from_columns(columns: Iterable[tuple[Any, Any]]) -> pa.Table:
    pairs = [(".".join(map(str, name)) if isinstance(name, tuple) else str(name), values) for name, values in columns]
    if len({len(values) for _, values in pairs}) > 1:
        raise ValueError("the columns differ in length: " + ", ".join(f"{n} has {len(v)}" for n, v in pairs[:20]))
    return pa.table([_column(values) for _, values in pairs], names=[name for name, _ in pairs])


def _column(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray) and values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(_column(values.ravel()), values.shape[1])
    if _is(values, "polars", "Series"):
        return pa.chunked_array(values)
    if _is(getattr(values, "dtype", None), "pandas", "SparseDtype"):
        values = values.sparse.to_dense()
    if isinstance(getattr(values, "dtype", None), np.dtype) and values.dtype.kind in "fiumM":
        values = values.copy()  # Arrow would share the memory, which the caller may fill again for the next batch.
    try:
        return pa.array(values, from_pandas=True)
    except _NOT_ARROW:
        return pa.array([_text(value) for value in values], pa.large_string())


def _text(value: Any) -> str | None:
    """A cell of a column that has no one type."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping | Sequence) and not isinstance(value, bytes):
        return json.dumps(value, default=str, skipkeys=True)
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    missing = value is None or value is getattr(sys.modules.get("pandas"), "NA", None) or value != value
    return None if missing else str(value)
