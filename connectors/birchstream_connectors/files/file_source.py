"""Files in order, each from where its position says."""

import threading
import time
from collections.abc import Iterator, Sequence

from pyarrow.fs import FileType

from birchstream_connectors.background import PATIENCE
from birchstream_connectors.files.chunks import READ_ERRORS, chunk_of, heartbeat
from birchstream_connectors.files.listing import WILDCARD, File, Listing
from birchstream_connectors.files.moves import cursor_at, moves
from birchstream_connectors.files.resuming import rest_of
from birchstream_connectors.files.shares import Share
from birchstream_connectors.locations import locate
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import Chunk, EventTimes, Positions, SourceError

REMOTE_PAUSE = 5.0
"""Seconds between looks at an object store, which charges for each."""
SETTLING_SECONDS = 60
"""Under --follow, how long a file may stay unreadable and unchanged before that is an error."""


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

    def read(self, positions: Positions, event_times: EventTimes | None = None) -> Iterator[Chunk]:
        self._share.check(positions)
        remote = any(listing.location.origin for listing in self._listings)
        cursors = dict(positions)
        visited: dict[str, File] = {}
        failing: dict[File, float] = {}
        while not self._closed.is_set():
            began = time.monotonic()
            files = {file.name: file for listing in self._listings for file in self._list(listing)}.values()
            pause = max(REMOTE_PAUSE if remote else PATIENCE, 4 * (time.monotonic() - began))
            if self._share.parts == 1 and (moved := moves(files, visited, cursors, self._options)):
                cursors |= moved
                yield heartbeat(moved)
            total, reached = max(1, sum(file.size for file in files)), 0
            for file in files:
                key, reached = self._share.key(file.name), reached + file.size
                if visited.get(key) == file:
                    continue
                try:
                    for piece in rest_of(file, cursor_at(key, cursors), self._options, self._share, key in visited):
                        cursors[key] = piece.cursor
                        progress = (reached - file.size * (1 - (piece.share or 0))) / total
                        yield chunk_of(
                            file.name, piece, {key: piece.cursor}, None if self._options.follow else progress
                        )
                        if self._closed.is_set():
                            return
                    visited[key] = file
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
