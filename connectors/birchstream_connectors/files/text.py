"""The part that text formats share: a window of UTF-8 over a stream, which knows its line and can resume."""

import codecs
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple
from zlib import crc32

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from birchstream_connectors.files import samples
from birchstream_connectors.files.reading import Changed, Cursor, Piece, Reading
from birchstream_connectors.limits import CHUNK_BYTES, CHUNK_ROWS, MAX_RECORD_BYTES, RAW_BYTES
from birchstream_connectors.records import TOO_LONG, rejections
from birchstream_connectors.source import SourceError

SAMPLE_BYTES = 1 << 16
SAMPLE_LINES = 30
TAIL_BYTES = 4096
KEY_BYTES = 4096
"""How much of the first record a key covers."""
FIRST_RECORD = re.compile(rb"\s*[^\r\n]*")
OBJECT_END = "}"
LINE_END = re.compile(rb"\r\n?|\n")


class Parsed(NamedTuple):
    """The whole records at the start of a window. Lines count from 0 there."""

    size: int
    n_lines: int
    table: pa.Table
    lines: np.ndarray
    bad_lines: np.ndarray
    reasons: list[str]
    raws: pa.LargeBinaryArray
    first_end: int = 0
    """Where the first record ends, if records are not lines."""


Parser = Callable[[bytes, bool], Parsed | None]
"""Takes a window and whether it ends the text; gives None if no record in it is whole."""


def line_bounds(window: bytes, final: bool) -> np.ndarray:
    """Where the whole lines start, up to a chunk's worth, and where the last of them ends."""
    ends = np.flatnonzero(np.frombuffer(window, np.uint8) == ord("\n")) + 1
    unended = [len(window)] if final and not window.endswith(b"\n") else []
    return np.concatenate([[0], ends, np.array(unended, np.int64)])[: CHUNK_ROWS + 1]


