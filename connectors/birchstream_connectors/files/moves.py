"""Files that were moved or renamed after they were read, and so must not be read as new."""

import os
from collections.abc import Iterator
from contextlib import suppress

from birchstream_connectors.files.listing import File
from birchstream_connectors.files.reading import Changed, Cursor, Piece
from birchstream_connectors.files.resuming import rest_of
from birchstream_connectors.files.shares import Share, of_file
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import Positions


class Moves:
    """The cursors of local files, by what a move keeps: the size, the time, and often the last part of the name."""

    def __init__(self, positions: Positions) -> None:
        self._known: dict[tuple, tuple[str, Cursor]] = {}
        for name, cursor in positions.items():
            self.note(name, cursor)

    def note(self, name: str, cursor: Cursor) -> None:
        if of_file(cursor) and cursor["rows"] and os.path.isabs(name):
            stamp = cursor["size"], cursor["modified"]
            for key in (stamp, (*stamp, os.path.basename(name))):
                if key not in self._known or cursor["rows"] >= self._known[key][1]["rows"]:
                    self._known[key] = name, cursor

    def rest_of(self, file: File, options: SourceOptions) -> Iterator[Piece]:
        """Read a file that has no cursor: from that of one that has left its place, if it has the same content."""
        stamp = file.size, file.modified
        name, cursor = self._known.get((*stamp, os.path.basename(file.name))) or self._known.get(stamp) or ("", {})
        if cursor and _stamp_of(name) != stamp:
            with suppress(Changed):
                # Without its time, the cursor is checked against the bytes.
                yield from rest_of(file, cursor | {"modified": None}, options, Share(), watched=False)
                return
        yield from rest_of(file, {}, options, Share(), watched=False)


def _stamp_of(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
