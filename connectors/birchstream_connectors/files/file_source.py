"""Files, each from where its content was last left."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from birchstream_connectors.background import PATIENCE
from birchstream_connectors.files.chunks import READ_ERRORS, heartbeat
from birchstream_connectors.files.content import Content, opened
from birchstream_connectors.files.formats.logs.pattern import checked
from birchstream_connectors.files.listing import File, Listing, Notices
from birchstream_connectors.files.marks import Marks, lead_of
from birchstream_connectors.files.matching import extends, match
from birchstream_connectors.files.ordering import Ordering, Steps
from birchstream_connectors.files.reading import Changed
from birchstream_connectors.files.remainder import remainder
from birchstream_connectors.files.shares import Share
from birchstream_connectors.locations import locate
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import Chunk, EventTimes, Positions, SourceError, Unread

log = logging.getLogger(__name__)

REMOTE_PAUSE = 5.0
"""Seconds between looks at an object store, which charges for each."""
SETTLING_SECONDS = 5.0
"""Under --follow, how long a file may stay unreadable and unchanged before that is trouble."""
ROTATED = "rotated:"
"""Starts the key that says since when the rotated logs beside a named file or glob belong to the source."""


class FileSource:
    replayable = True

    def __init__(
        self, specs: Sequence[str], options: SourceOptions, share: Share | None = None, shared: Positions | None = None
    ) -> None:
        """`shared` are the positions in store format 1 of all the shares."""
        self._options, self._share, self._shared = options, share or Share(), shared
        self._listings = [Listing(locate(spec), bool(options.format or options.pattern)) for spec in specs]
        self._closed = threading.Event()
        if options.pattern:
            checked(options.pattern)
        for listing in self._listings:
            listing.check(waits=options.follow)

    def read(self, positions: Positions, event_times: EventTimes | None = None) -> Iterator[Chunk]:
        self._share.check(positions, self._shared)
        run = _Run(self._listings, self._options, self._share, positions, event_times)
        run.marks.borrow(self._share.inherited(self._shared or {}))
        remote = any(listing.location.origin for listing in self._listings)
        while not self._closed.is_set():
            began = time.monotonic()
            files = run.look()
            pause = max(REMOTE_PAUSE if remote else PATIENCE, 4 * (time.monotonic() - began) * (not files))
            for chunk in run.chunks(files):
                yield chunk
                if self._closed.is_set():
                    return
            if not self._options.follow:
                if run.marks.changes:
                    yield run.stamped(heartbeat())
                if trouble := run.trouble():
                    raise Unread(trouble)
                return
            for _ in range(round(pause / PATIENCE)):
                yield run.stamped(
                    replace(heartbeat(), caught_up=True, complete_until=run.ordering.merger.complete_until)
                )
                self._closed.wait(PATIENCE)

    def committed(self, positions: Positions) -> None:
        pass

    def close(self) -> None:
        self._closed.set()


class _Failure(NamedTuple):
    file: File | None
    message: str | None
    """None while the file may only be unfinished."""
    since: float
    retry_at: float


class _Run:
    """One `read`."""

    def __init__(
        self,
        listings: list[Listing],
        options: SourceOptions,
        share: Share,
        positions: Positions,
        event_times: EventTimes | None,
    ) -> None:
        self._listings, self._options, self._share = listings, options, share
        self.marks = Marks(positions, share.suffix, self._exists)
        self.ordering = Ordering(options, event_times)
        self._rotated = {listing: positions.get(self._rotation_key(listing)) for listing in listings}
        self._failures: dict[str, _Failure] = {}
        self._notices = Notices()
        self._looks = 0
        self._listing_of: dict[str, Listing] = {}

    def look(self) -> list[File]:
        """The files that may have rows to give."""
        self._looks += 1
        files: dict[str, File] = {}
        self._listing_of = {}
        for listing in self._listings:
            try:
                changed = listing.changes(self._rotated[listing], everything=self._looks == 1)
                changed = [file for file in changed if not self.marks.finished(file)]
                self._listing_of |= dict.fromkeys((file.name for file in changed), listing)
                if any(map(self._shows_rotation, changed)):
                    changed += listing.changes(self._rotated[listing])
                files |= {file.name: file for file in changed if not self.marks.finished(file)}
                self._failures.pop(listing.name, None)
            except SourceError as error:
                self._fail(listing.name, None, str(error))
        for name, failure in list(self._failures.items()):
            if failure.file and not any(listing.has(failure.file) for listing in self._listings):
                del self._failures[name]
            elif failure.file and time.monotonic() >= failure.retry_at:
                files.setdefault(name, failure.file)
        return [file for file in files.values() if file.size]

    def chunks(self, files: list[File]) -> Iterator[Chunk]:
        for chunk in self.ordering.chunks(files, self._steps):
            for name, mark in chunk.positions.items():
                self.marks.record(name, mark)
            yield self.stamped(replace(chunk, progress=None) if self._options.follow else chunk)

    def stamped(self, chunk: Chunk) -> Chunk:
        changes, self.marks.changes = self.marks.changes, {}
        return replace(chunk, positions=changes, trouble=self.trouble())

    def trouble(self) -> str | None:
        messages = [failure.message for failure in self._failures.values() if failure.message]
        others = f" (And {len(messages) - 1:,} more cannot be read.)" * (len(messages) > 1)
        return messages[0] + others if messages else None

    def _steps(self, file: File) -> Steps:
        try:
            with opened(file, self._options) as content:
                self._note_rotation(content)
                found = match(content, self.marks, watched=self._looks > 1, shared=self._share.parts > 1)
                if found.name != file.name or found.mark != self.marks.of(file.name):
                    self.marks.set_aside(file.name)
                if not found.shorter:
                    yield from remainder(content, found.mark, self._share, self.ordering.readers)
            if found.shorter:
                self._notices.give("%s is the start of what was read from %s: not read again", file.name, found.name)
            elif found.name not in (None, file.name) and found.mark["rows"]:
                self._notices.give("%s holds rows that were read from %s: not read again", file.name, found.name)
            self._failures.pop(file.name, None)
        except (Changed, *READ_ERRORS) as error:
            # A file that is still being written, or is being rotated, looks damaged.
            message = str(file.location.failure("read", file.path, error))
            earlier = self._failures.get(file.name)
            settled = not self._options.follow or (earlier and earlier.file == file)
            self._fail(file.name, file, message if settled else None, retry=True)
        except SourceError as error:
            self._fail(file.name, file, str(error))

    def _fail(self, name: str, file: File | None, message: str | None, *, retry: bool = False) -> None:
        now, earlier = time.monotonic(), self._failures.get(name)
        since = earlier.since if earlier and earlier.file == file else now
        retry_at = now + min(600, max(SETTLING_SECONDS, now - since)) if retry else float("inf")
        self._failures[name] = _Failure(file, message, since, retry_at)
        if message and self._options.follow and not (earlier and earlier.message == message):
            log.warning("%s", message)

    def _shows_rotation(self, file: File) -> bool:
        listing = self._listing_of[file.name]
        if listing.may_rotate and self._rotated[listing] is None and self.marks.of(file.name):
            with suppress(SourceError, *READ_ERRORS), opened(file, self._options) as content:
                self._note_rotation(content)
            return self._rotated[listing] is not None
        return False

    def _note_rotation(self, content: Content) -> None:
        """Once a name holds other text than it did, the rest of the old text may be in a rotated log beside it."""
        listing = self._listing_of.get(content.file.name)
        if listing and listing.may_rotate and self._rotated[listing] is None and content.seekable:
            mark = self.marks.of(content.file.name)
            if mark and lead_of(mark["key"]) and not extends(content, mark):
                self._rotated[listing] = self.marks.changes[self._rotation_key(listing)] = mark["modified"]

    def _rotation_key(self, listing: Listing) -> str:
        return f"{ROTATED}{listing.name}{self._share.suffix}"

    def _exists(self, name: str) -> bool:
        return any(listing.may_have(name) for listing in self._listings)
