"""OpenTelemetry's JSON batches as rows: one for each span, log record or data point."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream_connectors.cells import TEXT, as_text
from birchstream_connectors.json_records import JsonDecoder
from birchstream_connectors.json_schema import MAP_KEYS
from birchstream_connectors.limits import MAX_CELLS
from birchstream_connectors.records import Decoded, concatenated
from birchstream_connectors.schemas import stack

POINTS = "gauge", "sum", "histogram", "exponentialHistogram", "summary"
PATHS = [
    ("resourceSpans", "scopeSpans", "spans"),
    ("resourceLogs", "scopeLogs", "logRecords"),
    *(("resourceMetrics", "scopeMetrics", "metrics", f"{kind}.dataPoints") for kind in POINTS),
]
BATCHES = {path[0] for path in PATHS}
ENUMS = {
    "kind": ("unspecified", "internal", "server", "client", "producer", "consumer"),
    "status.code": ("unset", "ok", "error"),
}
RENAMED = {"severityText": "level", "scope.name": "scope"}
UNUSED = ("schemaUrl", "flags", "exemplars", "explicitBounds", "bucketCounts", "scope.", "resource.", "dropped")
Columns = dict[str, pa.Array]


def unbatched(decoded: Decoded, documents: pa.LargeBinaryArray) -> Decoded:
    """The records of the documents that are batches, each with its batch's index. Others stay as they are."""
    if not BATCHES.intersection(decoded.table.schema.names):
        return decoded
    found = [(columns, rows) for columns, rows in (_exploded(decoded.table, path) for path in PATHS) if len(rows)]
    rows = np.concatenate([decoded.kept[:0], *(rows for _, rows in found)])
    if len(np.unique(rows)) == len(decoded.kept):
        table, order = stack([_tidied(columns, len(own)) for columns, own in found]), np.argsort(rows, kind="stable")
        return decoded._replace(table=table.take(order) if len(found) > 1 else table, kept=decoded.kept[rows[order]])
    if len(documents) == 1:
        return Decoded(pa.table({}), rows, decoded.kept, ["an OTLP batch that is malformed, or has no records"])
    # One malformed batch makes a list of the others text too, so it has to be set apart.
    halves = documents[: len(documents) // 2], documents[len(documents) // 2 :]
    return concatenated([unbatched(JsonDecoder().decode(half), half) for half in halves], list(map(len, halves)))


def _exploded(table: pa.Table, path: tuple[str, ...]) -> tuple[Columns, np.ndarray]:
    """The members of the innermost lists, with those of the objects around them, and each one's document."""
    columns = {name: table[name].combine_chunks() for name in table.schema.names if name == path[0]}
    rows = np.arange(len(table))
    for name in path:
        lists = columns.pop(name, None)
        if lists is None or not pa.types.is_list(lists.type) or not pa.types.is_struct(lists.type.value_type):
            return {}, rows[:0]
        parents = pc.list_parent_indices(lists)
        outer = {key: values.take(parents) for key, values in columns.items() if key.split(".")[0] not in POINTS}
        columns, rows = outer | _members(lists.flatten()), rows[parents.to_numpy()]
    return columns, rows


def _members(objects: pa.StructArray, prefix: str = "") -> Columns:
    columns: Columns = {}
    for name, values in zip(objects.type.names, objects.flatten(), strict=True):
        if name == "attributes":
            columns |= _attributes(values)
        elif name == "body":
            columns["message"] = _any_value(values)
        elif pa.types.is_struct(values.type):
            columns |= _members(values, f"{prefix}{name}.")
        elif (key := prefix + name) in RENAMED or not key.startswith(UNUSED):
            columns[RENAMED.get(key, key)] = values
    return columns


def _attributes(lists: pa.Array) -> Columns:
    """A column for each key of lists of `{key, value}`; or if they are no such lists or have too many keys, text."""
    pairs = lists.flatten() if pa.types.is_list(lists.type) else lists
    if lists.null_count == len(lists) or not len(pairs):
        return {}
    if pairs is lists or not pa.types.is_struct(pairs.type) or not {"key", "value"} <= set(pairs.type.names):
        return {"attributes": as_text(lists)}
    keys = as_text(pc.struct_field(pairs, "key")).fill_null("").dictionary_encode()
    if len(keys.dictionary) > min(MAP_KEYS, MAX_CELLS // len(lists)):
        return {"attributes": as_text(lists)}
    places = np.full((len(keys.dictionary), len(lists)), -1, np.int32)
    places[keys.indices.to_numpy(), pc.list_parent_indices(lists).to_numpy()] = np.arange(len(pairs))
    values = pc.struct_field(pairs, "value")
    return {
        key: _any_value(values.take(pa.array(own, mask=own < 0)))
        for key, own in zip(keys.dictionary.to_pylist(), places, strict=True)
    }


def _any_value(values: pa.Array) -> pa.Array:
    """Whichever of `stringValue`, `intValue` and the others is set."""
    if not pa.types.is_struct(values.type):
        return values
    members = zip(values.type.names, values.flatten(), strict=True)
    used = {name: member for name, member in members if member.null_count < len(member)}
    if "intValue" in used:
        used["intValue"] = _number(used["intValue"], pa.float64() if "doubleValue" in used else pa.int64())
    choices = list(used.values()) or [pa.nulls(len(values))]
    if any(choice.type != choices[0].type or pa.types.is_nested(choice.type) for choice in choices):
        choices = [as_text(choice) for choice in choices]
    return pc.coalesce(*choices)


def _number(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """OTLP writes integers of 64 bits as strings."""
    try:
        return values.cast(kind, safe=kind != pa.float64())
    except pa.ArrowException:
        return values


def _tidied(columns: Columns, count: int) -> pa.Table:
    def nanoseconds(name: str) -> pa.Array:
        values = _number(columns.pop(name, pa.nulls(count)), pa.int64())
        return (
            pc.if_else(pc.greater(values, 0), values, None) if values.type == pa.int64() else pa.nulls(count, "int64")
        )

    start, end = nanoseconds("startTimeUnixNano"), nanoseconds("endTimeUnixNano")
    time = pc.coalesce(nanoseconds("timeUnixNano"), nanoseconds("observedTimeUnixNano"), start)
    first = {"time": pc.divide(time, 1000).cast(pa.timestamp("us", "UTC"))}
    if end.null_count < count:
        first["duration_ms"] = pc.divide(pc.subtract(end, start).cast(pa.float64(), safe=False), 1e6)
        columns.setdefault("status.code", pa.nulls(count, pa.int64()))
    amounts = [_number(columns.pop(name), pa.float64()) for name in ("asDouble", "asInt") if name in columns]
    if amounts := [amount for amount in amounts if amount.type == pa.float64()]:
        first["value"] = pc.coalesce(*amounts)
    for name, labels in ENUMS.items():
        if name in columns and columns[name].type == pa.int64():
            codes = pc.index_in(columns[name].fill_null(0), pa.array(range(len(labels))))
            columns[name] = pa.array(labels, TEXT).take(codes)
    return pa.table(first | {name: values for name, values in columns.items() if name not in first})
