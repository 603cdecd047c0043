"""The access logs of Apache, nginx and their like: the common and the combined format."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream._kernels.jit import inline, kernel
from birchstream_connectors.files.formats.logs import times
from birchstream_connectors.files.formats.logs.layout import (
    Columns,
    Layout,
    Sample,
    flags,
    integers,
    matches,
    texts_at,
    unless,
)
from birchstream_connectors.records import unpack

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_REST = rf'(?: [^"].*| {_QUOTED}(?: [^"].*| {_QUOTED}(?: .*)?)?)?$'
LINE = rf"\S+ \S+ [^\[]+ \[{times.ACCESS.pattern}\] {_QUOTED} \d{{3}} (?:\d{{1,18}}|-){_REST}"
WITH_HOST = r"^\S+ [\d.:a-fA-F]+ \S+ \S+ \["
FIELDS = (
    *("host", "client", "ident", "user", "time", "method", "path", "query", "protocol"),
    *("status", "bytes", "referer", "user_agent", "extra"),
)
HOST, CLIENT, IDENT, USER, TIME, METHOD, PATH, QUERY, PROTOCOL, STATUS, BYTES, REFERER, AGENT, EXTRA = range(14)
SELDOM = "host", "ident", "referer", "user_agent", "extra"
"""The columns that are left out while no line has them."""
SPACE, QUOTATION, BACKSLASH, OPEN, CLOSE, QUESTION = b' "\\[]?'


class Access(Layout):
    fault = "not a line of an access log, in the common or combined format"
    traces = False

    def __init__(self, sample: Sample) -> None:
        self._with_host = bool(2 * matches(sample.lines, WITH_HOST).sum() > len(sample.lines))
        self._pattern = ("^\\S+ " if self._with_host else "^") + LINE
        self._calendar = times.Calendar(["00:00:00Z"], sample.written)

    def parse(self, lines: pa.LargeStringArray) -> tuple[Columns, np.ndarray]:
        fits, (data, bounds) = matches(lines, self._pattern), unpack(lines)
        starts, ends = np.empty((2, len(FIELDS), len(lines)), np.int64)
        _cut(data, bounds, fits, self._with_host, starts, ends)
        columns = {
            name: unless(texts_at(data, starts[field], ends[field]), "-")
            for field, name in enumerate(FIELDS)
            if name not in SELDOM or (ends[field] > starts[field] + (field == IDENT)).any()
        }
        columns["time"] = self._calendar.parse(columns["time"])
        columns["status"] = integers(columns["status"], fits)
        columns["bytes"] = pc.fill_null(integers(columns["bytes"], fits), 0)
        return {"time": columns["time"]} | columns, fits & flags(columns["time"].is_valid())


@inline
def _find(data: np.ndarray, i: int, end: int, byte: int) -> int:
    while i < end and data[np.uint64(i)] != byte:
        i += 2 if byte == QUOTATION and data[np.uint64(i)] == BACKSLASH else 1
    return min(i, end)


@kernel
def _cut(
    data: np.ndarray, bounds: np.ndarray, fits: np.ndarray, with_host: bool, starts: np.ndarray, ends: np.ndarray
) -> None:
    """Find the fields of the lines that are known to fit."""
    for row in range(len(fits)):
        i, end = bounds[row], bounds[row + 1]
        for field in range(len(starts)):
            starts[field, row] = ends[field, row] = i
        if not fits[row]:
            continue
        for field in range(HOST if with_host else CLIENT, USER):
            starts[field, row], ends[field, row] = i, _find(data, i, end, SPACE)
            i = ends[field, row] + 1
        opening = _find(data, i, end, OPEN)
        starts[USER, row], ends[USER, row] = i, opening - 1
        starts[TIME, row], ends[TIME, row] = opening + 1, _find(data, opening, end, CLOSE)

        # A request that is not "METHOD target ..." is all path: scanners send anything.
        i = ends[TIME, row] + 3
        closing = target_end = _find(data, i, end, QUOTATION)
        space = _find(data, i, closing, SPACE)
        if space < closing:
            starts[METHOD, row], ends[METHOD, row], i = i, space, space + 1
            last = closing
            while last > i and data[last - 1] != SPACE:
                last -= 1
            if last > i:
                starts[PROTOCOL, row], ends[PROTOCOL, row], target_end = last, closing, last - 1
        starts[PATH, row], ends[PATH, row] = i, _find(data, i, target_end, QUESTION)
        starts[QUERY, row], ends[QUERY, row] = min(ends[PATH, row] + 1, target_end), target_end

        i = closing + 2
        for field in range(STATUS, EXTRA):
            quoted = int(field >= REFERER)
            if quoted and (i >= end or data[i] != QUOTATION):
                break
            starts[field, row] = i + quoted
            ends[field, row] = _find(data, i + quoted, end, QUOTATION if quoted else SPACE)
            i = ends[field, row] + 1 + quoted
        starts[EXTRA, row] = i if i < end else end
        ends[EXTRA, row] = end
