"""Walks Avro values along their schema, and lists what it finds under the schema's nodes."""

import numpy as np

from birchstream._kernels.jit import inline, kernel
from birchstream_connectors.kafka.kernels import int64, read_field, read_varint

NULL, BOOLEAN, LONG, FLOATING, BYTES, FIXED, ENUM, UNION, RECORD, ARRAY = range(10)
KIND, SIZE, FIRST_CHILD = range(3)
"""The columns of the node table. A size counts bytes, symbols or children; children are numbered consecutively."""
NODE, LEFT, ENTRY = range(3)
"""The columns of the stack of open records and arrays."""


@inline
def _scalar(data: np.ndarray, at: int, end: int, kind: int, size: int) -> tuple[int, int]:
    """A value as one number, and the place after it, which is past `end` if it is not valid.

    Bytes become their start and length, as the high and low half. A float becomes its bits.
    """
    value = 0
    if kind == FLOATING:
        for k in range(size if at + size <= end else 0):
            value |= int64(data[np.uint64(at + k)]) << 8 * k
        return value, at + size
    if kind == BOOLEAN:
        return (int64(data[at]), at + 1) if at < end and data[at] < 2 else (0, end + 1)
    if kind == FIXED:
        return at << 32 | size, at + size
    if kind == BYTES:
        size, at = read_field(data, at, end)
        return (at - size) << 32 | size, at if size >= 0 else end + 1
    value, at = read_varint(data, at, end)
    fits = 0 <= value < size if kind != LONG else size == 8 or -(2**31) <= value < 2**31
    return value, at if fits else end + 1


@kernel
def scan(
    data: np.ndarray,
    bounds: np.ndarray,
    nodes: np.ndarray,
    stack: np.ndarray,
    valid: np.ndarray,
    owners: np.ndarray,
    found: np.ndarray,
) -> int:
    """Note the node and number of every value that takes bytes: a union's branch, an array's length, a scalar.

    A message that is not exactly one datum is marked in `valid` and leaves no note. Returns the number of notes.
    """
    used = 0
    for message in range(len(valid)):
        at, end, first = bounds[message], bounds[message + 1], used
        node = depth = 0
        items = end - at  # An item takes a byte, so more of them are a lie, and would take for ever.
        while valid[message] and at <= end:
            kind = nodes[node, KIND]
            if kind in (RECORD, ARRAY):
                stack[depth, NODE], stack[depth, LEFT], stack[depth, ENTRY] = node, nodes[node, SIZE], used
                depth += 1
            if kind not in (RECORD, NULL):
                owners[used], found[used] = node, 0
                if kind != ARRAY:
                    found[used], at = _scalar(data, at, end, kind, nodes[node, SIZE])
                used += 1
            if kind == UNION:
                node = nodes[node, FIRST_CHILD] + found[used - 1]
                continue

            while depth:
                node, left = stack[depth - 1, NODE], stack[depth - 1, LEFT]
                if left == 0 and nodes[node, KIND] == ARRAY:
                    left, at = read_varint(data, at, end)
                    if left < 0:  # The block's size in bytes follows.
                        left, at = -left, read_varint(data, at, end)[1]
                    at, items = at if 0 <= left <= items else end + 1, items - left
                    found[stack[depth - 1, ENTRY]] += left
                if left:
                    stack[depth - 1, LEFT] = left - 1
                    node = nodes[node, FIRST_CHILD] + (nodes[node, SIZE] - left if nodes[node, KIND] == RECORD else 0)
                    break
                depth -= 1
            if depth == 0:
                break
        if not valid[message] or at != end:
            valid[message], used = False, first
    return used


@kernel
def group(owners: np.ndarray, found: np.ndarray, ends: np.ndarray, grouped: np.ndarray) -> None:
    """A counting sort: `grouped` holds each node's numbers in their order, up to its entry of `ends`."""
    for owner in owners:
        ends[owner] += 1
    start = 0
    for node in range(len(ends)):
        ends[node], start = start, start + ends[node]
    for note in range(len(owners)):
        grouped[ends[owners[note]]] = found[note]
        ends[owners[note]] += 1
