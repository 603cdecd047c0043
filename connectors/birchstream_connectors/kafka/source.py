"""Kafka topics as a `Source`. Fetching, decoding and the caller's own work overlap on threads."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from birchstream_connectors.kafka.cluster import EARLIEST, LATEST, Cluster, Partition, chosen
from birchstream_connectors.kafka.cursors import Cursor, first_position
from birchstream_connectors.kafka.group import GroupMirror
from birchstream_connectors.kafka.interleave import DECODERS, Interleaver
from birchstream_connectors.kafka.options import KafkaOptions
from birchstream_connectors.kafka.positions import Position
from birchstream_connectors.kafka.prefetch import Prefetcher
from birchstream_connectors.kafka.values import ValueDecoder
from birchstream_connectors.source import Chunk, EventTimes, Positions, SourceError

MAX_REQUESTS = 32
HEARTBEAT_SECONDS = 0.1
PROOF_VALUES = 100
"""A topic that opens with this many values, none of them readable, is taken to be in another encoding."""


class KafkaSource:
    """Reads the committed records of `kafka://host:port[,host:port]/topic[,topic]`.

    With `share=(part, parts)` it reads the partitions whose number leaves `part` when divided by `parts`.
    """

    replayable = True

    def __init__(self, url: str, options: KafkaOptions | None = None, share: tuple[int, int] = (0, 1)) -> None:
        self._part, self._parts = share
        self._options = options or KafkaOptions()
        self._cluster = Cluster(url, self._options)
        self._values = ValueDecoder(self._options, self._cluster.closed)
        self._group = GroupMirror(self._cluster)
        self._requests = ThreadPoolExecutor(MAX_REQUESTS, "kafka-fetch")
        self._decoders = ThreadPoolExecutor(DECODERS, "kafka-decode")
        self._news = threading.Event()

    def read(self, positions: Positions, event_times: EventTimes | None = None) -> Iterator[Chunk]:
        try:
            prefetcher, starts = yield from self._open(positions)
            self._group.cursors = prefetcher.cursors
            decode, live = partial(self._submit, self._decoders), not self._options.stop_at_end
            interleaver = Interleaver(prefetcher, self._values, decode, event_times, live)
            # Stored at once: after a crash, "the end" would be somewhere else.
            yield replace(interleaver.heartbeat(), positions={name: at.stored() for name, at in starts.items()})
            proven = self._options.value_format == "json" or any(at.offset > at.first for at in starts.values())
            chunks = self._chunks(prefetcher, interleaver)
            yield from chunks if proven else _once_readable(chunks)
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

    def _open(self, positions: Positions) -> Generator[Chunk, None, tuple[Prefetcher, dict[str, Position]]]:
        """Yield heartbeats until it is known where each partition starts, or that it cannot be read for now."""
        began, options = time.time_ns() // 1_000_000, self._options
        survey = self._submit(self._requests, self._cluster.patiently, self._cluster.partitions)
        while not survey.done():
            self._wait(HEARTBEAT_SECONDS)
            yield Chunk(pa.table({}))
        partitions = chosen(survey.result(), options)
        cursors = [Cursor(p, first_position(p, positions, options.start_from)) for p in partitions if self._owns(p)]
        prefetcher = Prefetcher(self._cluster, partial(self._submit, self._requests), cursors, self._owns)
        deadline = time.monotonic() + options.broker_timeout
        while not self._all_located(prefetcher, deadline):
            self._wait(prefetcher.request(fetching=False))
            yield Chunk(pa.table({}))
        for cursor in prefetcher.cursors.values():
            cursor.pieces.clear()
            if cursor.position.since == LATEST:  # Its end as of now can later be found only by the time.
                cursor.position = cursor.position._replace(since=began)
        starts = {name: cursor.position for name, cursor in prefetcher.cursors.items()}
        if options.start_from != "beginning" and options.partitions is None:
            # A share with no partition yet notes the first that it would get, so as to read that one whole.
            for partition in partitions:
                if (name := f"{partition.topic}/{self._part}") not in starts and name not in positions:
                    starts[name] = Position(since=EARLIEST)
        return prefetcher, starts

    def _all_located(self, prefetcher: Prefetcher, deadline: float) -> bool:
        """If no leader at all answers, the cluster most likely advertises addresses that do not work from here."""
        prefetcher.collect()
        if prefetcher.failure or self._cluster.closed.is_set():
            raise prefetcher.failure or SourceError("The source is closed.")
        cursors = list(prefetcher.cursors.values())
        if any(cursor.located or cursor.partition.leader is None for cursor in cursors):
            return all(cursor.located or cursor.trouble for cursor in cursors)
        if cursors and time.monotonic() > deadline and (reason := cursors[0].failure):
            raise self._cluster.unreachable(reason, self._options.broker_timeout)
        return not cursors

    def _owns(self, partition: Partition) -> bool:
        return partition.number % self._parts == self._part

    def _chunks(self, prefetcher: Prefetcher, interleaver: Interleaver) -> Iterator[Chunk]:
        last = time.monotonic()
        while not self._cluster.closed.is_set():
            prefetcher.collect()
            chunk = interleaver.take()
            pause = prefetcher.request()
            if chunk:
                yield chunk
            elif interleaver.ended:
                if prefetcher.failure:
                    raise prefetcher.failure
                return
            elif (due := last + HEARTBEAT_SECONDS - time.monotonic()) > 0:
                self._wait(min(pause, due))
                continue
            else:
                yield interleaver.heartbeat()
            last = time.monotonic()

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
