"""Arrow values as text, a column at a time."""

import base64
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()
DECIMAL_COMMAS = {b"decimal": b","}
"""The metadata of a text column from a file that writes its numbers so."""
SPELLED_NUMBERS = {b"cells": b"numbers"}
"""The metadata of a column of plain numbers that is text only to keep spellings such as 1.10."""
FORMULA = r"^[\s\x{feff}]*[-=+@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]|^[\t\r\n]"
SIGNED_NUMBER = r"^ *[-+]?[\d.,]*([eE][-+]?\d+)?%? *$"


def joined(*parts: pa.Array | str, separator: str = "") -> pa.Array:
    """The parts side by side; null where any is."""
    return pc.binary_join_element_wise(*(pa.scalar(p, TEXT) if isinstance(p, str) else p for p in (*parts, separator)))


def as_text(values: pa.Array) -> pa.Array:
    """Times in ISO 8601, bytes in base64, durations in seconds, and nested values as JSON."""
    values = _decoded(values)
    kind = values.type
    if pa.types.is_nested(kind):
        return pc.if_else(values.is_valid(), as_json(values), None)
    if pa.types.is_timestamp(kind):
        text = pc.replace_substring(values.cast(pa.timestamp(kind.unit)).cast(TEXT), " ", "T")
        text = text if kind.unit == "s" else pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
        return joined(text, "Z") if kind.tz else text
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind):
        return pa.array([None if raw is None else base64.b64encode(raw).decode() for raw in values.to_pylist()], TEXT)
    try:
        return values.cast(TEXT)
    except pa.ArrowNotImplementedError:
        return pa.array([None if value is None else str(value) for value in values.to_pylist()], TEXT)


def as_json(values: pa.Array) -> pa.Array:
    """Each value as JSON, which has no NaN or infinity: they become null."""
    values = _decoded(values)
    kind = values.type
    if pa.types.is_struct(kind):
        parts: list[pa.Array | str] = []
        for field, column in zip(kind, values.flatten(), strict=True):
            parts += [("," if parts else "{") + json.dumps(field.name, ensure_ascii=False) + ":", as_json(column)]
        text = joined(*parts, "}") if parts else pa.repeat(pa.scalar("{}", TEXT), len(values))
        text = pc.if_else(values.is_valid(), text, None) if values.null_count else text
    elif pa.types.is_map(kind):
        return as_json(values.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    elif pa.types.is_union(kind):
        text = pa.array([json.dumps(value, default=str) for value in values.to_pylist()], TEXT)
    elif pa.types.is_nested(kind):
        bounds = np.append(0, np.cumsum(pc.list_value_length(values).fill_null(0).to_numpy(), dtype=np.int64))
        lists = pa.LargeListArray.from_arrays(bounds, as_json(values.flatten()), mask=values.is_null())
        text = joined("[", pc.binary_join(lists, pa.scalar(",", TEXT)), "]")
    elif pa.types.is_floating(kind):
        values = values.cast(pa.float32()) if kind == pa.float16() else values
        text = pc.if_else(pc.is_finite(values), values, None).cast(TEXT)
    elif _is_bare(kind):
        text = values.cast(TEXT)
    else:
        text = pc.replace_substring(pc.replace_substring(as_text(values), "\\", "\\\\"), '"', '\\"')
        if pc.any(pc.match_substring_regex(text, r"[\x00-\x1f]")).as_py():
            for control in map(chr, range(32)):
                text = pc.replace_substring(text, control, json.dumps(control)[1:-1])
        text = joined('"', text, '"')
    return text.fill_null("null")


def plain_value(value: Any) -> Any:
    """What `json.dumps` writes for a value that it does not know."""
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return value.tolist() if hasattr(value, "tolist") else str(value)


def csv_lines(columns: Sequence[pa.Array], delimiter: str) -> pa.Array:
    return joined(joined(*map(_csv_cells, columns), separator=delimiter), "\n")


def _csv_cells(values: pa.Array) -> pa.Array:
    text = as_text(values)
    if not _is_bare(values.type) and not pa.types.is_timestamp(values.type):
        # A spreadsheet runs a cell that starts like a formula, even in quotes; an apostrophe makes it text.
        formulas = pc.match_substring_regex(text, FORMULA)
        if pc.any(formulas).as_py():
            formulas = pc.and_not(formulas, pc.match_substring_regex(text, SIGNED_NUMBER))
            text = pc.if_else(formulas, joined("'", text), text)
        special = pc.match_substring_regex(text, '[,;\t"\r\n]')
        if pc.any(special).as_py():
            text = pc.if_else(special, joined('"', pc.replace_substring(text, '"', '""'), '"'), text)
    return text.fill_null("")


def _is_bare(kind: pa.DataType) -> bool:
    checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null
    return any(check(kind) for check in checks)


def _decoded(values: pa.Array) -> pa.Array:
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if isinstance(values, pa.ExtensionArray):
        is_uuid = values.type.extension_name == "arrow.uuid"
        return pa.array([value and str(value) for value in values.to_pylist()], TEXT) if is_uuid else values.storage
    if pa.types.is_dictionary(values.type):
        return _decoded(values.dictionary_decode())
    if pa.types.is_run_end_encoded(values.type):
        return _decoded(pc.run_end_decode(values))
    if pa.types.is_duration(values.type):
        per_second = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[values.type.unit]
        return pc.divide(values.view(pa.int64()).cast(pa.float64(), safe=False), per_second)
    return values
