"""Keeps a little of every partition fetched, and hands the records out oldest first.

Only the reading thread touches the state. Whatever may wait for a broker runs as a job on another thread.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from birchstream_connectors.kafka.address import Broker
from birchstream_connectors.kafka.batches import Records
from birchstream_connectors.kafka.cluster import Cluster, Partition, chosen, grouped
from birchstream_connectors.kafka.connection import Unavailable
from birchstream_connectors.kafka.cursors import Cursor, open_cursors, same_topic
from birchstream_connectors.kafka.fetch import Fetched, Wanted, fetch
from birchstream_connectors.kafka.outages import Outage
from birchstream_connectors.limits import CHUNK_ROWS
from birchstream_connectors.source import Positions, SourceError

ALL_SHARES, MIN_SHARE, MAX_SHARE = 128 << 20, 64 << 10, 2 << 20
"""The decompressed bytes of one fetch of every partition, and the bounds of one partition's part."""
LEAD_MICROSECONDS, MIN_ROWS = 600_000_000, 256
"""A partition may run ten minutes or this many records ahead of the others, or it would arrive in crumbs."""
POLL_SECONDS = 0.1
LINGER_SECONDS, MAX_LINGER_SECONDS = 0.01, 0.25
"""The pause for each partition that the last fetch had records of. It lets a trickle gather into chunks."""
SURVEY_SECONDS, RETRY_SECONDS = 2.0, 0.25
PATIENCE_SECONDS = 5.0
"""How long the other partitions wait for one whose broker is slow."""


