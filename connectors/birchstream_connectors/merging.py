"""Merge streams by event time, in bounded memory.

Each stream keeps its own order, so one position for each says exactly what has been given. The next row is always the
earliest of the streams' next rows, and of equal ones that of the stream whose name sorts first. That rule looks only
at rows still to come, so the order depends neither on the sizes of chunks nor on where a run was restarted.

A row with a date far ahead would hold its stream back until the others got there. So a row is sorted by the earliest
time among itself and a few rows after it, which in an ordered stream is its own.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from birchstream_connectors.limits import CHUNK_BYTES, CHUNK_ROWS
from birchstream_connectors.schemas import stack
from birchstream_connectors.source import UNKNOWN_TIME, Chunk, EventTimes, Positions
from birchstream_connectors.tables import rows_per_chunk

PROBES = (1, 4, 16, 64, 256, 1024)
"""How far after a row stand the rows that it is compared with."""
LOOKAHEAD = PROBES[-1]
NEVER = np.iinfo(np.int64).max
CHUNK_OVERHEAD = 4096
"""The bytes that a held chunk counts for even if it is empty."""
SAMPLING = 64

State = Literal["behind", "caught up", "unreachable", "ended"]
"""Only a stream that is behind is waited for. While one is unreachable, no chunk says how far the merge is complete."""
PositionsBefore = Callable[[int], Positions]
"""The positions at which every record of a stream before this offset is consumed, and no other."""


def sort_keys(times: np.ndarray) -> np.ndarray:
    """The time by which each row of a stream is merged. It never decreases."""
    known = np.where(times == UNKNOWN_TIME, NEVER, times)
    keys = known.copy()
    for distance in PROBES:
        np.minimum(keys[:-distance], known[distance:], out=keys[:-distance])
    keys[times == UNKNOWN_TIME] = UNKNOWN_TIME
    return np.maximum.accumulate(keys)


class _Held(NamedTuple):
    chunk: Chunk
    positions_before: PositionsBefore
    tombstones: np.ndarray
    row_bytes: float


@dataclass
class _Lane:
    """What is held of one stream."""

    not_before: int
    state: State = "behind"
    held: deque[_Held] = field(default_factory=deque)
    rows: int = 0
    size: float = 0
    times: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The event times of the first rows; `untimed` has the chunks after them."""
    untimed: list[Chunk] = field(default_factory=list)
    keys: np.ndarray | None = None
    offsets: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Those of the rows that have keys."""

    def whole(self, count: int) -> int:
        """`count` rows, and the further rows of the last one's record."""
        return count and int(np.searchsorted(self.offsets, self.offsets[count - 1], "right"))

    def settled(self) -> int:
        """How many rows have keys that later rows cannot change. Rows too wide to look ahead over count as such."""
        if self.state != "behind" or (self.size >= CHUNK_BYTES and self.rows < 2 * LOOKAHEAD):
            return self.rows
        return self.whole(max(0, self.rows - LOOKAHEAD))

    def pop(self, count: int) -> list[Chunk]:
        """The next `count` rows, and all else that comes before the row after them."""
        self.rows -= count
        self.times, self.offsets = self.times[count:], self.offsets[count:]
        self.keys = None if self.keys is None else self.keys[count:]
        parts = []
        while self.held and len(self.held[0].chunk.table) <= count:
            parts.append((first := self.held.popleft()).chunk)
            self.size -= _size(first)
            count -= len(first.chunk.table)
        if count:
            first = self.held[0]
            head, rest = first.chunk.cut(count)
            offset = int(rest.offsets[0])
            passed = int(np.searchsorted(first.tombstones, offset))
            rest = replace(rest, tombstones=rest.tombstones - passed)
            self.held[0] = first._replace(chunk=rest, tombstones=first.tombstones[passed:])
            self.size -= _size(first) - _size(self.held[0])
            parts.append(replace(head, positions=first.positions_before(offset), tombstones=passed))
        return parts


def _size(held: _Held) -> float:
    chunk = held.chunk
    return CHUNK_OVERHEAD + held.row_bytes * len(chunk.table) + (chunk.rejected.nbytes if len(chunk.rejected) else 0)


