"""Delivery and mutes around a real engine."""

import subprocess
import sys
from functools import partial

import numpy as np
import pyarrow as pa

import birchstream
from birchstream.alerts import Delivery, Feedback
from tests.alerts.support import Receiver, eventually

ROWS = 30_000


def requests():
    """A row a second. Host a is slow for a while, and later host b."""
    random, rows = np.random.default_rng(0), np.arange(ROWS)
    host = random.choice(list("abcd"), ROWS)
    slow = ((host == "a") & (abs(rows - 10_000) < 300)) | ((host == "b") & (abs(rows - 20_000) < 300))
    times = pa.array(rows + 1_767_225_600, pa.timestamp("s", "UTC"))
    return pa.table({"ts": times, "host": host, "latency": random.normal(50, 5, ROWS) + 900 * slow})


def write(store, url, then=lambda: None):
    with (
        birchstream.Engine(store) as engine,
        Delivery(engine.outbox, url, anomalies=birchstream.open(store).anomalies),
    ):
        for start in range(engine.positions or 0, ROWS, 500):
            engine.ingest(requests()[start : start + 500], position=start + 500)
        engine.checkpoint()
        then()


def told(alerts):
    return [(alert["event"], alert["where"][0]["value"]) for alert in alerts]


def test_alerts_outlive_a_hung_server_and_a_killed_writer_and_then_stop(tmp_path):
    script = "import sys, tests.alerts.test_writer as t; t.write(*sys.argv[1:], lambda: input('all read\\n'))"
    with Receiver() as server:
        server.answer = lambda body: "hang"
        start = partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        with start([sys.executable, "-c", script, tmp_path, server.url + "/hush"]) as writer:
            assert writer.stdout.readline() == "all read\n"
            eventually(lambda: server.requests)
            writer.kill()
        assert not any(b"hush" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
        server.answer = lambda body: 200
        for _ in range(2):
            write(tmp_path, server.url + "/hush")
    assert told(server.taken) == [("opened", "a"), ("closed", "a"), ("opened", "b"), ("closed", "b")]


def test_a_mute_set_while_the_writer_runs_silences_and_marks(tmp_path):
    alerts = []
    with birchstream.Engine(tmp_path, on_alert=alerts.append) as engine:
        engine.ingest(requests()[:5000])
        Feedback(tmp_path).mute({"host": "a"})
        for start in range(5000, ROWS, 500):
            engine.ingest(requests()[start : start + 500])
    assert told(alerts) == [("opened", "b")]
    assert birchstream.open(tmp_path).anomalies()["muted"].to_pylist() == [True, False]
