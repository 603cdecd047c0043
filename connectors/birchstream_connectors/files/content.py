"""A file's content, which is what a file is known by: its bytes once decompressed, and for text, in UTF-8."""

import codecs
import io
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa
from crc32c import crc32c

from birchstream_connectors.files import formats
from birchstream_connectors.files.listing import File
from birchstream_connectors.files.pipes import Peekable, as_utf8, peek
from birchstream_connectors.files.reading import Piece, Reading
from birchstream_connectors.options import SourceOptions

BLOCK_BYTES = 1 << 18
FETCHED_BYTES = 2 << 20
"""A remote file up to this size is fetched at once, since each read of it would be a request."""
HOLE = bytes(8)


class Content:
    """Every stream comes from one handle, so that a rename cannot put another file in its place."""

    def __init__(self, file: File, raw: pa.NativeFile, options: SourceOptions) -> None:
        self.file, self.options, self._handle = file, options, raw
        self.raw = raw = pa.BufferReader(raw.read()) if file.location.origin and raw.size() <= FETCHED_BYTES else raw
        self._start = 0
        head = _Section(raw, 0).read(formats.HEAD_BYTES)
        if head.startswith(HOLE):
            # After a truncation, a writer that does not append carries on at its old offset, behind a run of zeros.
            self._start = bisect_left(range(raw.size()), True, key=lambda at: any(_Section(raw, at).read(len(HOLE))))
            self._start += len(HOLE) - len(_Section(raw, self._start).read(len(HOLE)).lstrip(b"\0"))
        self._codec = formats.codec_of(head)
        self.format = formats.format_of(file.name, peek(self._decompressed(), formats.HEAD_BYTES), options)
        self.binary = bool(formats.FORMATS[self.format].magic)
        self.growing = options.follow and not self._codec and not self.binary
        self.seekable = not self._codec and (self.binary or codecs.lookup(options.encoding).name.startswith("utf-8"))

    @property
    def etag(self) -> str | None:
        return next((tag.decode() for key, tag in self._handle.metadata().items() if key.lower() == "etag"), None)

    def stream(self) -> Any:
        """The content from its start."""
        if self.binary:
            return self._decompressed()
        return as_utf8(self._decompressed(), self.file.name, self.options.encoding, whole=not self.growing)

    def blocks(self) -> Iterator[bytes]:
        return iter(partial(self.stream().read, BLOCK_BYTES), b"")

    def read_at(self, offset: int, size: int) -> bytes:
        """For content that is `seekable`."""
        return _Section(self.raw, self._start + offset).read(size)

    def checksums(self, lengths: Iterable[int]) -> tuple[dict[int, int], int]:
        """The checksums of the first so many bytes, or of all if there are fewer; and the length reached."""
        stream, found, reached, checksum = self.stream(), {}, 0, 0
        step = 8 * FETCHED_BYTES if self.file.location.origin else BLOCK_BYTES
        for length in sorted(set(lengths)):
            while reached < length and (block := stream.read(min(step, length - reached))):
                reached, checksum = reached + len(block), crc32c(block, checksum)
            found[reached] = checksum
        return found, reached

    def pieces(self, **how: Any) -> Iterator[Piece]:
        """The rows, with the columns that folders give them. `how` are further fields of `Reading`."""
        stream = self.raw if self.binary and self.seekable else self.stream()
        if stream is self.raw:
            stream.seek(0)
        file, packed = self.file, self._packed if self._codec else None
        reading = Reading(
            file.name,
            stream,
            self.options,
            seekable=self.seekable,
            growing=self.growing,
            salt=file.salt,
            modified=file.modified,
            **how,
        )
        for piece in formats.read_as(self.format, reading):
            table = piece.table
            for name, value in file.partition.items():
                if table.num_rows and name not in table.schema.names:
                    table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), table.num_rows))
            taken = packed.tell() if packed else piece.cursor.get("bytes", 0)
            yield piece._replace(table=table, share=piece.share or min(1, taken / self.raw.size()))

    def first_piece(self) -> Piece | None:
        """A few of the first rows."""
        return next(self.pieces(readers=lambda: 256), None)

    def _decompressed(self) -> Any:
        if not self._codec:
            return _Section(self.raw, self._start)
        self._packed = _Section(self.raw, 0)
        packed = pa.BufferedInputStream(pa.PythonFile(self._packed, "r"), BLOCK_BYTES)
        return Peekable(formats.decompressed(packed, self._codec))


@contextmanager
def opened(file: File, options: SourceOptions) -> Iterator[Content]:
    with file.location.filesystem.open_input_file(file.path) as raw:
        yield Content(file, raw, options)


class _Section(io.RawIOBase):
    """A file from `start` to where it ended when it was opened, with a position of its own."""

    def __init__(self, raw: pa.NativeFile, start: int) -> None:
        self._raw, self._start, self._at = raw, start, start

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at - self._start

    def seek(self, offset: int, _: int = io.SEEK_SET) -> int:
        self._at = self._start + offset
        return offset

    def read(self, size: int = BLOCK_BYTES) -> bytes:
        size = min(size, self._raw.size() - self._at)
        data = self._raw.read_at(size, self._at) if size > 0 else b""
        self._at += len(data)
        return data
