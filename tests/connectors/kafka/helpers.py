"""Producers and readers that the Kafka tests share."""

import io
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import confluent_kafka
import fastavro
import pyarrow as pa
from kafka.record.default_records import DefaultRecordBatchBuilder

from birchstream_connectors.kafka import KafkaOptions, KafkaSource

COMMAND = [sys.executable, "-m", "birchstream"]


def event(number):
    return json.dumps({"n": number, "x": number % 7 + 0.5}).encode()


def events(*span):
    return [event(number) for number in range(*span)]


def producer(broker, **settings):
    settings = {key.replace("_", "."): value for key, value in settings.items()}
    return confluent_kafka.Producer({"bootstrap.servers": broker.address, "log_level": 0, **settings})


def produce(broker, topic, values, partition=0, *, client=None, **settings):
    """Send values, or dicts of the arguments of librdkafka's `produce`, and wait for the broker to take them."""
    client, failures = client or producer(broker, **settings), []
    for value in values:
        message = value if isinstance(value, dict) else {"value": value}
        client.produce(
            topic, on_delivery=lambda error, _: error and failures.append(error), **{"partition": partition, **message}
        )
    assert client.flush(60) == 0 and not failures


def read_all(url, positions=None, **options):
    with closing(KafkaSource(url, KafkaOptions(stop_at_end=True, **options))) as source:
        return list(source.read(positions or {}))


def until(chunks, done, seconds=60):
    """The next chunks, up to the one after which `done(so_far)` holds."""
    seen, deadline = [], time.monotonic() + seconds
    while not done(seen):
        assert time.monotonic() < deadline
        seen.append(next(chunks))
    return seen


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def next_rows(chunks, count):
    return column(until(chunks, lambda seen: sum(chunk.table.num_rows for chunk in seen) >= count))


def rows(chunks):
    return [row for chunk in chunks for row in chunk.table.to_pylist()]


def column(chunks, name="n"):
    return [value for chunk in chunks if chunk.table.num_rows for value in chunk.table[name].to_pylist()]


def rejected(chunks):
    return [row for chunk in chunks for row in chunk.rejected.to_pylist()]


def positions(chunks):
    return {key: value for chunk in chunks for key, value in chunk.positions.items()}


def consume(broker, topic):
    """Every committed message, by librdkafka."""
    settings = {"bootstrap.servers": broker.address, "group.id": "none", "enable.partition.eof": True}
    with closing(
        confluent_kafka.Consumer({**settings, "enable.auto.commit": False, "check.crcs": True, "fetch.wait.max.ms": 10})
    ) as consumer:
        numbers = consumer.list_topics(topic, 30).topics[topic].partitions
        consumer.assign(
            [confluent_kafka.TopicPartition(topic, number, confluent_kafka.OFFSET_BEGINNING) for number in numbers]
        )
        messages, ended = [], set()
        while len(ended) < len(numbers):
            message = consumer.poll(30)
            if message.error():
                assert message.error().code() == confluent_kafka.KafkaError._PARTITION_EOF
                ended.add(message.partition())
            else:
                messages.append(message)
        return messages


def finished(*arguments, **variables):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=600)


@contextmanager
def running(*arguments, **variables):
    """A process that is killed with SIGKILL at the end of the block."""
    with subprocess.Popen([*COMMAND, *map(str, arguments)], env=os.environ | variables) as process:
        try:
            yield process
        finally:
            process.kill()


def rows_read(store):
    import birchstream
    from birchstream.errors import StoreError

    try:
        return birchstream.open(store).status()["rows_read"]
    except StoreError:
        return 0


def wait_for(condition, process):
    eventually(lambda: process.poll() is not None or condition(), 600)
    assert process.poll() is None


@contextmanager
def json_server(answer):
    """An HTTP server on loopback. `answer(request)` gives the status and the body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(self)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def topic_with(broker, values):
    topic = broker.create_topic()
    produce(broker, topic, values, linger_ms=100)
    return broker.url(topic)


def prefixed(schema_id, body):
    return b"\0" + schema_id.to_bytes(4) + body


def record(name, /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def avro(schema, datum):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, datum)
    return out.getvalue()


def ipc(table, writer=pa.ipc.new_stream, **options):
    out = io.BytesIO()
    with writer(out, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as stream:
        stream.write(table)
    return out.getvalue()


def batch(base_offset, values, codec=0, headers=()):
    """A record batch by kafka-python's own builder."""
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 1 << 30)
    for index, value in enumerate(values):
        builder.append(index, 1000 + index, b"key", value, list(headers))
    return base_offset.to_bytes(8) + bytes(builder.build())[8:]
