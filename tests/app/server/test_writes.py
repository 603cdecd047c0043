"""Mutes and names over HTTP, and who may set them."""

import shutil

import pytest
from fastapi.testclient import TestClient

import birchstream
from birchstream.alerts import Feedback
from birchstream.app.server.api import application

OWN = {"Origin": "http://localhost"}


@pytest.fixture
def store(shop, tmp_path):
    return shutil.copytree(shop, tmp_path / "store")


def client_of(store, **options):
    return TestClient(application(birchstream.open(store), **options), base_url="http://localhost")


@pytest.mark.parametrize(
    ("token", "headers", "code"),
    [
        (None, OWN, 200),
        (None, {"Sec-Fetch-Site": "same-origin"}, 200),
        (None, {}, 403),
        (None, {"Origin": "null"}, 403),
        (None, {"Origin": "http://localhost:3000"}, 403),
        (None, {"Origin": "http://localhost:3000", "Sec-Fetch-Site": "same-site"}, 403),
        (None, {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        ("s3cret", OWN, 401),
        ("s3cret", {"Authorization": "Bearer s3cret"}, 200),
    ],
)
def test_a_write_needs_the_token_or_the_servers_own_page(store, token, headers, code):
    client = client_of(store, token=token)
    assert client.post("/api/mutes", json={"kind": "drop"}, headers=headers).status_code == code
    assert len(Feedback(store).mutes()) == (code == 200)
    assert client.put("/api/names/0", json={"name": "a"}, headers=headers).status_code == code
    assert client.delete("/api/mutes/1", headers=headers).status_code == code


def test_cached_answers_follow_mutes_and_names(store, no_workers):
    client = client_of(store)
    version, group = client.get("/api/state").json()["version"], client.get("/api/anomalies").json()[0]
    first = client.get("/api/clusters").json()["clusters"][0]
    client.post("/api/mutes", json={"expected": group["id"]}, headers=OWN).raise_for_status()
    client.put(f"/api/names/{first['id']}", json={"name": "bargains"}, headers=OWN).raise_for_status()
    assert (group["muted"], client.get("/api/anomalies").json()[0]["muted"]) == (False, True)
    assert client.get("/api/clusters").json()["clusters"][0]["name"] == "bargains"
    assert client.get("/api/state").json()["version"] != version
    assert client.delete(f"/api/names/{first['id']}", headers=OWN).json() == []
    assert client.get("/api/clusters").json()["clusters"][0]["name"] == first["name"]


@pytest.mark.parametrize(
    ("body", "code", "named"),
    [
        ({}, 400, "needs a key value"),
        ({"kind": "storm"}, 400, "kind"),
        ({"where": {"chanel": "web"}}, 400, "no column 'chanel'"),
        ({"kind": "drop", "duration": "soon"}, 400, "not a duration"),
        ({"expected": 10**30}, 400, "no anomaly group"),
        ({"kind": "drop", "note": "x" * 100_000}, 413, "larger"),
    ],
    ids=range(6),
)
def test_a_wrong_mute_is_refused(store, body, code, named):
    answer = client_of(store).post("/api/mutes", json=body, headers=OWN)
    assert (answer.status_code, Feedback(store).mutes()) == (code, []) and named in answer.json()["detail"]
