"""Rows as they arrived, as JSON text with dotted names."""

import contextlib
import json
import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.encoding.tables import as_text, flatten, is_temporal, rows_of, timeless

MAX_RAW_LENGTH = 16_384
"""A longer cell is cut, and so is a rejected row."""

_to_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def originals(
    columns: dict[str, Any], rows: np.ndarray, always: Collection[str], is_ignored: Callable[[str], bool]
) -> list[str]:
    """Some rows of a flat table. A null is written only in the columns that are `always` shown, because whether a batch
    has any other depends on its other rows. Ignored fields are left out of lists, maps and JSON text too.
    """
    records: list[dict[str, Any]] = [{} for _ in rows]
    for name, values in columns.items():
        shown = name in always
        for record, cell in zip(records, _cells(name, rows_of(values, rows), is_ignored), strict=True):
            if shown or cell is not None:
                record[name] = cell
    return list(map(_to_json, records))


def raw_rows(table: pa.Table, indices: np.ndarray, limit: int = 10_000) -> pa.Array:
    """The rows at `indices` as JSON text, cut to `MAX_RAW_LENGTH` characters. Null after the first `limit`."""
    table = flatten(table)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    rows = originals(columns, np.asarray(indices[:limit], np.int64), columns, lambda _: False)
    return pa.array([row[:MAX_RAW_LENGTH] for row in rows] + [None] * (len(indices) - len(rows)), pa.string())


def _cells(name: str, values: pa.Array, is_ignored: Callable[[str], bool]) -> list[Any]:
    kind = values.type
    if is_temporal(kind):
        return as_text(values).to_pylist()  # Python's datetime holds neither nanoseconds nor years past 9999.
    if pa.types.is_floating(kind):
        exact = values.cast(pa.string()).cast(pa.float64()) if kind == pa.float32() else values
        return [cell if cell is None else _number(cell) for cell in exact.to_pylist()]
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return values.to_pylist()
    if pa.types.is_nested(kind):
        cells = [_without(cell, name, is_ignored) for cell in values.cast(timeless(kind)).to_pylist()]
        return [cell if len(text := _to_json(cell)) <= MAX_RAW_LENGTH else text[:MAX_RAW_LENGTH] for cell in cells]
    return [
        cell and (_scrubbed(cell, name, is_ignored) if cell[-1] in "}]" else cell)[:MAX_RAW_LENGTH]
        for cell in as_text(values).to_pylist()
    ]


def _number(value: float) -> Any:
    """A whole number has no point, as when no other row makes its column one of floats. JSON has no infinity or NaN."""
    if value.is_integer():
        return int(value) if abs(value) < 2**53 else value
    return value if math.isfinite(value) else str(value)


def _scrubbed(text: str, name: str, is_ignored: Callable[[str], bool]) -> str:
    with contextlib.suppress(ValueError, RecursionError):
        if text.lstrip()[0] in "{[" and (kept := _without(cell := json.loads(text), name, is_ignored)) != cell:
            return _to_json(kept)
    return text


def _without(cell: Any, name: str, is_ignored: Callable[[str], bool]) -> Any:
    """A nested cell without its ignored fields. A map's key, and the `name` or `key` beside a `value`, name a field."""
    if isinstance(cell, list) and cell and isinstance(cell[0], tuple):
        cell = {str(key): item for key, item in cell}
    if isinstance(cell, dict):
        label = cell.get("key", cell.get("name"))
        hidden = "value" if isinstance(label, str) and is_ignored(f"{name}.{label}") else None
        fields = ((key, f"{name}.{key}") for key in cell if key != hidden)
        return {key: _without(cell[key], path, is_ignored) for key, path in fields if not is_ignored(path)}
    if isinstance(cell, list):
        return [_without(item, name, is_ignored) for item in cell]
    return _number(cell) if isinstance(cell, float) else cell
