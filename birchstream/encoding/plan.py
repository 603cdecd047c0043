"""What to do with the batches of one Arrow schema."""

import difflib
import functools
from dataclasses import replace

import numpy as np
import pyarrow as pa

from birchstream.encoding import rows
from birchstream.encoding.columns import Column
from birchstream.encoding.late_fields import room_for_late
from birchstream.encoding.tables import flat_names, has_decimal_commas, is_text

_MOST_COMPARED = 10_000


class Plan:
    """Where each feature lies in a schema, and which ones need converting before the kernel can read them."""

    def __init__(self, schema: pa.Schema, inputs: list[Column], structs: set[str]) -> None:
        self.schema = schema
        flat_names(schema)  # Checks the limits.
        self.places, kinds = {name: place for place, name in enumerate(schema.names)}, schema.types
        self.nested = any(pa.types.is_struct(kind) for kind in kinds)
        """Whether the batch must be flattened, and then needs the plan of its flat schema."""
        self.closed = any(is_text(kinds[self.places[name]]) for name in structs & self.places.keys())
        """Whether one of the stream's structs has come as text."""
        known = structs.union(column.name for column in inputs)
        self.unknown = sorted(name for name in self.places if name not in known)
        self.waiting = [each.name for each in inputs if each.waiting and each.name in self.places]
        self.waiting += self.unknown if room_for_late(inputs) > 0 else []
        """The fields whose values are gathered until they can be given a role."""
        self._absent = [each.name for each in inputs if (each.size or each.is_key) and each.name not in self.places]
        commas = {field.name for field in schema if has_decimal_commas(field)}
        self.columns = [
            replace(column, decimal=",") if column.name in commas else column
            for column in inputs
            if column.role in ("numeric", "boolean", "vector")
        ]
        """The column of each step, with the decimal mark that it has in this schema."""
        self._converted: list[Column] = []
        self.steps = np.zeros(len(self.columns), rows.STEP)
        for number, column in enumerate(self.columns):
            place = self.places.get(column.name)
            native = None if place is None else _native_type(column, kinds[place])
            if native is None:
                place, native = len(kinds) + len(self._converted), rows.FLOAT64
                self._converted.append(column)
            shape = rows.VECTOR if column.role == "vector" else rows.SCALAR
            self.steps[number] = place, native, shape, column.start, column.size, column.origin, column.knee

    @functools.cached_property
    def misspelled(self) -> dict[str, str]:
        """Unknown fields whose names are close to those of features that the schema lacks, each with that feature."""
        absent = {name.casefold(): name for name in self._absent}
        unknown = self.unknown[: _MOST_COMPARED // max(len(absent), 1)]
        close = {name: difflib.get_close_matches(name.casefold(), absent, 1, 0.75) for name in unknown}
        return {name: absent[found[0]] for name, found in close.items() if found}

    def values(self, table: pa.Table, name: str) -> pa.ChunkedArray | pa.Array:
        """A column of the flat table. One that the schema lacks is null."""
        return table.column(self.places[name]) if name in self.places else pa.nulls(len(table))

    def prepare(self, table: pa.Table) -> pa.Table:
        """The flat table followed by its converted columns."""
        if not self._converted:
            return table
        arrays = table.columns + [_convert(each, self.values(table, each.name)) for each in self._converted]
        return pa.Table.from_arrays(arrays, [""] * len(arrays))


def _native_type(column: Column, kind: pa.DataType) -> int | None:
    if column.role == "vector":
        fits = pa.types.is_fixed_size_list(kind) and kind.list_size == column.size
        return _native_type(Column("", "numeric", ""), kind.value_type) if fits else None
    if column.spelling or (column.role == "boolean" and kind != pa.bool_()):
        return None
    return rows.NATIVE.get(kind) if pa.types.is_primitive(kind) else None


def _convert(column: Column, values: pa.ChunkedArray | pa.Array) -> pa.Array:
    read = pa.array(column.read(values).ravel())
    return pa.FixedSizeListArray.from_arrays(read, column.size) if column.role == "vector" else read