class Text:
    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.window = b""
        self.ended = False
        self._offset = self._line = self._rows = self._checksum = self._sample_size = self._head = self._lead = 0
        self._tail = self._opening = b""
        self._start, self._key = reading.cursor.get("start", 0), reading.cursor.get("key")
        self._samples = samples.unpacked(reading.cursor.get("samples", ""))
        self.in_lines = True
        """Whether records end with lines. If not, they are JSON objects, and are counted in place of lines."""
        self.dry = False
        """Whether the window has all that there is just now."""

    @property
    def final(self) -> bool:
        """Whether the window's last line is whole even without a line end."""
        return self.ended and not self.reading.growing

    def sample(self, enough: Callable[[bytes], bool], titles: int = 0, *, unended: bool = False) -> bytes | None:
        """The first lines, the same ones on resuming; None while too few are written to judge the file by.

        With `unended`, `enough` is also asked about text that has no line end.
        """
        if size := self.reading.cursor.get("sample"):
            while len(self.window) < size and not self.ended:
                self._fill(size - len(self.window))
            if crc32c(self.window[:size]) != self.reading.cursor["head"]:
                if size <= self.reading.cursor["bytes"]:
                    raise Changed
                size = 0  # in lines that were not read yet
        while not size:
            self._fill(max(SAMPLE_BYTES, len(self.window)))
            ends = [match.end() for match in LINE_END.finditer(self.window)]
            if len(ends) >= titles + SAMPLE_LINES:
                size = max(ends[titles + SAMPLE_LINES - 1], *(end for end in ends if end <= SAMPLE_BYTES), 0)
                size = len(self.window) if self.final and len(self.window) <= SAMPLE_BYTES else size
            elif unended and not ends and enough(self.window):
                size = min(len(self.window), SAMPLE_BYTES)
            elif self.final or len(self.window) > MAX_RECORD_BYTES:
                size = len(self.window)
            elif (
                len(ends) > titles
                and (self.reading.live or self.ended)
                and enough(self.window[[0, *ends][titles] : ends[-1]])
            ):
                size = ends[-1]
            if self.ended and not size:
                return None
        self._sample_size, sample = size, self.window[:size]
        self._head = crc32c(sample)
        if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or 4 * sample.count(0, 0, 200) > min(
            size, 200
        ):
            raise SourceError(f"{self.reading.name} is not UTF-8 text. If it is UTF-16, pass --encoding utf-16.")
        return sample.removeprefix(codecs.BOM_UTF8)

    def pieces(self, parse: Parser, skip_bytes: int = 0) -> Iterator[Piece]:
        """Parse from the cursor, or else from `skip_bytes` into the sample."""
        if self.reading.cursor.get("bytes"):
            self._resume()
        else:
            skip_bytes += len(codecs.BOM_UTF8) * self.window.startswith(codecs.BOM_UTF8)
            self._start = skip_bytes
            self._consume(skip_bytes, len(LINE_END.findall(self.window[:skip_bytes])))
        if self.in_lines and self._offset > len(codecs.BOM_UTF8) and not self._tail.endswith((b"\n", b"\r")):
            yield from self._reject_line("the rest of a line that an earlier run read half written; use --follow")
        wanted, starved = min(1 << 20, CHUNK_BYTES // self.reading.readers()), False
        unfinished = b""
        while True:
            if not self.ended and (starved or (len(self.window) < wanted // 2 and not self.reading.live)):
                self._fill(max(wanted - len(self.window), len(self.window)))
            if self.ended and self.in_lines and not unfinished and self.reading.cut_off():
                whole = self.window.rfind(b"\n") + 1
                self.window, unfinished = self.window[:whole], self.window[whole:]
            parsed = parse(self.window, self.final) if self.window else None
            starved = parsed is None
            if parsed is not None:
                first = self._line + 1
                rejected = rejections(self.reading.name, parsed.bad_lines + first, parsed.reasons, parsed.raws)
                self._rows += parsed.table.num_rows + rejected.num_rows
                if not self.reading.live:
                    ending = None if self.in_lines else OBJECT_END
                    stretch = self.window, parsed.size, self._offset
                    self._samples = samples.with_lines(self._samples, *stretch, self._start, ending)
                self._lead = self._lead or (parsed.first_end and self._offset + parsed.first_end)
                self._consume(parsed.size, parsed.n_lines)
                wanted = min(CHUNK_BYTES, int(0.95 * CHUNK_ROWS * parsed.size / max(parsed.n_lines, 1)))
                wanted = max(SAMPLE_BYTES, wanted // self.reading.readers())
                if self._rows:
                    yield Piece(parsed.table, parsed.lines + first, self._cursor(), rejected)
            elif len(self.window) > MAX_RECORD_BYTES and not self.in_lines:
                raise SourceError(f"{self.reading.name}: object {self._line + 1:,} is {TOO_LONG}")
            elif len(self.window) > MAX_RECORD_BYTES:
                yield from self._reject_line(TOO_LONG)
            elif self.ended:
                if unfinished:
                    self.window = unfinished
                    yield from self._reject_line("the run was stopped before the rest of this line had arrived")
                return

    def _fill(self, size: int) -> None:
        stream, live = self.reading.stream, self.reading.live
        if not self.reading.seekable:
            data = stream.read1(size) if live else stream.read(size)
            self.window, self.dry = self.window + data, len(data) < size
            self.ended = not data or (self.dry and not live)
            return
        # To read the remainder again is cheaper than to copy the new bytes behind it.
        stream.seek(self._offset)
        data = stream.read(len(self.window) + size)
        # Checked afterwards: a log can be truncated, and fill up again, at any moment.
        stream.seek(self._offset - len(self._tail))
        if stream.read(len(self._tail)) != self._tail or not data.startswith(self.window):
            raise Changed
        self.ended = self.dry = len(data) < len(self.window) + size
        self.window = data

    def _consume(self, size: int, n_lines: int) -> None:
        if self._key is None:
            self._opening += self.window[: max(0, min(size, self._start + KEY_BYTES - self._offset))]
        self._checksum = crc32c(memoryview(self.window)[:size], self._checksum)
        self._tail = (self._tail + self.window[max(0, size - TAIL_BYTES) : size])[-TAIL_BYTES:]
        self.window = self.window[size:]
        self._offset += size
        self._line += n_lines

    def _cursor(self) -> Cursor:
        if self._key is None and (first := FIRST_RECORD.match(self._opening, self._start)):
            lead = self._opening[: self._lead or first.end()]
            self._key = len(lead) << 32 | crc32(lead, self.reading.salt)
        return ({} if self.in_lines else {"ending": OBJECT_END}) | {
            "rows": self._rows,
            "lines": self._line,
            "bytes": self._offset,
            "checksum": self._checksum,
            "tail": crc32c(self._tail),
            "sample": self._sample_size,
            "head": self._head,
            "key": self._key,
            "start": self._start,
            "samples": samples.packed(self._samples),
        }

    def _resume(self) -> None:
        """Go to the cursor, and make sure that the bytes just before it are still those that were read."""
        cursor = self.reading.cursor
        if self.reading.seekable:
            self._offset, self.window, self.ended = max(0, cursor["bytes"] - TAIL_BYTES), b"", False
        while self._offset < cursor["bytes"] and (self.window or not self.ended):
            if not self.window:
                self._fill(min(CHUNK_BYTES, cursor["bytes"] - self._offset))
            self._consume(min(len(self.window), cursor["bytes"] - self._offset), 0)
        if crc32c(self._tail) != cursor["tail"] or self._offset != cursor["bytes"]:
            raise Changed
        self._rows, self._line, self._checksum = cursor["rows"], cursor["lines"], cursor["checksum"]

    def _reject_line(self, reason: str) -> Iterator[Piece]:
        """Pass over the rest of the line without holding it."""
        raw = b""
        while True:
            end = LINE_END.search(self.window)
            size = end.end() if end else len(self.window)
            raw += self.window[: min(size, RAW_BYTES - len(raw))]
            self._consume(size, 0)
            if end or self.ended:
                break
            self._fill(1 << 20)
        line = self._line + 1
        self._line += end is not None
        if raw.strip() and (end or not self.reading.growing):
            self._rows += 1
            rejected = rejections(self.reading.name, [line], [reason], pa.array([raw], pa.large_binary()))
            yield Piece(pa.table({}), np.empty(0, np.int64), self._cursor(), rejected)
