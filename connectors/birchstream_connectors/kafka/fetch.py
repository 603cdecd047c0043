"""One fetch request to one broker."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kafka import errors
from kafka.protocol.consumer import FetchRequest

from birchstream_connectors.kafka.batches import Records, UnreadableBatch, read_batches
from birchstream_connectors.kafka.cluster import READ_COMMITTED, Cluster, Partition, grouped
from birchstream_connectors.kafka.connection import Unavailable, check
from birchstream_connectors.kafka.locate import Located, locate, stop_or_skip
from birchstream_connectors.kafka.positions import Position
from birchstream_connectors.source import SourceError

RESPONSE_BYTES = 32 << 20


class Fetched(NamedTuple):
    records: Records
    end: int
    expansion: float | None
    """The size of the records over their size on the wire, if there were any."""


class Wanted(NamedTuple):
    position: Position
    expansion: float


def fetch(
    cluster: Cluster, wanted: Mapping[Partition, Wanted], share: int, wait: float
) -> dict[Partition, Fetched | Located | Exception]:
    """Ask the partitions' common leader for what decompresses to `share` bytes of each; wait if it has none.

    A batch larger than its share comes only for the first partition that has any, so order them by need.
    """
    topic_of = FetchRequest.FetchTopic
    topics = [
        topic_of(
            topic=name,
            topic_id=parts[0].topic_id,
            partitions=[
                topic_of.FetchPartition(
                    partition=p.number,
                    current_leader_epoch=p.epoch,
                    fetch_offset=wanted[p].position.offset,
                    partition_max_bytes=int(share / wanted[p].expansion),
                )
                for p in parts
            ],
        )
        for name, parts in grouped(wanted, lambda p: p.topic).items()
    ]
    # From version 13 a topic is named by its id, so one that was made again can never answer for the old one.
    by_id = all(partition.topic_id for partition in wanted)
    request = FetchRequest(
        max_wait_ms=round(wait * 1000),
        min_bytes=1,
        max_bytes=RESPONSE_BYTES,
        isolation_level=READ_COMMITTED,
        topics=topics,
        min_version=4,
        max_version=16 if by_id else 12,
    )
    response = cluster.ask(next(iter(wanted)).leader, request)
    check(response.error_code, "a fetch")

    asked = {(topic, p.number): p for p in wanted for topic in (p.topic, p.topic_id)}
    results: dict[Partition, Fetched | Located | Exception] = {}
    astray = {}
    for topic in response.responses:
        for part in topic.partitions:
            partition = asked[topic.topic or topic.topic_id, part.partition_index]
            if part.error_code == errors.OffsetOutOfRangeError.errno:
                astray[partition] = wanted[partition].position
                continue
            try:
                records = _records(cluster, partition, wanted[partition].position.offset, part, share)
                expansion = max(1, records.values.nbytes / len(part.records)) if len(records) else None
                results[partition] = Fetched(records, max(part.last_stable_offset, records.next_offset), expansion)
            except (Unavailable, SourceError) as error:
                results[partition] = error
    for partition, found in locate(cluster, astray, astray).items():
        unmoved = isinstance(found, Located) and found.position.offset == astray[partition].offset
        results[partition] = Unavailable(f"{partition}: its position is not served yet") if unmoved else found
    return results


def _records(cluster: Cluster, partition: Partition, offset: int, part: Any, share: int) -> Records:
    check(part.error_code, str(partition))
    if not part.records:
        return Records.none(offset)
    aborted = [(entry.producer_id, entry.first_offset) for entry in part.aborted_transactions or ()]
    try:
        return read_batches(part.records, offset, aborted, 2 * share)
    except UnreadableBatch as error:
        stop_or_skip(f"The record batch at {partition}:{offset} {error}.", "go on without it", cluster.options)
        return Records.none(error.next_offset)
