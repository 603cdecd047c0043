"""The loops over the bytes of record batches (message format 2). Every length that is read is checked before use.

A record is: length, attributes (one byte), timestamp delta, offset delta, key, value, headers. Numbers are zigzag
varints, and a key or value is its length (-1 for null) and its bytes.
"""

from typing import Any

import numpy as np

from birchstream._kernels.jit import inline, kernel

HEADER_BYTES = 61
LENGTH_AT, LENGTH_END = 8, 12
SCHEMA_HEADER = np.frombuffer(b"__value_schema_id", np.uint8)
RECORD_OVERHEAD = 32
"""The most that `pack` adds to a key and a value."""

int64: Any = np.int64


@kernel
def frame(data: np.ndarray, bounds: np.ndarray) -> int:
    """Fill `bounds` with the edges of the whole batches that `data` starts with. Returns their number."""
    count = bounds[0] = 0
    while bounds[count] + HEADER_BYTES <= len(data):
        at, size = bounds[count], 0
        for k in range(LENGTH_AT, LENGTH_END):
            size = size << 8 | int64(data[at + k])
        if not HEADER_BYTES <= LENGTH_END + size <= len(data) - at:
            break
        count += 1
        bounds[count] = at + LENGTH_END + size
    return count


@inline
def read_varint(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """The number at `at` and the place after it. Past `end` that place is `end + 1`, so one later check is enough."""
    bits, shift = np.uint64(0), 0
    while at < end and shift < 64:
        byte = data[np.uint64(at)]
        bits |= np.uint64(byte & 127) << np.uint64(shift)
        at, shift = at + 1, shift + 7
        if byte < 128:
            return int64(bits >> np.uint64(1)) ^ -int64(bits & np.uint64(1)), at
    return 0, end + 1


@inline
def read_field(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """The size (-1 for null) of the length-prefixed field at `at`, and the place after it, as in `read_varint`."""
    size, at = read_varint(data, at, end)
    if size < -1 or max(size, 0) > end - at:
        return -1, end + 1
    return size, at + max(size, 0)


@inline
def _copy(data: np.ndarray, start: int, size: int, out: np.ndarray, used: int) -> int:
    for k in range(size):
        out[np.uint64(used + k)] = data[np.uint64(start + k)]
    return used + max(size, 0)


@inline
def _schema_id(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """Among the headers at `at`, the size and the end of the last schema id; size 0 if there is none."""
    count, at = read_varint(data, at, end)
    found, found_end = 0, 0
    while count > 0 and at <= end:
        name, name_end = read_field(data, at, end)
        size, at = read_field(data, name_end, end)
        count -= 1
        if name == len(SCHEMA_HEADER) and size > 0:
            k = 0
            while k < name and data[name_end - name + k] == SCHEMA_HEADER[k]:
                k += 1
            if k == name:
                found, found_end = size, at
    return (found, found_end) if at == end and count == 0 else (-1, 0)


@kernel
def walk(
    data: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    counts: np.ndarray,
    deltas: np.ndarray,
    present: np.ndarray,
    bounds: np.ndarray,
    values: np.ndarray,
) -> int:
    """Read `counts[b]` records from each `data[starts[b]:ends[b]]`. Returns the first malformed batch, or -1.

    Values are copied end to end. A schema id in a header goes before its value, where the other wire format has it.
    """
    row = used = bounds[0] = 0
    for batch in range(len(starts)):
        end = starts[batch]
        for _ in range(counts[batch]):
            size, end = read_field(data, end, ends[batch])
            if size < 0:
                return batch
            deltas[1, row], at = read_varint(data, end - size + 1, end)
            deltas[0, row], at = read_varint(data, at, end)
            _, at = read_field(data, at, end)
            size, at = read_field(data, at, end)
            id_size, id_end = _schema_id(data, at, end)
            if id_size < 0:
                return batch
            if size >= 0:
                used = _copy(data, id_end - id_size, id_size, values, used)
                used = _copy(data, at - size, size, values, used)
            present[row] = size >= 0
            row += 1
            bounds[row] = used
        if end != ends[batch]:
            return batch
    return -1


@inline
def _varint_size(number: int) -> int:
    size = 1
    while number >= 64:
        number, size = number >> 7, size + 1
    return size


@inline
def _put_varint(number: int, out: np.ndarray, used: int) -> int:
    bits = (number << 1) ^ (number >> 63)
    while bits >= 128:
        out[used] = bits & 127 | 128
        bits, used = bits >> 7, used + 1
    out[used] = bits
    return used + 1


@kernel
def pack(
    keys: np.ndarray, key_bounds: np.ndarray, values: np.ndarray, value_bounds: np.ndarray, out: np.ndarray
) -> int:
    """Write the records of one batch to `out`, and return their size. An empty key is written as null."""
    used = 0
    for row in range(len(key_bounds) - 1):
        key, value = key_bounds[row + 1] - key_bounds[row], value_bounds[row + 1] - value_bounds[row]
        size = 3 + _varint_size(row) + _varint_size(key) + key + _varint_size(value) + value
        used = _put_varint(size, out, used)
        out[used] = out[used + 1] = 0  # attributes, timestamp delta
        used = _put_varint(row, out, used + 2)
        used = _copy(keys, key_bounds[row], key, out, _put_varint(key or -1, out, used))
        used = _copy(values, value_bounds[row], value, out, _put_varint(value, out, used))
        out[used] = 0  # headers
        used += 1
    return used


@kernel
def murmur2(keys: np.ndarray, bounds: np.ndarray, hashes: np.ndarray) -> None:
    """The hash by which Kafka's Java producer picks a key's partition."""
    multiplier, mask = 0x5BD1E995, 0xFFFFFFFF
    for row in range(len(hashes)):
        code = 0x9747B28C ^ (bounds[row + 1] - bounds[row])
        for at in range(bounds[row], bounds[row + 1], 4):
            size, word = min(4, bounds[row + 1] - at), 0
            for k in range(size):
                word |= int64(keys[at + k]) << 8 * k
            if size == 4:
                word = word * multiplier & mask
                code = (code * multiplier ^ (word ^ word >> 24) * multiplier) & mask
            else:
                code = (code ^ word) * multiplier & mask
        code = (code ^ code >> 13) * multiplier & mask
        hashes[row] = (code ^ code >> 15) & 0x7FFFFFFF
