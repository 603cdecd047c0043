"""Where the reading of each partition stands: at the start, and when the topic no longer holds that place."""

import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from birchstream_connectors.kafka.batches import Records
from birchstream_connectors.kafka.cluster import EARLIEST, LATEST, Cluster, Partition
from birchstream_connectors.kafka.options import KafkaOptions
from birchstream_connectors.kafka.outages import log
from birchstream_connectors.source import Positions, SourceError


class Piece(NamedTuple):
    records: Records
    times: np.ndarray
    """For each record, the oldest timestamp from there on. It never falls, and a stray future one leaves no trace."""


@dataclass(eq=False)
class Cursor:
    """`first` <= `start` <= `taken` <= `fetched`, and between the last two lie the `pieces`."""

    partition: Partition
    first: int
    """Where the first of all runs began, which tells whether two stores have read the same records."""
    start: int
    end: int
    """The last stable offset, as last heard; fixed under `stop_at_end`."""
    taken: int = field(init=False)
    fetched: int = field(init=False)
    pieces: deque[Piece] = field(default_factory=deque)
    expansion: float = 1.0
    flowing: bool = False
    failing: bool = False
    waiting_since: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self.taken = self.fetched = self.start

    @property
    def behind(self) -> bool:
        return self.fetched < self.end

    def position(self, offset: int) -> dict[str, Any]:
        topic_id = self.partition.topic_id
        return {"offset": offset, "first": self.first, "topic_id": topic_id and str(topic_id)}

    def add(self, records: Records) -> None:
        self.flowing = records.next_offset > self.fetched
        if self.flowing:
            times = np.minimum.accumulate(records.timestamps[::-1])[::-1]
            self.pieces.append(Piece(records, np.minimum(times, time.time_ns() // 1000)))
            self.fetched, self.waiting_since = records.next_offset, time.monotonic()

    def take(self, rows: int) -> Records:
        records, times = self.pieces.popleft()
        if rows < len(records):
            self.pieces.appendleft(Piece(records[rows:], times[rows:]))
            records = records[:rows]
        self.taken, self.waiting_since = records.next_offset, time.monotonic()
        return records


def same_topic(stored: Any, partition: Partition) -> bool:
    return not (stored["topic_id"] and partition.topic_id) or stored["topic_id"] == str(partition.topic_id)


def open_cursors(cluster: Cluster, partitions: Collection[Partition], positions: Positions) -> list[Cursor]:
    """Resume each partition. `start_from` is for topics without any position; an added partition is read whole."""
    options = cluster.options
    starts, ends = cluster.offsets(partitions, EARLIEST), cluster.offsets(partitions, LATEST)
    known_topics = {key.rpartition("/")[0] for key in positions}
    firsts = dict(starts)
    new = [partition for partition in partitions if partition.topic not in known_topics]
    if options.start_from == "end":
        firsts |= {str(partition): ends[str(partition)] for partition in new}
    elif options.start_from != "beginning":
        when = max(0, round(datetime.fromisoformat(options.start_from).timestamp() * 1000))
        firsts |= {key: ends[key] if found < 0 else found for key, found in cluster.offsets(new, when).items()}

    cursors = []
    for partition in partitions:
        key = str(partition)
        first = start = firsts[key]
        if (stored := positions.get(key)) is None:
            pass
        elif not (isinstance(stored, dict) and isinstance(stored.get("offset"), int) and "topic_id" in stored):
            raise SourceError(f"The stored position of {key} is not that of a Kafka partition.")
        elif same_topic(stored, partition):
            start = within_log(partition, stored["offset"], starts[key], ends[key], options)
            first = min(stored.get("first", 0), start)
        else:
            stop_or_skip(
                f"The topic {partition.topic!r} is not the one that was being read: it was deleted and made again,"
                " or this is another cluster.",
                f"read {key} from its beginning",
                options,
            )
        cursors.append(Cursor(partition, first, start, max(start, ends[key])))
    return cursors


def within_log(partition: Partition, offset: int, start: int, end: int, options: KafkaOptions) -> int:
    """The offset to go on from."""
    if offset < start:
        problem = (
            f"{start - offset:,} records of {partition} are gone: offsets {offset} to {start - 1} were deleted"
            " before they were read."
        )
        stop_or_skip(problem, "go on without them", options)
    elif offset > end:
        problem = f"{partition} ends at offset {end}, before the position {offset}: the broker lost records."
        stop_or_skip(problem, "go on from its end", options)
    return min(max(offset, start), max(start, end))


def stop_or_skip(problem: str, remedy: str, options: KafkaOptions) -> None:
    if not options.skip_lost:
        raise SourceError(f"{problem} To {remedy}, pass --skip-lost (skip_lost=True).")
    log.warning("%s Will %s.", problem, remedy)
