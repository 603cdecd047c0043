"""Nested dicts of arrays, tables and JSON values as one Arrow table, and back."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa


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
