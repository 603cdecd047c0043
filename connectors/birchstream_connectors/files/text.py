"""The part that text formats share: a window of UTF-8 over a stream, which knows its line and can resume."""

import codecs
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from birchstream_connectors.files.reading import Cursor, Piece, Reading
from birchstream_connectors.limits import CHUNK_BYTES, CHUNK_ROWS, MAX_RECORD_BYTES, RAW_BYTES
from birchstream_connectors.records import TOO_LONG, rejections
from birchstream_connectors.source import SourceError

SAMPLE_BYTES = 1 << 16
SAMPLE_LINES = 30
TAIL_BYTES = 4096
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


Parser = Callable[[bytes, bool], Parsed | None]
"""Takes a window and whether it ends the text; gives None if no record in it is whole."""


class Text:
    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.window = b""
        self.ended = False
        self._offset = self._line = self._rows = self._checksum = self._sample_size = self._head = 0
        self._tail = b""
        encoding = codecs.lookup(reading.options.encoding).name
        self._decoder = None if encoding.startswith("utf-8") else codecs.getincrementaldecoder(encoding)()

    @property
    def final(self) -> bool:
        """Whether the window's last line is whole even without a line end."""
        return self.ended and not self.reading.growing

    def sample(self, enough: Callable[[bytes], bool], titles: int = 0) -> bytes | None:
        """The first lines, the same ones on resuming; None while too few are written to judge the file by."""
        if size := self.reading.cursor.get("sample"):
            while len(self.window) < size and not self.ended:
                self._fill(size - len(self.window))
            if crc32c(self.window[:size]) != self.reading.cursor["head"]:
                raise self.reading.changed()
        while not size:
            self._fill(max(SAMPLE_BYTES, len(self.window)))
            ends = [match.end() for match in LINE_END.finditer(self.window)]
            if len(ends) >= titles + SAMPLE_LINES:
                size = max(ends[titles + SAMPLE_LINES - 1], *(end for end in ends if end <= SAMPLE_BYTES), 0)
                size = len(self.window) if self.final and len(self.window) <= SAMPLE_BYTES else size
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
            self._consume(skip_bytes, len(LINE_END.findall(self.window[:skip_bytes])))
        if self._offset > len(codecs.BOM_UTF8) and not self._tail.endswith((b"\n", b"\r")):
            yield from self._reject_line("the rest of a line that an earlier run read half written; use --follow")
        wanted, starved = 1 << 20, False
        while True:
            if not self.ended and (starved or (len(self.window) < wanted // 2 and not self.reading.live)):
                self._fill(max(wanted - len(self.window), len(self.window)))
            parsed = parse(self.window, self.final) if self.window else None
            starved = parsed is None
            if parsed is not None:
                first = self._line + 1
                rejected = rejections(self.reading.name, parsed.bad_lines + first, parsed.reasons, parsed.raws)
                self._rows += parsed.table.num_rows + rejected.num_rows
                self._consume(parsed.size, parsed.n_lines)
                wanted = min(CHUNK_BYTES, int(0.95 * CHUNK_ROWS * parsed.size / max(parsed.n_lines, 1)))
                yield Piece(parsed.table, parsed.lines + first, self._cursor(), rejected)
            elif len(self.window) > MAX_RECORD_BYTES:
                yield from self._reject_line(TOO_LONG)
            elif self.ended:
                return

    def _fill(self, size: int) -> None:
        stream = self.reading.stream
        if self.reading.seekable and self._decoder is None and len(self.window) < size:
            # To read a short remainder again is cheaper than to copy the new bytes behind it.
            stream.seek(self._offset)
            size, self.window = size + len(self.window), b""
        data = stream.read1(size) if self.reading.live else stream.read(size)
        self.ended = not data or (len(data) < size and not self.reading.live)
        if self._decoder is not None:
            try:
                data = self._decoder.decode(data, self.final).encode()
            except UnicodeError as error:
                raise SourceError(f"{self.reading.name} does not match --encoding: {error}") from None
        self.window += data

    def _consume(self, size: int, n_lines: int) -> None:
        self._checksum = crc32c(memoryview(self.window)[:size], self._checksum)
        self._tail = (self._tail + self.window[max(0, size - TAIL_BYTES) : size])[-TAIL_BYTES:]
        self.window = self.window[size:]
        self._offset += size
        self._line += n_lines

    def _cursor(self) -> Cursor:
        return {
            "rows": self._rows,
            "lines": self._line,
            "bytes": self._offset,
            "checksum": self._checksum,
            "tail": crc32c(self._tail),
            "sample": self._sample_size,
            "head": self._head,
        }

    def _resume(self) -> None:
        """Go to the cursor, and make sure that what lies before it is what was read."""
        reading, cursor = self.reading, self.reading.cursor
        jump = reading.trusted and reading.seekable and self._decoder is None
        if jump:
            self._offset = min(max(0, cursor["bytes"] - TAIL_BYTES), reading.stream.size())
            reading.stream.seek(self._offset)
            self.window, self.ended = b"", False
        while self._offset < cursor["bytes"] and (self.window or not self.ended):
            if not self.window:
                self._fill(min(CHUNK_BYTES, cursor["bytes"] - self._offset))
            self._consume(min(len(self.window), cursor["bytes"] - self._offset), 0)
        same = crc32c(self._tail) == cursor["tail"] and (jump or self._checksum == cursor["checksum"])
        if not same or self._offset != cursor["bytes"]:
            raise reading.changed()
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
        if raw.strip() and (end or self.final):
            self._rows += 1
            rejected = rejections(self.reading.name, [line], [reason], pa.array([raw], pa.large_binary()))
            yield Piece(pa.table({}), np.empty(0, np.int64), self._cursor(), rejected)
