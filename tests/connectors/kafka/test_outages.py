"""A cluster of two brokers of its own, since these tests take brokers away."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pyarrow as pa
import pytest
from kafka import TopicPartition

from birchstream_connectors.kafka import KafkaOptions, KafkaSink, KafkaSource
from tests.broker import Broker
from tests.connectors.kafka.helpers import column, consume, events, next_rows, positions, produce, until


@pytest.fixture(scope="module")
def pair(broker, tmp_path_factory):
    with (
        Broker(tmp_path_factory.mktemp("first")) as first,
        Broker(tmp_path_factory.mktemp("second"), joins=first) as second,
    ):
        yield first, second


def spread(first, name, assignments):
    with first.admin() as admin:
        admin.create_topics({name: {"assignments": assignments}}, wait_for_metadata=True)
    return name


def test_a_partition_moves_to_another_broker(pair):
    first, _ = pair
    topic = spread(first, "moving", {0: [1], 1: [2]})
    with closing(KafkaSource(first.url(topic))) as source, KafkaSink(first.url(topic)) as sink, first.admin() as admin:
        chunks, seen, leaders = source.read({}), [], []
        for start in range(0, 100_000, 50):
            sink.write(pa.table({"position": list(map(str, range(50))), "n": range(start, start + 50)}))
            seen += next_rows(chunks, 50)
            if start == 0:
                admin.alter_partition_reassignments({TopicPartition(topic, 0): [2], TopicPartition(topic, 1): [1]})
            if leaders == [2, 1]:
                break
            parts = admin.describe_topics([topic])[0]["partitions"]
            leaders = [part["leader_id"] for part in sorted(parts, key=lambda part: part["partition_index"])]
        sink.flush()
        written = [json.loads(message.value())["n"] for message in consume(first, topic)]
        seen += next_rows(chunks, len(written) - len(seen))
    assert leaders == [2, 1] and set(written) == set(range(start + 50))
    assert sorted(seen) == sorted(written)


def test_a_dead_broker_holds_up_only_its_own_partitions_and_is_not_the_end(pair, caplog):
    first, second = pair
    topic = spread(first, "split", {0: [1], 1: [2]})
    produce(first, topic, events(100), 0)
    produce(first, topic, events(100, 200), 1)
    with closing(KafkaSource(first.url(topic), KafkaOptions(stop_at_end=True))) as source:
        chunks = source.read({})
        until(chunks, positions)
        second.stop(gracefully=True)
        assert column(until(chunks, lambda _: "Retrying" in caplog.text)) == list(range(100))
        second.start()
        assert column(chunks) == list(range(100, 200))
    assert "available again" in caplog.text


def test_source_and_sink_outlast_a_restart_of_the_whole_cluster(pair, caplog):
    first, second = pair
    second.stop(gracefully=True)
    topic = first.create_topic(2)
    with (
        closing(KafkaSource(first.url(topic))) as source,
        KafkaSink(first.url(topic)) as sink,
        ThreadPoolExecutor() as pool,
    ):
        chunks = source.read({})
        sink.write(pa.table({"n": range(1000)}))
        sink.flush()
        before = until(chunks, lambda seen: len(column(seen)) == 1000)
        first.stop()
        sink.write(pa.table({"n": range(1000, 2000)}))
        source.committed(positions(before))
        assert column(until(chunks, lambda _: caplog.text.count("Retrying") >= 2)) == []
        started = pool.submit(first.start)
        assert next_rows(chunks, 1000) == list(range(1000, 2000))
        started.result()
