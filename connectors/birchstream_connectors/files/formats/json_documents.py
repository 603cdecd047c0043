"""Find JSON objects that are not a line each: run together, indented, in an array, or in CloudTrail's envelope."""

import numpy as np

from birchstream._kernels.jit import inline, kernel
from birchstream_connectors.limits import CHUNK_ROWS

NEWLINE, SPACE, QUOTATION, BACKSLASH, COMMA, COLON = b'\n "\\,:'
OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = b"{}[]"
ENVELOPE = np.frombuffer(b'{"Records":[', np.uint8)


def split(window: bytes, final: bool) -> tuple[np.ndarray, np.ndarray]:
    """Where the whole objects start and end. What is not an object counts as one, up to the next or the line's end."""
    starts, ends = np.empty((2, min(CHUNK_ROWS, len(window))), np.int64)
    count = _split(np.frombuffer(window, np.uint8), final, starts, ends)
    return starts[:count], ends[:count]


@inline
def _skip_space(data: np.ndarray, i: int) -> int:
    while i < len(data) and data[i] <= SPACE:
        i += 1
    return i


@inline
def _skip_between(data: np.ndarray, i: int) -> int:
    """Pass the punctuation of arrays and envelopes."""
    while i < len(data):
        after, matched = i, 0
        while matched < len(ENVELOPE) and after < len(data) and data[after] == ENVELOPE[matched]:
            after, matched = _skip_space(data, after + 1), matched + 1
        if matched == len(ENVELOPE):
            i = after
        elif data[i] <= SPACE or data[i] in (COMMA, OPEN_ARRAY, CLOSE_ARRAY, CLOSE_OBJECT):
            i += 1
        else:
            break
    return i


@inline
def _object_end(data: np.ndarray, start: int) -> int:
    """-1 if it is not in sight. An object that was cut short ends where the next one plainly starts."""
    depth, before, in_string = 0, COLON, False
    i = start
    while i < len(data):
        byte = data[np.uint64(i)]
        if in_string:
            if byte == BACKSLASH:
                i += 1
            elif byte in (QUOTATION, NEWLINE):
                in_string, after = False, _skip_space(data, i + 1)
                closes = after == len(data) or data[after] in (COMMA, COLON, CLOSE_OBJECT, CLOSE_ARRAY)
                if byte == QUOTATION and data[i - 1] == OPEN_OBJECT and not closes:
                    return i - 1
        elif byte > SPACE:
            if byte == OPEN_OBJECT and before not in (COLON, COMMA, OPEN_ARRAY):
                return i
            depth += int(byte == OPEN_OBJECT) - int(byte == CLOSE_OBJECT)
            if depth == 0:
                return i + 1
            before, in_string = byte, byte == QUOTATION
        i += 1
    return -1


@kernel
def _split(data: np.ndarray, final: bool, starts: np.ndarray, ends: np.ndarray) -> int:
    count, start = 0, _skip_between(data, 0)
    while start < len(data) and count < len(starts):
        end = start
        if data[start] == OPEN_OBJECT:
            end = _object_end(data, start)
        else:
            while end < len(data) and data[end] != OPEN_OBJECT and data[end] != NEWLINE:
                end += 1
            end = -1 if end == len(data) else end
        if end < 0 and not final:
            break
        starts[count], ends[count] = start, len(data) if end < 0 else end
        count, start = count + 1, _skip_between(data, ends[count])
    return count
