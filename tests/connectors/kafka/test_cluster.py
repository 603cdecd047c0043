"""Three brokers of their own, since these tests take brokers away. Each test leaves all three running."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pyarrow as pa
import pytest
from kafka import TopicPartition

import birchstream
from birchstream_connectors.kafka import KafkaOptions, KafkaSink, KafkaSource, prefetch
from tests.broker import cluster
from tests.connectors.kafka.helpers import (
    column,
    consume,
    event,
    events,
    eventually,
    finished,
    next_rows,
    positions,
    produce,
    producer,
    read_all,
    rows_read,
    running,
    until,
    wait_for,
)

PREFERRED = 0
UNHURRIED = {"transaction_timeout_ms": 900_000}
"""A transaction stays open while a first run compiles its kernels."""


@pytest.fixture(scope="module")
def brokers(broker, tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster"), 3) as running:
        yield running


def spread(first, name, assignments, **configs):
    layout = {"assignments": assignments, "configs": {key.replace("_", "."): value for key, value in configs.items()}}
    with first.admin() as admin:
        admin.create_topics({name: layout}, wait_for_metadata=True)
    return name


def layout(first, topic, partition):
    """The partition's leader and in-sync replicas, as the first broker has them."""
    found = producer(first).list_topics(topic, 30).topics[topic].partitions[partition]
    return found.leader, sorted(found.isrs)


def committed(first, topics):
    """What librdkafka reads."""
    messages = [message for topic in topics for message in consume(first, topic) if message.value()]
    return {(f"{m.topic()}/{m.partition()}:{m.offset()}", json.loads(m.value())["n"]) for m in messages}


class CrashingReader:
    """Reads, checkpoints now and then, and now and then loses its source and all since the last checkpoint."""

    def __init__(self, url, chance):
        self.url, self.chance, self.checkpoint, self.source = url, chance, "[{}, []]", None
        self.crash()

    def crash(self):
        if self.source:
            self.source.close()
        self.positions, self.rows = json.loads(self.checkpoint)
        self.source = KafkaSource(self.url, KafkaOptions(group=""))
        self.chunks = self.source.read(dict(self.positions))

    def step(self, crashes=0.0):
        chunk = next(self.chunks)
        if chunk.positions:
            self.positions |= chunk.positions
            self.rows += zip(chunk.names().to_pylist(), column([chunk]), strict=True)
            if self.chance.random() < 0.5:
                self.checkpoint = json.dumps([self.positions, self.rows])
            if self.chance.random() < crashes:
                self.crash()
        return chunk

    def reach(self, expected, crashes=0.0):
        until(iter(lambda: self.step(crashes), None), lambda _: len(self.rows) >= len(expected))
        until(iter(self.step, None), lambda seen: seen and seen[-1].caught_up)
        assert sorted(map(tuple, self.rows)) == sorted(expected)
        self.checkpoint = json.dumps([self.positions, self.rows])

    def close(self):
        self.source.close()


class Transactions:
    """Three producers whose transactions overlap. A fifth of those abort."""

    def __init__(self, first, chance):
        self.chance, self.numbers, self.open = chance, count(), set()
        self.clients = [
            producer(first, transactional_id=codec, compression_type=codec, batch_num_messages=size, **UNHURRIED)
            for codec, size in (("none", 7), ("lz4", 40), ("zstd", 1000))
        ]
        for client in self.clients:
            client.init_transactions(60)

    def write(self, topics, keys=None):
        client = self.chance.choice(self.clients)
        if client not in self.open:
            client.begin_transaction()
            self.open.add(client)
        for _ in range(self.chance.randint(1, 120)):
            n = next(self.numbers)
            key, value = str(n % keys if keys else -n - 1), None if self.chance.random() < 0.02 else event(n)
            client.produce(self.chance.choice(topics), value, key, partition=self.chance.randrange(3))
        assert client.flush(60) == 0
        if self.chance.random() < 0.4:
            self.end(client)

    def end(self, client):
        (client.abort_transaction if self.chance.random() < 0.2 else client.commit_transaction)(60)
        self.open.remove(client)

    def settle(self, first):
        """End them all, and wait for the markers, which the broker writes after it has answered."""
        for client in self.clients:
            if client in self.open:
                self.end(client)
        with first.admin() as admin:
            eventually(
                lambda: not any(admin.list_transactions(state_filters=["PrepareCommit", "PrepareAbort"]).values())
            )


