"""Protobuf values, decoded column by column by ptars. It comes with the protobuf extra."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream_connectors.kafka.decoded import by_key, merged, refused
from birchstream_connectors.records import Decoded
from birchstream_connectors.source import SourceError

try:
    import ptars
    from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory
except ModuleNotFoundError:
    raise SourceError(
        'Protobuf values need the protobuf extra. In a clone of birchstream, run: pip install ".[protobuf]"'
        " (or: uv sync --extra protobuf)"
    ) from None

STANDARD_FOLDERS = ("google/protobuf", "google/type")
"""Files that schemas import, and that neither a registry nor a descriptor set need hold."""
CONFLUENT_FILES = {
    "confluent/meta.proto": {},
    "confluent/type/decimal.proto": {
        "package": "confluent.type",
        "message_type": [
            {
                "name": "Decimal",
                "field": [
                    {"name": "value", "number": 1, "type": "TYPE_BYTES"},
                    {"name": "precision", "number": 2, "type": "TYPE_UINT32"},
                    {"name": "scale", "number": 3, "type": "TYPE_INT32"},
                ],
            }
        ],
    },
}
"""Confluent's serializers do not register these either. The first has only options, which no value depends on."""
MAX_PATH_BYTES = 32
CONFIG = ptars.PtarsConfig(enum_repr="string", timestamp_unit="us", time_unit="us", duration_unit="us")


class ProtobufDecoder:
    """Decodes one message type."""

    def __init__(self, descriptor: Any) -> None:
        self._handler = ptars.HandlerPool([descriptor.file], CONFIG).get_for_message(descriptor)
        self._parse = message_factory.GetMessageClass(descriptor).FromString
        self._siblings = MessageTypes(descriptor.file)
        self._reason = f"not Protobuf of the type {descriptor.full_name}"

    @classmethod
    def from_file(cls, path: Path, name: str | None) -> "ProtobufDecoder":
        try:
            files = {file.name: file for file in descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file}
            imported = {other for file in files.values() for other in file.dependency}
            built = _built(files)
        except (OSError, ValueError, message.DecodeError) as error:
            raise SourceError(
                f"Cannot use the Protobuf schema {path}: {error}. It must be a descriptor set, as made by:"
                " protoc --include_imports --descriptor_set_out=FILE NAME.proto"
            ) from None
        own = [built[file] for file in files if name or file not in imported]
        types = [kind for file in own for kind in file.message_types_by_name.values()]
        if name:
            for kind in types:
                types += [nested for nested in kind.nested_types if not nested.GetOptions().map_entry]
        found = [kind for kind in types if name == kind.full_name] or [k for k in types if name in (None, k.name)]
        if len(found) != 1:
            names = ", ".join(kind.full_name for kind in types[:20]) or "none"
            raise SourceError(f"Set protobuf_message to one of the message types in {path}. It has {names}.")
        return cls(found[0])

    def decode(self, values: pa.LargeBinaryArray) -> Decoded:
        valid = np.ones(len(values), bool)
        if (table := self._convert(values)) is None:  # ptars does not say which value is at fault.
            valid = np.fromiter(map(self._parses, values.to_pylist()), bool)
            table = pa.concat_tables(self._bisect(values, np.flatnonzero(valid), valid))
        bad = np.flatnonzero(~valid)
        return Decoded(table, np.flatnonzero(valid), bad, [self._reason] * len(bad))

    def decode_marked(self, values: pa.LargeBinaryArray) -> Decoded:
        """Values that had a registry's prefix, and so name their own type within this one's file."""
        return self._siblings.decode(values)

    def _convert(self, values: pa.LargeBinaryArray) -> pa.Table | None:
        try:
            return pa.table(self._handler.array_to_record_batch(values.cast(pa.binary())))
        except BaseException as error:  # An absurd length ends in a panic, whose class cannot be imported.
            if isinstance(error, ValueError) or type(error).__name__ == "PanicException":
                return None
            raise

    def _parses(self, value: bytes) -> bool:
        try:
            self._parse(value)
        except message.DecodeError:
            return False
        return True

    def _bisect(self, values: pa.LargeBinaryArray, indices: np.ndarray, valid: np.ndarray) -> list[pa.Table]:
        """The rows at `indices`, without the rare ones that only ptars refuses. Those are struck from `valid`."""
        if (table := self._convert(values.take(indices))) is not None:
            return [table]
        if len(indices) == 1:
            valid[indices] = False
            return [self._handler.schema().empty_table()]
        return [table for half in np.array_split(indices, 2) for table in self._bisect(values, half, valid)]


