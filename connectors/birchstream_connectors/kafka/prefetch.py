"""Keeps a little of every partition fetched, through changes of leaders and partitions.

Only the reading thread touches the state. Whatever may wait for a broker runs as a job on another thread: one job for
each leader at a time, which locates its partitions or fetches from them, and a survey of the cluster now and then.
"""

import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from birchstream_connectors.kafka.address import Broker
from birchstream_connectors.kafka.batches import Records
from birchstream_connectors.kafka.cluster import EARLIEST, Cluster, Partition, chosen, grouped
from birchstream_connectors.kafka.connection import Unavailable
from birchstream_connectors.kafka.cursors import SILENT_SECONDS, Cursor, Piece
from birchstream_connectors.kafka.fetch import Fetched, Wanted, fetch
from birchstream_connectors.kafka.locate import Located, locate
from birchstream_connectors.kafka.outages import Outage
from birchstream_connectors.kafka.positions import Position
from birchstream_connectors.source import SourceError

ALL_FETCHES, MIN_FETCH, MAX_FETCH = 64 << 20, 64 << 10, 2 << 20
"""The decompressed bytes of one fetch of every partition, and the bounds of one partition's part."""
POLL_SECONDS = 0.1
BACKLOG_SECONDS = 5.0
"""The wait for records that are known to exist. Kafka before 3.8 gives a read from tiered storage only this long."""
LINGER_SECONDS, MAX_LINGER_SECONDS = 0.01, 0.25
"""The pause for each partition that the last fetch had records of. It lets a trickle gather into chunks."""
SURVEY_SECONDS, RETRY_SECONDS, SHUFFLE_SECONDS = 2.0, 0.25, 10.0
NAMED_PARTITIONS, NAMED_REASONS = 8, 3


class _Job(NamedTuple):
    answer: Future
    asked: list[Partition]


