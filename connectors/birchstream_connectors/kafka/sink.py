"""A Kafka topic as a sink: JSON messages, delivered at least once."""

import json
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import count
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from kafka import errors
from kafka.protocol.producer import ProduceRequest

from birchstream_connectors.cells import as_json, plain_value
from birchstream_connectors.kafka import kernels
from birchstream_connectors.kafka.batches import write_batch
from birchstream_connectors.kafka.cluster import Cluster, MissingTopic, Partition
from birchstream_connectors.kafka.connection import Unavailable, check
from birchstream_connectors.kafka.options import KafkaOptions
from birchstream_connectors.kafka.outages import Outage
from birchstream_connectors.records import unpack
from birchstream_connectors.source import SourceError

BATCH_BYTES = 900_000
"""Just under what a broker takes by default."""
WAITING_WRITES = 4
DELIVERY_SECONDS = 120.0
"""How long a batch is retried, as in Kafka's Java producer."""
LAYOUT_SECONDS = 60.0
ALL_REPLICAS = -1
TOO_LARGE = (errors.MessageSizeTooLargeError.errno, errors.RecordListTooLargeError.errno)


class KafkaSink:
    """Writes to the one topic of a URL, and makes it if it is missing. Messages leave in order, on another thread."""

    def __init__(self, url: str, options: KafkaOptions | None = None) -> None:
        self._cluster = Cluster(url, options or KafkaOptions())
        self._outage = Outage(self._cluster.name)
        self._sender = ThreadPoolExecutor(1, "kafka-sink")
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
        for number, some_keys, some_values in self._spread(keys, values, partitions):
            while len(some_keys):
                sizes = unpack(some_keys)[1] + unpack(some_values)[1] + np.arange(len(some_keys) + 1) * 16
                rows = max(1, int(np.searchsorted(sizes, self._batch_bytes)) - 1)
                batch = write_batch(some_keys[:rows], some_values[:rows], time.time_ns() // 1_000_000)
                if self._cluster.patiently(partial(self._produce, number, batch), DELIVERY_SECONDS):
                    some_keys, some_values = some_keys[rows:], some_values[rows:]
                elif rows > 1:
                    self._batch_bytes = int(sizes[rows]) // 2
                else:
                    raise SourceError(f"A message of {sizes[1]:,} bytes is too large for {self._cluster.topics[0]!r}.")

    def _spread(self, keys: pa.Array, values: pa.Array, partitions: int) -> Iterator[tuple[int, pa.Array, pa.Array]]:
        """Messages with a key go where the Java producer would put them; the others take turns by the write."""
        if partitions == 1:
            yield 0, keys, values
            return
        data, bounds = unpack(keys)
        hashes = np.empty(len(keys), np.int64)
        kernels.murmur2(data, bounds, hashes)
        numbers = np.where(np.diff(bounds), hashes, next(self._turns)) % partitions
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            yield number, keys.filter(numbers == number), values.filter(numbers == number)

    def _partitions(self) -> list[Partition]:
        if self._layout is None or time.monotonic() > self._layout[0]:
            self._layout = (
                time.monotonic() + LAYOUT_SECONDS,
                self._cluster.partitions(self._cluster.options.broker_timeout),
            )
        return self._layout[1]

    def _produce(self, number: int, batch: bytes) -> bool:
        """Whether the batch was taken; False if it is too large."""
        try:
            partitions = self._partitions()
            partition = partitions[number % len(partitions)]
            topic_of = ProduceRequest.TopicProduceData
            data = topic_of.PartitionProduceData(index=partition.number, records=batch)
            request = ProduceRequest(
                acks=ALL_REPLICAS,
                timeout_ms=20_000,
                topic_data=[topic_of(name=partition.topic, partition_data=[data])],
                min_version=3,
                max_version=9,
            )
            code = self._cluster.ask(partition.leader, request).responses[0].partition_responses[0].error_code
            if code in TOO_LARGE:
                return False
            check(code, f"a write to {partition}")
        except Unavailable as error:
            self._layout = None
            self._outage.note(error)
            raise
        self._outage.end()
        return True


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