def test_the_rows_are_those_of_librdkafka_whatever_happens(brokers, tmp_path, monkeypatch, caplog):
    """Two readers follow the topics: one in this process with tiny fetches, and the command line, which gets killed."""
    first, second, third = brokers
    monkeypatch.setattr(prefetch, "MAX_FETCH", 1500)
    chance, replicas = random.Random(0), {0: [1, 2], 1: [2, 3], 2: [3, 1]}
    cleaning = {"cleanup_policy": "compact", "segment_ms": "100", "min_cleanable_dirty_ratio": "0"}
    topics = [
        spread(first, "plain", replicas, unclean_leader_election_enable="true"),
        spread(first, "compacted", {0: [1, 2], 1: [2, 1], 2: [3, 1]}, **cleaning),
    ]
    load = Transactions(first, random.Random(1))

    # Keys repeat only before any reader starts. Otherwise what each sees would depend on the cleaner's pace.
    for _ in range(30):
        load.write(["compacted"], keys=50)
    load.settle(first)
    time.sleep(0.2)
    produce(first, "compacted", [{"key": "roll", "value": event(next(load.numbers)), "partition": n} for n in range(3)])

    def cleaned():
        keys = [(message.partition(), message.key()) for message in consume(first, "compacted")]
        return len(keys) == len(set(keys))

    eventually(cleaned)
    time.sleep(1.5)  # For the cleaners of the other replicas, which will lead later.

    store, labelled = tmp_path / "store", tmp_path / "labelled.jsonl"
    run = ["run", first.url(*topics), "--store", store, "--labelled", labelled, "--checkpoint-every", "0.2s"]
    with closing(CrashingReader(first.url(*topics), chance)) as reader, first.admin() as admin:
        for moved in (0, 2, 0):
            before = rows_read(store)
            with running(*run) as process:
                for step in range(50):
                    load.write(topics)
                    reader.step(crashes=0.1)
                    if step == 25:
                        wait_for(lambda: rows_read(store) > before, process)  # noqa: B023
                        replicas[moved].reverse()
                        admin.alter_partition_reassignments({TopicPartition("plain", moved): replicas[moved]})
                        admin.elect_leaders(PREFERRED, {"plain": [moved]}, raise_errors=False)
        load.settle(first)
        reader.reach(committed(first, topics), crashes=0.05)

        # An unclean election: the third broker misses 100 records, takes over, and its log grows past their end.
        eventually(lambda: layout(first, "plain", 1)[1] == [2, 3])
        admin.elect_leaders(PREFERRED, {"plain": [1]}, raise_errors=False)
        third.freeze()
        try:
            eventually(lambda: layout(first, "plain", 1) == (2, [2]))
            produce(first, "plain", [event(next(load.numbers)) for _ in range(100)], 1)
            expected = committed(first, topics)
            with running(*run) as process:
                reader.reach(expected)
                wait_for(lambda: rows_read(store) == len(expected), process)
                second.freeze()
                eventually(lambda: layout(first, "plain", 1)[0] == -1)
                wait_for(lambda: "plain/1" in (birchstream.open(store).status()["trouble"] or ""), process)
            seen = until(iter(reader.step, None), lambda seen: seen and "plain/1" in (seen[-1].trouble or ""))
            assert not seen[-1].caught_up and seen[-1].complete_until is None
            third.thaw()
            eventually(lambda: layout(first, "plain", 1)[0] == 3)
            produce(first, "plain", [event(next(load.numbers)) for _ in range(300)], 1)
        finally:
            second.thaw()
            third.thaw()
        eventually(lambda: layout(first, "plain", 1)[1] == [2, 3])  # Until then, the second thinks that it leads.
        for _ in range(20):
            load.write(topics)
        load.settle(first)
        now = committed(first, topics)
        assert len(expected - now) == 100
        expected |= now
        reader.reach(expected)
    assert "unclean election" in caplog.text

    done = finished(*run, "--stop-at-end")
    assert done.returncode == 0 and "unclean election" in " ".join(done.stderr.split()), done.stderr
    assert birchstream.open(store).status()["rows_accepted"] == len(expected)
    assert {(row["position"], row["n"]) for row in map(json.loads, labelled.read_text().splitlines())} == expected


def test_a_partition_moves_to_another_broker(brokers):
    first = brokers[0]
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


def test_an_offline_partition_is_named_holds_up_only_itself_and_is_not_the_end(brokers, caplog):
    first, second, _ = brokers
    topic = spread(first, "split", {0: [1], 1: [2]})
    produce(first, topic, events(100), 0)
    produce(first, topic, events(100, 200), 1)
    second.stop(gracefully=True)
    with closing(KafkaSource(first.url(topic), KafkaOptions(stop_at_end=True))) as source:
        try:
            chunks = source.read({})
            seen = until(chunks, lambda seen: len(column(seen)) == 100)
            with closing(KafkaSource(first.url(topic), KafkaOptions(start_from="end"))) as late:
                at_end = positions(until(late.read({}), positions))
        finally:
            second.start()
        assert column(seen) == list(range(100)) and "split/1: offline" in seen[-1].trouble
        rest = list(chunks)
    assert column(rest) == list(range(100, 200)) and rest[-1].trouble is None
    assert "Retrying" in caplog.text and "available again" in caplog.text
    produce(first, topic, events(200, 205), 1)
    assert column(read_all(first.url(topic), at_end, start_from="end")) == list(range(200, 205))


def test_source_and_sink_outlast_a_crash_of_their_broker_and_the_controller(brokers, caplog):
    first = brokers[0]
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
        during = until(chunks, lambda _: caplog.text.count("Retrying") >= 2)
        assert column(during) == [] and first.address in next(chunks).trouble and not next(chunks).caught_up
        started = pool.submit(first.start)
        assert next_rows(chunks, 1000) == list(range(1000, 2000))
        started.result()
