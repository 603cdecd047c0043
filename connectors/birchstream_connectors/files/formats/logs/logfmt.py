"""logfmt: key=value pairs. Each line is written again as JSON, whose reader then finds the columns and their types."""

import numpy as np
import pyarrow as pa

from birchstream._kernels.jit import inline, kernel
from birchstream_connectors.files.formats.logs.layout import Columns, Layout, matches
from birchstream_connectors.json_records import JsonDecoder
from birchstream_connectors.records import spans, unpack

_KEY = r'[^\x00-\x20="\\]+'
_PAIR = rf'{_KEY}=(?:"(?:[^"\\]|\\.)*"|[^\x00-\x20"][^\x00-\x20]*)?'
LINE = rf"^{_PAIR}(?:[ \t]+(?:{_KEY}[ \t]+)?{_PAIR})*(?:[ \t]+{_KEY})?[ \t]*$"
"""A key without a value is a flag. Two in a row are prose."""
SIGNS = rf"^{_PAIR}[ \t]+{_PAIR}(?:[ \t]|$)"
SPACE, QUOTATION, BACKSLASH, EQUALS, MINUS, POINT, ZERO, NINE = b' "\\=-.09'
OPEN, CLOSE, COLON, COMMA, NEWLINE = b"{}:,\n"
ESCAPES, TRUE, NULL = (np.frombuffer(word, np.uint8) for word in (b'"\\/bfnrtu', b"true", b"null"))
MOST_DIGITS = 15


class Logfmt(Layout):
    fault = "not a line of key=value pairs, each key once"

    def __init__(self) -> None:
        self._decoder = JsonDecoder()

    def parse(self, lines: pa.LargeStringArray) -> tuple[Columns, np.ndarray]:
        chosen, (data, bounds) = np.flatnonzero(matches(lines, LINE)), unpack(lines)
        # The most that a line grows by: "a= " becomes "a":null, and the flag "a " becomes "a":true,
        out, ends = np.empty(5 * len(data) + 10 * len(chosen), np.uint8), np.zeros(len(chosen) + 1, np.int64)
        _as_json(data, bounds, chosen, out, ends)
        table, kept, *_ = self._decoder.decode(spans(out, ends))
        fits = np.zeros(len(lines), bool)
        fits[chosen[kept]] = True
        if not fits.all() and table.num_columns:
            table = table.take(pa.array(np.cumsum(fits) - 1, mask=~fits))
        return dict(zip(table.schema.names, table.columns, strict=True)), fits


@inline
def _put(out: np.ndarray, used: int, data: np.ndarray, start: int, stop: int) -> int:
    for k in range(start, stop):
        out[used + k - start] = data[k]
    return used + stop - start


@inline
def _is_number(data: np.ndarray, i: int, stop: int) -> bool:
    """Whether it is a number that would be written the same way again."""
    i += data[i] == MINUS
    points = 0
    for k in range(i, stop):
        points += data[k] == POINT
        if not (ZERO <= data[k] <= NINE or (data[k] == POINT and i < k < stop - 1)):
            return False
    padded = i + 1 < stop and ((data[i] == ZERO and data[i + 1] != POINT) or (points > 0 and data[stop - 1] == ZERO))
    return 0 < stop - i <= MOST_DIGITS and points < 2 and not padded


@inline
def _string(data: np.ndarray, i: int, end: int, out: np.ndarray, used: int) -> tuple[int, int]:
    """Write the value at `i` as a string. Returns where it ends, and how much of `out` is used."""
    quoted = data[i] == QUOTATION
    out[used] = QUOTATION
    i, used = i + quoted, used + 1
    while i < end and (data[i] != QUOTATION if quoted else data[i] > SPACE):
        escape = False
        for letter in ESCAPES if quoted and data[i] == BACKSLASH else ESCAPES[:0]:
            escape |= data[i + 1] == letter
        if data[i] in (BACKSLASH, QUOTATION):
            out[used] = BACKSLASH
            used, i = used + 1, i + escape
        out[used] = max(data[i], SPACE)
        i, used = i + 1, used + 1
    out[used] = QUOTATION
    return i + quoted, used + 1


@kernel
def _as_json(data: np.ndarray, bounds: np.ndarray, rows: np.ndarray, out: np.ndarray, ends: np.ndarray) -> None:
    used = 0
    for index in range(len(rows)):
        i, end = bounds[rows[index]], bounds[rows[index] + 1]
        while i < end:
            stop = i
            while stop < end and data[stop] > SPACE and data[stop] != EQUALS:
                stop += 1
            out[used], out[used + 1] = OPEN if used == ends[index] else COMMA, QUOTATION
            used = _put(out, used + 2, data, i, stop)
            out[used], out[used + 1] = QUOTATION, COLON
            flag = stop == end or data[stop] != EQUALS
            used, i = used + 2, stop + (not flag)
            stop = i
            while stop < end and data[stop] > SPACE:
                stop += 1
            if stop == i:
                used = _put(out, used, TRUE if flag else NULL, 0, 4)
            elif _is_number(data, i, stop):
                used, i = _put(out, used, data, i, stop), stop
            else:
                i, used = _string(data, i, end, out, used)
            while i < end and data[i] <= SPACE:
                i += 1
        out[used], out[used + 1] = CLOSE, NEWLINE
        used = ends[index + 1] = used + 2
