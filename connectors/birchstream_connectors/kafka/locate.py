"""Checks positions against the logs of their leader: at the start, and whenever a partition's leader has changed."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from kafka import errors

from birchstream_connectors.kafka.cluster import EARLIEST, LATEST, Cluster, Partition
from birchstream_connectors.kafka.connection import Unavailable, check
from birchstream_connectors.kafka.options import KafkaOptions
from birchstream_connectors.kafka.outages import log
from birchstream_connectors.kafka.positions import Position
from birchstream_connectors.source import SourceError


class Located(NamedTuple):
    position: Position
    """Where to go on from."""
    end: int
    """The last stable offset."""


def locate(
    cluster: Cluster, positions: Mapping[Partition, Position], doubted: Collection[Partition]
) -> dict[Partition, Located | Exception]:
    """Ask the partitions' common leader where each goes on. Only a `doubted` one may be found to lie past the end.

    The others were served a moment ago, and a leader that has just taken over may not show their records yet.
    """
    starts, ends = (cluster.offsets(dict.fromkeys(positions, when)) for when in (EARLIEST, LATEST))
    # After the ends, so that a record that arrives in between is not passed over.
    firsts = cluster.offsets({p: at.since for p, at in positions.items() if at.since is not None and at.since >= 0})
    epoch_ends = cluster.epoch_ends({p: at.epochs[-1][0] for p, at in positions.items() if _newly_led(p, at)})

    results: dict[Partition, Located | Exception] = {}
    for partition, position in positions.items():
        try:
            start, end = _offset(partition, starts), _offset(partition, ends)
            if position.since is not None:
                found = _offset(partition, firsts) if partition in firsts else {EARLIEST: start}.get(position.since, -1)
                first = end if found < 0 else found
                position = Position(first, first)
            elif not position.in_topic(partition.topic_id):
                stop_or_skip(
                    f"The topic {partition.topic!r} is not the one that was being read: it was deleted and made again,"
                    " or this is another cluster.",
                    f"read {partition} from its beginning",
                    cluster.options,
                )
                position = Position(start, start)
            elif shared := _shared_part(cluster, partition, position, epoch_ends.get(partition)):
                position = shared
            elif position.offset > end and partition in doubted:
                problem = f"{partition} ends at offset {end}, before the position {position.offset}"
                stop_or_skip(f"{problem}: the broker lost records.", "go on from its end", cluster.options)
                position = position.back_to(end)._replace(epochs=())
            results[partition] = Located(_settled(partition, position, start, cluster.options), end)
        except (Unavailable, SourceError) as error:
            results[partition] = error
    return results


def stop_or_skip(problem: str, remedy: str, options: KafkaOptions) -> None:
    if not options.skip_lost:
        raise SourceError(f"{problem} To {remedy}, pass --skip-lost (skip_lost=True).")
    log.warning("%s Will %s.", problem, remedy)


def _offset(partition: Partition, answers: Mapping[Partition, Any]) -> int:
    check(answers[partition].error_code, str(partition))
    return answers[partition].offset


def _newly_led(partition: Partition, position: Position) -> bool:
    """Whether there may have been an election since the position's last record was written."""
    return bool(position.epochs) and not 0 <= partition.epoch <= position.epochs[-1][0]


def _shared_part(cluster: Cluster, partition: Partition, position: Position, answer: Any) -> Position | None:
    """The position, moved back to where the leader's log parts from what was read (KIP-320). None if it cannot say.

    `answer` has the leader's last epoch up to ours, and where that ends. As a follower does, we then give up the epochs
    that the leader never saw, and ask about the one before.
    """
    if position.epochs and 0 <= partition.epoch < position.epochs[-1][0] and not cluster.options.skip_lost:
        raise Unavailable(
            f"{partition} has an older leader than the one it was read from (if it was restored, pass --skip-lost)"
        )
    shared = None
    while answer and answer.error_code != errors.ClusterAuthorizationFailedError.errno:  # Kafka before 2.3 needs that.
        check(answer.error_code, str(partition))
        if answer.end_offset < 0:
            break
        before = shared or position
        seen = tuple(pair for pair in before.epochs if pair[0] <= answer.leader_epoch)
        unseen = [start for _, start in before.epochs[len(seen) :]]
        shared = before.back_to(min([answer.end_offset, *unseen]))._replace(epochs=seen)
        if not seen or seen[-1][0] == answer.leader_epoch:
            break
        answer = cluster.epoch_ends({partition: seen[-1][0]}).get(partition)
    if shared and shared.offset < position.offset:
        log.warning(
            "The new leader of %s lacks offsets %d to %d, which were already read (an unclean election). Their rows"
            " stay counted, and the records that now take those offsets are read too.",
            *(partition, shared.offset, position.offset - 1),
        )
    return shared


def _settled(partition: Partition, position: Position, start: int, options: KafkaOptions) -> Position:
    """The position within the log that begins at `start`, marked as holding under today's topic and leader."""
    if position.offset < start:
        problem = (
            f"{start - position.offset:,} records of {partition} are gone: offsets {position.offset} to {start - 1}"
            " were deleted before they were read."
        )
        stop_or_skip(problem, "go on without them", options)
    offset, epochs = max(position.offset, start), position.epochs
    if partition.epoch >= 0 and not (epochs and epochs[-1][0] <= partition.epoch):
        epochs = ((partition.epoch, offset),)
    topic_id = str(partition.topic_id) if partition.topic_id else None
    return position._replace(offset=offset, topic_id=topic_id, epochs=epochs)
