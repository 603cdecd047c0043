"""Decodes the fetched records of each partition on threads, and merges the rows by event time."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from birchstream_connectors.kafka.arrow_values import TooMuch
from birchstream_connectors.kafka.cursors import Cursor, Piece
from birchstream_connectors.kafka.positions import Position
from birchstream_connectors.kafka.prefetch import Prefetcher
from birchstream_connectors.kafka.values import ValueDecoder
from birchstream_connectors.limits import CHUNK_ROWS
from birchstream_connectors.merging import Merger, State
from birchstream_connectors.records import rejections
from birchstream_connectors.source import Chunk, EventTimes, Positions

DECODERS = min(4, os.cpu_count() or 1)


@dataclass
class _Stream:
    """A partition's records pass from its cursor through `decoding` and the merger to the caller."""

    cursor: Cursor
    start: int
    added: int
    """The offset up to which the merger has been given records."""
    given: int
    """The offset up to which the caller has."""
    decoding: deque[tuple[Piece, Future]] = field(default_factory=deque)

    @property
    def rewinding(self) -> bool:
        """Whether the offsets are about to go back, which the merger takes only when it holds no earlier row."""
        return bool(self.decoding) and self.decoding[0][0].position.offset < self.added != self.given


class Interleaver:
    def __init__(
        self,
        prefetcher: Prefetcher,
        values: ValueDecoder,
        submit: Callable[..., Future],
        event_times: EventTimes | None,
        live: bool,
    ) -> None:
        self._prefetcher, self._values, self._submit, self._live = prefetcher, values, submit, live
        self._merger = Merger(event_times)
        self._streams: dict[str, _Stream] = {}
        self._mark()

    @property
    def ended(self) -> bool:
        return not len(self._merger) and bool(self._prefetcher.failure or not self._live)

    def take(self) -> Chunk | None:
        """The next chunk, if it is ready."""
        self._mark()
        while any([self._add(name) for name in self._merger.wanted()]):  # noqa: C419
            pass
        ahead = -(-(DECODERS + 1) // max(1, sum(bool(s.decoding or s.cursor.pieces) for s in self._streams.values())))
        for stream in self._streams.values():
            while stream.cursor.pieces and len(stream.decoding) < ahead:
                stream.decoding.append(self._start(stream, stream.cursor.take(CHUNK_ROWS)))
        self._mark()
        if (chunk := self._merger.take()) is None:
            return None
        for name, position in chunk.positions.items():
            self._streams[name].given = position["offset"]
        return self._described(chunk)

    def heartbeat(self) -> Chunk:
        chunk = Chunk(pa.table({}), complete_until=self._merger.complete_until, caught_up=self._merger.caught_up)
        return self._described(chunk)

    def _described(self, chunk: Chunk) -> Chunk:
        spans = [(stream, stream.cursor.end) for stream in self._streams.values() if not stream.cursor.gone]
        lag = sum(max(0, end - stream.given) for stream, end in spans if end)
        whole = sum(max(0, end - stream.start) for stream, end in spans if end)
        trouble = self._prefetcher.trouble() or self._values.trouble
        return replace(
            chunk,
            lag=lag,
            progress=None if self._live else max(0.0, 1 - lag / max(1, whole)),
            trouble=trouble,
            caught_up=chunk.caught_up and self._live and not (trouble or self._prefetcher.failure),
        )

    def _mark(self) -> None:
        for name, cursor in self._prefetcher.cursors.items():
            if name not in self._streams:
                offset = cursor.position.offset
                self._streams[name] = _Stream(cursor, offset, offset, offset)
            self._merger.mark(name, self._state(self._streams[name]))

    def _state(self, stream: _Stream) -> State:
        cursor = stream.cursor
        if stream.rewinding:
            return "unreachable"
        if stream.decoding or cursor.pieces:
            return "behind"
        if self._prefetcher.failure or cursor.gone or not (self._live or cursor.behind):
            return "ended"
        if cursor.trouble:
            return "unreachable"
        return "caught up" if cursor.fresh and not cursor.behind else "behind"

    def _add(self, name: str) -> bool:
        """Give the merger the stream's next chunk, if that is decoded."""
        stream = self._streams[name]
        if not stream.decoding or not stream.decoding[0][1].done() or stream.rewinding:
            return False
        piece, job = stream.decoding.popleft()
        if isinstance(job.exception(), TooMuch):
            # The rest waits undecoded, or it would all expand at once after all.
            later = [piece for piece, _ in stream.decoding]
            stream.decoding.clear()
            stream.cursor.pieces.extendleft(reversed([*piece.split(len(piece.records) // 2), *later]))
            return False
        chunk, tombstones = job.result()
        self._merger.add(chunk, partial(_positions, name, piece.position), tombstones)
        stream.added = piece.position.offset
        return True

    def _start(self, stream: _Stream, piece: Piece) -> tuple[Piece, Future]:
        return piece, self._submit(self._decode, str(stream.cursor.partition), piece)

    def _decode(self, name: str, piece: Piece) -> tuple[Chunk, np.ndarray]:
        """The piece as a chunk, and the offsets of its tombstones."""
        values, offsets, timestamps = piece.records.values, piece.records.offsets, piece.records.timestamps
        tombstones = offsets[:0]
        if values.null_count:
            present = np.asarray(values.is_valid())
            tombstones = offsets[~present]
            values, offsets, timestamps = values.drop_null(), offsets[present], timestamps[present]
        table, kept, bad, reasons = self._values.decode(values, name.rpartition("/")[0])
        positions = _positions(name, piece.position, piece.position.offset)
        chunk = Chunk(table, name, offsets[kept], positions, tombstones=len(tombstones), timestamps=timestamps[kept])
        if reasons:
            chunk = replace(chunk, rejected=rejections(name, offsets[bad], reasons, values.take(bad)))
        return chunk, tombstones


def _positions(name: str, position: Position, offset: int) -> Positions:
    return {name: position._replace(offset=offset).stored()}
