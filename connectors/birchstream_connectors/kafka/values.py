"""Message values to rows. Each value says by its first bytes how it is encoded, so one topic may mix encodings."""

import threading
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream_connectors.json_records import JsonDecoder
from birchstream_connectors.kafka.arrow_values import ARROW_MAGICS, decode_arrow
from birchstream_connectors.kafka.avro import AvroDecoder
from birchstream_connectors.kafka.guesses import explained
from birchstream_connectors.kafka.options import KafkaOptions
from birchstream_connectors.kafka.registry import Registry
from birchstream_connectors.records import Decoded, unpack
from birchstream_connectors.schemas import stack
from birchstream_connectors.source import SourceError

PREFIX_BYTES = {0: 5, 1: 17}
"""The Schema Registry's prefix, by its first byte: a 4-byte id or a 16-byte GUID follows."""
MARKED = np.isin(np.arange(256), [*PREFIX_BYTES, *(magic[0] for magic in ARROW_MAGICS)])


class ValueDecoder:
    """Any thread may call `decode`. A value gives one rejection, or one row; an Arrow value, any number of rows."""

    def __init__(self, options: KafkaOptions, closed: threading.Event) -> None:
        self._format = options.value_format
        self._registry = Registry(options, closed) if options.schema_registry else None
        self._avro: AvroDecoder | None = None
        self._local = threading.local()
        if self._format == "avro" and not (options.avro_schema or self._registry):
            raise SourceError("Avro values need avro_schema or schema_registry.")
        if options.avro_schema:
            if self._format not in ("auto", "avro"):
                raise SourceError(f"avro_schema is set, but value_format is {self._format}.")
            self._avro = AvroDecoder.from_file(options.avro_schema)

    def decode(self, values: pa.LargeBinaryArray, topic: str) -> Decoded:
        data, bounds = unpack(values)
        firsts = data.take(bounds[:-1], mode="clip") if len(data) else np.full(len(values), 2, np.uint8)
        if self._format == "arrow":
            return decode_arrow(values)
        if (self._avro and not self._registry) or not MARKED[firsts].any():
            return self._plain(values, topic)
        return _merge(list(self._by_encoding(values, firsts, np.diff(bounds), topic)))

    def _by_encoding(
        self, values: pa.LargeBinaryArray, firsts: np.ndarray, sizes: np.ndarray, topic: str
    ) -> Iterator[tuple[np.ndarray, Decoded]]:
        plain = np.ones(len(values), bool)
        for first, size in PREFIX_BYTES.items():
            if len(indices := np.flatnonzero((firsts == first) & (sizes >= size))):
                plain[indices] = False
                yield from ((indices[some], part) for some, part in self._prefixed(values.take(indices), size, topic))
        if self._format == "auto":
            arrow = np.logical_or.reduce([np.asarray(pc.starts_with(values, magic)) for magic in ARROW_MAGICS])
            if arrow.any():
                plain &= ~arrow
                yield np.flatnonzero(arrow), decode_arrow(values if arrow.all() else values.filter(arrow))
        if plain.any():
            yield np.flatnonzero(plain), self._plain(values.filter(plain), topic)

    def _prefixed(self, values: pa.LargeBinaryArray, size: int, topic: str) -> Iterator[tuple[np.ndarray, Decoded]]:
        bodies = pc.binary_replace_slice(values, 0, size, b"")
        if self._registry is None or self._format == "json":
            yield np.arange(len(values)), explained(self._json(bodies, topic), values)
            return
        prefixes = pc.binary_slice(values, 0, size).dictionary_encode()
        for code, prefix in enumerate(prefixes.dictionary.to_pylist()):
            indices = np.flatnonzero(np.asarray(prefixes.indices) == code)
            schema, some = self._registry.schema(prefix), bodies.take(indices)
            if schema.refusal:
                yield indices, Decoded(pa.table({}), indices[:0], np.arange(len(some)), [schema.refusal] * len(some))
            else:
                yield indices, schema.avro.decode(some) if schema.avro else self._json(some, topic)

    def _plain(self, values: pa.LargeBinaryArray, topic: str) -> Decoded:
        return explained(self._avro.decode(values) if self._avro else self._json(values, topic), values)

    def _json(self, values: pa.LargeBinaryArray, topic: str) -> Decoded:
        """A JSON decoder learns a topic's schema, and serves one thread."""
        decoders = vars(self._local).setdefault("decoders", defaultdict(JsonDecoder))
        return decoders[topic].decode(values)


def _merge(parts: list[tuple[np.ndarray, Decoded]]) -> Decoded:
    """Put the results for subsets of the values back in the values' order."""
    kept = np.concatenate([indices[part.kept] for indices, part in parts])
    bad = np.concatenate([indices[part.bad] for indices, part in parts])
    reasons = [reason for _, part in parts for reason in part.reasons]
    table = stack([part.table for _, part in parts])
    if table.num_columns and (np.diff(kept) < 0).any():
        table = table.take(np.argsort(kept, kind="stable"))
    return Decoded(table, np.sort(kept), np.sort(bad), [reasons[index] for index in np.argsort(bad)])
