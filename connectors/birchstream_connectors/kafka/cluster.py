"""The questions that sources and sinks put to a cluster."""

import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, TypeVar
from uuid import UUID

from kafka import errors
from kafka.protocol.admin import CreateTopicsRequest
from kafka.protocol.consumer import ListOffsetsRequest, OffsetCommitRequest, OffsetForLeaderEpochRequest
from kafka.protocol.metadata import FindCoordinatorRequest, MetadataRequest

from birchstream_connectors.kafka.address import Broker, parse_url
from birchstream_connectors.kafka.connection import Connection, Unavailable, Unsupported, check, tls_context
from birchstream_connectors.kafka.oauth import Tokens
from birchstream_connectors.kafka.options import KafkaOptions
from birchstream_connectors.source import SourceError

EARLIEST, LATEST = -2, -1
READ_COMMITTED = 1
REQUEST_SECONDS = 30.0
RELIABLE_EPOCHS = 9
"""The version of Metadata (Kafka 2.4) from which leader epochs are kept up to date while partitions move."""

Result = TypeVar("Result")


class MissingTopic(SourceError):
    pass


@dataclass(frozen=True)
class Partition:
    topic: str
    number: int
    topic_id: UUID | None
    """None before Kafka 2.8."""
    leader: Broker | None = field(compare=False)
    epoch: int = field(compare=False)
    """The leader's; -1 if unknown."""

    def __str__(self) -> str:
        return f"{self.topic}/{self.number}"


