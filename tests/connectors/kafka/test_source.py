import json
import socket
import subprocess
import threading
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

import confluent_kafka
import kafka
import numpy as np
import pyarrow as pa
import pytest
from kafka.protocol.broker_version_data import BrokerVersionData
from kafka.protocol.consumer import FetchRequest

from birchstream_connectors import SourceOptions, open_source, split_source
from birchstream_connectors.kafka import KafkaOptions, KafkaSink, KafkaSource, connection, partitions_of, prefetch
from birchstream_connectors.kafka.cluster import Cluster
from birchstream_connectors.source import SourceError
from tests.broker import free_port, java
from tests.connectors.kafka.helpers import (
    column,
    consume,
    event,
    events,
    next_rows,
    positions,
    produce,
    producer,
    read_all,
    rejected,
    until,
)

NOON = 1_750_000_000_000
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


def test_reads_every_partition_of_every_topic_and_resumes(broker):
    first, second = broker.create_topic(3), broker.create_topic()
    for partition in range(2):
        produce(broker, first, events(partition * 500, partition * 500 + 500), partition)
    produce(broker, second, events(1000, 1200))
    chunks = read_all(broker.url(first, second))
    assert sorted(column(chunks)) == list(range(1200))
    stored = json.loads(json.dumps(positions(chunks)))
    offsets = {f"{first}/0": 500, f"{first}/1": 500, f"{first}/2": 0, f"{second}/0": 200}
    assert {key: value["offset"] for key, value in stored.items()} == offsets
    assert next(chunk for chunk in chunks if chunk.positions).lag == 1200
    assert (chunks[-1].lag, chunks[-1].progress) == (0, 1)

    produce(broker, first, events(1200, 1210), 2)
    assert column(read_all(broker.url(first, second), stored)) == list(range(1200, 1210))


def test_resumes_in_the_middle_of_a_batch(broker):
    topic = broker.create_topic()
    produce(broker, topic, events(100), linger_ms=200, compression_type="lz4")
    stored = positions(read_all(broker.url(topic)))
    stored[f"{topic}/0"]["offset"] = 37
    [chunk] = [chunk for chunk in read_all(broker.url(topic), stored) if chunk.table.num_rows]
    assert chunk.stream == f"{topic}/0"
    assert column([chunk]) == chunk.offsets.tolist() == list(range(37, 100))


def test_every_codec_of_three_clients_agrees_with_plain_poll(broker):
    topic = broker.create_topic()
    lines = b"\n".join(events(3000))
    command = ["--bootstrap-server", broker.address, "--topic", topic, "--batch-size", 100_000, "--compression-codec"]
    consoles = [
        subprocess.Popen(java("org.apache.kafka.tools.ConsoleProducer", *command, codec), stdin=subprocess.PIPE)
        for codec in CODECS
    ]
    for console in consoles:
        console.communicate(lines)
        assert console.returncode == 0
    for codec in CODECS:
        messages = [{"value": value, "key": b"k", "headers": [("a", b"b"), ("c", None)]} for value in events(3000)]
        produce(broker, topic, messages, compression_type=codec, batch_num_messages=700)
        compression = None if codec == "none" else codec
        with closing(kafka.KafkaProducer(bootstrap_servers=broker.address, compression_type=compression)) as client:
            for value in events(300):
                client.send(topic, value)
            client.flush()

    polled = []
    with closing(kafka.KafkaConsumer(topic, bootstrap_servers=broker.address, auto_offset_reset="earliest")) as client:
        while len(polled) < 5 * 6300:
            polled += [record for records in client.poll(30_000, 10_000).values() for record in records]
    chunks = [chunk for chunk in read_all(broker.url(topic)) if chunk.table.num_rows]
    assert column(chunks) == [json.loads(record.value)["n"] for record in polled]
    assert np.concatenate([chunk.offsets for chunk in chunks]).tolist() == [record.offset for record in polled]
    assert np.concatenate([chunk.timestamps for chunk in chunks]).tolist() == [r.timestamp * 1000 for r in polled]


