"""Standard input, or a named pipe."""

import sys
import threading
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial

from birchstream_connectors.background import PATIENCE, Background, Ended
from birchstream_connectors.files import formats
from birchstream_connectors.files.chunks import READ_ERRORS, chunk_of, heartbeat
from birchstream_connectors.files.pipes import Peekable, Pipe
from birchstream_connectors.files.reading import Reading
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import Chunk, EventTimes, Positions, SourceError


class PipeSource:
    """Keeps no positions: whatever comes through a pipe is new."""

    replayable = False

    def __init__(self, path: str, options: SourceOptions) -> None:
        self._path, self._options = path, options
        self._name = "stdin" if path == "-" else path
        self._stop = threading.Event()
        self._parsing: Background[Chunk] | None = None

    def read(self, positions: Positions, event_times: EventTimes | None = None) -> Iterator[Chunk]:
        self._parsing = self._parsing or Background(self._chunks(), 1, self._stop)
        while True:
            try:
                chunk = self._parsing.take(PATIENCE)
            except Ended:
                return
            yield chunk or heartbeat()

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
            yield from iter(partial(pipe.read, 1 << 18), b"")

    def _chunks(self) -> Iterator[Chunk]:
        try:
            stream: Peekable = Pipe(Background(self._blocks(), 64, self._stop))
            if codec := formats.codec_of(stream.peek(formats.HEAD_BYTES)):
                stream = Peekable(formats.decompressed(stream, codec))
            if head := stream.peek(formats.HEAD_BYTES):
                format = formats.format_of(self._name, head, self._options.format)
                for piece in formats.read_as(format, Reading(self._name, stream, self._options, live=True)):
                    yield chunk_of(self._name, piece, {})
        except READ_ERRORS as error:
            raise SourceError(f"cannot read {self._name}: {error}") from None
