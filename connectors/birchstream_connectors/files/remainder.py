"""The rows of one file that have not been read, each piece with the mark that it leads to."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from birchstream_connectors.files import samples
from birchstream_connectors.files.chunks import chunk_of
from birchstream_connectors.files.content import Content
from birchstream_connectors.files.marks import Mark
from birchstream_connectors.files.reading import Cursor
from birchstream_connectors.files.shares import Share
from birchstream_connectors.source import Chunk, Positions

PROGRESS = ("rows", "lines", "bytes", "checksum", "tail")
"""The part of a cursor that moves from piece to piece."""


class Step(NamedTuple):
    chunk: Chunk
    mark: Mark
    before: Cursor
    """Where the reader stood before the chunk."""
    share: float

    def positions_before(self, offset: int) -> Positions:
        return {self.chunk.stream: self.mark | {"resume": self.before, "past": offset}}


def remainder(content: Content, mark: Mark, share: Share, readers: Callable[[], int]) -> Iterator[Step]:
    """What is left of `share` after `mark`, and last a step without rows that marks the file as done."""
    file = content.file
    stamp = {"size": file.size, "modified": file.modified, "done": False}
    if share.parts > 1 and "key" not in mark:
        if (first := content.first_piece()) is None:
            return
        mark = {"key": first.cursor["key"]}
    mark = {"rows": 0} | mark | stamp
    groups = share.groups(mark["turn"] if "turn" in mark else mark.get("key", 0))
    divided = content.format == "parquet" and (share.parts == 1 or mark.get("groups", [0, 0, 0])[2] != 1)
    if groups.start and not divided:
        yield _step(file.name, {"key": mark["key"], "rows": 0} | stamp | {"done": True})
        return

    past, cursor = mark.get("past", 0), mark | mark.get("resume", {})
    cursor = cursor if cursor["rows"] or (cursor.get("bytes") and not content.binary) else {}
    taken = samples.unpacked(mark.get("samples", ""))
    before = _progress(cursor, content)
    for piece in content.pieces(cursor=cursor, readers=readers, groups=groups if divided else slice(0, None, 1)):
        reached = _progress(piece.cursor, content)
        if piece.cursor["rows"] >= mark["rows"]:
            mark = {name: value for name, value in (mark | piece.cursor).items() if name not in ("resume", "past")}
        else:  # the pieces are shorter than those of the run that was cut
            mark = mark | {"resume": reached, "past": max(past, int(piece.offsets.max(initial=0)) + 1)}
        if content.binary:
            taken = samples.with_rows(taken, piece.table, piece.offsets, last=bool(piece.share == 1))
            mark["samples"] = samples.packed(taken)
        chunk = chunk_of(file.name, piece, {file.name: mark})
        yield Step(_from(chunk, past) if past else chunk, mark, before, piece.share or 0)
        before = reached
    if "key" in mark:
        yield _step(file.name, mark | {"done": not content.growing or mark["bytes"] >= file.size})


def _step(name: str, mark: Mark) -> Step:
    return Step(Chunk(pa.table({}), name, np.empty(0, np.int64), {name: mark}), mark, {}, 1)


def _progress(cursor: Cursor, content: Content) -> Cursor:
    return {name: cursor.get(name, 0) for name in (PROGRESS[:1] if content.binary else PROGRESS)}


def _from(chunk: Chunk, offset: int) -> Chunk:
    """The chunk without its records from before `offset`."""
    rest = chunk.cut(int(np.searchsorted(chunk.offsets, offset)))[1]
    unread = chunk.rejected_offsets() >= offset
    return Chunk(rest.table, chunk.stream, rest.offsets, chunk.positions, chunk.rejected.filter(unread))