def test_timestamps_set_by_the_broker(broker):
    topic = broker.create_topic(message_timestamp_type="LogAppendTime")
    produce(broker, topic, [{"value": event(number), "timestamp": NOON + number} for number in range(5)])
    [chunk] = [chunk for chunk in read_all(broker.url(topic)) if chunk.table.num_rows]
    assert chunk.timestamps.tolist() == [message.timestamp()[1] * 1000 for message in consume(broker, topic)]
    assert chunk.timestamps[0] > (NOON + 5) * 1000


def test_aborted_and_open_transactions_are_not_read(broker):
    topic = broker.create_topic()
    clients = [producer(broker, transactional_id=f"{topic}-{number}") for number in range(2)]
    for client in clients:
        client.init_transactions(60)
    random, committed, number = np.random.default_rng(0), [], 0
    for _ in range(6):
        sent = [[], []]
        for client in clients:
            client.begin_transaction()
        for which in (0, 1, 0, 1):
            produce(broker, topic, events(number, number + 10), client=clients[which])
            sent[which] += range(number, number + 10)
            number += 10
        for client, numbers in zip(clients, sent, strict=True):
            if random.random() < 0.5:
                client.abort_transaction(60)
            else:
                client.commit_transaction(60)
                committed += numbers
    clients[0].begin_transaction()
    produce(broker, topic, events(1000, 1010), client=clients[0])

    with closing(KafkaSource(broker.url(topic))) as source:
        chunks = source.read({})
        seen = until(chunks, lambda seen: positions(seen).get(f"{topic}/0", {}).get("offset") == 240 + 12)
        assert 0 < len(committed) < 240 and column(seen) == sorted(committed)
        offsets = np.concatenate([chunk.offsets for chunk in seen])
        for start in range(5, 250, 16):
            stored = {f"{topic}/0": {**positions(seen)[f"{topic}/0"], "offset": start}}
            assert column(read_all(broker.url(topic), stored)) == sorted(committed)[np.searchsorted(offsets, start) :]
        clients[0].commit_transaction(60)
        assert next_rows(chunks, 10) == list(range(1000, 1010))


def test_a_compacted_topic_with_tombstones(broker):
    topic = broker.create_topic(cleanup_policy="compact", segment_ms="100", min_cleanable_dirty_ratio="0")
    produce(broker, topic, [{"key": str(n % 50), "value": event(n)} for n in range(1000)], batch_num_messages=30)
    produce(broker, topic, [{"key": str(n), "value": None} for n in range(43, 50)])
    time.sleep(0.2)
    produce(broker, topic, [{"key": "last", "value": event(1000)}])
    until(iter(lambda: len(consume(broker, topic)), None), lambda sizes: sizes and sizes[-1] == 51)

    chunks = read_all(broker.url(topic))
    assert column(chunks) == [*range(950, 993), 1000]
    assert sum(chunk.tombstones for chunk in chunks) == 7 and not rejected(chunks)
    assert positions(chunks)[f"{topic}/0"]["offset"] == 1008


def test_start_from_the_end_or_a_time(broker):
    topic = broker.create_topic(2)
    produce(broker, topic, [{"value": event(n), "timestamp": NOON + 1000 * n} for n in range(20)])
    produce(broker, topic, [{"value": event(-1), "timestamp": NOON}], 1)
    when = datetime.fromtimestamp(NOON / 1000 + 15, UTC).isoformat()
    assert column(read_all(broker.url(topic), start_from=when)) == [15, 16, 17, 18, 19]

    at_end = read_all(broker.url(topic), start_from="end")
    assert column(at_end) == []
    produce(broker, topic, events(20, 22), 1)
    resumed = read_all(broker.url(topic), positions(at_end), start_from="end")
    assert column(resumed) == [20, 21]
    assert [(place["first"], place["offset"]) for place in positions(resumed).values()] == [(20, 20), (1, 3)]


