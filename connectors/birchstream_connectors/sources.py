"""Open what the user names as one source, or as several that share it."""

import os
import stat
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from birchstream_connectors import kafka
from birchstream_connectors.files.file_source import FileSource
from birchstream_connectors.files.pipe_source import PipeSource
from birchstream_connectors.files.shares import Share
from birchstream_connectors.kafka.address import parse_url
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import Chunk, EventTimes, Positions, Source, SourceError

Spec = str | os.PathLike[str]
TURN_SECONDS = 1.0


def open_source(specs: Spec | Sequence[Spec], options: SourceOptions | None = None) -> Source:
    """Open files, folders, globs, URLs, "-" and kafka:// topics. Files are read first, in the order given."""
    files, pipes, topics = _sorted_out(specs)
    options = options or SourceOptions()
    return _open(files, pipes, topics, options, Share())


def split_source(specs: Spec | Sequence[Spec], options: SourceOptions, parts: int) -> list[Callable[[], Source]]:
    """`parts` picklable openers, which between them read every record once. Some may have nothing to read."""
    files, pipes, topics = _sorted_out(specs)
    if pipes:
        raise SourceError("standard input and pipes cannot be divided among workers")
    if parts < 1:
        raise ValueError(f"parts must be at least 1, not {parts}")
    FileSource(files, options)  # a mistyped path fails here, once
    files = [spec if "://" in spec else os.path.abspath(os.path.expanduser(spec)) for spec in files]
    for url in topics:
        kafka.partitions_of(url, options)  # and so does a mistyped topic
    return [partial(_open, files, [], topics, options, Share(part, parts)) for part in range(parts)]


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


def _open(files: list[str], pipes: list[str], topics: list[str], options: SourceOptions, share: Share) -> Source:
    finite: list[Source] = []
    endless: list[Source] = []
    joined = Joined(finite, endless)
    try:
        if files:
            (endless if options.follow else finite).append(FileSource(files, options, share))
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

    def read(self, positions: Positions, event_times: EventTimes | None = None) -> Iterator[Chunk]:
        for source in self._finite:
            yield from source.read(positions, event_times)
        turns = deque(source.read(positions, event_times) for source in self._endless)
        while turns:
            chunks, deadline = turns.popleft(), time.monotonic() + TURN_SECONDS
            for chunk in chunks:
                yield chunk
                if not (chunk.table.num_rows or chunk.positions) or time.monotonic() > deadline:
                    turns.append(chunks)
                    break

    def committed(self, positions: Positions) -> None:
        for source in self._finite + self._endless:
            source.committed(positions)

    def close(self) -> None:
        for source in self._finite + self._endless:
            source.close()