class Prefetcher:
    def __init__(self, cluster: Cluster, submit: Callable[..., Future], cursors: list[Cursor]) -> None:
        self._cluster, self._submit = cluster, submit
        self._stops = cluster.options.stop_at_end
        self.cursors = {str(cursor.partition): cursor for cursor in cursors}
        self._jobs: dict[Broker | None, tuple[Future, Callable[[Any], None], list[Cursor]]] = {}
        """The fetch in flight to each broker; under None, the survey of partitions."""
        self._asked: dict[Broker | None, float] = {None: time.monotonic()}
        self._outage = Outage(cluster.name)
        self._unserved: set[str] = set()
        self._failure: SourceError | None = None

    def collect(self) -> None:
        """Take in the answers that have come."""
        for broker, (job, apply, cursors) in list(self._jobs.items()):
            if job.done():
                del self._jobs[broker]
                try:
                    apply(job.result())
                except (Unavailable, SourceError) as error:
                    self._failed(error, cursors)

    def request(self) -> float:
        """Start the jobs that are due. Returns the seconds until one more may be."""
        if self._failure:
            return POLL_SECONDS
        active = [cursor for cursor in self.cursors.values() if cursor.behind or not self._stops]
        troubled = any(cursor.failing for cursor in active)
        if self._idle_for(None) >= (RETRY_SECONDS if troubled else SURVEY_SECONDS):
            known = {key: cursor.position(cursor.fetched) for key, cursor in self.cursors.items()}
            self._start(None, self._surveyed, [], self._survey, known)
        led = grouped((cursor for cursor in active if not cursor.failing), lambda cursor: cursor.partition.leader)
        return min((self._refill(leader, cursors) for leader, cursors in led.items()), default=POLL_SECONDS)

    def take(self) -> tuple[Cursor, Records] | None:
        """The oldest records, unless a partition that is still being fetched may have older ones."""
        ready, now = [], time.monotonic()
        for cursor in self.cursors.values():
            if cursor.pieces and not len(cursor.pieces[0].times):
                return cursor, cursor.take(0)
            if cursor.pieces:
                ready.append(cursor)
            elif (
                cursor.behind
                and not (cursor.failing or self._failure)
                and now - cursor.waiting_since < PATIENCE_SECONDS
            ):
                return None
        if not ready:
            return None
        oldest = min(ready, key=lambda cursor: (cursor.pieces[0].times[0], cursor.waiting_since))
        others = [cursor for cursor in ready if cursor is not oldest]
        limits = [int(cursor.pieces[0].times[0]) + LEAD_MICROSECONDS for cursor in others]
        # In a topic that was filled in seconds, a fetch's worth of the others is the closer limit.
        limits += [int(cursor.pieces[0].times[-1]) for cursor in others if cursor.behind]
        times = oldest.pieces[0].times
        rows = int(np.searchsorted(times, min(limits), side="right")) if limits else len(times)
        return oldest, oldest.take(min(max(rows, MIN_ROWS), CHUNK_ROWS))

    def exhausted(self) -> bool:
        """Whether all has been taken. A failure is raised only then: what was fetched may be gone from the broker."""
        if any(cursor.pieces for cursor in self.cursors.values()):
            return False
        if self._failure:
            raise self._failure
        return self._stops and not any(cursor.behind for cursor in self.cursors.values())

    def lag(self) -> int:
        return sum(max(0, cursor.end - cursor.taken) for cursor in self.cursors.values())

    def progress(self) -> float | None:
        if not self._stops:
            return None
        return 1 - self.lag() / max(1, sum(cursor.end - cursor.start for cursor in self.cursors.values()))

    def _refill(self, leader: Broker | None, cursors: list[Cursor]) -> float:
        hungry = sorted((cursor for cursor in cursors if len(cursor.pieces) < 2), key=lambda c: c.waiting_since)
        if leader is None:
            self._failed(Unavailable(f"{cursors[0].partition} has no leader"), cursors)
        elif hungry and leader not in self._jobs:
            # A broker holds a fetch until there is data, which would starve the partitions left out of it.
            everyone = len(hungry) == len(cursors)
            linger = min(LINGER_SECONDS * sum(cursor.flowing for cursor in cursors), MAX_LINGER_SECONDS)
            pause = 0 if any(cursor.behind for cursor in hungry) else linger if everyone else max(linger, POLL_SECONDS)
            if (early := pause - self._idle_for(leader)) > 0:
                return early
            wanted = {cursor.partition: Wanted(cursor.fetched, cursor.expansion) for cursor in hungry}
            share = min(max(ALL_SHARES // len(self.cursors), MIN_SHARE), MAX_SHARE)
            self._start(
                leader, self._fetched, hungry, partial(fetch, self._cluster, wanted, share), everyone * POLL_SECONDS
            )
        return POLL_SECONDS

    def _idle_for(self, broker: Broker | None) -> float:
        return 0 if broker in self._jobs else time.monotonic() - self._asked.get(broker, -np.inf)

    def _start(self, broker: Broker | None, apply: Callable[[Any], None], cursors: list[Cursor], *call: Any) -> None:
        self._jobs[broker], self._asked[broker] = (self._submit(*call), apply, cursors), time.monotonic()

    def _fetched(self, results: dict[Partition, Fetched | Exception]) -> None:
        for partition, result in results.items():
            cursor = self.cursors.get(str(partition))
            if cursor is None or cursor.partition != partition:
                continue
            if isinstance(result, Exception):
                self._failed(result, [cursor])
                continue
            records, cursor.expansion = result.records, result.expansion or cursor.expansion
            if not self._stops:
                cursor.end = result.end
            elif records.next_offset > cursor.end:
                records = replace(records[: int(np.searchsorted(records.offsets, cursor.end))], next_offset=cursor.end)
            cursor.add(records)
            self._unserved.discard(str(partition))
        if not self._unserved:
            self._outage.end()

    def _survey(self, known: Positions) -> tuple[list[Partition], list[Cursor]]:
        """The partitions as they are now, and cursors for those that are new."""
        partitions = chosen(self._cluster.partitions(self._cluster.options.broker_timeout), self._cluster.options)
        new = [p for p in partitions if str(p) not in known or not same_topic(known[str(p)], p)]
        try:
            return partitions, open_cursors(self._cluster, new, known)
        except Unavailable:  # A new partition is not served at once. The next survey finds it again.
            return partitions, []

    def _surveyed(self, survey: tuple[list[Partition], list[Cursor]]) -> None:
        partitions, opened = survey
        for cursor in opened:
            old = self.cursors.get(str(cursor.partition))
            if not (old.pieces if old else self._stops):
                self.cursors[str(cursor.partition)] = cursor
        current, by_topic = {str(p): p for p in partitions}, {p.topic: p for p in partitions}
        for key, cursor in list(self.cursors.items()):
            if not same_topic(cursor.position(0), by_topic.get(cursor.partition.topic, cursor.partition)):
                if key not in current and not cursor.pieces:  # The topic was made again with fewer partitions.
                    del self.cursors[key]
                    self._unserved.discard(key)
            elif found := current.get(key):
                cursor.partition = replace(cursor.partition, leader=found.leader, epoch=found.epoch)
                cursor.failing = False

    def _failed(self, error: Exception, cursors: list[Cursor]) -> None:
        if isinstance(error, SourceError):
            self._failure = self._failure or error
            return
        for cursor in cursors:
            cursor.failing = True
            self._unserved.add(str(cursor.partition))
        self._outage.note(error)
