import asyncio
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

import birchstream
from birchstream import BirchstreamError, Engine, OptionError
from birchstream.app import cli, health
from birchstream.app.server import Server, gate, workers
from birchstream.app.server.api import application
from tests import shops
from tests.app.server import troubled

ROUTES = ["clusters", "anomalies", "changes", "snapshots", "status", "state"]
ROUTES += ["profiles", "map", "dendrogram", "choice", "timeline", "volume", "incidents", "templates", "series"]


def client_of(path, **options):
    return TestClient(application(birchstream.open(path), **options), base_url="http://localhost")


@pytest.fixture(scope="module")
def client(shop):
    with client_of(shop) as client:
        yield client


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {sample.name.removeprefix("birchstream_"): sample.value for each in families for sample in each.samples}


@pytest.mark.parametrize(
    "query",
    [
        {},
        {"start": "2026-03-01T02:00", "end": "2026-03-01T04:00Z"},
        {"start": "-1h"},
        {"n_clusters": 5, "method": "ward"},
    ],
)
def test_clusters_are_pythons(client, shop, query):
    expected = birchstream.open(shop).clusters(**query).as_json(quality=True)
    assert client.get("/api/clusters", params=query).json() == expected


def test_the_other_queries(client, shop):
    store = birchstream.open(shop)
    assert client.get("/api/status").json() == store.status()
    assert [change["id"] for change in client.get("/api/changes").json()] == store.changes()["id"].to_pylist()
    first = client.get("/api/snapshots").json()[0]
    assert client.get("/api/clusters", params={"snapshot": first["snapshot"]}).json()["rows"] == first["rows"]
    groups = client.get("/api/anomalies").json()
    assert [group["id"] for group in groups] == store.anomalies()["id"].to_pylist() != []
    assert client.get("/api/anomalies?limit=1").json() == [max(groups, key=lambda group: group["last_seen"])]
    assert client.get("/api/anomalies?end=2026-03-01T00:30").json() == []
    assert len(client.get("/api/clusters?clusters=4").json()["clusters"]) == 4


@pytest.mark.parametrize("command", ["query", "anomalies", "changes", "snapshots", "status", "templates", "series"])
def test_the_json_is_the_command_lines(client, shop, command):
    printed = CliRunner().invoke(cli.app, [command, str(shop), "--json"], catch_exceptions=False).stdout
    assert client.get(f"/api/{command.replace('query', 'clusters')}").json() == json.loads(printed)


def test_diff(client):
    sides = {"before": "/2026-03-01T03:00", "after": "2026-03-01T07:00/2026-03-01T10:00", "n_clusters": "auto"}
    (new,) = (row for row in client.get("/api/diff", params=sides).json() if row["changes"] == ["new"])
    assert new["columns"][0]["category"] == shops.MARKUP


def test_predict(client, shop):
    table = shops.events(50, seed=5)[0].drop_columns("ts")
    rows = [*table.to_pylist(), {"price": "dear"}, {}]
    found = client.post("/api/predict", json=rows).json()
    assert [row["cluster"] for row in found[:50]] == birchstream.open(shop).clusters().predict(table).to_pylist()
    assert [(row["cluster"], row["score"]) for row in found[50:]] == [(None, None)] * 2
    assert "price" in found[50]["reason"] and found[51]["reason"]
    assert client.post("/api/predict", json={"rows": rows}).json() == found
    assert client.post("/api/predict", json=rows[0]).json() == found[:1]
    assert client.post("/api/predict", json=[]).json() == []
    assert client.post("/api/predict", json=rows * 200).json() == found * 200
    far = client.post("/api/predict", json=rows[0] | {"price": -5000}).json()[0]
    assert far["cluster"] == -1 and far["score"] > found[0]["score"]


