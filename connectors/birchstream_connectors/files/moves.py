"""Local files that were moved, renamed or rotated after they were read, and so must not be read as new."""

import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any

from birchstream_connectors.files.chunks import READ_ERRORS
from birchstream_connectors.files.listing import File, inode_of
from birchstream_connectors.files.reading import Cursor
from birchstream_connectors.files.resuming import rest_of
from birchstream_connectors.files.shares import Share, of_file
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import Positions, SourceError

_MOST_REPLACED = 32
"""How many replaced files are sought among the others by content alone."""


def cursor_at(name: str, cursors: Positions) -> Cursor:
    """The cursor of the file that has this name now. That of a moved file stays behind only for merges to compare."""
    cursor = cursors.get(name, {})
    return {} if cursor.get("moved") else cursor


def moves(
    files: Iterable[File], visited: Mapping[str, File], cursors: Positions, options: SourceOptions
) -> dict[str, Cursor]:
    """The cursors that change because some of `files` were read under other names. They must be stored as one."""
    unvisited = (file for file in files if visited.get(file.name) != file)
    local = [(file, cursor_at(file.name, cursors)) for file in unvisited if not file.location.origin]
    changed = [(file, own) for file, own in local if (own.get("size"), own.get("modified")) != _stamp(file)]
    if all(own and own.get("inode") == inode_of(file.path) and own["size"] < file.size for file, own in changed):
        return {}
    strangers = [
        file
        for file, own in changed
        if not own.get("rows") or not _fits(file, own, options, watched=file.name in visited)
    ]
    replaced = [file.name for file in strangers if cursor_at(file.name, cursors).get("rows")]
    hinted, found, left = _by_hint(cursors), dict[str, Cursor](), dict[str, Cursor]()
    for file in strangers:
        inode = inode_of(file.path)
        likely = (hinted.get(hint) for hint in _hints(file.name, _stamp(file), inode))
        gone = [name for name in likely if name and (name in replaced or _has_left(name, cursors[name]))]
        for name in dict.fromkeys(gone + replaced[:_MOST_REPLACED]):
            if name != file.name and name not in left and _fits(file, cursors[name], options, watched=False):
                found[file.name], left[name] = cursors[name] | {"inode": inode}, cursors[name] | {"moved": True}
                break
    return left | found


def _stamp(file: File) -> tuple[int, int | None]:
    return file.size, file.modified


def _hints(name: str, stamp: tuple, inode: int | None) -> list[Any]:
    """What a move keeps: on one disk the inode; else the size, the time, and often the last part of the name."""
    return [inode] * bool(inode) + [(*stamp, os.path.basename(name)), stamp]


def _by_hint(cursors: Positions) -> dict[Any, str]:
    read = [name for name, cursor in cursors.items() if of_file(cursor) and cursor["rows"] and not cursor.get("moved")]
    return {
        hint: name
        for name in read
        if os.path.isabs(name)
        for hint in _hints(name, (cursors[name]["size"], cursors[name]["modified"]), cursors[name].get("inode"))
    }


def _has_left(name: str, cursor: Cursor) -> bool:
    try:
        status = os.stat(name)
    except OSError:
        return True
    same_stamp = (status.st_size, status.st_mtime_ns) == (cursor["size"], cursor["modified"])
    return not same_stamp and status.st_ino != cursor.get("inode")


def _fits(file: File, cursor: Cursor, options: SourceOptions, *, watched: bool) -> bool:
    """Whether the file starts with what the cursor has read. Without its time, a cursor is checked by the bytes."""
    try:
        with closing(rest_of(file, cursor | {"modified": None}, options, Share(), watched)) as pieces:
            next(pieces, None)
    except (SourceError, *READ_ERRORS):
        return False
    return True
