"""What every source yields and offers."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Positions = Mapping[str, Any]
"""Where to resume, as JSON values keyed by stream. In a chunk's positions, None removes its key."""

BULK = "bulk:"
"""Starts the keys whose values are long strings that seldom change: to be written only then, and shown to nobody."""

UNKNOWN_TIME = np.iinfo(np.int64).min
EventTimes = Callable[[pa.Table], np.ndarray | None]
"""Each row's event time in microseconds since the epoch, or `UNKNOWN_TIME`. None if the table has no event time."""

REJECTED = pa.schema([("position", pa.string()), ("reason", pa.string()), ("raw", pa.string())])


class SourceError(Exception):
    """A source or sink failed for a cause that the message names."""


class Unread(SourceError):
    """A source has given all that it can, but some of its files could not be read."""


@dataclass(frozen=True)
class Chunk:
    """The next records of a source. A chunk without any is a heartbeat, and may still move `positions`.

    A column's type may differ between chunks: a field that is not cleanly typed arrives as text.
    """

    table: pa.Table
    """The records that parsed."""
    stream: str = ""
    """The file or partition that the records come from. Empty if they come from several."""
    offsets: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Each row's offset, line or row number in its stream."""
    positions: Positions = field(default_factory=dict)
    """The entries of the positions that change once this whole chunk is consumed."""
    rejected: pa.Table = field(default_factory=functools.cache(REJECTED.empty_table))
    """The records that did not parse, in the order that they came."""
    tombstones: int = 0
    timestamps: np.ndarray | None = None
    """Each row's broker timestamp, in microseconds since the epoch."""
    progress: float | None = None
    """The share of a finite source that has been read."""
    lag: int | None = None
    """How many records wait behind this chunk, over all streams."""
    complete_until: int | None = None
    """With this chunk, the source has given its rows from before this event time, in microseconds; None if unknown.

    It takes each stream to be roughly in order, so it can step back after rows with a wrong date.
    """
    caught_up: bool = False
    """Whether a live source has nothing more to give just now."""
    trouble: str | None = None
    """Why the source, or a part of it, cannot be read. It is on every chunk and heartbeat while that lasts."""
    streams: pa.DictionaryArray | None = None
    """Each row's stream, if there are several."""
    places: np.ndarray | None = None
    """What `rows_before_rejected` returns, if there are several streams."""

    def names(self, rows: np.ndarray | slice = slice(None)) -> pa.Array:
        """The positions of these rows, as `stream:offset`."""
        streams = self.stream
        if self.streams is not None:
            streams = self.streams.dictionary.take(self.streams.indices.to_numpy()[rows])
        return pc.binary_join_element_wise(streams, pa.array(self.offsets[rows]).cast(pa.string()), ":")

    def rows_before_rejected(self) -> np.ndarray:
        """For each rejected record, how many of the table's rows came before it."""
        if self.places is not None:
            return self.places
        return np.searchsorted(self.offsets, self.rejected_offsets())

    def rejected_offsets(self) -> np.ndarray:
        if not len(self.rejected):
            return np.empty(0, np.int64)
        numbers = pc.struct_field(pc.extract_regex(self.rejected["position"], r"(?P<offset>\d{1,18})$"), [0])
        return numbers.cast(pa.int64()).fill_null(0).to_numpy()

    def cut(self, count: int) -> tuple["Chunk", "Chunk"]:
        """The first `count` rows with the rejected records before the next, and the rest.

        Only the rest moves the positions, counts the tombstones, and is complete or caught up.
        """
        places = self.rows_before_rejected()
        early = places <= count

        def part(rows: slice, own: np.ndarray) -> Chunk:
            return replace(
                self,
                table=self.table[rows],
                offsets=self.offsets[rows],
                timestamps=None if self.timestamps is None else self.timestamps[rows],
                streams=None if self.streams is None else self.streams[rows],
                rejected=self.rejected.filter(own) if len(own) else self.rejected,
                places=places[own] - rows.start,
            )

        head = replace(part(slice(0, count), early), positions={}, tombstones=0, complete_until=None, caught_up=False)
        return head, part(slice(count, None), ~early)


class Source(Protocol):
    """A resumable stream of chunks."""

    replayable: bool
    """Whether `read` can go back to any earlier position. A source that cannot should also be `Draining`."""

    def read(self, positions: Positions, event_times: EventTimes | None = None) -> Iterator[Chunk]:
        """Yield what lies past `positions`. A source that waits yields a heartbeat at least five times a second.

        Given `event_times`, streams that cover the same times are merged in that order.
        """

    def committed(self, positions: Positions) -> None:
        """Hear that `positions` are durable. Called from the consuming thread; never raises."""

    def close(self) -> None:
        """Stop background work and release connections."""


class Draining(Protocol):
    """A source that would lose the rows it holds if its consumer just stopped."""

    def drain(self) -> None:
        """Take in nothing more: `read` soon ends, after yielding all that was taken. Called from any thread."""


def drain(source: Source) -> bool:
    """Call this to stop a source. If it returns True, consume the chunks until they end, or rows are lost."""
    if source.replayable or not hasattr(source, "drain"):
        return False
    source.drain()
    return True


def advance(positions: dict[str, Any], changes: Positions) -> None:
    """Apply a chunk's positions."""
    for key, position in changes.items():
        if position is None:
            positions.pop(key, None)
        else:
            positions[key] = position
