"""Message values to rows. Each value says by its first bytes how it is encoded, so one topic may mix encodings."""

import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream_connectors.json_records import JsonDecoder
from birchstream_connectors.kafka.arrow_values import ARROW_MAGICS, decode_arrow
from birchstream_connectors.kafka.avro import AvroDecoder
from birchstream_connectors.kafka.decoded import by_key, merged
from birchstream_connectors.kafka.guesses import explained
from birchstream_connectors.kafka.options import KafkaOptions
from birchstream_connectors.kafka.registry import Registry
from birchstream_connectors.otlp import unbatched
from birchstream_connectors.records import Decoded, unpack
from birchstream_connectors.source import SourceError

PREFIX_BYTES = {0: 5, 1: 17}
"""The Schema Registry's prefix, by its first byte: a 4-byte id or a 16-byte GUID follows."""
MARKED = np.isin(np.arange(256), [*PREFIX_BYTES, *(magic[0] for magic in ARROW_MAGICS)])


class ValueDecoder:
    """Any thread may call `decode`. A value gives one rejection or one row; an Arrow or OTLP batch, many rows."""

    def __init__(self, options: KafkaOptions, closed: threading.Event) -> None:
        self._format = options.value_format
        self._registry = Registry(options, closed) if options.schema_registry else None
        self._by_file = _file_decoder(options)

    @property
    def trouble(self) -> str | None:
        return self._registry.outage.trouble if self._registry else None

    def decode(self, values: pa.LargeBinaryArray, topic: str) -> Decoded:
        data, bounds = unpack(values)
        firsts = data.take(bounds[:-1], mode="clip") if len(data) else np.full(len(values), 2, np.uint8)
        if self._format == "arrow":
            return decode_arrow(values)
        # An Avro datum may start like a prefix, but a Protobuf message cannot.
        if (isinstance(self._by_file, AvroDecoder) and not self._registry) or not MARKED[firsts].any():
            return self._plain(values)
        return merged(list(self._by_encoding(values, firsts, np.diff(bounds), topic)))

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
            yield np.flatnonzero(plain), self._plain(values.filter(plain))

    def _prefixed(self, values: pa.LargeBinaryArray, size: int, topic: str) -> Iterator[tuple[np.ndarray, Decoded]]:
        bodies = pc.binary_replace_slice(values, 0, size, b"")
        if self._registry is None and self._by_file:
            yield np.arange(len(values)), self._by_file.decode_marked(bodies)
        elif self._registry is None or self._format == "json":
            yield np.arange(len(values)), explained(_json(bodies), values)
        else:
            for prefix, indices in by_key(pc.binary_slice(values, 0, size)):
                decode, some = self._registry.decoder(prefix, topic), bodies.take(indices)
                yield indices, decode(some) if decode else _json(some)

    def _plain(self, values: pa.LargeBinaryArray) -> Decoded:
        return explained(self._by_file.decode(values) if self._by_file else _json(values), values)


def _json(values: pa.LargeBinaryArray) -> Decoded:
    return unbatched(JsonDecoder().decode(values), values)


def _file_decoder(options: KafkaOptions) -> Any:
    """The Avro or Protobuf decoder for a schema file, if the options name one."""
    files = {"avro": options.avro_schema, "protobuf": options.protobuf_schema}
    if all(files.values()):
        raise SourceError("Set avro_schema or protobuf_schema, but not both.")
    for name, file in files.items():
        if options.value_format == name and not (file or options.schema_registry):
            raise SourceError(f"{name.title()} values need {name}_schema or schema_registry.")
        if file and options.value_format not in ("auto", name):
            raise SourceError(f"{name}_schema is set, but value_format is {options.value_format}.")
    if options.protobuf_schema:
        from birchstream_connectors.kafka.protobuf import ProtobufDecoder

        return ProtobufDecoder.from_file(options.protobuf_schema, options.protobuf_message)
    if options.protobuf_message:
        raise SourceError("protobuf_message needs protobuf_schema.")
    return AvroDecoder.from_file(options.avro_schema) if options.avro_schema else None
