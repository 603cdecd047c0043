"""The commands that the person on call uses: incidents, series, templates, mutes, names, and a run as a service."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import typer
from fastapi.testclient import TestClient

import birchstream
from birchstream.app.cli import app
from birchstream.app.demo_stream import requests
from birchstream.app.server.api import application
from tests.app.cli_support import call, events, start

TABLE = requests()
UNIT = Path(__file__).parents[2] / "docs" / "birchstream.service"
AFTERNOONS = "--before", "2026-03-01T16:00/2026-03-01T18:00", "--after", "2026-03-02T16:00/2026-03-02T18:00"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with birchstream.Engine(folder := tmp_path_factory.mktemp("demo")) as engine:
        engine.ingest(TABLE)
    return folder


@pytest.fixture
def run(tmp_path):
    pq.write_table(events(), tmp_path / "in.parquet")
    return "run", tmp_path / "in.parquet", "--store", tmp_path / "s", "--ignore", "number"


@pytest.fixture
def webhook():
    """Its URL, and the alerts that it has been sent."""
    got = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            got.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield f"http://127.0.0.1:{server.server_port}/hook,s3cret", got
        server.shutdown()


def test_the_demo_has_each_kind_of_incident_where_it_was_planted(store):
    groups = call("anomalies", store, "--json").json
    found = {(group["kind"], item["value"]) for group in groups for item in group["where"] or [{"value": None}]}
    assert found >= {("shift", "web-3"), ("silence", "web-2"), ("surge", "/search"), ("drop", None)}
    assert any("timeout" in group["message"] for group in groups)
    assert all(group["first_seen"] >= "2026-03-02T09" for group in groups) and len(groups) <= 8


def test_from_a_value_to_its_incident_and_its_rows(store):
    group = call(
        "anomalies",
        store,
        "--where",
        "host=web-3",
        "--start",
        "2026-03-02T14:00",
        "--end",
        "2026-03-02T14:01",
        "--json",
    ).json[-1]
    assert call("anomalies", store, "--id", group["id"], "--json").json == [group]
    assert re.search(r"Where +host=web-3.*Why +cpu_percent", call("anomalies", store, "--id", group["id"]).out, re.S)
    rows = call("anomalies", store, "--id", group["id"], "--rows", "--json").json
    assert [
        json.loads(line) for line in call("anomalies", store, "--id", group["id"], "--rows").out.splitlines()
    ] == rows
    latencies = dict(zip(TABLE["request_id"].to_pylist(), TABLE["latency_ms"].to_pylist(), strict=True))
    assert rows and all(row["latency_ms"] == latencies[row["request_id"]] for row in rows)


def test_series_are_the_rows_own_counts_and_means(store):
    own = TABLE.filter(pc.equal(TABLE["host"], "web-1"))
    days = own.append_column("day", pc.floor_temporal(own["time"], unit="day")).group_by("day")
    truth = days.aggregate([([], "count_all"), ("db_queries", "mean")]).sort_by("day")
    asked = "series", store, "--where", "host=web-1", "--step", "1d", "--columns", "db_queries"
    found = call(*asked, "--json").json
    assert [row["rows"] for row in found] == pytest.approx(truth["count_all"].to_pylist(), rel=0.05)
    assert [row["db_queries"] for row in found] == pytest.approx(truth["db_queries_mean"].to_pylist(), rel=0.05)
    assert call(*asked).out.split()[:3] == ["time", "rows", "db_queries"]


def test_templates_are_listed_and_labelled(store, tmp_path):
    first = call("templates", store, "--json", "--limit", "1").json[0]
    assert first["template"] == "Served file <*> from the cache" and first["template"] in call("templates", store).out
    assert first["count"] == pc.sum(pc.equal(TABLE["endpoint"], "/assets")).as_py()
    pq.write_table(TABLE[:50], tmp_path / "in.parquet")
    rows = map(json.loads, call("label", store, tmp_path / "in.parquet", "-o", "-").out.splitlines())
    assert {row["message_template"] == re.sub(r"\d+", "<*>", row["message"]) for row in rows} == {True}
    assert call("label", store, tmp_path / "in.parquet", "-o", tmp_path / "x.xlsx").code == 2


def test_query_and_diff_keep_to_a_value(store):
    rows = call("query", store, "--where", "endpoint=/search", "--json").json["rows"]
    assert rows == pytest.approx(pc.sum(pc.equal(TABLE["endpoint"], "/search")).as_py(), rel=0.01)
    assert re.search(r"^1\. .*/export.*new", call("diff", store, *AFTERNOONS).out, re.M)
    assert "No change" in call("diff", store, *AFTERNOONS, "--where", "endpoint=/assets").out
    assert re.search(r"± .* \(missing in [01]\.\d%\)", call("query", store, "--columns", "response_kb").out)
    assert '"request_id": ' in call("query", store, "--examples").out


@pytest.mark.parametrize(
    "line",
    [
        "query --where host",
        "query --where host=a --where host=b",
        "query --inside 999",
        "series --where latency_ms=3",
        "anomalies --rows",
        "anomalies --id 999",
        "mute --for 1h",
        "mute --where hots=a",
        "mute --where latency_ms=3",
        "mute --undo 7",
        "name 999 nothing",
        "name 0",
    ],
)
def test_a_wrong_call_exits_with_2(store, line):
    command, *flags = line.split()
    result = call(command, store, *flags)
    assert (result.code, result.out) == (2, "") and result.err.startswith("Error")


def test_a_name_is_given_listed_and_undone(store):
    assert call("name", store, 0, "static files", "--json").json == [{"id": 0, "name": "static files"}]
    assert "static files" in call("query", store).out and "static files" in call("name", store).out
    assert call("name", store, 0, "--undo", "--json").json == []


def test_a_muted_incident_is_recorded_and_sends_nothing(run, tmp_path):
    birchstream.Engine(store := tmp_path / "s").close()
    assert call("mute", store, "--where", "state=down", "--for", "2h", "--note", "known").out.startswith("Mute 1: ")
    assert call(*run, "--alerts", "-").out == ""
    assert "muted" in call("anomalies", store).out and "(known)" in call("mute", store).out
    assert call("mute", store, "--undo", 1, "--json").json == []


def test_alerts_go_to_every_target_from_the_file_with_their_link_and_no_secret(run, tmp_path, webhook):
    url, got = webhook
    pq.write_table(events(30_000), tmp_path / "in.parquet")  # Long enough for the incident to close.
    targets = [url, str(tmp_path / "all.jsonl"), f"{tmp_path}/grave.jsonl#min_severity=1e9"]
    (tmp_path / "run.toml").write_text(f"alerts = {json.dumps(targets)}")
    result = call(*run, "--config", tmp_path / "run.toml", "--link", "https://ops.example/shop")
    assert [alert["event"] for alert in got] == ["opened", "closed"]
    assert got[0]["link"] == f"https://ops.example/shop/#incident={got[0]['id']}"
    assert json.loads((tmp_path / "all.jsonl").read_text()) == got[0] and not (tmp_path / "grave.jsonl").read_text()
    assert "s3cret" not in result.out + result.err
    assert not any(b"s3cret" in file.read_bytes() for file in (tmp_path / "s").rglob("*") if file.is_file())


def test_the_least_severity_holds_for_targets_from_the_environment(run, monkeypatch, tmp_path):
    monkeypatch.setenv("BIRCHSTREAM_ALERTS", f"{tmp_path}/a.jsonl {tmp_path}/b.jsonl#min_severity=0")
    assert call(*run, "--min-severity", "1e9").code == 0
    assert [len((tmp_path / name).read_text().splitlines()) for name in ("a.jsonl", "b.jsonl")] == [0, 1]


def test_one_command_consumes_alerts_and_shows(run):
    with start(*run, "--serve", "--port", "0", "--alerts", "-") as process:
        try:
            link, number = json.loads(process.stdout.readline())["link"].split("#incident=")
            assert next(line for line in process.stderr if "stays up" in line)
            assert httpx.get(f"{link}api/state").json()["state"] == "closed"
            assert "down" in httpx.get(f"{link}api/incidents/{number}", timeout=60).json()["message"]
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_status_shows_since_when_a_setting_holds_and_decayed_weights_are_not_rows(run, tmp_path):
    assert call(*run, "--half-life", "1h").code == call(*run, "--sensitivity", "2").code == 0
    text = call("status", tmp_path / "s").out
    assert re.search(r"half_life .* the start", text) and re.search(r"sensitivity +2\.0 +row 7,200", text)
    assert text.endswith("in.parquet: 7,200 rows\n")
    heading, columns = call("query", tmp_path / "s").out.splitlines()[:2]
    assert "decayed weight" in heading and "rows" not in heading and columns.split()[1] == "weight"


def test_status_and_the_metrics_show_lost_history(run, tmp_path):
    assert call(*run).code == 0
    files = json.loads((tmp_path / "s" / "manifest.json").read_text())["checkpoint"]["files"]
    (tmp_path / "s" / next(entry["file"] for entry in files if entry["kind"] == "frames")).write_bytes(b"damaged")
    assert "lost" in call(*run).err
    assert re.search(r"Lost to damage: +frames from 2026-01-01", call("status", tmp_path / "s").out)
    client = TestClient(application(birchstream.open(tmp_path / "s")), base_url="http://localhost")
    assert "birchstream_lost_parts 1.0" in client.get("/metrics").text


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_the_systemd_unit_is_valid_and_its_command_parses(tmp_path):
    program, *arguments = shlex.split(re.search(r"^ExecStart=(.*)", text := UNIT.read_text(), re.M)[1])
    (tmp_path / UNIT.name).write_text(text.replace(program, str(Path(sys.executable).with_name("birchstream"))))
    checked = subprocess.run(["systemd-analyze", "verify", tmp_path / UNIT.name], capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")
    command = typer.main.get_command(app).commands[arguments[0]]
    assert command.make_context("run", arguments[1:]).params["serve"]
