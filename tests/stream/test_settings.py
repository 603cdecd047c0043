"""Options that change on a live store."""

import numpy as np
import pyarrow as pa
import pytest

import birchstream
from birchstream import Engine, OptionError
from tests.streams import at, blobs, table

ROWS, TRUTH = blobs(8000)
EVENTS = table(ROWS, np.arange(8000)).append_column("port", pa.array(np.array([80.0, 443, 22, 25])[TRUTH]))


def changed(store, before=None, **after):
    """A store that took half of the events under some options, and the rest under others."""
    for options, half in ((before or {}, EVENTS[:4000]), (after, EVENTS[4000:])):
        with Engine(store, **options) as engine:
            engine.ingest(half)
    found = birchstream.open(store)
    assert found.clusters(at(0), at(3600)).rows == 3600 and found.clusters(at(0)).rows == 8000
    assert found.clusters(snapshot=1).rows > 0
    for name, value in after.items():
        assert found.status()["settings"][name] == {"value": value, "since_row": 4000, "since": "2026-01-01T01:06:39Z"}
    assert found.status()["settings"]["frame"] == {"value": "5m", "since_row": 0, "since": None}
    return found


def test_another_number_of_clusters_and_method(tmp_path):
    store = changed(tmp_path, n_clusters=2, method="ward")
    assert (len(store.clusters()), store.clusters().summary.method, len(store.clusters(snapshot=1))) == (2, "ward", 4)


def test_another_sensitivity_reaches_the_monitor(tmp_path):
    changed(tmp_path, sensitivity=3.0)
    with Engine(tmp_path) as engine:
        assert engine.options.sensitivity == engine._state.model.monitor.sensitivity == 3


@pytest.mark.parametrize(("old", "new"), [(None, "1000s"), ("1000s", None), ("1000s", 500)])
def test_another_half_life_weighs_rows_from_then_on(tmp_path, old, new):
    lives = [{None: np.inf, "1000s": 1000, 500: 500}[life] for life in (old, new)]
    first, second = (0.5 ** (np.arange(4000) / life) for life in lives)
    store = changed(tmp_path, {"half_life": old}, half_life="1000s" if new == "1000s" else new)
    assert store.clusters().rows == pytest.approx(first.sum() * 0.5 ** (4000 / lives[1]) + second.sum())


def test_a_smaller_budget_and_another_schedule(tmp_path):
    store = changed(tmp_path, max_leaves=50, refresh_every=1500)
    assert store.status()["leaves"] <= 50
    assert store.snapshots()["rows"].to_pylist()[-3:] == [4500, 6000, 7500]


def test_a_column_can_be_ignored_and_taken_up_again(tmp_path):
    ids = changed(tmp_path / "less", ignore=["x1"]).clusters(at(0), at(3600))
    assert set(ids.table["center"][0].as_py()) == {"x0", "port"}
    more = changed(tmp_path / "more", {"ignore": ["x1"]}, ignore=[])
    assert sorted(round(center["x1"]) for center in more.clusters().table["center"].to_pylist()) == [0, 0, 10, 10]


def test_a_role_can_change(tmp_path):
    store = changed(tmp_path, roles={"port": "category"})
    centers = store.clusters(at(4200)).table["center"].to_pylist()
    assert sorted(center["port"][0]["value"] for center in centers) == ["22", "25", "443", "80"]


@pytest.mark.parametrize("option", [{"frame": "1m"}, {"metric": "cosine"}, {"weight": "port"}, {"time": "x0"}])
def test_what_cannot_change_is_refused_with_the_reason(tmp_path, option):
    with Engine(tmp_path, half_life="6h") as engine:
        engine.ingest(EVENTS[:2000])
    with pytest.raises(OptionError, match=f"{next(iter(option))}: .* because"):
        Engine(tmp_path, **option)
    with Engine(tmp_path, half_life="360m", time="ts", n_jobs=1) as engine:
        assert engine.status()["settings"]["half_life"] == {"value": "6h", "since_row": 0, "since": None}