class Cluster:
    """A pool of connections that any thread may use. Nothing connects before the first question."""

    def __init__(self, url: str, options: KafkaOptions) -> None:
        self._seeds, self.topics = parse_url(url)
        self.name = "Kafka at " + ",".join(map(str, self._seeds))
        self.options = options
        _check_login(options)
        self._tokens = Tokens(options) if options.oauth_token_url else None
        secure = options.tls or options.tls_ca or options.tls_cert or options.tls_key
        self._tls = tls_context(options, options.tls_ca) if secure else None
        self._brokers = list(self._seeds)
        self._controller = self._seeds[0]
        self._idle: defaultdict[Broker, list[Connection]] = defaultdict(list)
        self._busy: set[Connection] = set()
        self._lock = threading.Lock()
        self.closed = threading.Event()

    def ask(self, broker: Broker | None, request: Any, timeout: float = REQUEST_SECONDS) -> Any:
        if broker is None:
            raise Unavailable("a partition has no leader")
        while True:
            with self._lock:
                if self.closed.is_set():
                    raise Unavailable("closed")
                reused = bool(self._idle[broker])
                connection = self._idle[broker].pop() if reused else Connection(broker)
                connection.active_at = time.monotonic()
                self._busy.add(connection)
            response = None
            try:
                if not reused:
                    connection.open(self.options, self._tls, self._tokens, min(timeout, self.options.broker_timeout))
                response = connection.ask(request, timeout)
                return response
            except OSError as error:
                # Brokers hang up on idle connections and expired logins; only a new connection's failure counts.
                if not reused or isinstance(error, TimeoutError):
                    origin = "" if broker in self._seeds else ", which the cluster advertises"
                    raise Unavailable(f"{broker}{origin}: {error.strerror or error}") from None
            finally:
                with self._lock:
                    self._busy.remove(connection)
                    if response is None or self.closed.is_set():
                        connection.close()
                    else:
                        self._idle[broker].append(connection)

    def ask_any(self, request: Any) -> Any:
        brokers, failures = self._brokers, []
        for index, broker in enumerate(brokers):
            try:
                response = self.ask(broker, request, self.options.broker_timeout / min(len(brokers), 3))
            except Unavailable as error:
                failures.append(str(error))
            else:
                self._brokers = brokers[index:] + brokers[:index]
                return response
        raise Unavailable("; ".join(failures[:3]))

    def silent(self, seconds: float) -> set[Broker]:
        """The brokers that have left a request without a byte for so long."""
        with self._lock:
            return {busy.broker for busy in self._busy if time.monotonic() - busy.active_at > seconds}

    def shuffle(self) -> None:
        """Put the next questions to another broker. One that is cut off from its cluster gives old answers for ever."""
        self._brokers = random.sample(self._brokers, len(self._brokers))

    def patiently(self, attempt: Callable[[], Result], seconds: float | None = None) -> Result:
        """Repeat `attempt` through passing failures, by default for the time allowed at the start."""
        seconds = seconds or self.options.broker_timeout
        deadline, pause = time.monotonic() + seconds, 0.02
        while True:
            try:
                return attempt()
            except Unavailable as error:
                if time.monotonic() + pause > deadline or self.closed.wait(pause):
                    raise self.unreachable(str(error), seconds) from None
            pause = min(2 * pause, 0.5)

    def unreachable(self, reason: str, seconds: float) -> SourceError:
        hung_up = reason.endswith("closed the connection") and not self.options.sasl_mechanism
        hint = " Does it need a SASL login?" if hung_up else ""
        return SourceError(f"Cannot reach {self.name} within {seconds:g} s: {reason}.{hint}")

    def partitions(self, grace: float = 1.0) -> list[Partition]:
        """Every partition of the topics. News of a topic takes a moment to spread, hence `grace` seconds for it."""
        deadline = time.monotonic() + grace
        wanted = [MetadataRequest.MetadataRequestTopic(name=name) for name in self.topics]
        while True:
            answer = self.ask_any(MetadataRequest(topics=wanted, allow_auto_topic_creation=False, min_version=4))
            missing = [t.name for t in answer.topics if t.error_code == errors.UnknownTopicOrPartitionError.errno]
            if not missing or time.monotonic() >= deadline or self.closed.wait(0.1):
                break
        nodes = {node.node_id: Broker(node.host, node.port) for node in answer.brokers}
        if not nodes:
            raise Unavailable("the cluster lists no broker")
        known = {*self._seeds, *nodes.values()}
        self._brokers = sorted(known, key=lambda broker: broker != self._brokers[0])
        self._controller = nodes.get(answer.controller_id, self._controller)
        if missing:
            raise MissingTopic(f"The topic {missing[0]!r} does not exist on {self.name}.")
        for topic in answer.topics:
            check(topic.error_code, f"topic {topic.name!r}")
        reliable = answer.API_VERSION >= RELIABLE_EPOCHS
        return [
            Partition(
                topic.name,
                part.partition_index,
                topic.topic_id,
                nodes.get(part.leader_id),
                part.leader_epoch if reliable else -1,
            )
            for topic in answer.topics
            for part in sorted(topic.partitions, key=lambda part: part.partition_index)
        ]

    def offsets(self, times: Mapping[Partition, int]) -> dict[Partition, Any]:
        """Their common leader's `offset` for each at EARLIEST, LATEST or a time in milliseconds; -1 past the end."""
        if not times:
            return {}
        topic_of = ListOffsetsRequest.ListOffsetsTopic
        entry = topic_of.ListOffsetsPartition
        topics = [
            topic_of(
                name=name,
                partitions=[
                    entry(partition_index=p.number, current_leader_epoch=p.epoch, timestamp=times[p]) for p in parts
                ],
            )
            for name, parts in grouped(times, lambda p: p.topic).items()
        ]
        request = ListOffsetsRequest(
            replica_id=-1, isolation_level=READ_COMMITTED, topics=topics, min_version=2, max_version=7
        )
        answer = self.ask(next(iter(times)).leader, request)
        found = {(topic.name, part.partition_index): part for topic in answer.topics for part in topic.partitions}
        return {p: found[p.topic, p.number] for p in times}

    def epoch_ends(self, epochs: Mapping[Partition, int]) -> dict[Partition, Any]:
        """Their common leader's last `leader_epoch` up to the given one, and its `end_offset`, if it keeps those."""
        if not epochs:
            return {}
        topic_of = OffsetForLeaderEpochRequest.OffsetForLeaderTopic
        entry = topic_of.OffsetForLeaderPartition
        topics = [
            topic_of(
                topic=name,
                partitions=[
                    entry(partition=p.number, current_leader_epoch=p.epoch, leader_epoch=epochs[p]) for p in ps
                ],
            )
            for name, ps in grouped(epochs, lambda p: p.topic).items()
        ]
        try:
            answer = self.ask(next(iter(epochs)).leader, OffsetForLeaderEpochRequest(replica_id=-1, topics=topics))
        except Unsupported:
            return {}
        found = {(topic.topic, part.partition): part for topic in answer.topics for part in topic.partitions}
        return {p: found[p.topic, p.number] for p in epochs}

    def commit(self, group: str, offsets: Mapping[Partition, int]) -> None:
        """Set a consumer group's offsets, without joining it."""
        coordinator = self.ask_any(FindCoordinatorRequest(key=group, max_version=3))
        check(coordinator.error_code, f"group {group!r}")
        topic_of = OffsetCommitRequest.OffsetCommitRequestTopic
        entry = topic_of.OffsetCommitRequestPartition
        topics = [
            topic_of(name=name, partitions=[entry(partition_index=p.number, committed_offset=offsets[p]) for p in ps])
            for name, ps in grouped(offsets, lambda p: p.topic).items()
        ]
        request = OffsetCommitRequest(group_id=group, topics=topics, max_version=8)
        for topic in self.ask(Broker(coordinator.host, coordinator.port), request).topics:
            for part in topic.partitions:
                check(part.error_code, f"group {group!r}")

    def create_topic(self, name: str) -> None:
        """Make a topic with the cluster's default layout."""
        topic = CreateTopicsRequest.CreatableTopic(name=name, num_partitions=-1, replication_factor=-1)
        request = CreateTopicsRequest(topics=[topic], timeout_ms=20_000, min_version=4)
        try:
            [answer] = self.ask(self._controller, request).topics
        except Unsupported:
            # Before Kafka 2.4, the only way to the defaults is to let the cluster make a topic that is asked about.
            wanted = [MetadataRequest.MetadataRequestTopic(name=name)]
            self.ask_any(MetadataRequest(topics=wanted, allow_auto_topic_creation=True))
            self.partitions(self.options.broker_timeout)
            return
        if answer.error_code != errors.TopicAlreadyExistsError.errno:
            check(answer.error_code, f"to create the topic {name!r}")

    def close(self) -> None:
        """Hang up, which also wakes every thread that waits for an answer."""
        with self._lock:
            self.closed.set()
            for connection in self._busy:
                connection.interrupt()
            for idle in self._idle.values():
                while idle:
                    idle.pop().close()


