"""Read several files as one stream: together and merged by event time where they cover the same times."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

from birchstream_connectors.files.chunks import READ_ERRORS
from birchstream_connectors.files.content import opened
from birchstream_connectors.files.listing import File
from birchstream_connectors.files.remainder import Step
from birchstream_connectors.merging import Merger, sort_keys
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import UNKNOWN_TIME, Chunk, EventTimes, SourceError

MOST_SORTED = 4096
"""How many files at a time are put in the order of their first rows."""
MOST_TIMELESS = 8
"""If the first so many files have no event time, the others are not searched for one."""
MOST_OPEN = 200
MEMORY = 1 << 30
"""The bytes that open files may be expected to take: each a few times its size, up to `READER_BYTES`."""
READER_BYTES = 32 << 20

Steps = Generator[Step, None, None]


@dataclass
class _Open:
    file: File
    steps: Iterator[Step]
    source: Steps
    key: int
    share: float = 0


class Ordering:
    def __init__(self, options: SourceOptions, event_times: EventTimes | None) -> None:
        self._options, self._event_times = options, event_times
        self.merger = Merger(event_times)
        self._open: dict[str, _Open] = {}

    def readers(self) -> int:
        """Among how many files the size of a chunk is divided."""
        return max(1, len(self._open))

    def chunks(self, files: Sequence[File], steps_of: Callable[[File], Steps]) -> Iterator[Chunk]:
        """The chunks of these files. Their positions are marks by file name."""
        total, self._bytes_done = max(1, sum(file.size for file in files)), 0
        try:
            for first in range(0, len(files), MOST_SORTED):
                for chunk in self._merged(self._by_start(files[first : first + MOST_SORTED]), steps_of):
                    reached = self._bytes_done + sum(one.file.size * one.share for one in self._open.values())
                    yield replace(chunk, progress=min(1, reached / total), caught_up=False)
        finally:
            while self._open:
                self._open.popitem()[1].source.close()

    def _by_start(self, files: Sequence[File]) -> deque[tuple[int, File]]:
        """The files with the times of their first rows, earliest first. Those without one stay in order, in front."""
        starts: list[int] = []
        timed = False
        for file in files:
            sought = len(files) > 1 and (timed or len(starts) < MOST_TIMELESS)
            starts.append(self._start(file) if sought else UNKNOWN_TIME)
            timed |= starts[-1] != UNKNOWN_TIME
        return deque(sorted(zip(starts, files, strict=True), key=lambda pair: pair[0]))

    def _start(self, file: File) -> int:
        if self._event_times is None:
            return UNKNOWN_TIME
        piece = None
        with suppress(SourceError, *READ_ERRORS), opened(file, self._options) as content:  # reading it reports these
            piece = content.first_piece()
        times = self._event_times(piece.table) if piece and len(piece.table) else None
        if times is None or (times == UNKNOWN_TIME).all():
            return UNKNOWN_TIME
        return int(sort_keys(times[times != UNKNOWN_TIME])[0])

    def _merged(self, waiting: deque[tuple[int, File]], steps_of: Callable[[File], Steps]) -> Iterator[Chunk]:
        merger = self.merger
        # A file that starts like an open one may be its copy, which can only be told once that one has been read.
        twins: dict[int, list[tuple[int, File]]] = {}
        alone = False
        while waiting or merger:
            start = waiting[0][0] if waiting else None
            joins = not merger or (not alone and self._has_room())
            if chunk := merger.take(start if joins else None):
                if chunk.complete_until is not None and start not in (None, UNKNOWN_TIME):
                    chunk = replace(chunk, complete_until=min(chunk.complete_until, start or 0))
                yield chunk
            elif wanted := merger.wanted():
                for name in wanted:
                    self._feed(name)
            elif start is not None and joins:
                start, file = waiting.popleft()
                steps = steps_of(file)
                if (first := next(steps, None)) is None:
                    self._bytes_done += file.size
                elif (key := first.mark["key"]) in twins:
                    steps.close()
                    twins[key].append((start, file))
                else:
                    twins[key], alone = [], start == UNKNOWN_TIME
                    self._open[file.name] = _Open(file, chain([first], steps), steps, key)
                    merger.mark(file.name, "behind", not_before=start)
            for name in [name for name in self._open if name not in merger]:
                finished = self._open.pop(name)
                self._bytes_done += finished.file.size
                waiting.extendleft(reversed(twins.pop(finished.key)))

    def _has_room(self) -> bool:
        expected = sum(min(8 * one.file.size, READER_BYTES) for one in self._open.values())
        return len(self._open) < MOST_OPEN and expected < MEMORY

    def _feed(self, name: str) -> None:
        if step := next(self._open[name].steps, None):
            self._open[name].share = step.share
            self.merger.add(step.chunk, step.positions_before)
        else:
            self.merger.mark(name, "ended")
