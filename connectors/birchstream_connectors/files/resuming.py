"""One file from its cursor on, once it is sure to be the file that the cursor was taken in."""

from collections.abc import Generator

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from birchstream_connectors.files import formats
from birchstream_connectors.files.listing import File, inode_of
from birchstream_connectors.files.pipes import Peekable, peek
from birchstream_connectors.files.reading import Cursor, Piece, Reading
from birchstream_connectors.files.shares import Share
from birchstream_connectors.options import SourceOptions

WATCHED_CHECK_BYTES = 16 << 20
"""A followed file that grows past this size is no longer checked from its start at every look."""
SHARED_CHECK_BYTES = 64 << 20
"""A larger file that workers divide has no fingerprint, since each would have to read all of it."""
BLOCK_BYTES = 1 << 18


def rest_of(
    file: File, cursor: Cursor, options: SourceOptions, share: Share, watched: bool
) -> Generator[Piece, None, None]:
    """What is left of `share` in the file, and last an empty piece that marks it as done."""
    stamp: Cursor = {"size": file.size, "modified": file.modified}
    unchanged = file.modified is not None and stamp.items() <= cursor.items()
    groups = share.groups(file.name)
    divisible = formats.extension(file.name) in formats.FORMATS["parquet"].extensions
    if (unchanged and cursor.get("done")) or (groups.start and not divisible) or not (file.size or cursor.get("rows")):
        return
    if not file.location.origin:
        stamp["inode"] = inode_of(file.path)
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
        if cursor.get("rows") and not unchanged and (binary or "bytes" not in cursor):
            if cursor.get("fingerprint") is None:
                raise reading.changed("may have changed (it has been written to)")
            if _fingerprint(file, raw, cursor["size"]) != cursor["fingerprint"]:
                raise reading.changed()
        if binary and unchanged:
            stamp["fingerprint"] = cursor["fingerprint"]
        elif binary:
            costly = reading.groups.step > 1 and file.size > SHARED_CHECK_BYTES and not file.location.origin
            stamp["fingerprint"] = None if costly else _fingerprint(file, raw, file.size)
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


def _fingerprint(file: File, raw: pa.NativeFile, size: int) -> int | str | None:
    """A checksum of the first `size` bytes. Of a remote file, the store's own tag for its content, if it has one."""
    if file.location.origin:
        tags = {key.lower(): value for key, value in raw.metadata().items()}
        return tags.get("etag", b"").decode() or None
    checksum = 0
    with pa.OSFile(file.path) as own:  # the reader's place in `raw` must not move
        for start in range(0, size, BLOCK_BYTES):
            checksum = crc32c(own.read(min(BLOCK_BYTES, size - start)), checksum)
    return checksum
