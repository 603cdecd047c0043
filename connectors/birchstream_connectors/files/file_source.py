"""Files in order, each from where its position says."""

import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from crc32c import crc32c
from pyarrow.fs import FileType

from birchstream_connectors.files import formats
from birchstream_connectors.files.chunks import READ_ERRORS, chunk_of, heartbeat
from birchstream_connectors.files.listing import WILDCARD, File, Listing
from birchstream_connectors.files.pipes import PATIENCE, Peekable, peek
from birchstream_connectors.files.reading import Cursor, Piece, Reading
from birchstream_connectors.files.shares import Share
from birchstream_connectors.locations import locate
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import Chunk, Positions, SourceError

SETTLING_SECONDS = 60
"""Under --follow, how long a file may stay unreadable and unchanged before that is an error."""
WHOLE_CHECK_BYTES = 64 << 20
PROBE_BYTES = 1 << 18


class FileSource:
    replayable = True

    def __init__(self, specs: Sequence[str], options: SourceOptions, share: Share | None = None) -> None:
        self._options, self._share = options, share or Share()
        self._listings = [Listing(locate(spec), options.format is not None) for spec in specs]
        self._closed = threading.Event()
        for listing in self._listings:
            location = listing.location
            if self._list(listing):
                continue
            exists = location.filesystem.get_file_info(location.path).type != FileType.NotFound
            if not exists and not WILDCARD.search(location.path):
                raise SourceError(f"no such file or folder: {location.name(location.path)}")
            if not options.follow:
                raise SourceError(f"no data files in {location.name(location.path)}; --follow waits for some")

    def read(self, positions: Positions) -> Iterator[Chunk]:
        self._share.check(positions)
        cursors = dict(positions)
        visited: dict[str, tuple[int, int | None]] = {}
        failing: dict[File, float] = {}
        while not self._closed.is_set():
            began = time.monotonic()
            files = list({file.name: file for listing in self._listings for file in self._list(listing)}.values())
            pause = max(PATIENCE, 4 * (time.monotonic() - began))
            total, before = max(1, sum(file.size for file in files)), 0
            for file in files:
                key, stamp = self._share.key(file.name), (file.size, file.modified)
                before += file.size
                if visited.get(key) == stamp:
                    continue
                try:
                    for piece in self._read_file(file, cursors.get(key, {}), key in visited):
                        cursors[key] = piece.cursor
                        progress = (
                            None if self._options.follow else (before - file.size * (1 - (piece.share or 0))) / total
                        )
                        yield chunk_of(file.name, piece, {key: piece.cursor}, progress)
                        if self._closed.is_set():
                            return
                    visited[key] = stamp
                except READ_ERRORS as error:
                    # A file that is still being written looks damaged.
                    waited = time.monotonic() - failing.setdefault(file, time.monotonic())
                    if not self._options.follow or waited > SETTLING_SECONDS:
                        raise file.location.failure("read", file.path, error) from None
            if not self._options.follow:
                return
            failing = {file: failing[file] for file in files if file in failing}
            for _ in range(round(pause / PATIENCE)):
                yield heartbeat()
                self._closed.wait(PATIENCE)

    def committed(self, positions: Positions) -> None:
        pass

    def close(self) -> None:
        self._closed.set()

    def _list(self, listing: Listing) -> list[File]:
        try:
            return listing.files()
        except READ_ERRORS as error:
            raise listing.location.failure("list", listing.location.path, error) from None

    def _read_file(self, file: File, cursor: Cursor, watched: bool) -> Iterator[Piece]:
        """The rest of one file, and last an empty piece if its position has moved in any other way."""
        stamp: dict[str, Any] = {"size": file.size, "modified": file.modified}
        unchanged = file.modified is not None and stamp.items() <= cursor.items()
        groups = self._share.groups(file.name)
        divisible = formats.extension(file.name) in formats.FORMATS["parquet"].extensions
        if (
            (unchanged and cursor.get("done"))
            or (groups.start and not divisible)
            or not (file.size or cursor.get("rows"))
        ):
            return
        with file.location.filesystem.open_input_file(file.path) as raw:
            codec = formats.codec_of(peek(raw, formats.HEAD_BYTES))
            stream = Peekable(formats.decompressed(raw, codec)) if codec else raw
            format = formats.format_of(file.name, peek(stream, formats.HEAD_BYTES), self._options.format)
            if groups.start and format != "parquet":
                return
            binary = bool(formats.FORMATS[format].magic)
            growing = self._options.follow and not codec and not binary
            reading = Reading(
                file.name, stream, self._options, cursor, seekable=not codec, unchanged=unchanged, watched=watched,
                growing=growing, groups=groups if divisible else slice(0, None, 1),
            )  # fmt: skip
            if cursor.get("rows") and binary != ("fingerprint" in cursor):
                raise reading.changed()
            if binary:
                with file.location.filesystem.open_input_file(file.path) as again:
                    if (
                        cursor.get("rows")
                        and not unchanged
                        and _fingerprint(file, again, cursor["size"]) != cursor["fingerprint"]
                    ):
                        raise reading.changed()
                    stamp["fingerprint"] = cursor["fingerprint"] if unchanged else _fingerprint(file, again, file.size)
            last = {"rows": 0} | cursor
            for piece in formats.read_as(format, reading):
                table, last = piece.table, piece.cursor | stamp
                for name, value in file.partition.items():
                    if table.num_rows and name not in table.schema.names:
                        table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), table.num_rows))
                share = piece.share or min(1, (raw.tell() if not raw.closed else file.size) / file.size)
                yield piece._replace(table=table, cursor=last, share=share)
        finished = last | stamp | {"done": not growing or last.get("bytes") == file.size}
        if finished != cursor:
            yield Piece(pa.table({}), np.empty(0, np.int64), finished, share=1)


def _fingerprint(file: File, raw: pa.NativeFile, size: int) -> int:
    """A checksum of the first `size` bytes: of all if that is cheap, else of probes that include both ends."""
    if size > raw.size():
        return -1
    starts: Sequence[int] = range(0, size, PROBE_BYTES)
    if size > (WHOLE_CHECK_BYTES if not file.location.origin else 2 * PROBE_BYTES):
        starts = np.linspace(0, size - PROBE_BYTES, 2 if file.location.origin else 64).astype(np.int64).tolist()
    checksum = 0
    for start in starts:
        checksum = crc32c(raw.read_at(min(PROBE_BYTES, size - start), start), checksum)
    return checksum
