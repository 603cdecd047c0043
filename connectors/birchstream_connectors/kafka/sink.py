"""A Kafka topic as a sink: JSON messages, delivered at least once."""

import json
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from kafka import errors
from kafka.protocol.producer import ProduceRequest

from birchstream_connectors.cells import as_json, plain_value
from birchstream_connectors.kafka import kernels
from birchstream_connectors.kafka.batches import write_batch
from birchstream_connectors.kafka.cluster import Cluster, MissingTopic, Partition, grouped
from birchstream_connectors.kafka.connection import Unavailable, check
from birchstream_connectors.kafka.options import KafkaOptions
from birchstream_connectors.kafka.outages import Outage
from birchstream_connectors.records import unpack
from birchstream_connectors.source import SourceError

BATCH_BYTES = 900_000
"""Just under what a broker takes by default."""
REQUEST_BYTES = 16 << 20
MAX_LEADERS = 32
WAITING_WRITES = 4
DELIVERY_SECONDS = 120.0
"""How long a batch is retried, as in Kafka's Java producer."""
LAYOUT_SECONDS = 60.0
ALL_REPLICAS = -1
TOO_LARGE = (errors.MessageSizeTooLargeError.errno, errors.RecordListTooLargeError.errno)


Messages = tuple[pa.LargeBinaryArray, pa.LargeBinaryArray]
"""Keys and values."""


class Batch(NamedTuple):
    partition: Partition
    rows: int
    data: bytes