def test_stop_at_end_leaves_what_came_later(broker):
    topic = broker.create_topic()
    produce(broker, topic, events(10))
    with closing(KafkaSource(broker.url(topic), KafkaOptions(stop_at_end=True))) as source:
        chunks = source.read({})
        until(chunks, positions)
        produce(broker, topic, events(10, 20))
        rest = list(chunks)
    assert column(rest) == list(range(10)) and positions(rest)[f"{topic}/0"]["offset"] == 10


def test_a_subset_of_partitions(broker):
    topic = broker.create_topic(3)
    produce(broker, topic, [{"value": event(n), "partition": n % 3} for n in range(9)])
    assert partitions_of(broker.url(topic), KafkaOptions()) == [0, 1, 2]
    assert partitions_of(broker.url(topic), KafkaOptions(partitions="2,0")) == [0, 2]
    assert sorted(column(read_all(broker.url(topic), partitions="0,2"))) == [0, 2, 3, 5, 6, 8]
    with pytest.raises(SourceError, match="no partition 3"):
        read_all(broker.url(topic), partitions=[3])


def test_a_mistyped_topic_is_named_and_not_made(broker):
    with pytest.raises(SourceError, match="'evnets' does not exist"):
        read_all(broker.url(broker.create_topic(), "evnets"))
    with broker.admin() as admin:
        assert "evnets" not in admin.list_topics()


def test_added_partitions_are_read_from_their_beginning(broker):
    topic = broker.create_topic()
    with closing(KafkaSource(broker.url(topic), KafkaOptions(start_from="end"))) as source, broker.admin() as admin:
        chunks = source.read({})
        stored = positions(until(chunks, positions))
        admin.create_partitions({topic: 2})
        admin.wait_for_topics([topic])
        produce(broker, topic, events(5), 1)
        assert next_rows(chunks, 5) == list(range(5))
    assert column(read_all(broker.url(topic), stored, start_from="end")) == list(range(5))


def delete_before(broker, topic, offset):
    with broker.admin() as admin:
        admin.delete_records({kafka.TopicPartition(topic, 0): offset})


def test_records_lost_to_retention_stop_the_run(broker, caplog):
    topic = broker.create_topic()
    produce(broker, topic, events(10))
    stored = positions(read_all(broker.url(topic)))
    produce(broker, topic, events(10, 100))
    delete_before(broker, topic, 60)
    with pytest.raises(SourceError, match=f"50 records of {topic}/0 are gone.*--skip-lost"):
        read_all(broker.url(topic), stored)
    assert column(read_all(broker.url(topic), stored, skip_lost=True)) == list(range(60, 100))
    assert "50 records" in caplog.text
    assert column(read_all(broker.url(topic))) == list(range(60, 100))


@pytest.mark.parametrize("skip_lost", [False, True])
def test_retention_overtakes_a_running_source(broker, skip_lost):
    topic = broker.create_topic()
    produce(broker, topic, events(100))
    with closing(KafkaSource(broker.url(topic), KafkaOptions(skip_lost=skip_lost))) as source:
        chunks = source.read({})
        until(chunks, positions)
        delete_before(broker, topic, 30)
        if skip_lost:
            assert next_rows(chunks, 70) == list(range(30, 100))
        else:
            with pytest.raises(SourceError, match="30 records"):
                next_rows(chunks, 1)


def test_a_position_past_the_end_is_refused(broker):
    topic = broker.create_topic()
    stored = positions(read_all(broker.url(topic)))
    stored[f"{topic}/0"]["offset"] = 5
    with pytest.raises(SourceError, match="ends at offset 0, before the position 5"):
        read_all(broker.url(topic), stored)


