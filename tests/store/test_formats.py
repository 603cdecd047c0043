"""Stores of every format still open whole. `released.py` says how they were made."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import birchstream
from tests.store.released import answers, requests
from tests.streams import at, blobs, table

FORMATS = sorted(Path(__file__).parent.glob("format_*"))
each_format = pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)


def events():
    """`format_1/numbers` holds the first 3,000."""
    rows, truth = blobs(4000)
    rows[2000:2120:2] += 30
    rows[1500, 0], rows[::50, 1] = np.inf, np.nan
    return table(rows, np.arange(4000) * 2).append_column("left", pa.array(truth < 2))


def test_format_1_answers_and_resumes(tmp_path):
    path = shutil.copytree(FORMATS[0] / "numbers", tmp_path / "store")
    store = birchstream.open(path)
    ids = store.clusters().predict(events()[:100])
    assert (store.status()["rows_read"], store.clusters().rows, len(set(ids.to_pylist()))) == (3000, 2999, 4)
    assert store.clusters(at(0), at(600)).rows == 300
    assert store.clusters(snapshot=1).rows == 1000
    assert store.rejected()["position"].to_pylist() == ["row:1500"]
    assert store.anomalies()["count"].to_pylist() == [60]
    assert store.changes()["kind"].to_pylist()[:4] == ["born"] * 4
    assert store.labeller()(events()[:5])["score"].null_count == 0
    with birchstream.Engine(path) as engine:
        assert engine.ingest(events()[engine.positions :])["score"].null_count == 0
    assert store.clusters().rows == store.clusters(at(0)).rows == 3999
    assert store.clusters().predict(events()[:100]) == ids


@each_format
@pytest.mark.parametrize("name", ["decayed", "warming", "alerting", "merged", "sharded"])
def test_a_released_store_gives_the_answers_that_it_gave(folder, name):
    assert answers(birchstream.open(folder / name)) == json.loads((folder / "answers.json").read_text())[name]


@each_format
@pytest.mark.parametrize("name", ["decayed", "warming", "alerting"])
def test_a_released_store_resumes_with_its_history_and_its_undelivered_alerts(tmp_path, folder, name):
    path, alerts = shutil.copytree(folder / name, tmp_path / "store"), []
    store = birchstream.open(path)
    before, ids = answers(store), store.clusters().predict(requests()[:100])
    birchstream.Engine(path, on_alert=alerts.append).close()
    assert [(alert["id"], alert["kind"]) for alert in alerts] == [(0, "unusual")] * (name == "alerting")
    if name != "warming":
        assert answers(store) | {"groups": None} == before | {"groups": None}
        assert store.clusters().predict(requests()[:100]) == ids
    with birchstream.Engine(path) as engine:
        engine.ingest(requests()[engine.positions :])
    assert store.clusters(at(0)).rows == store.status()["rows_accepted"] == 2399
    assert store.clusters(snapshot=1 if name == "warming" else None).predict(requests()[:100]) == ids
    assert store.anomalies()["count"].to_pylist() == [60]
