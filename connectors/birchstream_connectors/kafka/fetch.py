"""One fetch request to one broker."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kafka import errors
from kafka.protocol.consumer import FetchRequest

from birchstream_connectors.kafka.batches import Records, UnreadableBatch, read_batches
from birchstream_connectors.kafka.cluster import EARLIEST, LATEST, READ_COMMITTED, Cluster, Partition, grouped
from birchstream_connectors.kafka.connection import Unavailable, check
from birchstream_connectors.kafka.cursors import stop_or_skip, within_log
from birchstream_connectors.source import SourceError

RESPONSE_BYTES = 32 << 20
EXPANSION = 8
"""A partition's share of a response is decompressed up to this many times its size; the rest is fetched again."""


class Fetched(NamedTuple):
    records: Records
    end: int


def fetch(
    cluster: Cluster, offsets: Mapping[Partition, int], share: int, wait: float
) -> dict[Partition, Fetched | Exception]:
    """Ask the partitions' common leader for `share` bytes of each, and wait `wait` seconds if it has none.

    A batch larger than `share` comes only for the first partition that has any, so order them by need.
    """
    topic_of = FetchRequest.FetchTopic
    topics = [
        topic_of(
            topic=name,
            topic_id=parts[0].topic_id,
            partitions=[
                topic_of.FetchPartition(
                    partition=p.number, current_leader_epoch=p.epoch, fetch_offset=offsets[p], partition_max_bytes=share
                )
                for p in parts
            ],
        )
        for name, parts in grouped(offsets, lambda p: p.topic).items()
    ]
    # From version 13 a topic is named by its id, so one that was made again can never answer for the old one.
    by_id = all(partition.topic_id for partition in offsets)
    request = FetchRequest(
        max_wait_ms=round(wait * 1000),
        min_bytes=1,
        max_bytes=RESPONSE_BYTES,
        isolation_level=READ_COMMITTED,
        topics=topics,
        min_version=4,
        max_version=16 if by_id else 12,
    )
    response = cluster.ask(next(iter(offsets)).leader, request)
    check(response.error_code, "a fetch")

    asked = {(topic, p.number): p for p in offsets for topic in (p.topic, p.topic_id)}
    results: dict[Partition, Fetched | Exception] = {}
    for topic in response.responses:
        for part in topic.partitions:
            partition = asked[topic.topic or topic.topic_id, part.partition_index]
            try:
                records = _records(cluster, partition, offsets[partition], part, share)
                results[partition] = Fetched(records, max(part.last_stable_offset, records.next_offset))
            except (Unavailable, SourceError) as error:
                results[partition] = error
    return results


def _records(cluster: Cluster, partition: Partition, offset: int, part: Any, share: int) -> Records:
    if part.error_code == errors.OffsetOutOfRangeError.errno:
        start, end = (cluster.offsets([partition], when)[str(partition)] for when in (EARLIEST, LATEST))
        if start <= offset <= end:
            raise Unavailable(f"{partition}: offset {offset} is not served yet")
        if offset > end:
            # Going back would read some offsets twice in one run; a new start resolves it before any is read.
            raise SourceError(
                f"{partition} now ends at offset {end}, before the position {offset}: the broker lost records."
                " To go on from its end, start again with --skip-lost (skip_lost=True)."
            )
        return Records.none(within_log(partition, offset, start, end, cluster.options))
    check(part.error_code, f"to serve {partition}")
    if not part.records:
        return Records.none(offset)
    aborted = [(entry.producer_id, entry.first_offset) for entry in part.aborted_transactions or ()]
    try:
        return read_batches(part.records, offset, aborted, EXPANSION * share)
    except UnreadableBatch as error:
        stop_or_skip(f"The record batch at {partition}:{offset} {error}.", "go on without it", cluster.options)
        return Records.none(error.next_offset)