def test_a_topic_made_again_is_refused(broker):
    topic = broker.create_topic(2)
    produce(broker, topic, events(10))
    strict, lenient = (KafkaSource(broker.url(topic), KafkaOptions(skip_lost=skip)) for skip in (False, True))
    with closing(strict), closing(lenient), broker.admin() as admin:
        refusing, skipping = strict.read({}), lenient.read({})
        stored = positions(until(refusing, column))
        next_rows(skipping, 10)
        admin.delete_topics([topic])
        broker.create_topic(name=topic)
        produce(broker, topic, events(100, 130))
        with pytest.raises(SourceError, match="deleted and made again"):
            next_rows(refusing, 1)
        assert next_rows(skipping, 30) == list(range(100, 130))
    with pytest.raises(SourceError, match="deleted and made again"):
        read_all(broker.url(topic), stored)
    assert column(read_all(broker.url(topic), stored, skip_lost=True)) == list(range(100, 130))


def test_only_durable_positions_reach_the_group(broker):
    topic = broker.create_topic()
    produce(broker, topic, events(10))
    with closing(KafkaSource(broker.url(topic), KafkaOptions(group=topic))) as source:
        chunks = source.read({})
        durable = positions(until(chunks, column))
        produce(broker, topic, events(10, 20))
        next_rows(chunks, 10)
        source.committed({**durable, "other.csv": 12})
        with closing(confluent_kafka.Consumer({"bootstrap.servers": broker.address, "group.id": topic})) as watcher:
            offsets = iter(lambda: watcher.committed([confluent_kafka.TopicPartition(topic, 0)], 60)[0].offset, None)
            assert until(offsets, lambda seen: seen and seen[-1] >= 0)[-1] == 10


@pytest.mark.parametrize("by_column", [False, True])
def test_partitions_are_merged_by_event_time(broker, by_column):
    topic, padding = broker.create_topic(4), "x" * 200
    for partition, count in enumerate([40_000, 25_000, 300]):
        times = (NOON + np.linspace(0, 36_000_000, count).astype(int)).tolist()
        stamps = [NOON + partition] * count if by_column else times
        values = [json.dumps({"t": when, "padding": padding}) for when in times]
        produce(broker, topic, [{"value": v, "timestamp": t} for v, t in zip(values, stamps, strict=True)], partition)
    event_times = (lambda table: table["t"].to_numpy() * 1000) if by_column else None
    with closing(KafkaSource(broker.url(topic))) as source:
        chunks = until(source.read({}, event_times), lambda seen: seen and seen[-1].caught_up)
    times = np.array(column(chunks, "t")) * 1000
    assert len(times) == 65_300 and (np.diff(times) >= 0).all()
    given = np.cumsum([len(chunk.table) for chunk in chunks])
    for count, chunk in zip(given, chunks, strict=True):
        assert chunk.complete_until is None or (times[count:] >= chunk.complete_until).all()
    assert (chunks[-1].complete_until, chunks[-1].lag, chunks[-1].trouble) == (times[-1], 0, None)


def test_large_batches_in_many_partitions(broker):
    topic = broker.create_topic(40)
    large = json.dumps({"n": -1, "text": "x" * 950_000}).encode()
    messages = [{"value": event(n), "partition": n % 40} for n in range(400)]
    produce(broker, topic, messages + [{"value": large, "partition": n} for n in (7, 20, 39)])
    assert sorted(column(read_all(broker.url(topic)))) == [-1, -1, -1, *range(400)]


def test_a_quiet_topic_gives_heartbeats_and_close_ends_the_read(broker):
    source = KafkaSource(broker.url(broker.create_topic()))
    chunks = source.read({})
    assert until(chunks, lambda seen: len(seen) > 3 and seen[-1].lag == 0)[-1].table.num_rows == 0
    reader = threading.Thread(target=list, args=[chunks])
    reader.start()
    source.close()
    reader.join(30)
    assert not reader.is_alive()


