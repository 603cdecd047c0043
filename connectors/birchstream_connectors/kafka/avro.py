"""Avro values, each one datum without a header, decoded column by column."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from birchstream_connectors.kafka import avro_scan as scan
from birchstream_connectors.limits import MAX_COLUMNS
from birchstream_connectors.records import Decoded, not_utf8, spans, unpack
from birchstream_connectors.schemas import stack
from birchstream_connectors.source import SourceError

MAX_DEPTH = 64
MAX_NODES = 3 * MAX_COLUMNS
MAX_DECIMAL_BYTES, MAX_DIGITS = 64, 153

PRIMITIVES = {
    "null": (scan.NULL, 0),
    "boolean": (scan.BOOLEAN, 1),
    "int": (scan.LONG, 4),
    "long": (scan.LONG, 8),
    "float": (scan.FLOATING, 4),
    "double": (scan.FLOATING, 8),
    "bytes": (scan.BYTES, 0),
    "string": (scan.BYTES, 0),
}
UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
LOGICAL_TYPES = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    **{("long", f"timestamp-{name}"): pa.timestamp(unit, "UTC") for name, unit in UNITS.items()},
    **{("long", f"local-timestamp-{name}"): pa.timestamp(unit) for name, unit in UNITS.items()},
}


class Node(NamedTuple):
    kind: int
    size: int
    first_child: int
    schema: dict[str, Any]


class AvroDecoder:
    """Decodes by the last of the schema texts; the others define names for it. Raises ValueError for a bad one."""

    def __init__(self, *texts: str) -> None:
        import fastavro

        named: dict[str, Any] = {}
        try:
            schemas = [fastavro.parse_schema(json.loads(text, object_hook=_as_written), named) for text in texts]
        except Exception as error:  # fastavro has no common class for these.
            raise ValueError(f"it is not a valid schema ({type(error).__name__}: {str(error)[:200]})") from None
        self._nodes = _lay_out(schemas[-1], named)
        self._table = np.array([node[:3] for node in self._nodes], np.int64)

    @classmethod
    def from_file(cls, path: Path) -> "AvroDecoder":
        try:
            return cls(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise SourceError(f"Cannot use the Avro schema {path}: {error}") from None

    def decode(self, values: pa.LargeBinaryArray) -> Decoded:
        data, bounds = unpack(values)
        valid = np.ones(len(values), bool)
        numbers = self._scan(data, bounds, valid)
        texts = {i: _bytes(data, numbers[i]) for i, node in enumerate(self._nodes) if node.schema["type"] == "string"}
        if garbled := [numbers[i][row] >> 32 for i, text in texts.items() for row in not_utf8(text)]:
            valid[np.searchsorted(bounds, garbled, side="right") - 1] = False
            numbers = self._scan(data, bounds, valid)
        datums = self._build(0, int(valid.sum()), data, numbers)
        if pa.types.is_struct(datums.type):
            table = pa.table(datums.flatten(), names=datums.type.names)
        else:
            table = pa.table({"value": datums})
        bad = np.flatnonzero(~valid)
        return Decoded(table, np.flatnonzero(valid), bad, ["not Avro of the given schema"] * len(bad))

    def _scan(self, data: np.ndarray, bounds: np.ndarray, valid: np.ndarray) -> list[np.ndarray]:
        room = len(data) + MAX_DEPTH + 2  # Each note takes a byte, but for the open arrays and one that fails.
        owners, found, frames = (
            np.empty(room, np.int32),
            np.empty(room, np.int64),
            np.empty((MAX_DEPTH + 1, 3), np.int64),
        )
        used = scan.scan(data, bounds, self._table, frames, valid, owners, found)
        ends, grouped = np.zeros(len(self._nodes), np.int64), np.empty(used, np.int64)
        scan.group(owners[:used], found, ends, grouped)
        return np.split(grouped, ends[:-1])

    def _build(self, index: int, count: int, data: np.ndarray, numbers: list[np.ndarray]) -> pa.Array:
        """The `count` values of one node."""
        (kind, size, first, schema), own = self._nodes[index], numbers[index]
        if kind == scan.RECORD and size:
            children = [self._build(first + k, count, data, numbers) for k in range(size)]
            return pa.StructArray.from_arrays(children, [field["name"] for field in schema["fields"]])
        if kind == scan.ARRAY:
            offsets, items = np.append(0, own.cumsum()), self._build(first, int(own.sum()), data, numbers)
            if schema["type"] == "map":
                return pa.MapArray.from_arrays(offsets, *items.flatten())
            return pa.ListArray.from_arrays(offsets, items)
        if kind == scan.UNION:
            rows = [np.flatnonzero(own == k) for k in range(size)]
            branches = [self._build(first + k, len(rows[k]), data, numbers) for k in range(size)]
            places = np.empty(count, np.int64)
            places[np.concatenate(rows)] = np.arange(count)
            together = stack([pa.table({"": branch}) for branch in branches]) if count else pa.table({"": pa.nulls(0)})
            return together[0].combine_chunks().take(places)
        return pa.nulls(count) if kind in (scan.NULL, scan.RECORD) else _scalars(self._nodes[index], own, data)


def _as_written(part: dict[str, Any]) -> dict[str, Any]:
    """A part of a schema without what registries accept, fastavro refuses, and the written bytes do not depend on.

    Defaults serve only a reader with another schema, and the specification says to ignore an invalid logical type.
    """
    part.pop("default", None)
    if part.get("logicalType") == "decimal":
        precision, scale, size = part.get("precision", MAX_DIGITS), part.get("scale", 0), part.get("size")
        valid = type(precision) is type(scale) is int and 0 <= scale <= precision and precision > 0
        if valid and "precision" in part and part.get("type") == "fixed" and isinstance(size, int):
            valid = precision <= math.log10(2) * (8 * size - 1)
        if not valid:
            del part["logicalType"]
    return part


def _lay_out(root: Any, named: dict[str, Any]) -> list[Node]:
    """The schema's tree, breadth first."""
    nodes, queue = [], [(root, 0)]
    for schema, depth in queue:
        schema = named.get(schema, {"type": schema}) if isinstance(schema, str) else schema
        schema = {"type": "union", "branches": schema} if isinstance(schema, list) else schema
        children: list[Any] = []
        match schema["type"]:
            case "record" | "error":
                kind, size, children = scan.RECORD, len(schema["fields"]), [f["type"] for f in schema["fields"]]
                if len({field["name"] for field in schema["fields"]}) < size:
                    raise ValueError("two fields of a record have the same name")
            case "union":
                kind, size, children = scan.UNION, len(schema["branches"]), schema["branches"]
                if not size:
                    raise ValueError("a union is empty")
            case "array":
                kind, size, children = scan.ARRAY, 0, [schema["items"]]
            case "map":
                fields = [{"name": "key", "type": "string"}, {"name": "value", "type": schema["values"]}]
                kind, size, children = scan.ARRAY, 0, [{"type": "record", "fields": fields}]
            case "enum":
                kind, size = scan.ENUM, len(schema["symbols"])
            case "fixed":
                kind, size = scan.FIXED, schema["size"]
                if not (isinstance(size, int) and 0 < size < 2**31):
                    raise ValueError(f"{size!r} is not a size")
            case primitive:
                kind, size = PRIMITIVES[primitive]
        nodes.append(Node(kind, size, len(queue), schema))
        queue += [(child, depth + 1) for child in children]
        if depth > MAX_DEPTH or len(queue) > MAX_NODES:
            raise ValueError(f"it contains itself, or has more than {MAX_DEPTH} levels or {MAX_NODES:,} types")
    return nodes


