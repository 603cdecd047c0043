"""Kafka's four codecs. Each writes into a given buffer and fails when that is full, so no batch can exhaust memory."""

from typing import Any

import cramjam

XERIAL_MAGIC, XERIAL_HEADER_BYTES = b"\x82SNAPPY\0", 16


def _snappy(source: Any, out: Any) -> int:
    """librdkafka writes one raw block; the Java client writes a header, then blocks that each follow their size."""
    if source[: len(XERIAL_MAGIC)].tobytes() != XERIAL_MAGIC:
        return cramjam.snappy.decompress_raw_into(source, out)
    at, used = XERIAL_HEADER_BYTES, 0
    while at < len(source):
        end = at + 4 + int.from_bytes(source[at : at + 4].data)
        used += cramjam.snappy.decompress_raw_into(source[at + 4 : end], out[used:])
        at = end
    return used


def _stored(source: Any, out: Any) -> int:
    out[: len(source)] = source
    return len(source)


CODECS: list[Any] = [
    _stored,
    cramjam.gzip.decompress_into,
    _snappy,
    cramjam.lz4.decompress_into,
    cramjam.zstd.decompress_into,
]
FAILURES = (cramjam.DecompressionError, IndexError, ValueError)
"""What a damaged batch, an unknown codec and a full buffer raise."""
