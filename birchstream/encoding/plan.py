"""What to do with the batches of one Arrow schema."""

import numpy as np
import pyarrow as pa

from birchstream.encoding import rows
from birchstream.encoding.columns import Column
from birchstream.encoding.tables import flat_names, is_text

Vocabularies = dict[str, list[str]]


class Plan:
    """Where each feature lies in a schema, and which ones need converting before the kernel can read them."""

    def __init__(self, schema: pa.Schema, columns: list[Column], structs: set[str]) -> None:
        self.schema = schema
        flat_names(schema)  # Checks the limits.
        self.places, kinds = {name: place for place, name in enumerate(schema.names)}, schema.types
        self.nested = any(pa.types.is_struct(kind) for kind in kinds)
        """Whether the batch must be flattened, and then needs the plan of its flat schema."""
        self.closed = any(is_text(kinds[self.places[name]]) for name in structs & self.places.keys())
        """Whether one of the stream's structs has come as text."""
        self._converted: list[Column] = []
        self.steps = np.zeros(len(columns), rows.STEP)
        for number, column in enumerate(columns):
            place = self.places.get(column.name)
            native = None if place is None else _native_type(column, kinds[place])
            if native is None:
                place = len(kinds) + len(self._converted)
                native = rows.INT32 if column.role == "category" else rows.FLOAT64
                self._converted.append(column)
            shape = {"category": rows.ONE_HOT, "vector": rows.VECTOR}.get(column.role, rows.SCALAR)
            self.steps[number] = place, native, shape, column.start, column.size, column.origin, column.knee

    def values(self, table: pa.Table, name: str) -> pa.ChunkedArray | pa.Array:
        """A column of the flat table. One that the schema lacks is null."""
        return table.column(self.places[name]) if name in self.places else pa.nulls(len(table))

    def prepare(self, table: pa.Table, grown: Vocabularies) -> pa.Table:
        """The flat table followed by its converted columns. Vocabularies that grow are left in `grown`."""
        if not self._converted:
            return table
        arrays = table.columns + [_convert(each, self.values(table, each.name), grown) for each in self._converted]
        return pa.Table.from_arrays(arrays, [""] * len(arrays))


def _native_type(column: Column, kind: pa.DataType) -> int | None:
    if column.role == "vector":
        fits = pa.types.is_fixed_size_list(kind) and kind.list_size == column.size
        return _native_type(Column("", "numeric", ""), kind.value_type) if fits else None
    if column.role == "category" or column.spelling or (column.role == "boolean" and kind != pa.bool_()):
        return None
    return rows.NATIVE.get(kind) if pa.types.is_primitive(kind) else None


def _convert(column: Column, values: pa.ChunkedArray | pa.Array, grown: Vocabularies) -> pa.Array:
    if column.role == "category":
        vocabulary = list(column.vocabulary)
        codes = column.codes(values, vocabulary)
        if len(vocabulary) > len(column.vocabulary):
            grown[column.name] = vocabulary
        return codes
    read = pa.array(column.read(values).ravel())
    return pa.FixedSizeListArray.from_arrays(read, column.size) if column.role == "vector" else read