class Prefetcher:
    def __init__(
        self, cluster: Cluster, submit: Callable[..., Future], cursors: list[Cursor], owns: Callable[[Partition], bool]
    ) -> None:
        self._cluster, self._submit, self._owns = cluster, submit, owns
        self._stops = cluster.options.stop_at_end
        self.cursors = {str(cursor.partition): cursor for cursor in cursors}
        self.failure: SourceError | None = None
        """What ends the reading. Pass on what was fetched first: it may be gone from the broker."""
        self._jobs: dict[Broker, _Job] = {}
        self._asked_at: dict[Broker, float] = {}
        self._survey: Future | None = None
        self._surveyed_at = self._shuffled_at = time.monotonic()
        self._outage = Outage(cluster.name, grace=0)

    def collect(self) -> None:
        """Take in the answers that have come."""
        for leader, job in list(self._jobs.items()):
            if job.answer.done():
                del self._jobs[leader]
                try:
                    results, when = job.answer.result()
                except (Unavailable, SourceError) as error:
                    results, when = dict.fromkeys(job.asked, error), 0.0
                for partition in job.asked:
                    # A survey may have named another leader meanwhile, who is asked for the same records.
                    if (cursor := self.cursors[str(partition)]).partition is partition and partition in results:
                        self._apply(cursor, results[partition], when)
        if self._survey and self._survey.done():
            survey, self._survey = self._survey, None
            try:
                self._surveyed(survey.result())
            except Unavailable:
                for cursor in self._active():
                    if cursor.resting and cursor.failure:
                        cursor.fail(cursor.failure)
            except SourceError as error:
                self.failure = self.failure or error
        for leader in self._cluster.silent(SILENT_SECONDS) & self._jobs.keys():
            for cursor in self._active():
                if cursor.partition.leader == leader:
                    cursor.trouble = f"{leader} does not answer"

    def request(self, fetching: bool = True) -> float:
        """Start the jobs that are due. Returns the seconds until one more may be."""
        if self.failure:
            return POLL_SECONDS
        active = self._active()
        every = RETRY_SECONDS if any(cursor.resting for cursor in active) else SURVEY_SECONDS
        if self._survey is None and time.monotonic() - self._surveyed_at >= every:
            if time.monotonic() - self._shuffled_at >= SHUFFLE_SECONDS:
                self._cluster.shuffle()
                self._shuffled_at = time.monotonic()
            self._survey, self._surveyed_at = self._submit(self._partitions), time.monotonic()
        pause = POLL_SECONDS
        for leader, cursors in grouped((c for c in active if not c.resting), lambda c: c.partition.leader).items():
            if leader is None:
                for cursor in cursors:
                    cursor.fail("offline, with no leader")
            elif leader in self._jobs:
                continue
            elif lost := [cursor for cursor in cursors if not cursor.located]:
                doubted = {cursor.partition for cursor in lost if cursor.end is None}
                self._start(leader, lost, locate, {cursor.partition: cursor.position for cursor in lost}, doubted)
            elif fetching:
                pause = min(pause, self._refill(leader, cursors))
        return pause

    def trouble(self) -> str | None:
        """Which partitions cannot be read, and why. It also goes to the log."""
        troubled = grouped(self._active(), lambda cursor: cursor.trouble)
        troubled.pop(None, None)
        if not troubled:
            self._outage.end()
            return None
        parts = []
        for reason, cursors in list(troubled.items())[:NAMED_REASONS]:
            more = f" and {len(cursors) - NAMED_PARTITIONS} more" if len(cursors) > NAMED_PARTITIONS else ""
            parts.append(f"{', '.join(str(c.partition) for c in cursors[:NAMED_PARTITIONS])}{more}: {reason}")
        self._outage.note("; ".join(parts) + ("; and others" if len(troubled) > NAMED_REASONS else ""))
        return self._outage.trouble

    def _active(self) -> list[Cursor]:
        return [cursor for cursor in self.cursors.values() if cursor.behind or not (self._stops or cursor.gone)]

    def _refill(self, leader: Broker, cursors: list[Cursor]) -> float:
        hungry = sorted((cursor for cursor in cursors if len(cursor.pieces) < 2), key=lambda c: c.served_at)
        if not hungry:
            return POLL_SECONDS
        if any(cursor.behind for cursor in hungry):
            pause, wait = 0.0, BACKLOG_SECONDS
        else:
            pause, wait = min(LINGER_SECONDS * sum(c.flowing for c in cursors), MAX_LINGER_SECONDS), POLL_SECONDS
            if len(hungry) < len(cursors):  # A fetch that waited for data would starve the partitions left out of it.
                pause, wait = max(pause, POLL_SECONDS), 0
        if (early := self._asked_at.get(leader, -math.inf) + pause - time.monotonic()) > 0:
            return early
        wanted = {cursor.partition: Wanted(cursor.position, cursor.expansion) for cursor in hungry}
        size = min(max(ALL_FETCHES // len(self.cursors), MIN_FETCH), MAX_FETCH)
        self._start(leader, hungry, fetch, wanted, size, wait)
        return POLL_SECONDS

    def _start(self, leader: Broker, cursors: list[Cursor], ask: Callable[..., Mapping], *arguments: Any) -> None:
        answer = self._submit(lambda: (ask(self._cluster, *arguments), time.monotonic()))
        self._jobs[leader] = _Job(answer, [cursor.partition for cursor in cursors])
        self._asked_at[leader] = time.monotonic()

    def _apply(self, cursor: Cursor, result: Fetched | Located | Exception, when: float) -> None:
        if isinstance(result, Fetched):
            self._fetched(cursor, result, when)
        elif isinstance(result, Located):
            self._located(cursor, result, when)
        elif isinstance(result, SourceError):
            self.failure = self.failure or result
        else:
            cursor.fail(str(result).removeprefix(f"{cursor.partition}: "))

    def _fetched(self, cursor: Cursor, fetched: Fetched, when: float) -> None:
        records, cursor.expansion = fetched.records, fetched.expansion or cursor.expansion
        if not self._stops or cursor.end is None:
            cursor.end = fetched.end
        elif records.next_offset > cursor.end:
            records = replace(records[: int(np.searchsorted(records.offsets, cursor.end))], next_offset=cursor.end)
        cursor.flowing = records.next_offset > cursor.position.offset
        if cursor.flowing:
            cursor.position = cursor.position.advanced(records.next_offset, records.epochs)
            cursor.pieces.append(Piece(records, cursor.position))
        if cursor.flowing or not cursor.behind:
            cursor.serve(when)
        else:
            cursor.miss(f"{cursor.partition.leader} sends none of its records", SILENT_SECONDS)

    def _located(self, cursor: Cursor, located: Located, when: float) -> None:
        position, end = located
        rewritten = position.offset < cursor.position.offset or position.topic_id != cursor.position.topic_id
        if cursor.end is None:  # Otherwise only a fetch shows that a failure has passed.
            cursor.serve(when)
        elif self._stops and not rewritten:
            end = min(end, cursor.end)
        if position != cursor.position:
            cursor.pieces.append(Piece(Records.none(position.offset), position))
        cursor.position, cursor.end, cursor.located = position, end, True

    def _partitions(self) -> list[Partition]:
        return chosen(self._cluster.partitions(self._cluster.options.broker_timeout), self._cluster.options)

    def _surveyed(self, partitions: list[Partition]) -> None:
        topic_ids = {partition.topic: partition.topic_id for partition in partitions}
        for cursor in self.cursors.values():
            cursor.gone = topic_ids.get(cursor.partition.topic, cursor.partition.topic_id) != cursor.partition.topic_id
        for found in filter(self._owns, partitions):
            if str(found) not in self.cursors:
                if not self._stops:
                    self.cursors[str(found)] = Cursor(found, Position(since=EARLIEST))
                continue
            cursor = self.cursors[str(found)]
            known = cursor.partition
            outdated = found == known and 0 <= found.epoch < known.epoch
            if (found, found.leader, found.epoch) != (known, known.leader, known.epoch) and not outdated:
                cursor.partition, cursor.located = found, False
            cursor.gone = cursor.resting = False
