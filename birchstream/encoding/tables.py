"""Whole tables: flattening structs, and stacking batches of different shapes."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding.sparse import dense, is_sparse_vector
from birchstream.errors import DataError
from birchstream_connectors import cells
from birchstream_connectors.cells import TEXT
from birchstream_connectors.limits import MAX_COLUMNS

MAX_DEPTH = 64

_PLAIN = {
    kind.id for kind in (pa.float64(), pa.float32(), pa.int64(), pa.int32(), pa.timestamp("s"), pa.string(), TEXT)
}
"""The commonest types, which need no other test."""
_STAND_INS = {pa.string_view().id: TEXT, pa.binary_view().id: pa.large_binary(), pa.float16().id: pa.float32()}


def is_text(kind: pa.DataType) -> bool:
    return kind.id in (pa.lib.Type_STRING, pa.lib.Type_LARGE_STRING)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_temporal(kind: pa.DataType) -> bool:
    return pa.types.is_temporal(kind) and not pa.types.is_interval(kind)


def is_moment(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind)


def flat_names(schema: pa.Schema) -> list[str]:
    """The names of a schema's columns, struct fields by dotted name. Refuses a schema past the limits."""
    names: dict[str, None] = {}

    def visit(fields: Iterable[pa.Field], prefix: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise DataError(f"Column {prefix[:80]!r} is nested more than {MAX_DEPTH} levels deep.")
        siblings = set()
        for field in fields:
            name = prefix + field.name
            if name in siblings:
                raise DataError(f"More than one column is named {name!r}. Rename one of them.")
            siblings.add(name)
            if pa.types.is_struct(field.type) and not is_sparse_vector(field.type):
                visit(field.type, f"{name}.", depth + 1)
            else:
                names[name] = None
            if len(names) > MAX_COLUMNS:
                raise DataError(f"The input has more than {MAX_COLUMNS:,} columns, which is the limit.")

    visit(schema, "", 0)
    return list(names)


def flatten(table: pa.Table) -> pa.Table:
    """The table with the columns that `flat_names` lists. A field `b` of `a` and a column `a.b` are one column."""
    count = len(table)
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        for place, field in enumerate(table.schema):
            if is_sparse_vector(field.type):
                table = table.set_column(place, field.name, dense(field.name, table.column(place).combine_chunks()))
        table = table.flatten()
    names = table.column_names
    if not names:
        return _no_columns(count)
    if len(set(names)) == len(names):
        return table
    columns: dict[str, Any] = {}
    for name, values in zip(names, table.columns, strict=True):
        columns[name] = either(columns[name], values) if name in columns else values
    return pa.table(columns)


def either(first: pa.Array | pa.ChunkedArray, second: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The first's values, and the second's where it has none."""
    return pc.coalesce(*_of_one_type([plain(first), plain(second)]))


def plain(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The same values in one array of an ordinary type: no dictionary, view, run or extension."""
    kind = values.type
    if kind.id in _PLAIN and (isinstance(values, pa.Array) or values.num_chunks == 1):
        return values if isinstance(values, pa.Array) else values.chunk(0)
    if isinstance(values, pa.ChunkedArray):
        chunks = [plain(chunk) for chunk in values.chunks or [pa.nulls(0, kind)]]
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    if isinstance(kind, pa.BaseExtensionType) and not pa.types.is_struct(kind.storage_type):
        return values.storage.cast(pa.bool_()) if kind.extension_name == "arrow.bool8" else plain(values.storage)
    if pa.types.is_dictionary(kind):
        return plain(values.dictionary).take(values.indices)
    if pa.types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(values))
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        ends = np.cumsum(pc.list_value_length(values).fill_null(0).to_numpy(), dtype=np.int64)
        return plain(pa.LargeListArray.from_arrays(np.append(0, ends), values.flatten(), mask=values.is_null()))
    ordinary = _ordinary(kind)
    return values if ordinary == kind else values.cast(ordinary)


def _ordinary(kind: pa.DataType, depth: int = 0, *, timeless: bool = False) -> pa.DataType:
    """The type without the parts, at any depth, that Arrow's own functions refuse. `timeless` makes times text."""
    if depth > MAX_DEPTH:
        raise DataError(f"A column is nested more than {MAX_DEPTH} levels deep.")
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_ordinary(field.type, depth + 1, timeless=timeless)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(
            _ordinary(kind.key_type, depth + 1, timeless=timeless),
            _ordinary(kind.item_type, depth + 1, timeless=timeless),
        )
    if is_list(kind):
        item = _ordinary(kind.value_type, depth + 1, timeless=timeless)
        return kind if item == kind.value_type else pa.large_list(item)
    if pa.types.is_null(kind) and depth:
        return pa.float64()
    return TEXT if timeless and is_temporal(kind) else _STAND_INS.get(kind.id, kind)


def as_text(values: pa.Array) -> pa.Array:
    """Plain values as text that reads back to the same values. Bytes that are text stay so."""
    if is_text(values.type):
        return values.cast(TEXT)
    if pa.types.is_floating(values.type):
        values = values.cast(pa.float64())
    elif pa.types.is_binary(values.type) or pa.types.is_large_binary(values.type):
        with contextlib.suppress(pa.ArrowInvalid):
            return values.cast(TEXT)
    return cells.as_text(values)


def has_decimal_commas(field: pa.Field) -> bool:
    """Whether a reader has marked a column of text as coming from a file that writes decimal commas."""
    return (field.metadata or {}).get(b"decimal") == b","


def seconds(values: pa.Array) -> np.ndarray:
    """Durations, times of day, dates or timestamps in seconds, NaN for null."""
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    ticks = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64()).to_numpy(zero_copy_only=False)
    return ticks / {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[values.type.unit]


def stack(tables: Sequence[pa.Table]) -> pa.Table:
    """The tables' rows as one flat table. A column whose types have nothing in common becomes text."""
    pieces: dict[str, dict[int, pa.Array]] = {}
    commas: dict[str, set[int]] = {}
    for number, table in enumerate(tables):
        flat_names(table.schema)  # Checks the limits.
        flat = flatten(table)
        for field, values in zip(flat.schema, flat.columns, strict=True):
            pieces.setdefault(field.name, {})[number] = plain(values)
            if has_decimal_commas(field):
                commas.setdefault(field.name, set()).add(number)
    columns, marked = [], {name for name, numbers in commas.items() if numbers == pieces[name].keys()}
    for name, found in pieces.items():
        found |= {number: _with_points(found[number]) for number in commas.get(name, ()) if name not in marked}
        same = dict(zip(found, _of_one_type(list(found.values())), strict=True))
        kind = next(iter(same.values())).type
        parts = [same[number] if number in same else pa.nulls(len(table), kind) for number, table in enumerate(tables)]
        field = pa.field(name, kind, metadata={"decimal": ","} if name in marked else None)
        columns.append((field, pa.concat_arrays(parts)))
    if not columns:
        return _no_columns(sum(map(len, tables)))
    return pa.table([values for _, values in columns], schema=pa.schema(field for field, _ in columns))


def _with_points(text: pa.Array) -> pa.Array:
    """Numbers with decimal commas written with points, to stand beside those of another file."""
    numbers = pc.match_substring_regex(text, r"^[^A-Za-z]*\d[^A-Za-z]*$")
    return pc.if_else(numbers, pc.replace_substring(pc.replace_substring(text, ".", ""), ",", "."), text)


def _no_columns(count: int) -> pa.Table:
    return pa.table({"": pa.nulls(count)}).select([])


def _of_one_type(arrays: list[pa.Array]) -> list[pa.Array]:
    """The arrays in the narrowest type that holds all their values."""
    if len(arrays) == 1:
        return arrays
    kinds = list(dict.fromkeys(array.type for array in arrays if array.null_count < len(array))) or [arrays[0].type]
    try:
        kind = pa.unify_schemas([pa.schema([("", kind)]) for kind in kinds], promote_options="permissive").types[0]
        return [array.cast(kind) if array.null_count < len(array) else pa.nulls(len(array), kind) for array in arrays]
    except pa.ArrowException:
        return [as_text(array) for array in arrays]


def rows_of(values: pa.Array | pa.ChunkedArray, rows: np.ndarray | pa.Array) -> pa.Array:
    """Some cells of a column, made plain. Arrow's own `take` refuses view types."""
    if isinstance(values, pa.ChunkedArray) and values.num_chunks == 1:
        values = values.chunk(0)
    try:
        return plain(values.take(rows))
    except pa.ArrowNotImplementedError:
        return plain(values).take(rows)


def timeless(kind: pa.DataType) -> pa.DataType:
    """The type with text in place of times, at any depth."""
    return _ordinary(kind, timeless=True)