def test_no_broker_at_the_start():
    port = free_port()
    with pytest.raises(SourceError, match=f"Cannot reach Kafka at 127.0.0.1:{port} within 0.3 s.*refused"):
        read_all(f"kafka://127.0.0.1:{port}/events", broker_timeout=0.3)


def test_a_server_that_never_answers_or_is_not_kafka():
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"kafka://127.0.0.1:{server.getsockname()[1]}/events"
        with closing(KafkaSource(url)) as source:
            chunks = source.read({})
            next(chunks)
            with server.accept()[0] as peer, pytest.raises(SourceError, match="does not answer as a Kafka broker"):
                peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
                list(chunks)
        with pytest.raises(SourceError, match="timed out"):
            read_all(url, broker_timeout=0.3)


def test_the_protocol_of_kafka_2_1_which_has_no_topic_ids(broker, monkeypatch):
    monkeypatch.setattr(connection, "BrokerVersionData", lambda api_versions: BrokerVersionData((2, 1)))
    topic = broker.create_topic(2)
    with KafkaSink(broker.url(topic)) as sink:
        sink.write(pa.table({"n": range(10)}))
    chunks = read_all(broker.url(topic))
    assert column(chunks) == list(range(10))
    assert positions(chunks)[f"{topic}/0"] == {"offset": 10, "first": 0, "topic_id": None, "epochs": [[0, 0]]}
    assert column(read_all(broker.url(topic), positions(chunks))) == []


def test_a_sink_makes_its_topic_on_kafka_2_1(broker, monkeypatch):
    monkeypatch.setattr(connection, "BrokerVersionData", lambda api_versions: BrokerVersionData((2, 1)))
    with KafkaSink(broker.url("made-by-asking")) as sink:
        sink.write(pa.table({"n": range(10)}))
    assert len(consume(broker, "made-by-asking")) == 10


def test_a_position_without_epochs_resumes(broker):
    topic = broker.create_topic()
    produce(broker, topic, events(10))
    topic_id = positions(read_all(broker.url(topic)))[f"{topic}/0"]["topic_id"]
    chunks = read_all(broker.url(topic), {f"{topic}/0": {"offset": 4, "first": 1, "topic_id": topic_id}})
    assert column(chunks) == list(range(4, 10))
    assert positions(chunks) == {f"{topic}/0": {"offset": 10, "first": 1, "topic_id": topic_id, "epochs": [[0, 4]]}}


def test_a_later_abort_does_not_claim_an_earlier_commit(broker):
    topic = broker.create_topic()
    a, b = (producer(broker, transactional_id=f"{topic}-{name}") for name in "ab")
    for client in (a, b):
        client.init_transactions(60)
        client.begin_transaction()
    produce(broker, topic, events(100), client=a)
    produce(broker, topic, events(100, 105), client=b)
    a.commit_transaction(60)
    a.begin_transaction()
    produce(broker, topic, events(200, 210), client=a)
    a.abort_transaction(60)
    a.begin_transaction()
    produce(broker, topic, events(300, 301), client=a)  # It is taken only once the abort's marker is written.
    assert column(read_all(broker.url(topic))) == [json.loads(m.value())["n"] for m in consume(broker, topic)]
    assert column(read_all(broker.url(topic))) == list(range(100))


def meddle(monkeypatch, change):
    """Let `change(request, partition)` alter each partition's part of the broker's answers to fetches."""
    ask = Cluster.ask

    def asking(self, broker, request, *rest):
        answer = ask(self, broker, request, *rest)
        for topic in answer.responses if isinstance(request, FetchRequest) else ():
            for part in topic.partitions:
                change(request, part)
        return answer

    monkeypatch.setattr(Cluster, "ask", asking)


def test_the_errors_that_the_java_consumer_retries(broker, monkeypatch):
    topic, codes = broker.create_topic(), [-1, 3, 6, 9, 56, 74, 75, 78, 100, 103]
    produce(broker, topic, events(10))
    meddle(monkeypatch, lambda _, part: codes and setattr(part, "error_code", codes.pop()))
    assert column(read_all(broker.url(topic))) == list(range(10)) and not codes
    codes.append(29)
    with pytest.raises(SourceError, match="TOPIC_AUTHORIZATION_FAILED"):
        read_all(broker.url(topic))