class MessageTypes:
    """Decodes the types of one file. Each value starts with the path of indexes to its type."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._decoders: dict[str, ProtobufDecoder] = {}

    @classmethod
    def registered(cls, files: Iterable[tuple[str, bytes]]) -> "MessageTypes":
        """Those of the last of these named descriptors. Raises ValueError for a bad one."""
        try:
            parsed = {name: descriptor_pb2.FileDescriptorProto.FromString(data) for name, data in files}
        except message.DecodeError as error:
            raise ValueError(str(error)) from None
        for name, file in parsed.items():
            file.name = name  # The name under which it is imported, which a registry keeps in the reference.
        return cls(_built(parsed)[next(reversed(parsed))])

    def decode(self, values: pa.LargeBinaryArray) -> Decoded:
        return merged(list(self._by_type(values, np.arange(len(values)), b"")))

    def _by_type(
        self, values: pa.LargeBinaryArray, indices: np.ndarray, head: bytes
    ) -> Iterator[tuple[np.ndarray, Decoded]]:
        """Split values that start with `head` by their next byte, until their path is whole."""
        if (path := _path(head)) is not None:
            if (decoder := self._decoder(path)) is None:
                yield indices, refused("marked with a message type that its Protobuf schema lacks", values)
            else:
                yield indices, decoder.decode(pc.binary_replace_slice(values, 0, len(head), b""))
            return
        for byte, some in by_key(pc.binary_slice(values, len(head), len(head) + 1)):
            part = values if len(some) == len(values) else values.take(some)
            if byte and len(head) < MAX_PATH_BYTES:
                yield from self._by_type(part, indices[some], head + byte)
            else:
                yield indices[some], refused("not marked with a Protobuf message type", part)

    def _decoder(self, path: list[int]) -> ProtobufDecoder | None:
        types = list(self._file.message_types_by_name.values())
        for index in path:
            if not 0 <= index < len(types):
                return None
            kind = types[index]
            types = [nested for nested in kind.nested_types if not nested.GetOptions().map_entry]
        if kind.full_name not in self._decoders:
            self._decoders[kind.full_name] = ProtobufDecoder(kind)
        return self._decoders[kind.full_name]


def _path(head: bytes) -> list[int] | None:
    """The indexes, which are zigzag varints after their count; None if more must follow. No index means [0]."""
    numbers, bits, shift = [], 0, 0
    for byte in head:
        bits, shift = bits | (byte & 127) << shift, shift + 7
        if byte < 128:
            numbers.append(bits >> 1 ^ -(bits & 1))
            bits = shift = 0
    if numbers and numbers[0] < 0:
        return numbers
    return numbers[1:] or [0] if numbers and len(numbers) > numbers[0] else None


def _built(files: dict[str, Any]) -> dict[str, Any]:
    """The descriptors of these files by name, each built after those that it imports."""
    pool, built = descriptor_pool.DescriptorPool(), dict[str, Any]()

    def build(name: str) -> None:
        if name not in built:
            built[name] = None
            file = files.get(name) or _standard(name)
            for other in file.dependency:
                build(other)
            built[name] = pool.AddSerializedFile(file.SerializeToString())

    try:
        for name in files:
            build(name)
    except TypeError as error:
        raise ValueError(str(error)[:200]) from None
    return built


def _standard(name: str) -> Any:
    if name in CONFLUENT_FILES:
        return descriptor_pb2.FileDescriptorProto(name=name, syntax="proto3", **CONFLUENT_FILES[name])
    folder, _, stem = name.removesuffix(".proto").rpartition("/")
    if folder in STANDARD_FOLDERS and stem.isidentifier():
        with suppress(ImportError):
            module = import_module(f"{folder.replace('/', '.')}.{stem}_pb2")
            return descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    raise ValueError(f"it imports {name}, which is missing")
