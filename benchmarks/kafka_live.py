"""A run on a live topic: the delay from produce to alert at a light load, and memory over a soak.

python tests/broker.py --port 9092 &
python benchmarks/kafka_live.py delay [--incidents 100]
python benchmarks/kafka_live.py soak [--minutes 10] [--rate 20000]
"""

import argparse
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import confluent_kafka
import kafka
import numpy as np
import psutil
import pyarrow as pa
from kafka_speed import NAMES, events

import birchstream
from birchstream_connectors.kafka import KafkaSink

TICK = 0.05


@contextmanager
def live_run(broker: str) -> Iterator[tuple[KafkaSink, str, psutil.Process, str]]:
    """`birchstream run` with default options, past warm-up. Gives a producer, the alerts' topic, process and store."""
    topic = f"benchmark-{uuid.uuid4().hex[:8]}"
    urls = f"kafka://{broker}/{topic}", f"kafka://{broker}/{topic}-alerts"
    with kafka.KafkaAdminClient(bootstrap_servers=broker) as admin, tempfile.TemporaryDirectory() as store:
        layout = {topic: {"num_partitions": 4}, f"{topic}-alerts": {"num_partitions": 1}}
        admin.create_topics(layout, wait_for_metadata=True)
        with KafkaSink(urls[0]) as sink:
            sink.write(events(50_000))
            sink.flush()
            command = [Path(sys.executable).with_name("birchstream"), "run", urls[0], "--store", store]
            subprocess.run([*command, "--stop-at-end"], check=True, capture_output=True)
            with psutil.Popen([*command, "--alerts", urls[1]], stdout=subprocess.DEVNULL) as process:
                try:
                    yield sink, f"{topic}-alerts", process, store
                finally:
                    process.terminate()
        admin.delete_topics(list(layout))


def delay(broker: str, incidents: int) -> None:
    """1,000 rows a second, and bursts of 20 strange rows; timed until a consumer of the alerts has the alert."""
    random, delays = np.random.default_rng(0), []
    consumer = confluent_kafka.Consumer({"bootstrap.servers": broker, "group.id": "benchmark"})
    with live_run(broker) as (sink, alerts, _, _), closing(consumer):
        consumer.assign([confluent_kafka.TopicPartition(alerts, 0, 0)])
        for number in range(1 + incidents):
            # Each is far out in another column or direction, since one like an open group would only join it.
            burst, name = events(20, number), NAMES[number % len(NAMES)]
            far = (-200.0, 200.0)[number // len(NAMES) % 2] + random.normal(size=20)
            burst = burst.set_column(NAMES.index(name), name, pa.array(far))
            sent, heard = time.monotonic(), None
            sink.write(burst)
            while time.monotonic() < sent + (3 if heard else 5 if delays else 60):
                sink.write(events(round(1000 * TICK), random.integers(2**31)))
                if (message := consumer.poll(TICK)) and not message.error() and not heard:
                    heard = time.monotonic()
            delays.append(1000 * (heard - sent) if heard else np.nan)
    timed = np.array(delays[1:])  # The first includes the start of the process.
    p50, p99 = np.nanpercentile(timed, [50, 99])
    print(f"{np.isfinite(timed).sum()} of {incidents} incidents alerted: p50 {p50:.0f} ms, p99 {p99:.0f} ms")


def soak(broker: str, minutes: int, rate: int) -> None:
    print("| Minute | Rows checkpointed | Resident MB | Threads | Open files |\n|---|---|---|---|---|")
    with live_run(broker) as (sink, _, process, store):
        start, ticks = time.monotonic(), round(60 / TICK)
        for tick in range(1, minutes * ticks + 1):
            sink.write(events(round(rate * TICK), tick))
            time.sleep(max(0, start + tick * TICK - time.monotonic()))
            if tick % ticks == 0:
                rows, memory = birchstream.open(store).status()["rows_read"], process.memory_info().rss / 1e6
                counts = f"{process.num_threads()} | {process.num_fds()}"
                print(f"| {tick // ticks} | {rows:,} | {memory:.0f} | {counts} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["delay", "soak"])
    parser.add_argument("--broker", default="127.0.0.1:9092")
    parser.add_argument("--incidents", type=int, default=19)
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--rate", type=int, default=20_000)
    arguments = parser.parse_args()
    if arguments.what == "delay":
        delay(arguments.broker, arguments.incidents)
    else:
        soak(arguments.broker, arguments.minutes, arguments.rate)


if __name__ == "__main__":
    main()
