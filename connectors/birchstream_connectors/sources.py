"""Open what the user names as one source, or as several that share it."""

import os
import stat
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from birchstream_connectors import kafka
from birchstream_connectors.files.chunks import heartbeat
from birchstream_connectors.files.file_source import FileSource
from birchstream_connectors.files.pipe_source import PipeSource
from birchstream_connectors.files.shares import Share, old_positions
from birchstream_connectors.kafka.address import parse_url
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import Chunk, EventTimes, Positions, Source, SourceError, Unread, drain

Spec = str | os.PathLike[str]
TURN_SECONDS = 1.0


def open_source(specs: Spec | Sequence[Spec], options: SourceOptions | None = None) -> Source:
    """Open files, folders, globs, URLs, "-" and kafka:// topics. Files are read first."""
    files, pipes, topics = _sorted_out(specs)
    options = options or SourceOptions()
    return _open(files, pipes, topics, options, Share(), None)


def split_source(
    specs: Spec | Sequence[Spec], options: SourceOptions, parts: int, positions: Sequence[Positions] | None = None
) -> list[Callable[[], Source]]:
    """`parts` picklable openers, which between them read every record once. Some may have nothing to read.

    `positions` are those of all the parts. They are needed if version 0.1 wrote any, since it dealt files out by name.
    """
    files, pipes, topics = _sorted_out(specs)
    if pipes:
        raise SourceError("standard input and pipes cannot be divided among workers")
    if parts < 1:
        raise ValueError(f"parts must be at least 1, not {parts}")
    FileSource(files, options)  # a mistyped path fails here, once
    files = [spec if "://" in spec else os.path.abspath(os.path.expanduser(spec)) for spec in files]
    for url in topics:
        kafka.partitions_of(url, options)  # and so does a mistyped topic
    shared = None if positions is None else old_positions(positions)
    return [partial(_open, files, [], topics, options, Share(part, parts), shared) for part in range(parts)]


def _sorted_out(specs: Spec | Sequence[Spec]) -> tuple[list[str], list[str], list[str]]:
    names = dict.fromkeys(os.fspath(spec) for spec in ([specs] if isinstance(specs, str | os.PathLike) else specs))
    if not names or "" in names:
        raise SourceError('name a source: a file, folder, glob or URL, or "-" for standard input')
    topics = [name for name in names if name.startswith("kafka://")]
    uses = Counter(topic for url in topics for topic in parse_url(url)[1])
    if twice := [topic for topic, count in uses.items() if count > 1]:
        raise SourceError(f"the topic {twice[0]!r} is in two URLs, but a store has one position for each topic name")
    pipes = [name for name in names if name in ("-", "/dev/stdin") or _is_pipe(name)]
    return [name for name in names if name not in topics and name not in pipes], pipes, topics


def _is_pipe(path: str) -> bool:
    return os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)


def _open(
    files: list[str],
    pipes: list[str],
    topics: list[str],
    options: SourceOptions,
    share: Share,
    shared: Positions | None,
) -> Source:
    finite: list[Source] = []
    endless: list[Source] = []
    joined = Joined(finite, endless)
    try:
        if files:
            (endless if options.follow else finite).append(FileSource(files, options, share, shared))
        finite.extend(PipeSource(path, options) for path in pipes)
        for url in topics:
            (finite if options.stop_at_end else endless).append(kafka.KafkaSource(url, options, share))
    except BaseException:
        joined.close()
        raise
    sources = finite + endless
    joined.replayable = all(source.replayable for source in sources)
    return sources[0] if len(sources) == 1 else joined


class Joined:
    """The finite sources one after another, and then the endless ones by turns."""

    replayable = True

    def __init__(self, finite: list[Source], endless: list[Source]) -> None:
        self._finite, self._endless = finite, endless
        self._draining = False

    def read(self, positions: Positions, event_times: EventTimes | None = None) -> Iterator[Chunk]:
        unread = None
        for source in self._finite:
            last = source is (self._finite + self._endless)[-1]
            try:
                for chunk in self._until_drained(source, positions, event_times):
                    yield chunk if last else replace(chunk, complete_until=None, caught_up=False)
            except Unread as error:
                unread = error
        if unread and not self._endless:
            raise unread
        turns = deque(enumerate(self._until_drained(source, positions, event_times) for source in self._endless))
        latest = [heartbeat()] * len(turns)
        while turns:
            (index, chunks), deadline = turns.popleft(), time.monotonic() + TURN_SECONDS
            for chunk in chunks:
                latest[index] = chunk
                yield _speaking_for(chunk, latest, str(unread) if unread else None)
                if not (chunk.table.num_rows or chunk.positions) or time.monotonic() > deadline:
                    turns.append((index, chunks))
                    break

    def drain(self) -> None:
        self._draining = True
        for source in self._finite:
            drain(source)

    def _until_drained(self, source: Source, positions: Positions, event_times: EventTimes | None) -> Iterator[Chunk]:
        for chunk in () if self._draining else source.read(positions, event_times):
            yield chunk
            if self._draining and source.replayable:
                return

    def committed(self, positions: Positions) -> None:
        for source in self._finite + self._endless:
            source.committed(positions)

    def close(self) -> None:
        for source in self._finite + self._endless:
            source.close()


def _speaking_for(chunk: Chunk, latest: list[Chunk], trouble: str | None) -> Chunk:
    """The chunk with the state of all the sources, whose latest chunks these are. A quiet one holds none back."""
    behind = [one.complete_until for one in latest if not one.caught_up]
    known = [one.complete_until for one in latest if one.complete_until is not None]
    until = (
        None
        if None in behind
        else min(time for time in known if time in behind)
        if behind
        else max(known, default=None)
    )
    trouble = next(filter(None, [trouble, *(one.trouble for one in latest)]), None)
    return replace(chunk, complete_until=until, caught_up=not behind, trouble=trouble)
