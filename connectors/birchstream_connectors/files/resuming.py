"""One file from its cursor on, once it is sure to be the file that the cursor was taken in."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from birchstream_connectors.files import formats
from birchstream_connectors.files.listing import File
from birchstream_connectors.files.pipes import Peekable, peek
from birchstream_connectors.files.reading import Cursor, Piece, Reading
from birchstream_connectors.files.shares import Share
from birchstream_connectors.options import SourceOptions

WHOLE_CHECK_BYTES = 64 << 20
WATCHED_CHECK_BYTES = 16 << 20
"""A followed file that grows past this size is no longer checked from its start at every look."""
PROBE_BYTES = 1 << 18


def rest_of(file: File, cursor: Cursor, options: SourceOptions, share: Share, watched: bool) -> Iterator[Piece]:
    """What is left of `share` in the file, and last an empty piece that marks it as done."""
    stamp = {"size": file.size, "modified": file.modified}
    unchanged = file.modified is not None and stamp.items() <= cursor.items()
    groups = share.groups(file.name)
    divisible = formats.extension(file.name) in formats.FORMATS["parquet"].extensions
    if (unchanged and cursor.get("done")) or (groups.start and not divisible) or not (file.size or cursor.get("rows")):
        return
    with file.location.filesystem.open_input_file(file.path) as raw:
        codec = formats.codec_of(peek(raw, formats.HEAD_BYTES))
        stream = Peekable(formats.decompressed(raw, codec)) if codec else raw
        format = formats.format_of(file.name, peek(stream, formats.HEAD_BYTES), options.format)
        if groups.start and format != "parquet":
            return
        binary = bool(formats.FORMATS[format].magic)
        reading = Reading(
            file.name,
            stream,
            options,
            cursor,
            seekable=not codec,
            trusted=unchanged or (watched and WATCHED_CHECK_BYTES < cursor.get("size", 0) < file.size),
            growing=options.follow and not codec and not binary,
            groups=groups if divisible else Share().groups(file.name),
        )
        # A text reader checks its own past, byte for byte.
        if (
            cursor.get("rows")
            and not unchanged
            and (binary or "fingerprint" in cursor)
            and _fingerprint(file, cursor["size"]) != cursor.get("fingerprint")
        ):
            raise reading.changed()
        if binary:
            stamp["fingerprint"] = cursor["fingerprint"] if unchanged else _fingerprint(file, file.size)
        last = {"rows": 0} | cursor
        for piece in formats.read_as(format, reading):
            last = piece.cursor | stamp
            taken = piece.share or min(1, raw.tell() / file.size)
            yield piece._replace(table=_with_partition(piece.table, file), cursor=last, share=taken)
    finished = last | stamp | {"done": not reading.growing or last.get("bytes") == file.size}
    if finished != cursor:
        yield Piece(pa.table({}), np.empty(0, np.int64), finished, share=1)


def _with_partition(table: pa.Table, file: File) -> pa.Table:
    for name, value in file.partition.items():
        if table.num_rows and name not in table.schema.names:
            table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), table.num_rows))
    return table


def _fingerprint(file: File, size: int) -> int:
    """A checksum of the first `size` bytes: of all if that is cheap, else of probes that include both ends."""
    whole_up_to, probes = (2 * PROBE_BYTES, 2) if file.location.origin else (WHOLE_CHECK_BYTES, 64)
    starts: Sequence[int] = range(0, size, PROBE_BYTES)
    if size > whole_up_to:
        starts = np.linspace(0, size - PROBE_BYTES, probes).astype(np.int64).tolist()
    checksum = 0
    with file.location.filesystem.open_input_file(file.path) as raw:
        if size > raw.size():
            return -1
        for start in starts:
            checksum = crc32c(raw.read_at(min(PROBE_BYTES, size - start), start), checksum)
    return checksum