def test_a_late_answer_from_a_former_leader_is_not_read_twice(broker, monkeypatch):
    """The survey names the same broker by another address while the first fetch is under way."""
    topic, partitions, fetches, moved = broker.create_topic(), Cluster.partitions, [], threading.Event()
    produce(broker, topic, events(10))

    def surveyed(*call):
        found = partitions(*call)
        return [replace(p, leader=p.leader._replace(host="localhost")) for p in found] if fetches else found

    def hold(request, part):
        fetches.append(request)
        if len(fetches) == 1:
            produce(broker, topic, events(10, 20))
            assert moved.wait(30)
        elif len(fetches) == 2:
            moved.set()
            time.sleep(0.3)

    monkeypatch.setattr(Cluster, "partitions", surveyed)
    meddle(monkeypatch, hold)
    with closing(KafkaSource(broker.url(topic))) as source:
        assert column(until(source.read({}), lambda seen: seen and seen[-1].caught_up)) == list(range(20))


def test_a_silent_broker_is_trouble_and_a_slow_reader_is_not(broker, monkeypatch):
    monkeypatch.setattr(prefetch, "SILENT_SECONDS", 1.0)
    topic = broker.create_topic()
    produce(broker, topic, events(10))
    meddle(monkeypatch, lambda _, part: part.records and time.sleep(1.5))  # As a first compilation would.
    with closing(KafkaSource(broker.url(topic))) as source:
        chunks = source.read({})
        assert not any(chunk.trouble for chunk in until(chunks, lambda seen: seen and seen[-1].caught_up))
        broker.freeze()
        try:
            last = until(chunks, lambda seen: seen and seen[-1].trouble)[-1]
        finally:
            broker.thaw()
        assert f"{topic}/0: {broker.address} does not answer" in last.trouble and not last.caught_up
        assert until(chunks, lambda seen: seen and seen[-1].caught_up)[-1].trouble is None


def test_a_backlog_in_slow_tiered_storage_is_waited_for(broker, monkeypatch):
    topic = broker.create_topic()
    produce(broker, topic, events(10))
    meddle(monkeypatch, lambda request, part: request.max_wait_ms < 2000 and setattr(part, "records", b""))
    with closing(KafkaSource(broker.url(topic))) as source:
        assert next_rows(source.read({}), 10) == list(range(10))


def test_shares_read_added_partitions_whether_they_run_or_not(broker):
    topic = broker.create_topic()
    openers = split_source(broker.url(topic), SourceOptions(start_from="end"), 3)
    with closing(openers[1]()) as running, closing(openers[2]()) as stopped, broker.admin() as admin:
        chunks = running.read({})
        until(chunks, lambda seen: seen and seen[-1].caught_up)
        stored = positions(until(stopped.read({}), positions))
        admin.create_partitions({topic: 6})
        admin.wait_for_topics([topic])
        produce(broker, topic, [{"value": event(n), "partition": n} for n in range(6)])
        assert sorted(next_rows(chunks, 2)) == [1, 4]
    with closing(openers[2]()) as resumed:
        assert sorted(next_rows(resumed.read(stored), 2)) == [2, 5]


def test_one_dead_address_among_the_brokers(broker):
    topic = broker.create_topic()
    produce(broker, topic, events(3))
    assert column(read_all(f"kafka://127.0.0.1:{free_port()},{broker.address}/{topic}")) == [0, 1, 2]


def test_a_topic_name_in_two_urls_is_refused(broker):
    topic, other = broker.create_topic(), broker.create_topic()
    with pytest.raises(SourceError, match=f"{topic}' is in two URLs"):
        open_source([broker.url(topic), f"{broker.url(other)},{topic}"])
