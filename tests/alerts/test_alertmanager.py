"""Against the real Prometheus Alertmanager, which notifies a receiver of ours."""

import contextlib
import json
import socket
import subprocess
import urllib.request

import pyarrow as pa
import pytest

from birchstream.alerts import Delivery, destinations
from birchstream.anomaly.table import as_table
from birchstream.store.outbox import Outbox
from tests.alerts.support import Receiver, closed, eventually, group, opened


class Alertmanager:
    def __init__(self, folder, receiver):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.target, self.folder = f"alertmanager+http://{self.address}", folder
        route = {"receiver": "r", "group_by": ["incident"], "group_wait": "0s", "group_interval": "1s"}
        receivers = [{"name": "r", "webhook_configs": [{"url": receiver.url}]}]
        (folder / "config.yml").write_text(json.dumps({"route": route, "receivers": receivers}))

    @contextlib.contextmanager
    def running(self):
        flags = {"config.file": "config.yml", "storage.path": "data", "web.listen-address": self.address}
        command = ["prometheus-alertmanager", "--cluster.listen-address=", *(f"--{k}={v}" for k, v in flags.items())]
        with subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL) as process:
            try:
                yield
            finally:
                process.kill()

    def firing(self):
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://{self.address}/api/v2/alerts") as answer:
            return json.load(answer)


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


def test_an_incident_fires_and_resolves(tmp_path, receiver):
    manager, outbox = Alertmanager(tmp_path, receiver), Outbox()
    where = [("http.host", 'a"{{ x }}\n'), ("severity", "page"), ("5xx", "é"), ("__name__", "b"), ("__name__", "c")]
    with manager.running(), Delivery(outbox, manager.target, link="http://ops.example"):
        outbox.add([alert := opened(3, where=where)])
        [firing] = eventually(lambda: receiver.taken)[0]["alerts"]
        outbox.add([closed(3, kind="surge")])
        [resolved] = eventually(lambda: receiver.taken[1:])[0]["alerts"]
        assert manager.firing() == []
    assert (firing["status"], resolved["status"]) == ("firing", "resolved")
    assert firing["labels"] == resolved["labels"]
    assert firing["labels"] == {
        "alertname": "birchstream",
        "kind": "shift",
        "incident": "3",
        "key": "opened-3",
        "http_host": 'a"{{ x }}\n',
        "column_severity": "page",
        "column_5xx": "é",
        "column___name__": "b, c",
    }
    assert firing["annotations"]["summary"] == alert["message"]
    assert firing["generatorURL"] == "http://ops.example/#incident=3"


def test_open_incidents_are_sent_again_after_either_side_restarts(tmp_path, receiver, monkeypatch):
    monkeypatch.setattr(destinations.Alertmanager, "resend_seconds", 0.1)
    manager, outbox = Alertmanager(tmp_path, receiver), Outbox()
    with manager.running(), Delivery(outbox, manager.target + "/api/v2/alerts"):
        outbox.add([opened(1) | {"opened_at": "2999-01-01T00:00:00Z"}, opened(2), opened(3)])
        eventually(lambda: len(manager.firing() or []) == 3)
    groups = as_table([group(1, severity=7.0), group(2, state="closed"), group(3)])
    groups = groups.append_column("muted", pa.array([False, False, True]))
    with Delivery(Outbox(outbox.parts_with([])), manager.target, anomalies=lambda: groups), manager.running():
        [first] = eventually(manager.firing)
        eventually(lambda: manager.firing()[0]["endsAt"] > first["endsAt"])
        assert (first["labels"]["incident"], first["annotations"]["severity"]) == ("1", "7.0")