class Merger:
    """`mark` each stream as behind; then `add` a chunk to each that is `wanted`, and `take`, by turns.

    It holds, for each stream, about its share of one chunk and the last chunk that was added. Without `event_times`,
    or where that finds none, it goes by the chunks' `timestamps`. A row without a time goes as soon as it is next.
    """

    def __init__(self, event_times: EventTimes | None) -> None:
        self._event_times = event_times
        self._lanes: dict[str, _Lane] = {}
        self._complete_until: int | None = None

    def __len__(self) -> int:
        """How many streams have not ended, or have something left to take."""
        return len(self._lanes)

    def __contains__(self, stream: str) -> bool:
        return stream in self._lanes

    @property
    def rows(self) -> int:
        """How many rows are held."""
        return sum(lane.rows for lane in self._lanes.values())

    @property
    def size(self) -> float:
        """About how many bytes are held."""
        return sum(lane.size for lane in self._lanes.values())

    @property
    def complete_until(self) -> int | None:
        """What the last chunk said, for heartbeats to repeat."""
        return None if any(lane.state == "unreachable" for lane in self._lanes.values()) else self._complete_until

    @property
    def caught_up(self) -> bool:
        return all(lane.state in ("caught up", "ended") and not lane.held for lane in self._lanes.values())

    def mark(self, stream: str, state: State, not_before: int = UNKNOWN_TIME) -> None:
        """Say whether more of a stream is to be expected. The first call introduces it.

        `not_before` is what `take` was told of it, and keeps the order the same however early it is introduced.
        """
        if (lane := self._lanes.get(stream)) is None:
            lane = self._lanes[stream] = _Lane(not_before)
        lane.state = state
        if state == "ended" and not lane.held:
            del self._lanes[stream]

    def add(
        self,
        chunk: Chunk,
        positions_before: PositionsBefore,
        tombstones: np.ndarray | None = None,
        times: np.ndarray | None = None,
    ) -> None:
        """Hold the next chunk of `chunk.stream`, whose offsets never fall. Rows with one offset stay together.

        `tombstones` are the offsets of those that it counts. A caller with threads to spare may pass `times_of(chunk)`.
        """
        lane, count = self._lanes[chunk.stream], len(chunk.table)
        row_bytes = chunk.table.nbytes / count if count else 0
        lane.held.append(
            _Held(chunk, positions_before, np.empty(0, np.int64) if tombstones is None else tombstones, row_bytes)
        )
        lane.rows, lane.size = lane.rows + count, lane.size + _size(lane.held[-1])
        if count and times is not None and not lane.untimed:
            lane.times, lane.keys = np.concatenate([lane.times, times]), None
        elif count:
            lane.untimed.append(chunk)

    def times_of(self, chunk: Chunk) -> np.ndarray:
        """Safe to call from any thread."""
        times = self._event_times(chunk.table) if self._event_times and len(chunk.table) else None
        times = chunk.timestamps if times is None else times
        return np.full(len(chunk.table), UNKNOWN_TIME) if times is None else times

    def wanted(self) -> list[str]:
        """The streams that have room. `take` waits for those that are behind. Add only to these."""
        enough = LOOKAHEAD + max(LOOKAHEAD, CHUNK_ROWS // max(1, len(self._lanes)))
        return [
            stream
            for stream, lane in self._lanes.items()
            if lane.state != "ended" and lane.rows < enough and lane.size < CHUNK_BYTES
        ]

    def take(self, before: int | None = None) -> Chunk | None:
        """The next chunk, or None if more must be added first. Call it until None whenever nothing can be added.

        `before` is the time at which streams start that have not been introduced yet.
        """
        lanes = dict(sorted(self._lanes.items()))
        if not lanes:
            return None
        if before is None and len(lanes) == 1:
            chunk = self._pass_on(*lanes.values())
        elif any(lanes[stream].state == "behind" for stream in self.wanted()):
            return None
        else:
            chunk = self._merge(list(lanes.values()), before)
        for stream, lane in lanes.items():
            self.mark(stream, lane.state)
        return chunk and replace(chunk, complete_until=self.complete_until, caught_up=bool(self) and self.caught_up)

    def _pass_on(self, lane: _Lane) -> Chunk | None:
        """A lone stream's chunks go as they came, and only their last rows' times are needed."""
        if not lane.held:
            return None
        chunk = lane.held[0].chunk
        if count := len(chunk.table):
            last = max(0, count - SAMPLING)
            if len(lane.times):
                times = lane.times[last:count]
            else:
                stamps = None if chunk.timestamps is None else chunk.timestamps[last:]
                times = self.times_of(replace(lane.untimed.pop(0), table=chunk.table[last:], timestamps=stamps))
            self._reach(sort_keys(times)[-1])
        return _joined(lane.pop(count))

    def _merge(self, lanes: list[_Lane], before: int | None) -> Chunk | None:
        keys = [self._keys(lane) for lane in lanes]
        # No row may pass the last settled row of a stream that is behind: that stream's next may tie with it.
        limits = [(NEVER if before is None else before, -1)]
        for rank, (lane, own) in enumerate(zip(lanes, keys, strict=True)):
            if lane.state == "behind":
                limits.append((own[-1] if len(own) else UNKNOWN_TIME, rank))
        most = rows_per_chunk(self.size / max(1, self.rows))
        sample = np.concatenate([own[SAMPLING - 1 :: SAMPLING] for own in keys])
        if len(sample) > (enough := most // SAMPLING):  # to sort little more than is taken
            limits.append((np.partition(sample, enough)[enough], len(lanes)))
        time, last = min(limits)
        keys = [
            own[: lane.whole(min(most, int(np.searchsorted(own, time, "right" if rank <= last else "left"))))]
            for rank, (lane, own) in enumerate(zip(lanes, keys, strict=True))
        ]
        together = np.concatenate(keys)
        order = np.argsort(together, kind="stable")
        ranks = np.repeat(np.arange(len(lanes)), [len(own) for own in keys])[order]
        counts = list(map(_Lane.whole, lanes, np.bincount(ranks[:most], minlength=len(lanes)).tolist()))
        order, ranks = order[: sum(counts)], ranks[: sum(counts)]
        parts = [part for lane, count in zip(lanes, counts, strict=True) for part in lane.pop(count)]
        if not parts:
            return None
        if len(order):
            self._reach(together[order[-1]])
        unused = np.array([len(own) for own in keys]) - counts
        return _joined(parts, order - (np.cumsum(unused) - unused)[ranks])

    def _keys(self, lane: _Lane) -> np.ndarray:
        if lane.untimed or lane.keys is None:
            lane.times = np.concatenate([lane.times, *map(self.times_of, lane.untimed)])
            lane.keys, lane.untimed = np.maximum(sort_keys(lane.times), lane.not_before), []
            lane.offsets = np.concatenate([lane.offsets[:0], *(held.chunk.offsets for held in lane.held)])
            starts = np.flatnonzero(np.diff(lane.offsets, prepend=-1))
            if len(starts) < len(lane.offsets):
                lane.keys = np.repeat(lane.keys[starts], np.diff(starts, append=len(lane.offsets)))
        return lane.keys[: lane.settled()]

    def _reach(self, time: np.int64) -> None:
        if time != UNKNOWN_TIME:
            self._complete_until = int(time)


def _joined(parts: list[Chunk], order: np.ndarray | None = None) -> Chunk:
    """One chunk with the parts' rows, which `order` rearranges. A rejected record follows the row that it followed."""
    if len(parts) == 1:
        return parts[0]
    counts = np.array([len(part.table) for part in parts])
    order = np.arange(counts.sum()) if order is None else order
    table = stack([part.table for part in parts])
    if table.num_columns and (np.diff(order) < 0).any():
        table = table.take(order)
    positions: dict[str, Any] = {}
    for part in parts:
        positions |= part.positions
    filled = [part for part in parts if len(part.table)]
    stamps = [part.timestamps for part in filled if part.timestamps is not None]
    chunk = Chunk(
        table,
        offsets=np.concatenate([part.offsets for part in parts])[order],
        positions=positions,
        tombstones=sum(part.tombstones for part in parts),
        timestamps=np.concatenate(stamps)[order] if stamps and len(stamps) == len(filled) else None,
    )
    names = {part.stream: None for part in parts if len(part.table) or len(part.rejected)}
    if len(names) > 1:
        indices = np.repeat(np.arange(len(parts), dtype=np.int32), counts)[order]
        streams = pa.DictionaryArray.from_arrays(indices, pa.array([part.stream for part in parts], pa.string()))
        chunk = replace(chunk, streams=streams)
    else:
        chunk = replace(chunk, stream=next(iter(names), parts[0].stream))
    if any(len(part.rejected) for part in parts):
        after = np.append(0, np.argsort(order) + 1)  # how many rows are given up to each of the parts' rows
        starts, firsts, found = np.cumsum(counts) - counts, dict[str, int](), []
        for part, start in zip(parts, starts.tolist(), strict=True):
            rows = start + part.rows_before_rejected()
            found.append(np.where(rows > firsts.setdefault(part.stream, start), after[rows], 0))
        places = np.concatenate(found)
        by_place = np.argsort(places, kind="stable")
        rejected = pa.concat_tables(part.rejected for part in parts).take(by_place)
        chunk = replace(chunk, rejected=rejected, places=places[by_place])
    return chunk
