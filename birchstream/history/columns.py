"""Features and saved state as Arrow tables."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.store.schema import TIME
from birchstream.tree.features import Features


def _lists(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(np.ascontiguousarray(matrix).ravel(), matrix.shape[1])


def numbers(table: pa.Table, name: str) -> np.ndarray:
    """A column as an array: times as microseconds, lists as rows of a matrix."""
    column = table[name].chunk(0) if table[name].num_chunks == 1 else table[name].combine_chunks()
    if pa.types.is_fixed_size_list(column.type):
        return column.flatten().to_numpy().reshape(len(column), column.type.list_size)
    return (column.view(pa.int64()) if column.type == TIME else column).to_numpy()


def feature_columns(features: Features) -> dict[str, pa.Array]:
    """`present` is left out where it only repeats the weight."""
    columns = {"weight": pa.array(features.weight), "mean": _lists(features.mean), "ssd": _lists(features.ssd)}
    return columns | {"present": _lists(features.present)} if features.has_nulls else columns


def features_of(table: pa.Table) -> Features:
    parts = numbers(table, "weight"), numbers(table, "mean"), numbers(table, "ssd")
    return Features(*parts, numbers(table, "present")) if "present" in table.column_names else Features.complete(*parts)


def pack(state: Mapping[str, Any]) -> pa.Table:
    """Nested state as a table of one row: a list column for each array, and the rest as JSON in the metadata.

    The arrays are copied, so the table stays as it is while the model goes on.
    """
    arrays: dict[str, pa.Array] = {}

    def column(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name = str(len(arrays))
        if isinstance(value, pa.Table):
            stream = pa.BufferOutputStream()
            with pa.ipc.new_stream(stream, value.schema) as writer:
                writer.write_table(value)
            flat, note = np.frombuffer(stream.getvalue(), np.uint8), {"$table": name}
        else:
            flat, note = value.flatten(), {"$array": name, "shape": value.shape}
        arrays[name] = pa.LargeListArray.from_arrays([0, len(flat)], flat)
        return note

    outline = json.dumps(state, default=column)
    return pa.table(arrays, metadata={"state": outline})


def unpack(table: pa.Table) -> dict[str, Any]:
    def value(item: dict[str, Any]) -> Any:
        if not isinstance(name := item.get("$array", item.get("$table")), str):
            return item
        flat = table[name].chunk(0).values.to_numpy(zero_copy_only=False)
        return flat.reshape(item["shape"]).copy() if "$array" in item else pa.ipc.open_stream(flat.tobytes()).read_all()

    return json.loads(table.schema.metadata[b"state"], object_hook=value)
