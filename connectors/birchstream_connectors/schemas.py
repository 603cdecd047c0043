"""One schema for chunks whose columns and types differ."""

from functools import reduce
from typing import Any

import pyarrow as pa

from birchstream_connectors.cells import TEXT, as_text


def widened(old: pa.Schema, new: pa.Schema) -> pa.Schema:
    """A schema that holds the values of both: integers become floats, and types that have nothing in common, text."""
    return pa.schema(_wider(pa.struct(old), pa.struct(new)))


def _wider(old: pa.DataType, new: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(old) and pa.types.is_struct(new):
        types = {field.name: field.type for field in old}
        for field in new:
            types[field.name] = _wider(types.get(field.name, pa.null()), field.type)
        return pa.struct(types)
    if pa.types.is_null(old) and pa.types.is_struct(new):
        return _wider(pa.struct([]), new) if new.num_fields else old  # Parquet has no empty struct
    if pa.types.is_list(new) and (pa.types.is_list(old) or pa.types.is_null(old)):
        return pa.list_(_wider(old.value_type if pa.types.is_list(old) else old, new.value_type))
    if old == new or pa.types.is_null(new):
        return old
    if pa.types.is_null(old):
        return new
    schemas = [pa.schema({"": kind.value_type if pa.types.is_dictionary(kind) else kind}) for kind in (old, new)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return TEXT


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    names = set(table.schema.names)
    columns = [table[name] if name in names else pa.chunked_array([pa.nulls(table.num_rows)]) for name in schema.names]
    return pa.table(
        [_conformed(column, kind) for column, kind in zip(columns, schema.types, strict=True)], schema=schema
    )


def _conformed(values: pa.Array | pa.ChunkedArray, kind: pa.DataType) -> pa.Array:
    if values.type == kind:
        return values
    if values.null_count == len(values) or pa.types.is_null(kind):
        return pa.nulls(len(values), kind)
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if kind == TEXT:
        return as_text(values)
    if pa.types.is_struct(kind):
        members = dict(zip(values.type.names, values.flatten(), strict=True))
        columns = [_conformed(members.get(field.name, pa.nulls(len(values))), field.type) for field in kind]
        return pa.StructArray.from_arrays(columns, fields=list(kind), mask=values.is_null())
    if pa.types.is_list(kind) and pa.types.is_list(values.type):
        values = pa.concat_arrays([values])  # a slice's offsets cannot take a mask
        return pa.ListArray.from_arrays(
            values.offsets, _conformed(values.values, kind.value_type), mask=values.is_null()
        )
    return values.cast(kind, safe=not pa.types.is_floating(kind))


def stack(tables: list[pa.Table]) -> pa.Table:
    """Concatenate. A column that some tables lack is null there, and one whose types conflict becomes text."""
    tables = [table for table in tables if table.num_rows] or [pa.table({})]
    if all(table.schema.equals(tables[0].schema, check_metadata=True) for table in tables):
        return pa.Table.from_batches([batch for table in tables for batch in table.to_batches()], tables[0].schema)
    schema = reduce(widened, (table.schema for table in tables))
    # A field's metadata says how to read its cells, so it holds only if it holds for all of them.
    notes: dict[str, Any] = {}
    for field in (field for table in tables for field in table.schema if field.type != pa.null()):
        notes[field.name] = field.metadata if notes.get(field.name, field.metadata) == field.metadata else None
    schema = pa.schema(field.with_metadata(notes.get(field.name) or {}) for field in schema)
    return pa.concat_tables(conformed(table, schema) for table in tables)