@pytest.mark.parametrize(
    ("request_", "name"),
    [
        ("clusters?start=yesterday", "start"),
        ("anomalies?end=-soon", "end"),
        ("clusters?start=2026-03-02&end=2026-03-01", "start"),
        ("clusters?n_clusters=0", "n_clusters"),
        ("clusters?n_clusters=1001", "n_clusters"),
        ("clusters?method=magic", "method"),
        ("clusters?snapshot=999", "snapshot"),
        ("clusters?snapshot=1&start=-1h", "snapshot"),
        ("clusters?strat=-1h", "strat"),
        ("status?verbose=1", "verbose"),
        ("diff", "before"),
        ("diff?before=monday", "before"),
        ("diff?before=/-1h&after=monday/", "after"),
        ("map?x=nothing", "x"),
        ("dendrogram?leaves=100000", "leaves"),
    ],
)
def test_a_bad_parameter_is_named(client, request_, name):
    answer = client.get(f"/api/{request_}")
    assert answer.status_code == 400 and answer.json()["detail"].startswith(name)


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[1]", b"3", b"\xff", b"[" * 100_000, json.dumps([{f"c{n}": 1} for n in range(3000)]).encode()],
    ids=range(7),
)
def test_a_bad_body_is_refused(client, body):
    answer = client.post("/api/predict", content=body)
    assert answer.status_code == 400 and answer.json()["detail"].startswith("body")


def test_a_large_body_is_refused_with_or_without_its_length(client):
    body = b" " * (gate.MAX_BODY_BYTES + 1)
    assert [client.post("/api/predict", content=each).status_code for each in (body, iter([body]))] == [413, 413]


@pytest.mark.parametrize(
    ("host", "code"),
    [("localhost:80", 200), ("127.0.0.1", 200), ("[::1]:9", 200), ("evil.test", 400), ("localhost.evil.test", 400)],
)
def test_the_host_header_is_checked(client, host, code):
    assert {client.get(path, headers={"Host": host}).status_code for path in ("/", "/api/status")} == {code}


def test_other_sites_cannot_query(client):
    headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}
    assert client.get("/api/clusters", headers=headers).status_code == 403


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "example.test"])
def test_another_address_needs_a_token(shop, host):
    with pytest.raises(OptionError, match="token"):
        Server(shop, host=host)


def test_a_token_guards_everything_of_the_store_cached_or_not(shop):
    with client_of(shop, token="s3cret", local=False) as client:
        for path in [*(f"/api/{route}" for route in ROUTES), "/metrics"]:
            assert client.get(path, headers={"Authorization": "Bearer s3cret", "Host": "a.test"}).status_code == 200
            assert client.get(path).status_code == 401
            assert client.get(path, headers={"Authorization": "Bearer s3cre"}).status_code == 401
        assert client.post("/api/predict", json=[]).status_code == 401
        assert [client.get(path).status_code for path in ("/healthz", "/", "/static/main.js")] == [200] * 3


def test_a_taken_port_is_a_clear_error(shop):
    with shops.served(shop) as url, pytest.raises(BirchstreamError, match="cannot listen"):
        Server(shop, port=httpx.URL(url).port)


def test_states_and_metrics_follow_the_writer(tmp_path, monkeypatch):
    table, _ = shops.events(3000)
    with Engine(tmp_path, time="ts", n_clusters=2) as engine, client_of(tmp_path) as client:
        for state, rows in ("empty", table[:0]), ("warming_up", table[:100]), ("live", table[100:]):
            engine.ingest(rows)
            engine.checkpoint()
            assert client.get("/api/state").json()["state"] == state
            assert [client.get(f"/api/{route}").status_code for route in ROUTES] == [200] * len(ROUTES)
            assert client.get("/api/clusters").json()["rows"] == metrics(client)["rows_read_total"]
        found = metrics(client)
        assert (found["rows_accepted_total"], found["rows_rejected_total"], found["clusters"]) == (3000, 0, 2)
        assert (found["open_anomaly_groups"], found["writer_stalled"]) == (0, 0)

        later = time.time() + 600
        monkeypatch.setattr(health, "time", type("Later", (), {"time": lambda: later}))
        assert client.get("/api/state").json()["state"] == "stalled"
        assert metrics(client)["checkpoint_age_seconds"] >= 600
        engine.close()
        assert client.get("/api/state").json()["state"] == "closed"