def _check_login(options: KafkaOptions) -> None:
    by_token = {bool(options.oauth_token_url), bool(options.oauth_client_id), bool(options.oauth_client_secret)}
    if len({options.sasl_mechanism == "OAUTHBEARER", *by_token}) > 1:
        raise SourceError(
            'An OAuth login needs all of sasl_mechanism = "OAUTHBEARER", oauth_token_url, oauth_client_id and'
            " oauth_client_secret."
        )
    by_password = {bool(options.sasl_mechanism), bool(options.sasl_username), bool(options.sasl_password)}
    if not options.oauth_token_url and len(by_password) > 1:
        raise SourceError("A SASL login needs all of sasl_mechanism, sasl_username and sasl_password.")


def grouped(items: Iterable[Result], key: Callable[[Result], Any]) -> dict[Any, list[Result]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def chosen(partitions: list[Partition], options: KafkaOptions) -> list[Partition]:
    """Those that the `partitions` option asks for."""
    if options.partitions is None:
        return partitions
    numbers = {partition.number for partition in partitions}
    if absent := set(options.partitions) - numbers:
        topics = ", ".join(dict.fromkeys(partition.topic for partition in partitions))
        raise SourceError(f"There is no partition {min(absent)} in {topics}: the numbers run from 0 to {max(numbers)}.")
    return [partition for partition in partitions if partition.number in options.partitions]


def partitions_of(url: str, options: KafkaOptions | None = None) -> list[int]:
    """The partition numbers that a source with these options would read."""
    with closing(Cluster(url, options or KafkaOptions())) as cluster:
        return sorted(
            {partition.number for partition in chosen(cluster.patiently(cluster.partitions), cluster.options)}
        )
