"""Standard input, or a named pipe."""

import logging
import os
import select
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import IO

from birchstream_connectors.background import PATIENCE, Background, Ended
from birchstream_connectors.files import formats
from birchstream_connectors.files.chunks import READ_ERRORS, chunk_of, heartbeat
from birchstream_connectors.files.pipes import Peekable, Pipe, as_utf8
from birchstream_connectors.files.reading import Reading
from birchstream_connectors.merging import Merger
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import Chunk, EventTimes, Positions, SourceError

log = logging.getLogger(__name__)

BLOCK_BYTES = 1 << 18
LAST_LINE_SECONDS = 1.0
"""How long a pipe that is being drained is given to finish its line."""


class PipeSource:
    """Keeps no positions: whatever comes through a pipe is new."""

    replayable = False

    def __init__(self, path: str, options: SourceOptions) -> None:
        self._path, self._options = path, options
        self._name = "stdin" if path == "-" else path
        self._stop = threading.Event()
        self._draining = threading.Event()
        self._opened = self._idle = self._cut_off = False
        self._parsing: Background[Chunk] | None = None

    def read(self, positions: Positions, event_times: EventTimes | None = None) -> Iterator[Chunk]:
        self._parsing = self._parsing or Background(self._chunks(), 1, self._stop)
        merger = Merger(event_times)
        merger.mark(self._name, "behind")
        while True:
            try:
                chunk = self._parsing.take(PATIENCE)
            except Ended:
                return
            if chunk is None and self._draining.is_set() and not self._opened:
                return  # a named pipe that has no writer yet
            if chunk is None:
                yield replace(
                    heartbeat(), caught_up=self._idle or not self._opened, complete_until=merger.complete_until
                )
            else:
                merger.add(chunk, lambda offset: {})
                yield from iter(merger.take, None)

    def drain(self) -> None:
        self._draining.set()

    def committed(self, positions: Positions) -> None:
        pass

    def close(self) -> None:
        self._stop.set()
        if self._parsing is not None:
            self._parsing.thread.join()  # a thread left inside Arrow would abort the interpreter's exit

    def _blocks(self) -> Iterator[bytes]:
        # Unbuffered: a buffered read would wait for more, and hold a lock that the interpreter needs to exit.
        stdin = nullcontext(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)) if self._path == "-" else None
        with stdin or open(self._path, "rb", buffering=0) as pipe:
            self._opened, block = True, b"\n"
            while not self._draining.is_set():
                if self._stop.is_set():
                    return
                self._idle = not _readable(pipe, PATIENCE / 2)
                if not self._idle:
                    if not (block := pipe.read(BLOCK_BYTES)):
                        return
                    yield block
            # What the writer has already handed over, and then no more than the rest of its line.
            size, deadline = 4 * BLOCK_BYTES, time.monotonic() + LAST_LINE_SECONDS
            while _readable(pipe, 0 if block.endswith(b"\n") else deadline - time.monotonic()):
                if (size == 1 and block.endswith(b"\n")) or time.monotonic() > deadline:
                    break
                if not (block := pipe.read(size)):
                    return
                yield block
                size, deadline = 1, deadline if size == 1 else time.monotonic() + LAST_LINE_SECONDS
            self._cut_off = not block.endswith(b"\n")

    def _chunks(self) -> Iterator[Chunk]:
        try:
            stream: Peekable = Pipe(Background(self._blocks(), 64, self._stop))
            if codec := formats.codec_of(stream.peek(formats.HEAD_BYTES)):
                stream = Peekable(formats.decompressed(stream, codec))
            if head := stream.peek(formats.HEAD_BYTES):
                format = formats.format_of(self._name, head, self._options)
                if not formats.FORMATS[format].magic:
                    stream = as_utf8(stream, self._name, self._options.encoding, whole=True)
                reading = Reading(self._name, stream, self._options, live=True, cut_off=lambda: self._cut_off)
                for piece in formats.read_as(format, reading):
                    yield chunk_of(self._name, piece, {})
        except READ_ERRORS as error:
            if not self._cut_off:
                raise SourceError(f"cannot read {self._name}: {error}") from None
            log.warning("%s was stopped within a compressed block or a batch, which cannot be read", self._name)


def _readable(pipe: IO[bytes], seconds: float) -> bool:
    """Wait here and not in a read, which nothing could end without the risk of losing what it returns."""
    if os.name == "posix":
        with suppress(OSError):  # a stand-in for standard input has no descriptor
            return bool(select.select([pipe], [], [], max(0, seconds))[0])
    return True