class KafkaSink:
    """Writes to the one topic of a URL, and makes it if it is missing. Messages leave in order, on another thread."""

    def __init__(self, url: str, options: KafkaOptions | None = None) -> None:
        self._cluster = Cluster(url, options or KafkaOptions())
        self._outage = Outage(self._cluster.name)
        self._sender = ThreadPoolExecutor(1, "kafka-sink")
        self._requests = ThreadPoolExecutor(MAX_LEADERS, "kafka-produce")
        self._writes: deque[Future] = deque()
        self._turns = count()
        self._batch_bytes = BATCH_BYTES
        self._layout: tuple[float, list[Partition]] | None = None
        try:
            if len(self._cluster.topics) > 1:
                raise SourceError("A Kafka sink takes one topic.")
            self._cluster.patiently(self._open)
        except BaseException:
            self._cluster.close()
            raise

    def write(self, table: pa.Table) -> None:
        """Send each row, keyed by its `position` if there is such a column."""
        if table.num_rows:
            keys = table["position"] if "position" in table.column_names else pa.nulls(table.num_rows)
            self._enqueue(_distinct(_binary(keys)), _binary(as_json(table.to_struct_array())))

    def send(self, records: list[dict[str, Any]]) -> None:
        """Send each record, keyed by its `key`."""
        if records:
            keys = pa.array([str(record.get("key", "")) for record in records])
            self._enqueue(
                _binary(keys), _binary(pa.array([json.dumps(record, default=plain_value) for record in records]))
            )

    def flush(self) -> None:
        """Wait until the brokers have acknowledged everything."""
        self._settle(0)

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._abandon()

    def _abandon(self) -> None:
        self._cluster.close()
        self._sender.shutdown(wait=False)
        self._requests.shutdown(wait=False)

    def _open(self) -> None:
        try:
            self._cluster.partitions(grace=0)
        except MissingTopic:
            self._cluster.create_topic(self._cluster.topics[0])

    def _enqueue(self, keys: pa.LargeBinaryArray, values: pa.LargeBinaryArray) -> None:
        if self._cluster.closed.is_set():
            raise SourceError("The Kafka sink is closed.")
        self._settle(WAITING_WRITES - 1)
        self._writes.append(self._sender.submit(self._deliver, keys, values))

    def _settle(self, leave: int) -> None:
        while self._writes and (len(self._writes) > leave or self._writes[0].done()):
            self._writes[0].result()  # A failed write stays first in line, so that no later flush can succeed.
            self._writes.popleft()

    def _deliver(self, keys: pa.LargeBinaryArray, values: pa.LargeBinaryArray) -> None:
        partitions = len(self._cluster.patiently(self._partitions, DELIVERY_SECONDS))
        unsent = dict(self._spread(keys, values, partitions))
        while unsent:
            self._cluster.patiently(lambda: self._send_round(unsent), DELIVERY_SECONDS)

    def _send_round(self, unsent: dict[int, Messages]) -> None:
        """Send the next batch of every partition, in one request to each leader, and take it out of `unsent`."""
        try:
            partitions, requests = self._partitions(), []
            if max(unsent) >= len(partitions):
                raise Unavailable(f"{partitions[0].topic!r} has no partition {max(unsent)}")
            for numbers in grouped(unsent, lambda number: partitions[number].leader).values():
                batches: dict[int, Batch] = {}
                for number in numbers:
                    if sum(len(batch.data) for batch in batches.values()) < REQUEST_BYTES:
                        batches[number] = self._next_batch(partitions[number], *unsent[number])
                requests.append((batches, self._requests.submit(self._produce, list(batches.values()))))
            failure = None
            for batches, request in requests:
                for number, batch in batches.items():
                    try:
                        self._acknowledge(batch, request.result()[number], unsent)
                    except Unavailable as error:
                        failure = error
            if failure:
                raise failure
        except Unavailable as error:
            self._layout = None
            self._outage.note(error)
            raise
        self._outage.end()

    def _next_batch(self, partition: Partition, keys: pa.Array, values: pa.Array) -> Batch:
        sizes = unpack(keys)[1] + unpack(values)[1] + np.arange(len(keys) + 1) * 16
        rows = max(1, int(np.searchsorted(sizes, self._batch_bytes)) - 1)
        return Batch(partition, rows, write_batch(keys[:rows], values[:rows], time.time_ns() // 1_000_000))

    def _acknowledge(self, batch: Batch, code: int, unsent: dict[int, Messages]) -> None:
        if code not in TOO_LARGE:
            check(code, f"a write to {batch.partition}")
            keys, values = unsent.pop(batch.partition.number)
            if batch.rows < len(keys):
                unsent[batch.partition.number] = keys[batch.rows :], values[batch.rows :]
        elif batch.rows > 1:
            self._batch_bytes = min(self._batch_bytes, len(batch.data) // 2)
        else:
            raise SourceError(f"A message of {len(batch.data):,} bytes is too large for {batch.partition.topic!r}.")

    def _spread(self, keys: pa.Array, values: pa.Array, partitions: int) -> Iterator[tuple[int, Messages]]:
        """Messages with a key go where the Java producer would put them; the others take turns by the write."""
        if partitions == 1:
            yield 0, (keys, values)
            return
        data, bounds = unpack(keys)
        hashes = np.empty(len(keys), np.int64)
        kernels.murmur2(data, bounds, hashes)
        numbers = np.where(np.diff(bounds), hashes, next(self._turns)) % partitions
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            yield number, (keys.filter(numbers == number), values.filter(numbers == number))

    def _partitions(self) -> list[Partition]:
        if self._layout is None or time.monotonic() > self._layout[0]:
            self._layout = (
                time.monotonic() + LAYOUT_SECONDS,
                self._cluster.partitions(self._cluster.options.broker_timeout),
            )
        return self._layout[1]

    def _produce(self, batches: list[Batch]) -> dict[int, int]:
        """The error code for each partition of one leader."""
        topic_of, partition = ProduceRequest.TopicProduceData, batches[0].partition
        data = [topic_of.PartitionProduceData(index=batch.partition.number, records=batch.data) for batch in batches]
        request = ProduceRequest(
            acks=ALL_REPLICAS,
            timeout_ms=20_000,
            topic_data=[topic_of(name=partition.topic, partition_data=data)],
            min_version=3,
            max_version=9,
        )
        [answer] = self._cluster.ask(partition.leader, request).responses
        return {part.index: part.error_code for part in answer.partition_responses}


def _binary(texts: pa.Array | pa.ChunkedArray) -> pa.LargeBinaryArray:
    texts = texts.cast(pa.large_string()).fill_null("").cast(pa.large_binary())
    return texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts


def _distinct(keys: pa.LargeBinaryArray) -> pa.LargeBinaryArray:
    """The rows of one Arrow message share a position. Numbering the later ones keeps compaction from dropping them."""
    repeats = np.append(False, pc.equal(keys[1:], keys[:-1])) & (np.diff(unpack(keys)[1]) > 0)
    if not repeats.any():
        return keys
    rows = np.arange(len(keys))
    numbers = pa.array(rows - np.maximum.accumulate(np.where(repeats, 0, rows)))
    return pc.if_else(repeats, pc.binary_join_element_wise(keys, _binary(numbers), pa.scalar(b"#", keys.type)), keys)
