"""Kafka topics as a `Source`. Fetching, decoding and the caller's own work overlap on threads."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from birchstream_connectors.kafka.arrow_values import TooMuch
from birchstream_connectors.kafka.batches import Records
from birchstream_connectors.kafka.cluster import Cluster, chosen
from birchstream_connectors.kafka.cursors import Cursor, open_cursors
from birchstream_connectors.kafka.group import GroupMirror
from birchstream_connectors.kafka.options import KafkaOptions
from birchstream_connectors.kafka.prefetch import Prefetcher
from birchstream_connectors.kafka.values import ValueDecoder
from birchstream_connectors.records import rejections
from birchstream_connectors.source import Chunk, Positions, SourceError

DECODERS = min(4, os.cpu_count() or 1)
MAX_REQUESTS = 32
HEARTBEAT_SECONDS = 0.1
PROOF_VALUES = 100
"""A topic that opens with this many values, none of them readable, is taken to be in another encoding."""


class _Job(NamedTuple):
    chunk: Future
    cursor: Cursor
    records: Records
    lag: int
    progress: float | None


class KafkaSource:
    """Reads the committed records of `kafka://host:port[,host:port]/topic[,topic]`."""

    replayable = True

    def __init__(self, url: str, options: KafkaOptions | None = None) -> None:
        self._options = options or KafkaOptions()
        self._cluster = Cluster(url, self._options)
        self._values = ValueDecoder(self._options, self._cluster.closed)
        self._group = GroupMirror(self._cluster)
        self._requests = ThreadPoolExecutor(MAX_REQUESTS, "kafka-fetch")
        self._decoders = ThreadPoolExecutor(DECODERS, "kafka-decode")
        self._news = threading.Event()

    def read(self, positions: Positions) -> Iterator[Chunk]:
        try:
            opening = self._submit(self._requests, self._cluster.patiently, lambda: self._open(positions))
            while not opening.done():
                self._wait(HEARTBEAT_SECONDS)
                yield Chunk(pa.table({}))
            cursors = opening.result()
            prefetcher = Prefetcher(self._cluster, lambda *call: self._submit(self._requests, *call), cursors)
            self._group.cursors = prefetcher.cursors
            # Pinned at once: after a crash, "the end" would be somewhere else.
            starts = {str(cursor.partition): cursor.position(cursor.start) for cursor in cursors}
            yield Chunk(pa.table({}), positions=starts, lag=prefetcher.lag(), progress=prefetcher.progress())
            proven = self._options.value_format == "json" or any(cursor.start > cursor.first for cursor in cursors)
            yield from self._chunks(prefetcher) if proven else _once_readable(self._chunks(prefetcher))
        except Exception:
            if not self._cluster.closed.is_set():
                raise

    def committed(self, positions: Positions) -> None:
        self._group.offer(positions)

    def close(self) -> None:
        self._group.close()
        self._cluster.close()
        self._news.set()
        for pool in (self._requests, self._decoders):
            pool.shutdown(wait=False, cancel_futures=True)

    def _open(self, positions: Positions) -> list[Cursor]:
        return open_cursors(self._cluster, chosen(self._cluster.partitions(), self._options), positions)

    def _chunks(self, prefetcher: Prefetcher) -> Iterator[Chunk]:
        decoding: deque[_Job] = deque()
        last = time.monotonic()
        while not self._cluster.closed.is_set():
            prefetcher.collect()
            while len(decoding) <= DECODERS and (taken := prefetcher.take()):
                decoding.append(self._start_decoding(*taken, prefetcher.lag(), prefetcher.progress()))
            pause = prefetcher.request()
            if decoding and decoding[0].chunk.done():
                chunk, cursor, records, lag, progress = decoding.popleft()
                if isinstance(chunk.exception(), TooMuch):
                    halves = records[len(records) // 2 :], records[: len(records) // 2]
                    decoding.extendleft(self._start_decoding(cursor, half, lag, progress) for half in halves)
                    continue
                yield replace(chunk.result(), lag=lag, progress=progress)
            elif not decoding and prefetcher.exhausted():
                return
            elif (due := last + HEARTBEAT_SECONDS - time.monotonic()) > 0:
                self._wait(min(pause, due))
                continue
            else:
                yield Chunk(pa.table({}), lag=None if decoding else prefetcher.lag())
            last = time.monotonic()

    def _start_decoding(self, cursor: Cursor, records: Records, lag: int, progress: float | None) -> _Job:
        return _Job(self._submit(self._decoders, self._decode, cursor, records), cursor, records, lag, progress)

    def _decode(self, cursor: Cursor, records: Records) -> Chunk:
        stream, values, offsets, timestamps = str(cursor.partition), records.values, records.offsets, records.timestamps
        if tombstones := values.null_count:
            present = np.asarray(values.is_valid())
            values, offsets, timestamps = values.drop_null(), offsets[present], timestamps[present]
        table, kept, bad, reasons = self._values.decode(values, cursor.partition.topic)
        chunk = Chunk(
            table,
            stream,
            offsets[kept],
            {stream: cursor.position(records.next_offset)},
            tombstones=tombstones,
            timestamps=timestamps[kept],
        )
        return (
            replace(chunk, rejected=rejections(stream, offsets[bad], reasons, values.take(bad))) if reasons else chunk
        )

    def _submit(self, pool: ThreadPoolExecutor, function: Callable[..., Any], *arguments: Any) -> Future:
        job = pool.submit(function, *arguments)
        job.add_done_callback(lambda _: self._news.set())
        return job

    def _wait(self, seconds: float) -> None:
        self._news.wait(seconds)
        self._news.clear()


def _once_readable(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Hold rejections back until a value has parsed, so that a missing option cannot use up a whole topic."""
    held: list[Chunk] = []
    for chunk in chunks:
        if chunk.table.num_rows or any(raw.startswith("{") for raw in chunk.rejected["raw"].to_pylist()):
            yield from (*held, chunk)
            yield from chunks
            return
        if not (chunk.rejected.num_rows or (held and chunk.positions)):
            yield chunk
            continue
        held.append(chunk)
        if max(len(held), sum(one.rejected.num_rows for one in held)) >= PROOF_VALUES:
            break
    if held:
        first = held[0].rejected.slice(0, 1).to_pylist()[0]
        raise SourceError(
            f"No value of the topic could be read so far. The one at {first['position']} is {first['reason']}."
            " If these are only strays in a JSON topic, pass --value-format json to reject them and go on."
        )
