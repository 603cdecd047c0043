"""What Arrow IPC will decompress to, which pyarrow tells only by doing it.

The numbers of the fields are those of the format's Message.fbs and File.fbs.
"""

import struct
from collections.abc import Iterator

import pyarrow as pa

HEADER, DICTIONARY_DATA, BUFFERS, COMPRESSION = 2, 1, 2, 3
DICTIONARY_BLOCKS, BATCH_BLOCKS = 2, 3
FILE_MAGIC = b"ARROW1"


def expanded_size(value: pa.Buffer, is_file: bool) -> int:
    """The bytes that the compressed buffers of a stream or file declare."""
    try:
        messages = _file_messages(value) if is_file else pa.ipc.MessageReader.open_stream(value)
        return sum(_declared(message) for message in messages if message.type != "schema")
    except struct.error:
        raise ValueError("its metadata is damaged") from None


def _file_messages(value: pa.Buffer) -> Iterator[pa.ipc.Message]:
    # By the footer, since not every writer puts a valid stream inside its files.
    data = memoryview(value)
    end = len(data) - len(FILE_MAGIC) - 4
    footer = data[end - _number("<I", data, end) : end]
    for blocks in (DICTIONARY_BLOCKS, BATCH_BLOCKS):
        for start, _, _ in _structs("<QQQ", footer, _child(footer, _number("<I", footer, 0), blocks)):
            yield pa.ipc.read_message(pa.py_buffer(data[start:]))


def _declared(message: pa.ipc.Message) -> int:
    meta = message.metadata.to_pybytes()
    batch = _child(meta, _number("<I", meta, 0), HEADER)
    if message.type == "dictionary":
        batch = _child(meta, batch, DICTIONARY_DATA)
    if not _child(meta, batch, COMPRESSION) and b"ARROW:experimental_compression" not in meta:
        return 0
    buffers, body = _structs("<qq", meta, _child(meta, batch, BUFFERS)), memoryview(message.body or b"")
    return sum(max(0, _number("<q", body, start)) for start, size in buffers if size)


def _child(data: bytes | memoryview, table: int, field: int) -> int:
    """Where the table or vector in a field of a flatbuffer's table starts; 0 if the field is absent."""
    slots, slot = table - _number("<i", data, table), 4 + 2 * field
    offset = _number("<H", data, slots + slot) if slot < _number("<H", data, slots) else 0
    return offset and table + offset + _number("<I", data, table + offset)


def _structs(layout: str, data: bytes | memoryview, vector: int) -> Iterator[tuple[int, ...]]:
    count = vector and _number("<I", data, vector)
    return struct.iter_unpack(layout, data[vector + 4 :][: count * struct.calcsize(layout)])


def _number(layout: str, data: bytes | memoryview, at: int) -> int:
    return struct.unpack_from(layout, data, at)[0]
