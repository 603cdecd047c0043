"""Rows as they arrived, as JSON text with dotted names."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pydantic_core

from birchstream.encoding.options import ColumnOptions
from birchstream.encoding.scrubbing import scrubbed
from birchstream.encoding.tables import as_text, is_temporal, rows_of, timeless

MAX_RAW_LENGTH = 16_384
"""A longer cell is cut."""


def originals(columns: dict[str, Any], rows: np.ndarray, always: Collection[str], options: ColumnOptions) -> list[str]:
    """Some rows of a flat table. A null is written only in the columns that are `always` shown, because whether a batch
    has any other depends on its other rows. Ignored fields are left out of lists, maps and JSON text too.
    """
    picks = pa.array(rows, pa.int64())
    taken = {name: rows_of(values, picks) for name, values in columns.items()}
    cells = _floats(taken, pa.float32()) | _floats(taken, pa.float64())
    lists = [
        cells[name] if name in cells else _cells(scrubbed(name, values, options)) for name, values in taken.items()
    ]
    records = [dict(zip(taken, row, strict=True)) for row in zip(*lists, strict=True)] or [{}] * len(rows)
    for name, found in zip(taken, lists, strict=True):
        if name not in always and None in found:
            for record in records:
                if record[name] is None:
                    del record[name]
    return list(map(_to_json, records))


def _to_json(value: Any) -> str:
    return pydantic_core.to_json(value, fallback=str, bytes_mode="base64", inf_nan_mode="null").decode()


def _floats(columns: dict[str, pa.Array], kind: pa.DataType) -> dict[str, list[Any]]:
    """The cells of all columns of one type of float, as `_number` writes them. NaN is a null."""
    names = [name for name, values in columns.items() if values.type == kind]
    if not names:
        return {}
    joint = pa.concat_arrays([columns[name] for name in names])
    joint = joint.cast(pa.string()).cast(pa.float64()) if kind == pa.float32() else joint  # 0.1, and not 0.100000001
    values = joint.to_numpy(zero_copy_only=False)
    cells, whole = values.astype(object), (values == np.rint(values)) & (np.abs(values) < 2**53)
    cells[whole], cells[np.isnan(values)] = values[whole].astype(np.int64), None
    cells[np.isinf(values)] = values[np.isinf(values)].astype(str)
    return dict(zip(names, cells.reshape(len(names), -1).tolist(), strict=True))


def _cells(values: pa.Array) -> list[Any]:
    kind = values.type
    if is_temporal(kind):
        return as_text(values).to_pylist()  # Python's datetime holds neither nanoseconds nor years past 9999.
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return values.to_pylist()
    if pa.types.is_nested(kind):
        cells = [_tidied(cell) for cell in values.cast(timeless(kind)).to_pylist()]
        return [cell if len(text := _to_json(cell)) <= MAX_RAW_LENGTH else text[:MAX_RAW_LENGTH] for cell in cells]
    return [cell and cell[:MAX_RAW_LENGTH] for cell in as_text(values).to_pylist()]


def _number(value: float) -> Any:
    """A whole number has no point, as when no other row makes its column one of floats. JSON has no infinity or NaN."""
    if value.is_integer():
        return int(value) if abs(value) < 2**53 else value
    return value if math.isfinite(value) else str(value)


def _tidied(cell: Any) -> Any:
    """A nested cell with its maps as objects, and without the null fields that other rows of its batch may add."""
    if isinstance(cell, list) and cell and isinstance(cell[0], tuple):
        cell = {str(key): item for key, item in cell}
    if isinstance(cell, dict):
        return {key: _tidied(item) for key, item in cell.items() if item is not None}
    if isinstance(cell, list):
        return list(map(_tidied, cell))
    return _number(cell) if isinstance(cell, float) else cell
