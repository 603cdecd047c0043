import json
import uuid
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from kafka.partitioner.default import murmur2

from birchstream_connectors.kafka import KafkaOptions, KafkaSink
from birchstream_connectors.kafka.cluster import Cluster
from birchstream_connectors.source import SourceError
from tests.broker import free_port
from tests.connectors.kafka.helpers import consume


def test_rows_reach_a_new_topic_in_order(broker):
    topic = f"new-{uuid.uuid4().hex}"
    table = pa.table({"n": np.arange(60_000), "text": ['é "quoted"\n', None] * 30_000, "x": [np.nan, 0.1] * 30_000})
    with KafkaSink(broker.url(topic), KafkaOptions()) as sink:
        for part in (table[:0], table[:1], table[1:]):
            sink.write(part)
    messages = consume(broker, topic)
    expected = [{**row, "x": 0.1 if row["n"] % 2 else None} for row in table.to_pylist()]
    assert [json.loads(message.value()) for message in messages] == expected
    assert {message.key() for message in messages} == {None}


def test_keys_go_where_the_java_producer_puts_them(broker):
    topic, keys = broker.create_topic(5), [f"é/0:{number**3}" for number in range(300)]
    with KafkaSink(broker.url(topic)) as sink:
        sink.write(pa.table({"position": keys, "cluster": range(300)}))
    found = {m.key(): (m.partition(), json.loads(m.value())["cluster"]) for m in consume(broker, topic)}
    assert found == {key.encode(): ((murmur2(key.encode()) & 0x7FFFFFFF) % 5, n) for n, key in enumerate(keys)}


def test_a_write_to_many_partitions_is_one_request_to_their_leader(broker, monkeypatch):
    topic, ask, requests = broker.create_topic(24), Cluster.ask, []
    with KafkaSink(broker.url(topic)) as sink:
        sink.write(pa.table({"position": list(map(str, range(1000)))}))
        sink.flush()
        monkeypatch.setattr(Cluster, "ask", lambda *call: requests.append(call[2]) or ask(*call))
        sink.write(pa.table({"position": list(map(str, range(1000, 2000)))}))
    assert [len(request.topic_data[0].partition_data) for request in requests] == [24]
    assert sorted(int(message.key()) for message in consume(broker, topic)) == list(range(2000))


def test_rows_of_one_message_get_keys_of_their_own(broker):
    topic = broker.create_topic()
    with KafkaSink(broker.url(topic)) as sink:
        sink.write(pa.table({"position": ["t/0:1", "t/0:1", "t/0:1", "t/0:2", "t/0:2"]}))
    assert [m.key() for m in consume(broker, topic)] == [b"t/0:1", b"t/0:1#1", b"t/0:1#2", b"t/0:2", b"t/0:2#1"]


def test_alerts_are_there_once_flushed(broker):
    topic = broker.create_topic()
    with KafkaSink(broker.url(topic)) as sink:
        sink.send([{"key": "a-1", "first_seen": datetime(2026, 1, 2, tzinfo=UTC), "count": np.int64(3)}])
        sink.flush()
        [message] = consume(broker, topic)
    assert message.key() == b"a-1"
    assert json.loads(message.value()) == {"key": "a-1", "first_seen": "2026-01-02T00:00:00+00:00", "count": 3}


def test_batches_shrink_to_the_topic_and_a_refusal_is_never_forgotten(broker):
    topic = broker.create_topic(max_message_bytes="5000")
    sink = KafkaSink(broker.url(topic))
    sink.write(pa.table({"n": range(2000)}))
    sink.flush()
    assert len(consume(broker, topic)) == 2000
    sink.send([{"key": 1, "text": "x" * 6000}])
    for step in (sink.flush, sink.flush, sink.close):
        with pytest.raises(SourceError, match="too large"):
            step()


def test_a_sink_fails_as_it_opens():
    with pytest.raises(SourceError, match="one topic"):
        KafkaSink(f"kafka://127.0.0.1:{free_port()}/a,b")
    with pytest.raises(SourceError, match="Cannot reach"):
        KafkaSink(f"kafka://127.0.0.1:{free_port()}/a", KafkaOptions(broker_timeout=0.2))
