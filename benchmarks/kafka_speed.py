"""Rows a second from a filled topic, for the whole run, beside the pipelines that a user would write.

python tests/broker.py --port 9092 &
python benchmarks/kafka_speed.py [--broker 127.0.0.1:9092] [--rows 2000000] [--repeat 3] [CASE...]
python benchmarks/kafka_speed.py --command --rows 12000000 lz4
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import confluent_kafka
import fastavro
import kafka
import numpy as np
import ptars
import pyarrow as pa
import pyarrow.json
from betula_cluster import Betula
from google.protobuf import descriptor_pb2, descriptor_pool

import birchstream
from birchstream_connectors.cells import as_json
from birchstream_connectors.kafka import KafkaOptions, KafkaSource

PARTITIONS, BATCH = 4, 10_000
NAMES = [f"x{column}" for column in range(10)]
AVRO = {"type": "record", "name": "Event", "fields": [{"name": name, "type": "double"} for name in NAMES]}
FIELDS = [{"name": name, "number": number, "type": "TYPE_DOUBLE"} for number, name in enumerate(NAMES, 1)]
PROTO = descriptor_pb2.FileDescriptorProto(
    name="e.proto", syntax="proto3", message_type=[{"name": "E", "field": FIELDS}]
)
PROTO_FILE = descriptor_pool.Default().AddSerializedFile(PROTO.SerializeToString())
PROTOBUF = ptars.HandlerPool([PROTO_FILE]).get_for_message(PROTO_FILE.message_types_by_name["E"])
SCHEMAS = {
    "avro": json.dumps(AVRO).encode(),
    "protobuf": descriptor_pb2.FileDescriptorSet(file=[PROTO]).SerializeToString(),
}
CASES = {
    "json": {},
    "batches-of-10": {"batch.num.messages": 10},
    "batches-of-1": {"batch.num.messages": 1},
    **{codec: {"compression.type": codec} for codec in ("gzip", "snappy", "lz4", "zstd")},
    "poison": {},
    "avro": {},
    "protobuf": {},
    "arrow": {},
}


def events(rows: int, seed: int = 0) -> pa.Table:
    centers, random = np.random.default_rng(0).uniform(-20, 20, (20, len(NAMES))), np.random.default_rng(seed + 1)
    points = centers[random.integers(len(centers), size=rows)] + random.normal(size=(rows, len(NAMES)))
    return pa.table(list(points.round(3).T), names=NAMES)


def messages(case: str, table: pa.Table) -> Iterator[bytes]:
    for batch in table.to_batches(1000):
        if case == "arrow":
            yield batch.schema.serialize().to_pybytes() + batch.serialize().to_pybytes()
        elif case == "protobuf":
            yield from PROTOBUF.record_batch_to_array(batch).to_pylist()
        elif case == "avro":
            schema = fastavro.parse_schema(AVRO)
            for row in batch.to_pylist():
                fastavro.schemaless_writer(out := io.BytesIO(), schema, row)
                yield out.getvalue()
        else:
            for index, text in enumerate(as_json(batch.to_struct_array()).to_pylist()):
                yield text[:-9].encode() if case == "poison" and index % 100 == 50 else text.encode()


def filled_topic(broker: str, case: str, rows: int) -> str:
    """The case's topic, which is kept for later runs."""
    topic = f"benchmark-{case}-{rows}"
    with kafka.KafkaAdminClient(bootstrap_servers=broker) as admin:
        if topic in admin.list_topics():
            return topic
        admin.create_topics({topic: {"num_partitions": PARTITIONS}}, wait_for_metadata=True)
    # With thousands of tiny requests in flight the producer can time out, and then sends them twice.
    settings = {"bootstrap.servers": broker, "enable.idempotence": False, "max.in.flight": 100}
    producer = confluent_kafka.Producer(settings | CASES[case])
    for index, value in enumerate(messages(case, events(rows))):
        producer.produce(topic, value, partition=index % PARTITIONS)
        if index % 20_000 == 19_999:
            producer.flush()
    producer.flush()
    with closing(kafka.KafkaConsumer(bootstrap_servers=broker)) as consumer:
        ends = consumer.end_offsets([kafka.TopicPartition(topic, number) for number in range(PARTITIONS)])
    assert sum(ends.values()) == index + 1, "the producer lost or repeated messages"
    return topic


def whole_run(url: str, rows: int, options: dict) -> None:
    with tempfile.TemporaryDirectory() as store, birchstream.Engine(store) as engine:
        assert engine.run(url, stop_at_end=True, **options)["rows_read"] == rows


