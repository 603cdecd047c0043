"""Joins Arrow IPC streams of one schema into a single stream, so that pyarrow is called once for many values.

A stream is a series of messages: a marker, the size of the metadata, the metadata (a flatbuffer), and a body. The
numbers of the fields are those of the format's Message.fbs. Every length that is read is checked before use.
"""

from typing import Any

import numpy as np

from birchstream._kernels.jit import helper, inline, kernel

MARKER, PREFIX_BYTES, ALIGNMENT = 0xFFFFFFFF, 8, 8
HEADER_TYPE, HEADER, BODY_LENGTH, CUSTOM_METADATA = 1, 2, 3, 4
RECORD_BATCH = 3
LENGTH, COMPRESSION = 0, 3
MAX_ROWS = SIGN = 1 << 31

int64: Any = np.int64


@inline
def _number(data: np.ndarray, at: int, size: int, start: int, end: int) -> int:
    """The little-endian number at `at`, or -1 if it does not lie between `start` and `end`."""
    if at < start or at > end - size:
        return -1
    number = 0
    for k in range(size):
        number |= int64(data[at + k]) << 8 * k
    return number


@inline
def _field(data: np.ndarray, table: int, field: int, start: int, end: int) -> int:
    """Where a field of a flatbuffer's table is: 0 if it is absent, -1 if the table is damaged."""
    back = _number(data, table, 4, start, end)
    slots, slot = table - ((back ^ SIGN) - SIGN), 4 + 2 * field
    size = _number(data, slots, 2, start, end)
    if back < 0 or size < 0:
        return -1
    offset = _number(data, slots + slot, 2, start, end) * (slot < size)
    return table + offset if offset > 0 else offset


@inline
def _scalar(data: np.ndarray, table: int, field: int, size: int, start: int, end: int) -> int:
    at = _field(data, table, field, start, end)
    return _number(data, at, size, start, end) if at else 0


@inline
def _append(data: np.ndarray, start: int, end: int, out: np.ndarray, used: int) -> int:
    for k in range(end - start):
        out[np.uint64(used + k)] = data[np.uint64(start + k)]
    return used + end - start


@helper
def _plain_batch(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """The rows of the message at `at` and where it ends, if it is a whole uncompressed record batch. Else -1 rows."""
    start = at + PREFIX_BYTES
    stop = start + _number(data, at + 4, 4, at, end)
    if _number(data, at, 4, at, end) != MARKER or not start < stop <= end or (stop - start) % ALIGNMENT:
        return -1, end
    message = start + _number(data, start, 4, start, stop)
    header = _field(data, message, HEADER, start, stop)
    batch = header + _number(data, header, 4, start, stop)
    rows, body = _scalar(data, batch, LENGTH, 8, start, stop), _scalar(data, message, BODY_LENGTH, 8, start, stop)
    if (
        _scalar(data, message, HEADER_TYPE, 1, start, stop) != RECORD_BATCH
        or _field(data, message, CUSTOM_METADATA, start, stop)  # Early versions name their compression there.
        or _field(data, batch, COMPRESSION, start, stop)
        or not (0 <= rows < MAX_ROWS and 0 <= body <= end - stop and body % ALIGNMENT == 0)
    ):
        return -1, end
    return rows, stop + body


@kernel
def join(data: np.ndarray, bounds: np.ndarray, schema: np.ndarray, rows: np.ndarray, out: np.ndarray) -> int:
    """Write `schema` to `out`, then the batches of each value that has only that schema and plain record batches.

    Returns the size. `rows` gets the number of rows of each such value, and -1 for any other.
    """
    used = _append(schema, 0, len(schema), out, 0)
    for value in range(len(rows)):
        start, end, same = bounds[value] + len(schema), bounds[value + 1], 0
        while start <= end and same < len(schema) and data[np.uint64(bounds[value] + same)] == schema[same]:
            same += 1
        at, count = start, 0 if same == len(schema) else -1
        while count >= 0 and at < end and (end - at != PREFIX_BYTES or _number(data, at, 8, at, end) != MARKER):
            more, at = _plain_batch(data, at, end)
            count = count + more if more >= 0 else -1
        rows[value] = count
        if count >= 0:
            used = _append(data, start, at, out, used)
    return used
