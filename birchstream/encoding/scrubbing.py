"""Blanking ignored fields inside cells: in maps, lists and JSON text, which do not become columns of their own."""

import contextlib
import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding.options import ColumnOptions
from birchstream.encoding.privacy import is_ignored
from birchstream.encoding.tables import is_list, is_text, plain, timeless

_LIKE_JSON = r'^[\s\[]*\{\s*"'


def without_ignored(flat: pa.Table, options: ColumnOptions) -> pa.Table:
    """A flat table with nulls in place of all that is ignored, but for the time and the weight, which are needed."""
    for place, field in enumerate(flat.schema):
        values = plain(flat.column(place))
        hidden = is_ignored(field.name, options) and field.name not in (options.time, options.weight)
        if (kept := pa.nulls(len(flat)) if hidden else scrubbed(field.name, values, options)) is not values:
            flat = flat.set_column(place, field.with_type(kept.type), kept)
    return flat


def scrubbed(name: str, values: pa.Array, options: ColumnOptions) -> pa.Array:
    """Plain cells with null for each ignored field in them. It is slow for cells that have fields."""
    if is_text(values.type):
        if (
            not pc.match_substring(values, '"').true_count
            or not pc.match_substring_regex(values, _LIKE_JSON).true_count
        ):
            return values
    elif not _may_have_fields(values.type):
        return values
    cells = values.cast(kind := timeless(values.type)).to_pylist()
    kept = [_blanked(cell, name, options) for cell in cells]
    return values if kept == cells else pa.array(kept, kind)


def _may_have_fields(kind: pa.DataType) -> bool:
    if is_list(kind):
        return is_text(kind.value_type) or _may_have_fields(kind.value_type)
    return pa.types.is_map(kind) or pa.types.is_struct(kind)


def _blanked(cell: Any, name: str, options: ColumnOptions) -> Any:
    """A map's key names a field, and so does the `key` or `name` beside a `value`."""
    if isinstance(cell, str) and "{" in cell:
        with contextlib.suppress(ValueError, RecursionError):
            if (
                isinstance(inside := json.loads(cell), dict | list)
                and (kept := _blanked(inside, name, options)) != inside
            ):
                return json.dumps(kept)
    if isinstance(cell, tuple):
        return cell[0], _field(cell[1], f"{name}.{cell[0]}", options)
    if isinstance(cell, dict):
        label = cell.get("key", cell.get("name"))
        paths = {key: f"{name}.{label if key == 'value' and isinstance(label, str) else key}" for key in cell}
        return {key: _field(item, paths[key], options) for key, item in cell.items()}
    return [_blanked(item, name, options) for item in cell] if isinstance(cell, list) else cell


def _field(cell: Any, name: str, options: ColumnOptions) -> Any:
    return None if is_ignored(name, options) else _blanked(cell, name, options)