def whole_command(url: str, rows: int, options: dict) -> None:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    with tempfile.TemporaryDirectory() as store:
        command = [sys.executable, "-m", "birchstream", "run", url, "--store", store, "--stop-at-end", *flags]
        subprocess.run(command, check=True, capture_output=True)
        assert birchstream.open(store).status()["rows_read"] == rows


def source_alone(url: str, rows: int, options: dict) -> None:
    with closing(KafkaSource(url, KafkaOptions(stop_at_end=True, **options))) as source:
        assert sum(len(chunk.table) + len(chunk.rejected) for chunk in source.read({})) == rows


def by_hand(poll: Callable[[], list[bytes]], case: str, rows: int) -> None:
    model = Betula(feature="spherical", method="kmeans", max_leaves=2000)
    while rows:
        if not (values := poll()):
            continue
        if case == "arrow":
            table = pa.concat_tables(pa.ipc.open_stream(value).read_all() for value in values)
        elif case == "protobuf":
            table = PROTOBUF.list_to_record_batch(values)
        elif case == "avro":
            schema = fastavro.parse_schema(AVRO)
            table = pa.Table.from_pylist([fastavro.schemaless_reader(io.BytesIO(value), schema) for value in values])
        else:
            table = pyarrow.json.read_json(pa.BufferReader(b"\n".join(values)))
        model.partial_fit(np.column_stack([column.to_numpy() for column in table.columns]))
        rows -= len(table)


def with_confluent(broker: str, topic: str, case: str, rows: int) -> None:
    # Without the last two settings, librdkafka pauses for up to a second whenever its queue is full.
    settings = {
        "group.id": "benchmark",
        "enable.auto.commit": False,
        "fetch.queue.backoff.ms": 5,
        "fetch.wait.max.ms": 10,
    }
    with closing(confluent_kafka.Consumer({"bootstrap.servers": broker, **settings})) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(topic, number, 0) for number in range(PARTITIONS)])
        size = BATCH // 1000 if case == "arrow" else BATCH
        by_hand(lambda: [message.value() for message in consumer.consume(size, 0.05)], case, rows)


def with_kafka_python(broker: str, topic: str, case: str, rows: int) -> None:
    with closing(kafka.KafkaConsumer(topic, bootstrap_servers=broker, auto_offset_reset="earliest")) as consumer:
        by_hand(lambda: [record.value for part in consumer.poll(50, BATCH).values() for record in part], case, rows)


def timed(run: Callable[[], None]) -> np.ndarray:
    """Seconds of the clock and of the processor, with those of child processes."""
    start = np.array([time.perf_counter(), sum(os.times()[:4])])
    run()
    return np.array([time.perf_counter(), sum(os.times()[:4])]) - start


def report(name: str, rows: int, seconds: np.ndarray) -> None:
    cells = [f"{rows / clock / 1e6:.2f} ({processor / rows * 1e6:.2f})" for clock, processor in seconds]
    cells += [f"{seconds[2, 0] / seconds[1, 0]:.1f}x"] if len(seconds) > 2 else ["fails", ""]
    print("|", " | ".join([name, *cells]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=" ".join(CASES))
    parser.add_argument("--broker", default="127.0.0.1:9092")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--kafka-python", action="store_true", help="also time kafka-python's own poll, once")
    parser.add_argument("--command", action="store_true", help="time the whole run as a process, with its start")
    arguments = parser.parse_args()
    print("Million rows a second (processor microseconds a row)")
    print("| Topic | Source alone | Whole run | Pipeline by hand | Ratio |\n|---|---|---|---|---|")
    for case in arguments.cases:
        rows = arguments.rows * 4 if case == "arrow" else arguments.rows
        topic = filled_topic(arguments.broker, case, rows)
        with tempfile.TemporaryDirectory() as folder:
            (schema := Path(folder, "schema")).write_bytes(SCHEMAS.get(case, b""))
            ours = f"kafka://{arguments.broker}/{topic}", rows, {f"{case}_schema": schema} if case in SCHEMAS else {}
            runs = [partial(source_alone, *ours), partial(whole_command if arguments.command else whole_run, *ours)]
            if case != "poison":  # One bad message ends that pipeline.
                runs.append(partial(with_confluent, arguments.broker, topic, case, rows))
            best = np.min([[timed(run) for run in runs] for _ in range(arguments.repeat)], axis=0)
        report(case, rows, best)
        if arguments.kafka_python:
            plain = timed(partial(with_kafka_python, arguments.broker, topic, case, rows))
            report(f"{case}, beside kafka-python", rows, np.array([*best[:2], plain]))


if __name__ == "__main__":
    main()