def test_several_stores_are_served_as_one(tmp_path):
    first = shops.written(tmp_path / "first", shops.events(3000)[0], time="ts")
    second = shops.written(tmp_path / "second", shops.events(2000, seed=1)[0], schema_from=str(first))
    with TestClient(application(birchstream.open(first, second)), base_url="http://localhost") as client:
        assert [client.get(f"/api/{route}").status_code for route in ROUTES] == [200] * len(ROUTES)
        assert sum(sum(series["counts"]) for series in client.get("/api/timeline").json()["series"]) == 5000
        assert metrics(client)["rows_read_total"] == 5000
        assert client.post("/api/predict", json=[{"price": 20}]).json()[0]["cluster"] >= 0


def test_a_store_that_goes_away_and_comes_back(shop, tmp_path):
    with client_of(shutil.copytree(shop, tmp_path / "store")) as client:
        before = client.get("/api/clusters").json()
        shutil.rmtree(tmp_path / "store")
        assert (client.get("/api/clusters").status_code, client.get("/healthz").status_code) == (503, 200)
        shutil.copytree(shop, tmp_path / "store")
        assert client.get("/api/clusters").json() == before


def test_costly_queries_are_shared_limited_and_block_nothing(shop, monkeypatch):
    monkeypatch.setattr(gate, "MAX_PENDING", 3)
    release, calls, answer = asyncio.Event(), [], workers.Workers.answer

    async def held_back(self, scope, body):
        calls.append(scope["query_string"])
        await release.wait()
        return await answer(self, scope, body)

    async def ask():
        transport = httpx.ASGITransport(application(birchstream.open(shop)))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            held = [asyncio.create_task(client.get(f"/api/timeline?start=-{1 + n % 3}h")) for n in range(12)]
            assert (await client.get("/api/clusters")).status_code == 200
            assert (await client.get("/api/timeline?start=-9h")).status_code == 503
            release.set()
            assert {answer.status_code for answer in await asyncio.gather(*held)} == {200}
            assert (await client.get("/api/timeline?start=-1h")).status_code == 200
            assert len(calls) == 3

    monkeypatch.setattr(workers.Workers, "answer", held_back)
    asyncio.run(ask())


def test_a_query_that_takes_too_long_or_dies_is_ended_and_the_next_is_answered(monkeypatch):
    async def ask():
        pool = workers.Workers(troubled.application)

        def get(path):
            return pool.answer({"method": "GET", "path": path, "query_string": b""}, b"")

        first = int((await get("/pid")).body)
        assert int((await get("/pid")).body) == first
        with monkeypatch.context() as patch:
            patch.setattr(workers, "QUERY_SECONDS", 0.2)
            late = await get("/forever")
        assert late.status_code == 503 and b"No answer within 0.2 s" in late.body
        with pytest.raises(ProcessLookupError):
            os.kill(first, 0)
        assert b"died" in (await get("/die")).body
        assert (await get("/pid")).status_code == 200

    asyncio.run(ask())


def test_workers_import_nothing_from_the_working_directory(shop, tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    assert client_of(shop).get("/api/anomalies").status_code == 200


def test_twenty_clients_get_whole_answers_while_a_writer_checkpoints(tmp_path):
    table, _ = shops.events()

    def ask(number):
        with httpx.Client(base_url=url, trust_env=False, timeout=120, verify=False) as client:
            seen = []
            for turn in range(8):
                client.get(f"/api/{ROUTES[(number + turn) % len(ROUTES)]}").raise_for_status()
                answer = client.get("/api/clusters").raise_for_status().json()
                assert sum(cluster["count"] for cluster in answer["clusters"]) + answer["noise"] == answer["rows"]
                seen.append(answer["rows"])
            assert seen == sorted(seen)

    with Engine(tmp_path, time="ts", checkpoint_every=0) as engine, shops.served(tmp_path) as url:
        with ThreadPoolExecutor(20) as pool:
            clients = pool.map(ask, range(20))
            for batch in table.to_batches(400):
                engine.ingest(batch)
            list(clients)
        assert httpx.get(f"{url}/api/clusters", trust_env=False).json()["rows"] == shops.ROWS
