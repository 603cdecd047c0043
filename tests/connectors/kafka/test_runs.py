"""The command line on a topic, as a process of its own."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import birchstream
from tests.broker import PASSWORD, USER
from tests.connectors.kafka.helpers import consume, finished, produce, producer, rows_read, running, wait_for


def blob(chance, centre):
    return json.dumps({"x": round(chance.gauss(100 * centre), 3), "y": round(chance.gauss(), 3)})


def test_twenty_kills_under_load_count_every_record_once(broker, tmp_path):
    topic, labelled, store = broker.create_topic(3), broker.create_topic(2), tmp_path / "store"
    run = ["run", broker.url(topic), "--store", store, "--clusters", 3, "--labelled", broker.url(labelled)]
    enough, counts = threading.Event(), np.zeros(3, int)

    def load():
        client, chance = producer(broker, transactional_id=topic, compression_type="lz4"), random.Random(0)
        client.init_transactions(60)
        while not enough.wait(0.04):
            centres = [chance.randrange(3) for _ in range(100)]
            values = [*(blob(chance, centre) for centre in centres), "{", None]
            client.begin_transaction()
            produce(
                broker, topic, [{"value": value, "partition": chance.randrange(3)} for value in values], client=client
            )
            if chance.random() < 0.2:
                client.abort_transaction(60)
            else:
                client.commit_transaction(60)
                counts[:] += np.bincount(centres, minlength=3)

    with ThreadPoolExecutor() as pool:
        loading, chance = pool.submit(load), random.Random(1)
        try:
            for _ in range(20):
                before = rows_read(store)
                with running(*run, "--checkpoint-every", "0.1s") as process:
                    wait_for(lambda: rows_read(store) > before, process)  # noqa: B023
                    time.sleep(chance.uniform(0, 0.3))
        finally:
            enough.set()
        loading.result()
    time.sleep(0.5)  # The broker writes a transaction's markers after it has answered.
    done = finished(*run, "--stop-at-end")
    assert done.returncode == 0, done.stderr

    status, clusters = birchstream.open(store).status(), birchstream.open(store).clusters()
    commits = counts.sum() // 100
    assert (status["rows_accepted"], status["rows_rejected"], status["tombstones"]) == (counts.sum(), commits, commits)
    found = sorted(clusters.table.to_pylist(), key=lambda cluster: cluster["center"]["x"])
    assert [cluster["count"] for cluster in found] == pytest.approx(counts, abs=clusters.noise)
    assert clusters.rows == counts.sum() and clusters.noise < 20
    good = [m for m in consume(broker, topic) if m.value() not in (None, b"{")]
    expected = {f"{topic}/{m.partition()}:{m.offset()}": json.loads(m.value())["x"] for m in good}
    assert {m.key().decode(): json.loads(m.value())["x"] for m in consume(broker, labelled)} == expected


def test_from_an_empty_broker_to_an_alert_with_a_login_that_stays_secret(broker, tmp_path):
    events, alerts = (broker.url(f"{tmp_path.name}-{name}", listener="sasltls") for name in ("events", "alerts"))
    store, config = tmp_path / "store", tmp_path / "kafka.toml"
    config.write_text(f"tls_ca = '{broker.certificate}'\nsasl_mechanism = 'SCRAM-SHA-512'\nsasl_username = '{USER}'\n")
    login = {"BIRCHSTREAM_SASL_PASSWORD": PASSWORD}
    outputs = [finished("demo", "--to", events, "--config", config, **login)]
    assert outputs[0].returncode == 0, outputs[0].stderr

    run = ["run", events, "--store", store, "--config", config, "--alerts", alerts]
    with running(*run, "--checkpoint-every", "0.2s", **login) as process:
        total = len(consume(broker, events.split("/")[-1]))
        wait_for(lambda: rows_read(store) == total, process)
        assert PASSWORD not in " ".join(psutil.Process(process.pid).cmdline())
        process.terminate()
        assert process.wait(60) == 0
    sent = consume(broker, alerts.split("/")[-1])
    assert [json.loads(m.value())["id"] for m in sent] == sorted(birchstream.open(store).anomalies()["id"].to_pylist())
    assert sent and all(m.key().decode() == str(json.loads(m.value())["key"]) for m in sent)

    config.write_text(config.read_text() + f"sasl_password = '{PASSWORD}-wrong'\n")
    outputs.append(finished(*run))
    assert outputs[-1].returncode == 1 and "wrong user name or password" in " ".join(outputs[-1].stderr.split())
    outputs.append(finished("run", f"kafka://{USER}:{PASSWORD}@{broker.address}/events", "--store", store))
    assert "must not hold credentials" in outputs[-1].stderr
    assert not any(PASSWORD in done.stdout + done.stderr or "Traceback" in done.stderr for done in outputs)
    assert not any(PASSWORD.encode() in path.read_bytes() for path in store.rglob("*") if path.is_file())


def test_an_alert_does_not_wait_for_more_records_or_a_scheduled_checkpoint(broker, tmp_path):
    topic, alerts, chance = broker.create_topic(), broker.create_topic(), random.Random(0)
    produce(broker, topic, [blob(chance, n % 2) for n in range(5000)] + [blob(chance, 9) for _ in range(30)])
    run = ["run", broker.url(topic), "--store", tmp_path / "store", "--alerts", broker.url(alerts)]
    with running(*run, "--checkpoint-every", "1h") as process:
        wait_for(lambda: consume(broker, alerts), process)
        [group] = birchstream.open(tmp_path / "store").anomalies().to_pylist()
    assert (group["count"], [reason["column"] for reason in group["reasons"]]) == (30, ["x"])


def test_partitions_added_under_dask_are_read(broker, tmp_path):
    topic, store, chance = broker.create_topic(), tmp_path / "store", random.Random(0)
    produce(broker, topic, [blob(chance, n % 2) for n in range(3000)])
    run = ["run", broker.url(topic), "--store", store, "--dask", "local", "--shards", 2, "--checkpoint-every", "0.2s"]
    with running(*run) as process, broker.admin() as admin:
        try:
            wait_for(lambda: rows_read(store) == 3000, process)
            admin.create_partitions({topic: 3})
            admin.wait_for_topics([topic])
            produce(broker, topic, [{"value": blob(chance, 0), "partition": n % 3} for n in range(300)])
            wait_for(lambda: rows_read(store) == 3300, process)
        finally:
            process.terminate()
        assert process.wait(60) == 0


def test_a_partition_that_lags_by_days_gives_the_same_history(broker):
    """One run sees both partitions side by side; the other gets the second only after the whole of the first."""
    chance, start, hour = random.Random(0), 1_749_999_600_000, 3_600_000
    parts = [
        [{"value": blob(chance, n % 2), "timestamp": start + n * hour // 200, "partition": part} for n in range(9600)]
        for part in range(2)
    ]
    answers = []
    for steps in ([parts[0] + parts[1]], parts):
        topic = broker.create_topic(2)
        with birchstream.Engine(half_life="6h", n_clusters=2) as engine:
            for messages in steps:
                produce(broker, topic, messages)
                engine.run(broker.url(topic), stop_at_end=True)
            window = engine.clusters("2025-06-16T00:00", "2025-06-16T02:00")
            answers.append((engine.clusters().rows, window.rows, len(engine.anomalies())))
    assert answers[0] == pytest.approx(answers[1], rel=0.02) and answers[0][1:] == (pytest.approx(800), 0)
