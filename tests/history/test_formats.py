"""Stores of every format still open whole. `format_1/` holds the first 3,000 of `events()`; never remake it."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa

import birchstream
from tests.streams import at, blobs, table


def events():
    rows, truth = blobs(4000)
    rows[2000:2120:2] += 30
    rows[1500, 0], rows[::50, 1] = np.inf, np.nan
    return table(rows, np.arange(4000) * 2).append_column("left", pa.array(truth < 2))


def test_format_1_answers_and_resumes(tmp_path):
    path = shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "store")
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
