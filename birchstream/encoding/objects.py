"""Objects that arrive as JSON text, as a reader hands them over when one record has a scalar in their place."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding.cells import trimmed
from birchstream.encoding.tables import MAX_DEPTH, either, flat_names, flatten, is_text, plain

_MOST_FIELDS = 200
"""Text with more keys than this is a map, not a record."""


def parents(names: list[str]) -> set[str]:
    """The structs that dotted names are fields of."""
    return {name[:end] for name in names if "." in name for end, letter in enumerate(name) if letter == "."}


def open_objects(
    table: pa.Table, chosen: Callable[[str, pa.Array], bool], strays: dict[str, pa.Array] | None = None
) -> pa.Table:
    """A flat table with the chosen text columns replaced by their fields.

    A cell that is no object has null in all of them. Unless it spells null, it is left in `strays`.
    """
    columns = dict(zip(table.column_names, table.columns, strict=True))
    waiting = list(columns)
    for name in waiting:
        if name.count(".") < MAX_DEPTH and is_text(columns[name].type) and chosen(name, plain(columns[name])):
            fields, others = _fields(plain(columns.pop(name)))
            if strays is not None:
                strays[name] = others
            for field, values in fields.items():
                child = f"{name}.{field}"
                if child in columns:
                    values = either(columns[child], values)
                elif child not in waiting:
                    waiting.append(child)
                columns[child] = values
    return pa.table(columns) if columns else table.select([])


def holds_records(text: pa.Array, has_fields: bool) -> bool:
    """Whether cells are JSON objects with few keys between them: most cells, or any if other rows show fields.

    MongoDB's `{"$numberLong": "5"}` is a number.
    """
    braces = pc.mean(pc.starts_with(pc.ascii_ltrim_whitespace(text), "{")).as_py() or 0
    names = _fields(text)[0] if braces > (0 if has_fields else 0.5) else {}
    return len(names) <= _MOST_FIELDS and not all(name.startswith("$number") for name in names)


def _fields(text: pa.Array) -> tuple[dict[str, pa.Array], pa.Array]:
    """The objects' fields, and the cells that hold something else."""
    from birchstream_connectors.json_records import JsonDecoder

    decoded = JsonDecoder().decode(text.cast(pa.large_binary()))
    places = np.full(len(text), -1)
    places[decoded.kept] = np.arange(len(decoded.kept))
    picks = pa.array(places, mask=places < 0)
    arrays = [plain(values).take(picks) for values in flatten(decoded.table).columns]
    others = trimmed(pc.if_else(places < 0, text, None))
    return dict(zip(flat_names(decoded.table.schema), arrays, strict=True)), others
