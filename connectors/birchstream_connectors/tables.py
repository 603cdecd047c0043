"""What every table goes through on its way out of a connector."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from birchstream_connectors.limits import CHUNK_BYTES, CHUNK_ROWS

PLAIN_TYPES = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with _2, _3 and so on after those that repeat."""
    names = list(names)
    taken = set(names)
    uses: dict[str, int] = {}
    for index, name in enumerate(names):
        uses[name] = uses.get(name, 0) + 1
        if uses[name] > 1:
            while f"{name}_{uses[name]}" in taken:
                uses[name] += 1
            names[index] = f"{name}_{uses[name]}"
            taken.add(names[index])
    return names


def plain(table: pa.Table) -> pa.Table:
    """The table with distinct column names, and without the view types that few of Arrow's functions take."""
    names, types = table.schema.names, table.schema.types
    if len(set(names)) < len(names):
        table = table.rename_columns(distinct(names))
    for index, kind in enumerate(types):
        if kind.id in (pa.lib.Type_STRING_VIEW, pa.lib.Type_BINARY_VIEW):
            table = table.set_column(index, table.field(index).name, table[index].cast(PLAIN_TYPES[kind]))
    return table


def rows_per_chunk(row_bytes: float) -> int:
    return max(1, min(CHUNK_ROWS, int(CHUNK_BYTES / max(row_bytes, 1))))


def slices(table: pa.Table) -> Iterator[pa.Table]:
    step = rows_per_chunk(table.nbytes / max(table.num_rows, 1))
    return (table.slice(start, step) for start in range(0, table.num_rows, step))
