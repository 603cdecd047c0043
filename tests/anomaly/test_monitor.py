"""Alerts, explanations, and the promise that batches, threads and restarts change nothing."""

import json

import numpy as np
import pyarrow as pa
import pytest

from birchstream.anomaly import Monitor
from birchstream.encoding import ColumnOptions, Encoder
from birchstream.tree.features import Features
from tests.anomaly.streams import as_table, blobs, plant, requests, watch


@pytest.fixture(scope="module")
def outage():
    random = np.random.default_rng(1)
    data = requests(random, 24_000)
    which = 15_000 + np.flatnonzero(data["endpoint"][15_000:] == "/home")[:1480:20]
    data["latency_ms"][which], data["status"][which] = 3000 * random.lognormal(0, 0.1, 74), "unavailable"
    data["latency_ms"][random.random(24_000) < 0.02] = np.nan
    strays = np.setdiff1d(np.arange(500, 24_000, 300), which)
    data["cpu"][strays] = random.uniform(5, 500, len(strays))
    data["user"] = np.full(24_000, "secret", object)
    return data, which


def test_an_alert_explains_itself_in_the_users_units(outage):
    data, which = outage
    run = watch(data, ignore=["user"])
    (alert,), (group,) = run.alerts, run.groups
    assert json.loads(json.dumps(alert, allow_nan=False)) == alert
    assert (alert["event"], alert["id"], alert["count"], group["count"]) == ("opened", group["id"], 10, 74)
    assert np.datetime64(group["last_seen"][:-1]) == data["ts"][which[-1]]
    status, latency = group["reasons"]
    assert status.items() >= {"column": "status", "value": "unavailable", "usual": "ok", "never_seen": True}.items()
    assert (latency["value"], latency["usual"]) == pytest.approx((3000, 20), rel=0.15)
    assert group["message"].startswith("74 events since 04:10: status unavailable (never seen), latency_ms ")
    assert "secret" not in json.dumps([alert, group])
    assert len(group["examples"]) == 5
    for example, row in zip(group["examples"], which, strict=False):
        assert example["row"]["cpu"] == pytest.approx(data["cpu"][row])
        assert example["row"]["region"] == data["region"][row]
        assert any(str(number) in example["position"] for number in (row, row + 1))


@pytest.mark.parametrize(("batch", "n_jobs", "restart"), [(97, 1, False), (24_000, 2, False), (1517, 1, True)])
def test_batches_threads_and_restarts_change_nothing(outage, batch, n_jobs, restart, tmp_path):
    usual = watch(outage[0], ignore=["user"])
    other = watch(outage[0], ignore=["user"], batch=batch, n_jobs=n_jobs, store=tmp_path if restart else None)
    np.testing.assert_array_equal(other.score, usual.score)
    np.testing.assert_array_equal(other.group, usual.group)
    assert (other.alerts, other.groups) == (usual.alerts, usual.groups)


@pytest.mark.parametrize("seed", range(3))
def test_a_restless_stream_repeats_too(seed, tmp_path):
    random = np.random.default_rng(seed)
    rows = blobs(random, 30_000, 5) + np.linspace(0, 15, 30_000)[:, None]
    rows[20_000:] -= 50
    for start in random.integers(1500, 27_000, 12):
        plant(random, rows, start, start + 3000, random.integers(15, 300), random.uniform(-90, 90, 5), 3)
    table = as_table(rows, w=random.uniform(0.5, 2, len(rows)), ts=requests(random, len(rows))["ts"])
    usual, other = (watch(table, weight="w", half_life="2h", **how) for how in ({}, {"batch": 2311, "store": tmp_path}))
    assert {group["state"] for group in usual.groups} >= {"closed", "normal"}
    np.testing.assert_array_equal(other.score, usual.score)
    assert (other.alerts, other.groups) == (usual.alerts, usual.groups)


@pytest.mark.parametrize(("factor", "offset"), [(1e-30, 0), (1e40, 0), (1, 1e12)])
def test_units_and_origin_do_not_matter(factor, offset):
    random = np.random.default_rng(2)
    rows = blobs(random, 15_000, 3)
    plant(random, rows, 9000, 10_000, 60, 40)
    usual, other = watch(rows), watch(rows * factor + offset)
    assert other.counts == usual.counts == [60]
    assert np.median(np.abs(other.score / usual.score - 1)[1000:]) < 0.1


def test_a_vector_column_is_explained_by_its_components():
    random = np.random.default_rng(3)
    rows = random.standard_normal((8000, 40))
    rows[6000:6500:10, 7] += 30
    (group,) = watch({"embedding": pa.FixedSizeListArray.from_arrays(rows.ravel(), 40)}).groups
    assert [reason["column"] for reason in group["reasons"]] == ["embedding[7]"]
    assert group["examples"][0]["row"]["embedding"] == rows[6000].tolist()


@pytest.mark.parametrize("count", [1, 2, 50])
def test_a_tiny_table_gives_a_baseline(count):
    rows = np.random.default_rng(4).normal(5, 1, (count, 3))
    encoder = Encoder.infer(as_table(rows), ColumnOptions())
    monitor, leaves = Monitor(encoder, timed=False), Features.of_rows(rows)
    monitor.calibrate(leaves, encoder.scales(leaves, None), count)
    scores = monitor.score(np.vstack([rows, [[1e100, 5, np.nan]]]), nulls=True)
    assert np.isfinite(scores).all()
    assert scores[-1] > scores[:-1].max()
    assert monitor.horizon() > 0
    assert len(monitor.open_groups()) == len(monitor.take_closed()) == 0