def _scalars(node: Node, numbers: np.ndarray, data: np.ndarray) -> pa.Array:
    name, logical = node.schema["type"], node.schema.get("logicalType")
    if node.kind == scan.BOOLEAN:
        return pa.array(numbers != 0)
    if node.kind == scan.ENUM:
        return pa.array(node.schema["symbols"], pa.string()).take(numbers)
    if node.kind in (scan.LONG, scan.FLOATING):
        bits = numbers.astype(f"i{node.size}", copy=False)
        if node.kind == scan.FLOATING:
            return pa.array(bits.view(f"f{node.size}"))
        return pa.array(bits, LOGICAL_TYPES.get((name, str(logical))))
    if logical == "decimal" and name != "string":
        return _decimals(data, numbers, node.schema.get("scale", 0))
    return _bytes(data, numbers).cast(pa.string() if name == "string" else pa.binary())


def _bytes(data: np.ndarray, numbers: np.ndarray) -> pa.LargeBinaryArray:
    starts = numbers >> 32
    edges = np.append(np.column_stack([starts, starts + (numbers & 0xFFFFFFFF)]), len(data))
    return spans(data, edges).take(np.arange(len(numbers)) * 2)


def _decimals(data: np.ndarray, numbers: np.ndarray, scale: int) -> pa.Array:
    """Big-endian two's complement integers, as floats."""
    starts, sizes, total = numbers >> 32, numbers & 0xFFFFFFFF, np.zeros(len(numbers))
    for k in range(min(sizes.max(initial=0), MAX_DECIMAL_BYTES)):
        byte = data.take(starts + k, mode="clip")
        total = np.where(k < sizes, total * 256 + (byte if k else byte.view(np.int8)), total)
    return pa.array(total / float(f"1e{scale}"), mask=sizes > MAX_DECIMAL_BYTES)
